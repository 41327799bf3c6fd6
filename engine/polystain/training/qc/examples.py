"""Labelled tiles for the H&E discriminator: clean, spoilt, from imagined other labs, and not H&E at all."""

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from polystain.device import to_bytes, to_images
from polystain.training.colour import density, from_density, recolour, scale_dyes
from polystain.training.qc.faults import DRAWN, Rng, noise, soften
from polystain.training.sources import Pictures
from polystain.training.tiles import mirrored_cut
from polystain_models.calibration import FAULTS
from polystain_models.manifest import CELL_PX

TILE_PX = 160
UNJUDGED = -100

_CPU = torch.device("cpu")
_NOT_PINK = ([1, 0, 2], [1, 2, 0], [0, 2, 1], [2, 0, 1])
"""Orders of red, green and blue that turn H&E blue, green or yellow, as trichromes and Alcian blue are."""
_LEAST_EOSIN = 1.12
"""H&E absorbs at least this much more green than red. Haematoxylin alone, as under an antibody, does not."""


def example(kind: str, pictures: Pictures, rng: Rng) -> tuple[Tensor, Tensor]:
    """An image, and for each cell 0 if it is clean, 1 + the index of its fault, or UNJUDGED."""
    if kind == "not_he" and not pictures.stained.sources:
        kind = "counterstain"
    source = (pictures.stained if kind == "not_he" else pictures.he).draw(rng)
    # Colour, size and exposure must not give away which tiles were spoilt.
    foreign = kind == "other_lab" or (kind not in ("clean", "stain_strength") and rng.random() < 0.5)
    zoom = 1.2 * 2.2 ** -rng.random() if foreign else 1
    image = to_images(mirrored_cut(source, TILE_PX, zoom, rng)[None], _CPU)
    darkest = F.avg_pool2d(image.min(1).values, CELL_PX // 2)
    tissue = F.avg_pool2d(darkest, 2)[0] < darkest.max().clamp(min=0.8) - 0.05

    if kind == "drawing":
        image, kind, tissue = _drawing(rng), "not_he", torch.ones_like(tissue)
    elif kind == "other_dyes":
        image, kind = _from_another_lab(image, rng)[:, _NOT_PINK[rng.integers(len(_NOT_PINK))]], "not_he"
    elif kind == "counterstain":
        image, kind = _counterstained(image, rng), "not_he"
    elif kind == "not_he":
        image = recolour(image, 0.8)  # not faded: a pale red chromogen or PAS is a pink H&E
    elif kind == "other_lab" and rng.random() < 0.1:
        image = _featureless(image, rng)
    elif foreign and rng.random() < 0.2:
        image = _two_toned(image, rng)
    else:
        image = _from_another_lab(image, rng) if foreign else recolour(image, 0.5)

    labels = torch.zeros(tissue.shape, dtype=torch.int64)
    spoilt, where = image[0], torch.ones(TILE_PX, TILE_PX)
    if kind in DRAWN:
        spoilt, where = DRAWN[kind](image[0], rng.random() ** 2, rng)
    if kind in FAULTS:
        share = F.avg_pool2d(where[None], CELL_PX)[0]
        labels[share > 0.02] = UNJUDGED
        labels[(share > 0.5) & (tissue | (kind in ("ink", "droplet")))] = 1 + FAULTS.index(kind)
    if foreign and rng.random() < 0.15:  # a dim lamp, where no glass shows it
        spoilt = (spoilt + 1) * rng.uniform(0.6, 1) - 1
    return rescan(spoilt, 1.5 if foreign and kind not in ("blur", "not_he") else 0.5, rng), labels


def _drawing(rng: Rng) -> Tensor:
    """Flat shapes, lines and letters, in any colour and often in those of H&E: no slide at all."""

    def colour() -> list[float]:
        pink = rng.uniform((110, 30, 120), (255, 190, 240))
        return list((pink, rng.uniform(0, 255, 3), np.full(3, rng.uniform(0, 255)))[rng.integers(3)])

    canvas = np.full((TILE_PX, TILE_PX, 3), colour(), np.uint8)
    for _ in range(int(26 ** rng.random()) - 1):
        here, there = rng.integers(-20, TILE_PX + 20, (2, 2)).tolist()
        shape, thickness = rng.integers(4), int(rng.integers(1, 6))
        if shape == 0:
            axes = rng.integers(5, 90, 2).tolist()
            cv2.ellipse(canvas, here, axes, rng.uniform(0, 180), 0, 360, colour(), cv2.FILLED, cv2.LINE_AA)
        elif shape == 1:
            cv2.rectangle(canvas, here, there, colour(), cv2.FILLED)
        elif shape == 2:
            cv2.line(canvas, here, there, colour(), thickness, cv2.LINE_AA)
        else:
            cv2.putText(canvas, rng.bytes(6).hex(), here, 0, rng.uniform(0.4, 2), colour(), 2, cv2.LINE_AA)
    image = soften(to_images(canvas[None], _CPU)[0], rng.uniform(0.3, 2))
    return (image + 0.12 * rng.random() ** 4 * noise(image, int(rng.integers(1, 80)))).clamp(-1, 1)[None]


def _from_another_lab(image: Tensor, rng: Rng) -> Tensor:
    for _ in range(5):
        varied = density(recolour(scale_dyes(image, *np.exp(rng.uniform(-0.45, 0.45, 2))), 2))
        typical = varied.mean().clamp(min=0.2)
        varied = typical * (varied.clamp(min=0) / typical) ** rng.uniform(0.85, 1.6)  # the scanner's contrast
        if rng.random() < 0.2:  # a thick section, or a scanner that renders dark, is no fold
            varied = varied * rng.uniform(1, max(1, min(1.7, 1 / float(typical))))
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


def rescan(image: Tensor, sharpening: float, rng: Rng) -> Tensor:
    """Scanners differ in sharpness, and in how hard they compress."""
    image = image.lerp(soften(image, 0.9), rng.uniform(-sharpening, 0.55))
    pixels = to_bytes(image).contiguous().numpy()
    if rng.random() < 0.5:
        _, jpeg = cv2.imencode(
            ".jpg", pixels[..., ::-1], (cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(60, 96)))
        )
        pixels = np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR_RGB))
    return to_images(pixels[None], _CPU)[0]
