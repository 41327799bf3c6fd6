"""The database and the object storage."""
