"""A DAB picture, composed from the H&E and a marker's maps by Beer and Lambert's law.

Its nuclei are the H&E's own, so each is in its place and blue, and glass stays glass, whatever the network says.
It works on bytes, which is five times as fast as on floats. Each name's unit says how many make 1.
"""

from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from polystain_models.manifest import WHITE
from polystain_models.networks.marker import MarkerMaps

Bytes = NDArray[Any]

HAEMATOXYLIN = (0.74, 0.64, 0.33)
DAB = (0.33, 0.62, 0.88)
"""Optical densities in red, green and blue."""

_EDGE = 3.0
"""Presence goes from none to all within a third of a logit. Doubt drawn as a haze would read as a weak stain."""
_AROUND_PX, _AROUND_SQUARES = 4, 7
_DENSITY_UNIT, _GAIN_UNIT, _RATIO_UNIT, _SHARE_UNIT, _BLUE_UNIT, _DAB_UNIT = 100, 12, 80, 160, 220, 90


def _table(values: NDArray[np.floating], unit: float) -> Bytes:
    return np.asarray(np.rint(values * unit).clip(0, 255), np.uint8)


_LEVELS = np.arange(256)
_DENSITY = _table(-np.log(np.maximum(_LEVELS, 1) / WHITE), _DENSITY_UNIT)
_RATIO = _LEVELS / _RATIO_UNIT
_BODY = _table(_RATIO.clip(max=2.5) / (0.45 + 0.55 * _RATIO.clip(max=2.5)), _SHARE_UNIT)
_NUCLEUS = ((_RATIO - 0.86) / 0.55).clip(0, 1)
_NUCLEAR_BLUE = _table(_NUCLEUS * (0.16 + 0.27 * _RATIO.clip(max=2.8)), _BLUE_UNIT)
_ON_NUCLEUS, _OFF_NUCLEUS = _table(_NUCLEUS, _SHARE_UNIT), _table(1 - 0.9 * _NUCLEUS, 255)
_ABSORBED = _LEVELS[:, None, None] / _DAB_UNIT * (*DAB, 0) + _LEVELS[:, None] / _BLUE_UNIT * (
    *HAEMATOXYLIN,
    0,
)
_COLOURS = _table(np.exp(-_ABSORBED), WHITE).view(np.uint32).ravel()
"""RGB and a spare byte, for each pair of bytes of haematoxylin and DAB."""


def amount(maps: MarkerMaps) -> Bytes:
    """Of DAB in a cell's stained part: (N, h, w)."""
    present = (maps.presence.float() * _EDGE).add_(0.5).clamp_(0, 1)
    strength = maps.density.float().sigmoid().add_(0.85).mul_(_DAB_UNIT)
    return present.mul_(strength)[:, 0].to(torch.uint8).cpu().numpy()


class Counterstain:
    """What all the markers' pictures of one H&E have in common."""

    def __init__(self, he: Bytes) -> None:
        # Both dyes absorb green, and eosin little red. Labs differ in how much of each they use, so a pixel is
        # measured against the tissue around it.
        red, green = (_softened(cv2.LUT(cv2.extractChannel(he, band), _DENSITY), 0.55) for band in (0, 1))
        blue = _softened(cv2.addWeighted(red, 1, green, -0.2, 0), 0.6)
        coarse_blue, coarse_green = (_coarse(each) for each in (blue, green))
        weight = coarse_green.clip(0.01, 0.2)
        usual_blue, usual_green = (
            _around(each * weight) / _around(weight) for each in (coarse_blue, coarse_green)
        )
        self._blue = _over(blue, usual_blue + 0.035 + 0.06 * usual_green)
        beyond_glass = cv2.subtract(green, np.array([0.05 * _DENSITY_UNIT]))
        self._body = cv2.LUT(_over(beyond_glass, usual_green.clip(0.16, 0.7) - 0.04), _BODY)
        nuclei = cv2.LUT(self._blue, _NUCLEAR_BLUE)
        self._haematoxylin = cv2.addWeighted(nuclei, 1, self._body, 0.16 * _BLUE_UNIT / _SHARE_UNIT, 0)

    def with_dab(self, amounts: Bytes, nuclear: bool) -> Bytes:
        if nuclear:
            takes_dab = cv2.LUT(self._blue, _ON_NUCLEUS)
        else:
            takes_dab = cv2.multiply(self._body, cv2.LUT(self._blue, _OFF_NUCLEUS), scale=1 / 255)
        dab = cv2.multiply(cv2.resize(amounts, takes_dab.shape[::-1]), takes_dab, scale=1 / _SHARE_UNIT)
        pairs = cv2.merge([self._haematoxylin, dab]).view("<u2")
        return np.asarray(cv2.cvtColor(_COLOURS.take(pairs, mode="wrap").view(np.uint8), cv2.COLOR_RGBA2RGB))


def compose(he: Bytes, maps: MarkerMaps, nuclear: bool) -> Bytes:
    """Both are (N, H, W, 3)."""
    return np.stack(
        [Counterstain(each).with_dab(own, nuclear) for each, own in zip(he, amount(maps), strict=True)]
    )


def _softened(density: Bytes, sigma_px: float) -> Bytes:
    """As by a lens. Single pixels would flip between blue and brown, which looks drawn and codes badly."""
    return cv2.GaussianBlur(density, (3, 3), sigma_px)


def _coarse(density: Bytes) -> Bytes:
    for _ in range(_AROUND_PX // 2):  # OpenCV halves far faster than it quarters
        density = cv2.resize(density, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return density.astype(np.float32) / _DENSITY_UNIT


def _around(values: Bytes) -> Bytes:
    return cv2.blur(values, (_AROUND_SQUARES, _AROUND_SQUARES))


def _over(density: Bytes, usual: Bytes) -> Bytes:
    gain = cv2.resize(cv2.convertScaleAbs(_GAIN_UNIT / usual), density.shape[::-1])
    return cv2.multiply(density, gain, scale=_RATIO_UNIT / _DENSITY_UNIT / _GAIN_UNIT)
