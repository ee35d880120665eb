"""The bundled controllers. They use only what `kubeshard` exports."""
