"""Lays the public data of the shipped model out as datasets. docs/atlas.md describes what it reads.

python models/recipes/atlas_data.py SOURCES data/atlas
"""

import csv
import sys
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from polystain.datasets.labels import Known, Labels
from polystain.datasets.layout import NOTES_FILE, Notes, read_rgb, write_rgb
from polystain.datasets.opening import remembered_as
from polystain.datasets.scan import Scan, overview_factor
from polystain.positive import brown
from polystain.slides.open import open_slide

MPP = 1.0

# Whole cases, for a spread of organs. The only normal epidermis is left for training.
ATLAS_VAL = (
    *("BS11", "BS19", "BS27", "EAS17", "PDAC-tru-cut", "acute-appendicitis", "chorioamnionitis"),
    *("hacettepe-com-case-19", "carcinogenesis", "ganglioneuroma"),
)
ATLAS_TEST = (
    *("BS20", "BS22", "BS9", "EAS12", "PDAC-benign-vs-malignant", "anthracosis", "endometriosis"),
    *("granular-cell-tumor", "chronicpyelonephritis", "myxoidliposarcoma", "tubularadenoma", "fistula"),
)
INFLAMED = ("congestion-spleen", "intrapancreaticspleen", "hacettepe-com-case-10")
"""Their blood or tumour is full of lymphocytes."""
SLIDE_CASES = {
    "oesophagus": "EAS6",
    "colon": "melanosiscoli",
    "stomach": "helicobacterpylori",
    "kidney": "EAS3",
    "pancreas-biopsy": "pancreas-adenosquamous",
    "pale-mucosa": "EAS25",
}


@dataclass(frozen=True)
class Picture:
    name: str
    case: str
    split: str
    rgb: NDArray[np.uint8]
    labels: dict[str, Labels] = field(default_factory=dict)
    side: str = "A"
    slide: str = ""
    """The fingerprint of the whole slide that it was cut from."""


def lot(case: str, val: float, test: float) -> str:
    chance = zlib.crc32(case.encode()) / 2**32
    return "val" if chance < val else "test" if chance < val + test else "train"


def resized(rgb: NDArray[np.uint8], mpp_x: float, mpp_y: float) -> NDArray[np.uint8]:
    method = cv2.INTER_AREA if mpp_x < 0.9 * MPP else cv2.INTER_CUBIC
    return np.asarray(cv2.resize(rgb, None, fx=mpp_x / MPP, fy=mpp_y / MPP, interpolation=method), np.uint8)


def rows(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream))


def hemit(sources: Path) -> Iterator[Picture]:
    """Three slides are too few for three parts. C is the test, and a few fields of the others calibrate."""
    for path in sorted(sources.glob("markers/hemit/*/*[0-9][0-9].jpg")):
        slide, view = path.parent.name, path.stem.partition("-")[0]
        labels = {
            marker: Labels.measured(
                read_rgb(path.with_suffix(f".{marker}.jpg"))[..., 1], 70 if slide == "B" else 35, MPP
            )
            for marker in ("panCK", "CD3")
        }
        split = "test" if slide == "C" else lot(view, 0.16, 0)
        yield Picture(f"{slide}-{path.stem}", f"HEMIT-{slide}", split, read_rgb(path), labels)


def ebhi(sources: Path) -> Iterator[Picture]:
    for path in sorted(sources.glob("markers/ebhi/*/*.jpg")):
        rgb, mask = (
            resized(read_rgb(each)[1:-1, 1:-1], 1.55, 1.17) for each in (path, path.with_suffix(".mask.png"))
        )
        labels = Labels.of(np.where(mask[..., 1] > 127, Known.MOSTLY, Known.NEGATIVE))
        case = path.stem.partition("-")[0]
        yield Picture(f"{path.parent.name}-{path.stem}", case, lot(case, 0.11, 0.11), rgb, {"panCK": labels})


def pcam(sources: Path) -> Iterator[Picture]:
    """It names no patients. Its `valid` patches are of other slides than `train`, and are halved by lot."""
    for path in sorted(sources.glob("markers/pcam/*/*/*.jpg")):
        part, name = path.parts[-3], "-".join((*path.parts[-3:-1], path.stem))
        known = np.zeros((96, 96), np.uint8)
        split = "train" if part == "train" else lot(name, 0.5, 0.5)
        # Most patches with any cancer are full of it, and training needs that push. Scores claim only "some".
        cancer = Known.MOSTLY if split == "train" else Known.SOME
        known[32:64, 32:64] = cancer if path.parent.name == "1" else Known.NEGATIVE
        yield Picture(name, f"PCam-{split}", split, read_rgb(path), {"panCK": Labels.of(known)})


def brca(sources: Path) -> Iterator[Picture]:
    """Three of its five hospitals are in the test alone. Most lymphocytes in a breast cancer are T cells."""
    cells = defaultdict(list)
    for row in rows(sources / "markers/brca-m2c/cells.csv"):
        cells[row["file"]].append((float(row["x"]) / 2, float(row["y"]) / 2, row["cell"]))
    for file, dots in sorted(cells.items()):
        rgb, case = resized(read_rgb(sources / "markers/brca-m2c" / file), 0.5, 0.5), file[:12]
        split = lot(case, 0.08, 0.1) if case[5:7] in ("A7", "A8") else "test"
        labels = {
            marker: Labels.dotted(
                rgb.shape, ((x, y, kind if cell == wanted else Known.NEGATIVE) for x, y, cell in dots), MPP
            )
            for marker, wanted, kind in (
                ("panCK", "epithelial", Known.POSITIVE),
                ("CD3", "lymphocyte", Known.MOSTLY),
            )
        }
        if split == "train":
            labels = {
                "panCK": _to_whole_cells(labels["panCK"], 4, 10, 4),
                "CD3": _to_whole_cells(labels["CD3"], 1, 6, 2),
            }
        yield Picture(Path(file).stem, case, split, rgb, labels)


def _to_whole_cells(dots: Labels, reach_px: int, clear_px: int, negative_px: int) -> Labels:
    """Every cell has a dot. So a place near a positive dot, and nearer to no other, is of that cell; and a place
    far from all positive ones is negative, unless it may belong to a cell outside the picture."""
    to_positive, to_negative = (
        cv2.distanceTransform((~kind).view(np.uint8), cv2.DIST_L2, 5)
        for kind in (dots.known > Known.NEGATIVE, dots.known == Known.NEGATIVE)
    )
    inside = np.pad(np.ones(np.array(dots.known.shape) - 24, bool), 12)
    positive = to_positive <= np.minimum(reach_px, to_negative - 2)
    negative = (to_negative <= np.minimum(negative_px, to_positive + negative_px - 4)) | (
        inside & (to_positive > clear_px)
    )
    around = np.where(positive, dots.known.max(), np.where(negative, Known.NEGATIVE, Known.NOTHING))
    return Labels.of(np.where(dots.known > 0, dots.known, around))


def _atlas_split(case: str) -> str:
    return "val" if case in ATLAS_VAL else "test" if case in ATLAS_TEST else "train"


def _atlas_tiles(sources: Path) -> Iterator[tuple[dict[str, str], Picture]]:
    kinds = {"n": Known.NEGATIVE, "e": Known.MOSTLY, "m": Known.SOME, "?": Known.NOTHING}
    for row in rows(sources / "markers/atlas-tiles/tiles.csv"):
        case = row["file"].partition("/")[0]
        rgb = read_rgb(sources / "markers/atlas-tiles" / row["file"])
        varies = row["tissue"] in ("liver", "tumour")
        quadrants = [Known.VARIES if varies and mark == "?" else kinds[mark] for mark in row["keratin"]]
        labels = {"panCK": _by_quadrant(quadrants)}
        without = [_has_few_lymphocytes(case, row["tissue"], mark) for mark in row["keratin"]]
        if any(without):
            labels["CD3"] = _by_quadrant([Known.NEGATIVE if each else Known.NOTHING for each in without])
        name = f"{case}-{Path(row['file']).stem}-{row['artefact'] or row['tissue']}"
        yield row, Picture(name, case, _atlas_split(case), rgb, labels)


def _by_quadrant(kinds: list[Known]) -> Labels:
    return Labels.of(np.reshape(kinds, (2, 2))).resized(256, 256)


def _has_few_lymphocytes(case: str, tissue: str, keratin: str) -> bool:
    """CD3 is measured on colon alone. Without these it takes red cells, debris and small tumour cells for T cells."""
    if tissue in ("squamous", "carcinoma"):
        return keratin == "e"
    return tissue in ("blood", "necrosis", "brain", "bone", "tumour") and case not in INFLAMED


def atlas_tiles(sources: Path) -> Iterator[Picture]:
    return (picture for row, picture in _atlas_tiles(sources) if not row["artefact"])


def squamous(sources: Path) -> Iterator[Picture]:
    """The same tiles again, so that these few are drawn more often. Also smaller: all four cases have large cells."""
    for each in atlas_tiles(sources):
        if each.name.endswith("squamous") and each.split == "train":
            small = resized(each.rgb, 0.6875, 0.6875)
            labels = {"panCK": each.labels["panCK"].resized(*small.shape[1::-1])}
            yield from (each, Picture(f"{each.name}-small", each.case, "train", small, labels))


def outlined(sources: Path) -> Iterator[Picture]:
    """Model-labelled outlines of epidermis, glands and small vessels. Labels for whole quadrants alone
    let the stain run over the stroma between glands. A later row is drawn over an earlier one."""
    drawn: dict[str, NDArray[np.uint8]] = defaultdict(lambda: np.zeros((256, 256), np.uint8))
    for row in rows(Path(__file__).with_name("atlas-outlines.csv")):
        corners = np.array(row["points"].split(), np.int32).reshape(-1, 2)
        cv2.fillPoly(drawn[row["file"]], [corners], (int(Known[row["class"].upper()]),))
    return (_tile(sources, file, {"panCK": Labels.of(known)}) for file, known in drawn.items())


def lymphocytes(sources: Path) -> Iterator[Picture]:
    """Model-labelled quadrants that are full of lymphocytes (`l`), or only look it (`n`), as pus and calcium do."""
    kinds = {"l": Known.MOSTLY, "n": Known.NEGATIVE, "?": Known.NOTHING}
    for row in rows(Path(__file__).with_name("atlas-lymphocytes.csv")):
        yield _tile(sources, row["file"], {"CD3": _by_quadrant([kinds[mark] for mark in row["quadrants"]])})


def _tile(sources: Path, file: str, labels: dict[str, Labels]) -> Picture:
    case, rgb = file.partition("/")[0], read_rgb(sources / "markers/atlas-tiles" / file)
    return Picture(f"{case}-{Path(file).stem}", case, _atlas_split(case), rgb, labels)


def artefacts(sources: Path) -> Iterator[Picture]:
    """Real ink, folds, blur and bubbles. Nothing learns from them."""
    for row, picture in _atlas_tiles(sources):
        if row["artefact"]:
            yield Picture(picture.name, picture.case, "test", picture.rgb)


def slides(sources: Path) -> Iterator[Picture]:
    """Tissue without labels, and the stains that input QC learns to refuse."""
    for path in sorted(sources.glob("atlas/slides/*/*.tif")):
        case, side = SLIDE_CASES[path.parent.name], "A" if path.stem == "HE" else "B"
        with open_slide(path) as slide:
            scan = Scan(slide, MPP, overview_factor([slide], MPP))
            for tile in scan.tiles(256):
                rgb = scan.read(tile)
                if rgb is not None and scan.tissue[tile.reduced(scan.factor).slices].mean() > 0.4:
                    yield Picture(
                        f"{case}-{path.stem}-{tile.x}_{tile.y}",
                        case,
                        "train",
                        rgb,
                        {},
                        side,
                        remembered_as(slide),
                    )


def pancreas(sources: Path) -> Iterator[Picture]:
    """A cytokeratin on the next section shows acini and ducts. Its unstained tumour looks like any carcinoma, so
    what is not brown is left unlabelled."""
    for path in sorted(sources.glob("atlas/pairs/CAM5.2/*A/*")):
        stained = read_rgb(path.parents[1] / path.parent.name.replace("A", "B") / path.name)
        share = cv2.blur(brown(stained).astype(np.float32), (49, 49))
        yield Picture(f"CAM5.2-{path.stem}", "pancreas", "train", stained, side="B")
        if (share > 0.4).mean() > 0.05:
            labels = {"panCK": Labels.of(np.where(share > 0.4, Known.MOSTLY, Known.NOTHING))}
            yield Picture(path.stem, "pancreas", "train", read_rgb(path), labels)


def write(folder: Path, pictures: Iterable[Picture]) -> None:
    cases, slides = {}, defaultdict(set)
    for picture in pictures:
        cases[picture.name] = picture.case
        slides[picture.case] |= {picture.slide} - {""}
        write_rgb(folder / f"{picture.split}{picture.side}" / f"{picture.name}.png", picture.rgb)
        for marker, labels in picture.labels.items():
            labels.write(folder / f"{picture.split}M" / marker / f"{picture.name}.png")
    if not cases:
        sys.exit(f"The pictures of {folder.name} are missing; docs/atlas.md has the layout.")
    notes = Notes(
        mpp=MPP,
        split_by="case",
        cases=cases,
        slides={case: sorted(own) for case, own in slides.items() if own},
    )
    (folder / NOTES_FILE).write_text(notes.model_dump_json(indent=1), "utf-8")


SETS: dict[str, Callable[[Path], Iterator[Picture]]] = {
    "HEMIT": hemit,
    "EBHI": ebhi,
    "PatchCamelyon": pcam,
    "BRCA-M2C": brca,
    "Atlas": atlas_tiles,
    "outlined": outlined,
    "lymphocytes": lymphocytes,
    "artefacts": artefacts,
    "slides": slides,
    "pancreas": pancreas,
    "squamous": squamous,
}

if __name__ == "__main__":
    for name, pictures in SETS.items():
        write(Path(sys.argv[2]) / name, pictures(Path(sys.argv[1])))
