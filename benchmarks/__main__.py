"""`make bench`: prints one line of JSON per benchmark. Keep the machine otherwise idle."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

from benchmarks.engine import Engine

ENGINE = ["released", "expert", "atlas_against_peer", "paper_against_peer", "outside_the_networks"]
ENGINE += ["scaling", "memory", "interfaces", "cohort"]
PROGRAMS = ["service", "viewer"]


def show(name: str, figures: dict) -> None:
    print(
        name,
        json.dumps(json.loads(json.dumps(figures), parse_float=lambda text: float(f"{float(text):.3g}"))),
        flush=True,
    )


def add_slide_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--slide", type=Path, default=Path(".cache/CMU-1-Small-Region.svs"), help="a real H&E slide"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=ENGINE + PROGRAMS, default=ENGINE + PROGRAMS)
    add_slide_option(parser)
    arguments = parser.parse_args()
    show("machine", {"threads": torch.get_num_threads(), "torch": torch.__version__})
    with tempfile.TemporaryDirectory() as scratch:
        engine = Engine(arguments.slide, Path(scratch))
        for name in arguments.only:
            if name in ENGINE:
                show(name, getattr(engine, name)())
            else:
                slide = ["--slide", arguments.slide] * (name == "service")
                subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *slide], check=True)


if __name__ == "__main__":
    main()
