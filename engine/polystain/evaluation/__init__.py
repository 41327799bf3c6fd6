"""Scoring virtual stains against real ones."""
