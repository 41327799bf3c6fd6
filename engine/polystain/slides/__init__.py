"""Reading slides."""
