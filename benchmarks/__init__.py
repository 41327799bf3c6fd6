"""Benchmarks. Each figure is a ratio within one run, so it carries over between machines."""
