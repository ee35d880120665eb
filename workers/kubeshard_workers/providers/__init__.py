"""The bundled providers of floating IPs and DNS records."""
