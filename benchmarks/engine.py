"""The engine against the peer, and against itself on other inputs. Times run from the file to the files, in a
process that has already imported its libraries."""

import subprocess
import sys
import time
from functools import cached_property
from pathlib import Path
from unittest import mock

import numpy as np
import tifffile

from benchmarks import peer
from benchmarks.expert import Expert
from benchmarks.released import PROCESSORS, against_released
from benchmarks.slides import densest_tissue, make_slide
from benchmarks.timing import seconds
from polystain import Stainer
from polystain.datasets.layout import write_rgb
from polystain.geometry import Size
from polystain.inference.networks import Networks
from polystain_models.networks.dab import Counterstain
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
        return {"ours_s": ours_s, "peer_s": peer_s, "ratio": peer_s / ours_s, "agreement_db": agreement}

    def atlas_against_peer(self) -> dict:
        return self.against_peer(self.atlas, self.slide, ONE_STAIN, repeats=3)

    def paper_against_peer(self, stains: int = 1, side_px: int = 1328) -> dict:
        names, slide = list("ABCDEFGH"[:stains]), self.made(side_px, side_px)
        bundle = untrained_bundle(self.scratch / f"paper-{stains}", "paper", "paper", names)
        return self.against_peer(Stainer(bundle.folder, self.device), slide, names, repeats=1)

    def released(self) -> dict:
        figures = {name: against_released(self.slide, self.scratch, name) for name in PROCESSORS}
        return figures | {"solid": against_released(self.made(6000, 6000), self.scratch, "this")}

    def expert(self) -> dict:
        """Its graph in float32, and quantised to int8."""
        figures = {"ours_s": self.ours(self.slide, ONE_STAIN)}
        for name, sample in (("float32", None), ("int8", self.tissue)):
            script = Expert(self.atlas.bundle, *ONE_STAIN, self.scratch, sample)
            taken = seconds(lambda script=script: script.stain(self.slide, self.scratch / "expert"), 3)
            agreement = agreement_db(self.scratch / "ours", self.scratch / "expert", *ONE_STAIN)
            figures[name] = {"seconds": taken, "ratio": taken / figures["ours_s"], "agreement_db": agreement}
        return figures

    def outside_the_networks(self) -> dict:
        """Processor time for all stains and the H&E, on solid tissue. Composing the pictures counts as outside."""
        slide, spent = self.made(8000, 8000), {"inside": [], "composing": []}

        def timed(owner: type, name: str, kind: str):
            original = getattr(owner, name)

            def call(*arguments):
                started, result = time.thread_time(), original(*arguments)
                spent[kind].append(time.thread_time() - started)
                return result

            return mock.patch.object(owner, name, call)

        with (
            timed(Networks, "__call__", "inside"),
            timed(Counterstain, "__init__", "composing"),
            timed(Counterstain, "with_dab", "composing"),
        ):
            started = time.process_time()
            taken = self.ours(slide, self.all_stains, repeats=1, with_he=True)
            total = time.process_time() - started
        inside, composing = map(sum, spent.values())
        return {
            "outside_s_per_mpx": (total - inside + composing) / 64,
            "of_which_composing": composing / 64,
            "all_s_per_mpx": total / 64,
            "busy_cores": total / taken,
            "mpx_per_s": 64 / taken,
        }

    def cohort(self) -> dict:
        """Small slides, and then the same command again."""
        folder, side_px = self.scratch / "cohort", 128
        folder.mkdir()
        for number in range(1000):
            write_rgb(
                folder / f"{number}.png",
                self.tissue[number // 32 * 8 :, number % 32 * 8 :][:side_px, :side_px],
            )
        command = [
            POLYSTAIN,
            "run",
            folder,
            "--stains",
            "panCK",
            "--mpp",
            "1",
            "--qc",
            "warn",
            "-o",
            self.scratch / "results",
        ]
        return {
            name: seconds(lambda: subprocess.run(command, capture_output=True, check=True))
            for name in ("first_s", "rerun_s")
        }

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
