"""Networks, the bundle format, checkpoint importers and the shipped bundle."""
