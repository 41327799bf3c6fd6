"""Prints the requirements in ./pyproject.toml, so that an image can install them before it has the source."""

import argparse
import re
import tomllib
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--extra", action="append", default=[], help="also this optional group")
    parser.add_argument("--without", action="append", default=[], help="leave out this package")
    options = parser.parse_args()
    project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = [each for extra in options.extra for each in project["optional-dependencies"][extra]]
    for requirement in [*project["dependencies"], *extras]:
        if re.split(r"[^\w.-]", requirement)[0] not in options.without:
            print(requirement)


if __name__ == "__main__":
    main()
