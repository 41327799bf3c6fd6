"""The losses of both papers. Images are (N, 3, H, W) in [-1, 1]; every loss is computed in float32."""
