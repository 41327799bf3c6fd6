"""Many slides in, and a folder for each and one table out. Free of torch."""
