"""From patches and a recipe to a calibrated bundle. Start at run.py."""
