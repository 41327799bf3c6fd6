"""Projects, keys, signed links and the audit record."""
