"""Stored slides, and uploads on their way to being one."""
