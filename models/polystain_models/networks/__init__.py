"""The networks. Images are RGB in [-1, 1], shaped (N, 3, H, W)."""
