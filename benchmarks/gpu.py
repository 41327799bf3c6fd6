"""Checks and times the CUDA path, with no network and in under ten minutes. Exits with 1 if a check fails.

python -m benchmarks.gpu [--slide FILE]
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

from benchmarks.__main__ import add_slide_option, show
from benchmarks.engine import Engine, agreement_db, psnr_db
from polystain import Stainer
from polystain_models.weights import untrained_bundle

AGREEMENT_DB = 40


def against_cpu(engine: Engine) -> dict[str, float]:
    """PSNR against float32 on the CPU, for both routes and both architectures."""
    paper = untrained_bundle(engine.scratch / "paper", "paper", "paper", ["A"]).folder
    cases = {
        "atlas": ("atlas", "panCK", "auto"),
        "atlas_windows": ("atlas", "panCK", "windows"),
        "paper": (paper, "A", "auto"),
    }
    figures = {}
    for label, (model, stain, tiling) in cases.items():
        stainers = Stainer(model, engine.device), Stainer(model, "cpu", half_precision=False)
        rgb = np.pad(engine.tissue, ((0, 0), (0, 77), (0, 0)), "symmetric")
        figures[label] = psnr_db(
            *(s.stain_array(rgb, [stain], mpp=1.0, tiling=tiling, qc="warn")[stain] for s in stainers)
        )
    return figures


def through_a_worker(engine: Engine) -> dict[str, float]:
    """A job over HTTP, run by the service's spawned worker, against the same job in this process."""
    slide, results = engine.made(3000, 2000), engine.scratch / "served"
    command = [
        sys.executable,
        "-m",
        "polystain_app.demo",
        slide,
        "--data",
        engine.scratch / "service",
        "-o",
        results,
    ]
    subprocess.run(
        command, env=os.environ | {"POLYSTAIN_DEVICE": engine.device}, check=True, stdout=subprocess.DEVNULL
    )
    engine.ours(slide, engine.all_stains, repeats=1)
    return {stain: agreement_db(engine.scratch / "ours", results, stain) for stain in engine.all_stains}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_slide_option(parser)
    parser.add_argument("--device", default="cuda", help="with cpu, only the checks run")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        engine = Engine(arguments.slide, Path(scratch), arguments.device)
        checks = against_cpu(engine) | through_a_worker(engine)
        show("agreement_db", checks)
        if arguments.device == "cuda":
            show("machine", {"gpu": torch.cuda.get_device_name(), "threads": torch.get_num_threads()})
            show("atlas_100_mpx", {"seconds": engine.ours(engine.made(10_000, 10_000), engine.all_stains)})
            show("paper_8_stains", engine.paper_against_peer(stains=8, side_px=6000))
    sys.exit(min(checks.values()) < AGREEMENT_DB)


if __name__ == "__main__":
    main()
