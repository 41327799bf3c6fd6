"""The `polystain` command. Modules here import the engine inside their commands, so `--help` is quick."""
