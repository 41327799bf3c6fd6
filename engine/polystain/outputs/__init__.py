"""Writing results: parts of compressed tiles, and the files that are assembled from them."""
