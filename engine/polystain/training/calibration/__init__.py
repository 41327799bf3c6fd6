"""Thresholds and scales, from held-out tissue."""
