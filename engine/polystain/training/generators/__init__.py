"""Training decoders that paint a stain, as the papers do."""
