"""Labelled tiles for the H&E discriminator: clean, spoilt, from imagined other labs, and not H&E at all."""

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from polystain.device import to_bytes, to_images
from polystain.training.batches import Data
from polystain.training.colour import density, from_density, recolour, scale_dyes
from polystain.training.faults import DRAWN, Rng, noise, soften
from polystain.training.sources import draw
from polystain.training.tiles import cut
from polystain_models.calibration import FAULTS
from polystain_models.manifest import CELL_PX

TILE_PX = 160
UNJUDGED = -100
OTHER_LAB = -1
"""May be called clean, or weakly or strongly stained, but nothing worse."""

_CPU = torch.device("cpu")
_LEAST_EOSIN = 1.12
"""H&E absorbs at least this much more green than red. Haematoxylin alone, as under an antibody, does not."""


def example(kind: str, data: Data, rng: Rng) -> tuple[Tensor, Tensor]:
    """An image, and for each cell 0 if it is clean, 1 + the index of its fault, OTHER_LAB or UNJUDGED."""
    source = draw(data.stained if kind == "not_he" else data.he, 1, rng)
    # Colour, size and exposure must not give away which tiles were spoilt.
    foreign = kind == "other_lab" or (kind not in ("clean", "stain_strength") and rng.random() < 0.5)
    side_px = min(int(TILE_PX * (0.75 * 2.8 ** rng.random() if foreign else 1)), *source[0].read().shape[:2])
    rgb = cv2.resize(cut(source, side_px, rng)[0], (TILE_PX, TILE_PX), interpolation=cv2.INTER_CUBIC)
    image = to_images(np.asarray(rgb, np.uint8)[None], _CPU)
    darkest = F.avg_pool2d(image.min(1).values, CELL_PX // 2)
    tissue = F.avg_pool2d(darkest, 2)[0] < darkest.max().clamp(min=0.8) - 0.05

    if kind == "counterstain":
        image, kind = _counterstained(image, rng), "not_he"
    elif kind == "not_he":
        image = recolour(image, 0.5)  # not faded: a pale red chromogen or PAS is a pink H&E
    elif kind == "other_lab" and rng.random() < 0.15:
        image = _featureless(image, rng)
    elif foreign and rng.random() < 0.35:
        image = _two_toned(image, rng)
    else:
        image = _from_another_lab(image, rng) if foreign else recolour(image, 0.5)

    labels = torch.full(tissue.shape, OTHER_LAB if foreign else 0)
    spoilt, where = image[0], torch.ones(TILE_PX, TILE_PX)
    if kind in DRAWN:
        spoilt, where = DRAWN[kind](image[0], rng.random() ** 2, rng)
    if kind in FAULTS:
        share = F.avg_pool2d(where[None], CELL_PX)[0]
        labels[share > 0.02] = UNJUDGED
        labels[(share > 0.5) & (tissue | (kind in ("ink", "droplet")))] = 1 + FAULTS.index(kind)
    if foreign and rng.random() < 0.25:  # a dim lamp
        spoilt = (spoilt + 1) * rng.uniform(0.55, 1) - 1
    return _rescan(spoilt, 1.5 if foreign and kind not in ("blur", "not_he") else 0.5, rng), labels


def _from_another_lab(image: Tensor, rng: Rng) -> Tensor:
    for _ in range(5):
        varied = density(recolour(scale_dyes(image, *np.exp(rng.uniform(-0.6, 0.6, 2))), 2))
        typical = varied.mean().clamp(min=0.2)
        varied = typical * (varied.clamp(min=0) / typical) ** rng.uniform(0.85, 1.6)  # the scanner's contrast
        # From violet to salmon.
        varied = varied * torch.tensor(
            np.exp([rng.uniform(-0.3, 0.1), 0, rng.uniform(-0.7, 0.25)])
        ).float().view(3, 1, 1)
        red, green, _ = (varied - varied.amin((2, 3), keepdim=True).clamp(0, 0.2)).mean((0, 2, 3))
        if green > _LEAST_EOSIN * red:
            return from_density(varied)
    return image


def _nuclei(image: Tensor, rng: Rng) -> Tensor:
    """An amount of haematoxylin, (H, W)."""
    red = density(image)[0, 0]
    scale = 1 / float(red.flatten()[::7].quantile(0.98).clamp(min=0.2))
    return ((red - 0.03).relu() * scale) ** rng.uniform(1, 2.5) * rng.uniform(0.3, 1.2)


def _two_toned(image: Tensor, rng: Rng) -> Tensor:
    """Blue nuclei in pink or salmon. A lab whose H&E is all one purple sees two tones only under an antibody."""
    green = density(image)[0, 1]
    pink = torch.tanh((green - 0.04).relu() / green.mean().clamp(min=0.15) * rng.uniform(0.5, 2))
    haematoxylin = torch.tensor([1, rng.uniform(1, 1.35), rng.uniform(0.35, 0.8)]).float()
    eosin = torch.tensor([rng.uniform(0.05, 0.4), 1, rng.uniform(0.35, 0.8)]).float()
    nuclei = _nuclei(image, rng)
    pink = rng.uniform(0.25, 0.8) * pink * (1 - rng.uniform(0.5, 1.5) * nuclei).clamp(min=0.15)
    dyes = nuclei * haematoxylin.view(1, 3, 1, 1) + pink * eosin.view(1, 3, 1, 1)
    return from_density(rng.uniform(0.01, 0.15) + dyes)


def _featureless(image: Tensor, rng: Rng) -> Tensor:
    """Eosin with next to no nuclei, like hyaline stroma or colloid. It is smooth, and not out of focus."""
    grain = soften(image[0, 1:2].expand(3, -1, -1), rng.uniform(0.5, 2.5))[0]
    grain = (grain - grain.mean()) / (grain.std() + 0.02) * rng.random() + noise(
        image[0], int(rng.integers(2, 9))
    )
    amount = rng.uniform(0.2, 0.8) * (1 + rng.uniform(0.02, 0.15) * (grain + noise(image[0], 64)))
    eosin = torch.tensor([rng.uniform(0.1, 0.4), 1, rng.uniform(0.3, 0.7)]).float()
    return from_density(0.03 + amount * eosin.view(1, 3, 1, 1))


def _counterstained(image: Tensor, rng: Rng) -> Tensor:
    """The tile as immunohistochemistry: its nuclei in haematoxylin alone, and often some DAB; often faded."""
    green, nuclei = density(image)[0, 1], _nuclei(image, rng)
    haematoxylin = torch.tensor([1, rng.uniform(0.55, 1.0), rng.uniform(0.25, 0.7)]).float()
    positive = torch.sigmoid(4 * (noise(image[0], int(rng.integers(6, 80))) - rng.uniform(-0.5, 2.5)))
    tissue = green / green.max().clamp(min=0.3)
    brown = positive * (nuclei if rng.random() < 0.5 else tissue) * rng.uniform(0.3, 2)
    brown = brown + tissue * max(0, rng.uniform(-0.4, 0.6))  # background staining
    dab = torch.tensor([rng.uniform(0.1, 0.55), rng.uniform(0.5, 0.8), 1]).float()
    dyes = nuclei * haematoxylin.view(1, 3, 1, 1) + brown * dab.view(1, 3, 1, 1)
    lamp = torch.tensor(rng.uniform(-0.03, 0.03, 3)).float().view(3, 1, 1)
    return from_density((rng.uniform(0.01, 0.1) + dyes) * min(1, rng.uniform(0.25, 1.4)) + lamp)


def _rescan(image: Tensor, sharpening: float, rng: Rng) -> Tensor:
    """Scanners differ in sharpness, and in how hard they compress."""
    image = image.lerp(soften(image, 0.9), rng.uniform(-sharpening, 0.55))
    pixels = to_bytes(image).contiguous().numpy()
    if rng.random() < 0.5:
        _, jpeg = cv2.imencode(
            ".jpg", pixels[..., ::-1], (cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(60, 96)))
        )
        pixels = np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR_RGB))
    return to_images(pixels[None], _CPU)[0]
