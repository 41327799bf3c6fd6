"""The engine against the peer, and against itself on other inputs. Times run from the file to the files, in a
process that has already imported its libraries."""

import subprocess
import sys
import time
from functools import cached_property
from pathlib import Path

import numpy as np
import tifffile
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import peer
from benchmarks.slides import densest_tissue, make_slide
from benchmarks.timing import seconds
from polystain import Stainer
from polystain.device import fastest_dtype
from polystain.geometry import Size
from polystain.inference.networks import Networks
from polystain_models.weights import untrained_bundle

POLYSTAIN = Path(sys.executable).with_name("polystain")
ONE_STAIN = ["panCK"]


def psnr_db(first: np.ndarray, second: np.ndarray) -> float:
    """100 for equal pictures."""
    return float(-10 * np.log10(np.mean((first.astype(np.float32) - second) ** 2) / 255**2 + 1e-10))


def agreement_db(ours: Path, theirs: Path, stain: str) -> float:
    """PSNR on tissue; each program paints glass in its own way."""
    first, second = (tifffile.imread(folder / f"VIRTUAL-{stain}.tif", key=0) for folder in (ours, theirs))
    cells = tifffile.imread(ours / f"VIRTUAL-{stain}-realism.tif", key=0) > 1
    tissue = cells.repeat(16, 0).repeat(16, 1)[: len(first), : first.shape[1]]
    return psnr_db(first[tissue], second[tissue])


class Engine:
    def __init__(self, slide: Path, scratch: Path, device: str = "cpu") -> None:
        self.slide, self.scratch, self.device = slide, scratch, device
        self.atlas = Stainer("atlas", device)
        self.all_stains = [stain.name for stain in self.atlas.bundle.manifest.stains]

    @cached_property
    def tissue(self) -> np.ndarray:
        return densest_tissue(self.slide)

    def made(self, width: int, height: int, solid: Size | None = None, mpp: float = 1.0) -> Path:
        path = self.scratch / f"{width}-{height}-{solid and solid.width}-{round(mpp * 1000)}.tif"
        return path if path.exists() else make_slide(path, self.tissue, Size(width, height), solid, mpp)

    def ours(
        self, slide: Path, stains: list[str], stainer: Stainer | None = None, repeats: int = 3, **options
    ) -> float:
        out = self.scratch / "ours"
        return seconds(
            lambda: (stainer or self.atlas).stain(slide, stains, out, qc="warn", **options), repeats
        )

    def against_peer(self, stainer: Stainer, slide: Path, stains: list[str], repeats: int) -> dict:
        theirs = self.scratch / "peer"
        ours_s = self.ours(slide, stains, stainer, repeats)
        peer_s = seconds(lambda: peer.stain(stainer.bundle, slide, stains, theirs, self.device))
        agreement = min(agreement_db(self.scratch / "ours", theirs, stain) for stain in stains)
        bf16_s = seconds(lambda: peer.stain(stainer.bundle, slide, stains, theirs, self.device, bf16=True))
        return {
            "ours_s": ours_s,
            "peer_s": peer_s,
            "ratio": peer_s / ours_s,
            "agreement_db": agreement,
            "peer_bf16_s": bf16_s,
        }

    def atlas_against_peer(self) -> dict:
        figures = self.against_peer(self.atlas, self.slide, ONE_STAIN, repeats=3)
        return figures | {"ours_windows_s": self.ours(self.slide, ONE_STAIN, repeats=1, tiling="windows")}

    def paper_against_peer(self, stains: int = 1, side_px: int = 2144) -> dict:
        names, slide = list("ABCDEFGH"[:stains]), self.made(side_px, side_px)
        bundle = untrained_bundle(self.scratch / f"paper-{stains}", "paper", "paper", names)
        figures = self.against_peer(Stainer(bundle.folder, self.device), slide, names, repeats=1)
        atlas_s = self.ours(slide, ONE_STAIN)
        return figures | {"atlas_s": atlas_s, "atlas_ratio": figures["peer_s"] / atlas_s}

    def atlas_against_peers_paper(self) -> dict:
        """Two different models, on the real slide. On one thread, the peer needs 2.5 minutes per mm² of tissue."""
        bundle = untrained_bundle(self.scratch / "peers-paper", "paper", "paper", ["A"])
        peer_s = seconds(lambda: peer.stain(bundle, self.slide, ["A"], self.scratch / "peer", self.device))
        ours_s = self.ours(self.slide, ONE_STAIN, repeats=5)
        return {"ours_s": ours_s, "peer_s": peer_s, "ratio": peer_s / ours_s}

    def arithmetic(self) -> dict:
        """Useful means once per pixel of the slide: halos and the QC sample are not counted."""
        dtype = fastest_dtype(self.atlas.device)
        matrix = torch.randn(4096, 4096).to(dtype)
        ceiling = 2 * 4096**3 / min(seconds(lambda: matrix @ matrix) for _ in range(5))
        figures = {"matrix_gflops": ceiling / 1e9}
        for label, names in (("one_stain", ONE_STAIN), ("all_stains", self.all_stains)):
            stains = self.atlas.bundle.manifest.select(names)
            # In float32, because the counter doesn't know the fused convolutions.
            networks = Networks.load(self.atlas.bundle, stains, self.atlas.device, torch.float32)
            with FlopCounterMode(display=False) as counter:
                networks(self.tissue[None])
            taken = self.ours(self.made(6000, 6000), names)
            useful = counter.get_total_flops() * (6000 / 512) ** 2 / taken
            figures[label] = {
                "gflop_per_512": counter.get_total_flops() / 1e9,
                "mpx_per_s": 36 / taken,
                "share": useful / ceiling,
            }
        return figures

    def scaling(self) -> dict:
        tissue = Size(3000, 3000)
        base_s = self.ours(self.made(9500, 9500, tissue), ONE_STAIN)
        return {
            "base_s": base_s,
            "ten_times_area": self.ours(self.made(30040, 30040, tissue), ONE_STAIN) / base_s,
            "ten_times_tissue": self.ours(self.made(9500, 9500), ONE_STAIN, repeats=1) / base_s,
            "pyramid_40x": self.ours(self.made(9500, 9500, tissue, mpp=0.243), ONE_STAIN) / base_s,
        }

    def memory(self) -> dict:
        """Peak resident memory of `polystain run` with every stain."""
        slides = {
            "40_mpx": self.made(6400, 6400),
            "1_gpx_wide": self.made(250_000, 4096, Size(30_000, 4096)),
            "10_gpx": self.made(100_000, 100_000, Size(9000, 9000)),
        }
        figures = {}
        for label, slide in slides.items():
            command = [
                POLYSTAIN,
                "run",
                slide,
                "--stains",
                ",".join(self.all_stains),
                "--qc",
                "warn",
                "-o",
                self.scratch / label,
            ]
            started = time.perf_counter()
            # A child starts with its parent's peak as its own, so a small process stands in between.
            measure = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True); "
            measure += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
            peak_kib = subprocess.check_output([sys.executable, "-c", measure, *command]).split()[-1]
            figures[label] = {
                "peak_mb": int(peak_kib) * 1.024 / 1000,
                "seconds": time.perf_counter() - started,
            }
        return figures

    def interfaces(self) -> dict:
        small, large = self.tissue, np.tile(self.tissue, (7, 9, 1))
        return {
            "help_s": seconds(
                lambda: subprocess.run([POLYSTAIN, "--help"], capture_output=True, check=True), 7
            ),
            "array_512_s": seconds(lambda: self.atlas.stain_array(small, ONE_STAIN, mpp=1.0, qc="warn"), 7),
            "array_16_mpx_s": seconds(
                lambda: self.atlas.stain_array(large, ONE_STAIN, mpp=1.0, qc="warn"), 3
            ),
        } | {
            f"{format}_s": self.ours(self.slide, ONE_STAIN, format=format)
            for format in ("tiff", "ome-tiff", "dicom")
        }
