"""Random crops of lessons: turned, scaled, pasted into each other, and as any lab might have stained them."""

import math

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from polystain.positive import RGB_FROM_HED
from polystain.training.ahead import Ahead, spare_cores
from polystain.training.markers.data import MarkerData
from polystain.training.markers.lessons import STRIDES_PX, Ask, Layers, Lesson
from polystain.training.optimising import rank, seeded

Rng = np.random.Generator

PASTED = 0.3
"""Labels that cover a whole crop would teach blobs. Pasting gives them edges, and joins like to like as well,
so that a seam means nothing."""
_STRANDS = 0.4
_WHOLE_AREA = 0.7
_DYES = np.array(RGB_FROM_HED)
_DENSITY = -np.log(np.maximum(np.arange(256), 3) / 250)


def crops(data: MarkerData, count: int, side_px: int, rng: Rng) -> Layers:
    """Each layer is (count, h, w, channels)."""
    return [np.stack(layer) for layer in zip(*(_crop(data, side_px, rng) for _ in range(count)), strict=True)]


def batches(data: MarkerData, count: int, side_px: int, device: torch.device, *keys: int) -> Ahead:
    """Each step's crops. Other `keys` give other ones."""
    if processes := spare_cores(device):
        data.read_all()
    stream = 1 + rank(), *keys
    return Ahead(lambda step: crops(data, count, side_px, seeded(data.recipe.seed, step, *stream)), processes)


def _crop(data: MarkerData, side_px: int, rng: Rng) -> Layers:
    folder = data.folder(rng)
    layers = _cut(*data.spot(folder, rng), side_px, rng)
    if rng.random() < PASTED and not _some(layers).any():
        other = _cut(*data.spot(folder, rng), side_px, rng)
        _some(other)[:] = 0
        other[0] = _restained(other[0], np.diag(_gains(other[0], layers[0]) ** rng.uniform(0.3, 1)))
        layers = _pasted(layers, other, rng)
    model = data.spot(data.folder(rng), rng)[0].read()[0]
    return [_rescanned(_from_any_lab(layers[0], model, rng), rng), *layers[1:]]


def _some(layers: Layers) -> NDArray[np.uint8]:
    return layers[1][..., Ask.SOME :: len(Ask)]


def _cut(lesson: Lesson, spot: NDArray[np.int32], side_px: int, rng: Rng) -> Layers:
    """Beyond a small patch lies its mirror image, as beyond a slide."""
    whole = lesson.read()
    size = np.array(whole[0].shape[1::-1])
    room = np.maximum(size - side_px, 0) / 2 + side_px / 8
    centre = np.rint(np.clip(spot + rng.uniform(-0.3, 0.3, 2) * side_px, size / 2 - room, size / 2 + room))
    angle, stretch = int(rng.integers(4)) * math.pi / 2, np.array([1.0, rng.choice([-1, 1])])
    if rng.random() < 0.7:  # the rest keep the scanner's own sharpness
        angle, stretch = (
            rng.uniform(0, math.tau),
            stretch * np.exp(rng.normal(0, 0.14) + rng.normal(0, 0.05, 2)),
        )
    turned = _turn(angle) * stretch
    if rng.random() < 0.25:  # cells lie flattened, or are cut aslant
        turned = turned * np.exp(rng.uniform(0.1, 0.4) * np.array([1, -1])) @ _turn(rng.uniform(0, math.pi))
    layers = []
    for layer, stride in zip(whole, STRIDES_PX, strict=False):
        side = side_px // stride
        matrix = np.column_stack([turned, centre / stride - 0.5 - turned.sum(1) * (side - 1) / 2])
        flags = (cv2.INTER_CUBIC if stride == 1 else cv2.INTER_LINEAR) | cv2.WARP_INVERSE_MAP
        layers.append(
            np.asarray(cv2.warpAffine(layer, matrix, (side, side), None, flags, cv2.BORDER_REFLECT), np.uint8)
        )
    # "Some of this is positive" holds only for a crop that has most of the area, or lies mostly in it.
    if (some := _some(layers)).any():
        needed = _WHOLE_AREA * np.minimum(_some(whole).sum((0, 1)), 255 * len(some) ** 2)
        some[..., some.sum((0, 1)) * abs(stretch.prod()) < needed] = 0
    return layers


def _turn(angle: float) -> NDArray[np.float64]:
    return np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])


def _pasted(host: Layers, guest: Layers, rng: Rng) -> Layers:
    side_px = len(host[0])
    knots = int(side_px / rng.uniform(16, 70)) + 2
    field = cv2.resize(
        rng.standard_normal((knots, knots), np.float32), (side_px, side_px), None, 0, 0, cv2.INTER_CUBIC
    )
    # Strands are like stroma between nests, and like cords of cells in stroma.
    inside = (
        abs(field) < rng.uniform(0.15, 0.5) if rng.random() < _STRANDS else field > rng.uniform(-0.3, 0.9)
    )
    cover = cv2.blur(inside.astype(np.float32), (3, 3))
    layers = []
    for under, over in zip(host, guest, strict=True):
        share = cv2.resize(cover, under.shape[:2], interpolation=cv2.INTER_AREA)
        layers.append(np.asarray(cv2.blendLinear(over, under, share, 1 - share), np.uint8))
    return layers


def _gains(rgb: NDArray[np.uint8], model: NDArray[np.uint8]) -> NDArray[np.float64]:
    """What gives one picture's tissue the colour of another's."""
    own, wanted = (_DENSITY[each[::8, ::8]].reshape(-1, 3).clip(0.02) for each in (rgb, model))
    ratio = np.average(wanted, 0, wanted[:, 1]) / np.average(own, 0, own[:, 1])
    return np.asarray(ratio.clip(0.4, 2.5) if own[:, 1].mean() > 0.15 else np.ones(3))


def _from_any_lab(rgb: NDArray[np.uint8], model: NDArray[np.uint8], rng: Rng) -> NDArray[np.uint8]:
    strength = rng.uniform(0.1, 1.2)

    def spread(*shape: int) -> NDArray[np.float64]:
        return rng.uniform(-strength, strength, shape)

    amounts = np.exp(0.4 * spread(3, 1) + 0.25 * spread(1, 1))
    mixing = np.linalg.inv(_DYES) @ (amounts * _DYES * np.exp(0.2 * spread(3, 3)))
    if rng.random() < 0.35:
        mixing = np.diag(_gains(rgb, model)) @ (0.7 * np.eye(3) + 0.3 * mixing)
    greyness = 0.3 * spread()
    mixing = mixing @ ((1 - greyness) * np.eye(3) + greyness / 3)
    lamp = 0.01 + 0.04 * spread() + 0.02 * spread(3)
    if rng.random() < 0.15:  # a microscope's camera
        lamp = rng.uniform(0, 0.4) + 0.07 * spread(3)
    return _restained(rgb, mixing, lamp, math.exp(0.25 * spread()))


def _restained(
    rgb: NDArray[np.uint8],
    mixing: NDArray[np.float64],
    lamp: NDArray[np.float64] | float = 0,
    contrast: float = 1,
) -> NDArray[np.uint8]:
    curve = (np.sign(_DENSITY) * 0.6 * abs(_DENSITY / 0.6) ** contrast).astype(np.float32)
    matrix = -np.column_stack([mixing.T, np.zeros(3) + lamp])
    return np.asarray(
        cv2.convertScaleAbs(cv2.exp(cv2.transform(cv2.LUT(rgb, curve), matrix)), alpha=250), np.uint8
    )


def _rescanned(rgb: NDArray[np.uint8], rng: Rng) -> NDArray[np.uint8]:
    """Scanners differ in sharpness, and in how hard they compress."""
    softness = rng.uniform(-1, 1) * rng.random()
    image = cv2.addWeighted(rgb, 1 - softness, cv2.GaussianBlur(rgb, (5, 5), 1.1), softness, 0)
    if rng.random() < 0.3:
        quality = cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(55, 96))
        return np.asarray(
            cv2.imdecode(cv2.imencode(".jpg", image[..., ::-1], quality)[1], cv2.IMREAD_COLOR_RGB)
        )
    return np.asarray(image, np.uint8)
