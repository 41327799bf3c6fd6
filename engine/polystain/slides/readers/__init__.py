"""One reader for each family of files, all behind `base.Reader`."""
