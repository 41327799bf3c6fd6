"""Laying a stained section over its H&E: place each fragment rigidly, then bend it smoothly."""
