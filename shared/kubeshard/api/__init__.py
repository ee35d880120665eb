"""What an author declares: views, controllers, mappings and conditions. Nothing here does I/O."""
