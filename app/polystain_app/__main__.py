"""`python -m polystain_app` is the `polystain` command."""

from polystain_app.cli.main import main

if __name__ == "__main__":
    main()
