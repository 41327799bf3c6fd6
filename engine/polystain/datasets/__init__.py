"""Training data: preparing it from slides, and reading it."""
