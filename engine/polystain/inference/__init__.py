"""Running the networks over a part of a slide."""
