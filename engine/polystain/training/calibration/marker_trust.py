"""A finished marker's threshold, the scale of its confidence and the limit of its verdict, from held-out cases."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from polystain.device import fastest_dtype, to_bytes
from polystain.evaluation import places
from polystain.evaluation.samples import tissue_of, within_area
from polystain.inference.networks import Networks, StainNetworks, to_cell_map
from polystain.positive import brown, stained_places
from polystain.training.calibration.fitting import fit_logistic
from polystain.training.markers.data import MarkerData
from polystain.trust.signals import CellMap, Signal
from polystain_models.calibration import StainCalibration
from polystain_models.manifest import CELL_PX
from polystain_models.networks.base import Discriminator, Encoder
from polystain_models.networks.marker import MarkerDecoder

LEANS = (-1.0, -0.5, 0.0, 0.5, 1.0, 1.5, 2.0, 2.5)
UNSURE_BELOW = 0.6
"""Tissue is flagged where the stain's chance of being right is under this, and so little better than a toss."""
_MARGIN_PX = 48
_PLACES_PER_FOLDER = 40_000


@dataclass(frozen=True)
class _Patch:
    case: str
    rgb: NDArray[np.uint8]
    tissue: places.Mask
    truth: places.Truth


class MarkerCalibrator:
    def __init__(
        self,
        data: MarkerData,
        index: int,
        encoder: Encoder,
        decoder: MarkerDecoder,
        discriminator: Discriminator,
    ) -> None:
        self._name, self._recipe = data.recipe.stain_names[index], data.recipe
        self._encoder, self._decoder, self._discriminator = encoder, decoder, discriminator
        self._device = next(encoder.parameters()).device
        self.folders = []
        for lessons in data.val:
            chosen = within_area(
                [each for each in lessons if each.label_files[index]],
                lambda each: each.source.load(),
                data.recipe.trust.head_tiles // 4,
            )
            pictures = [each.source.load() for each in chosen]
            labels = [
                each.labels(*rgb.shape[1::-1])[index] for each, rgb in zip(chosen, pictures, strict=True)
            ]
            by_area, patches = places.speak_of_areas(labels), []
            for lesson, rgb, own in zip(chosen, pictures, labels, strict=True):
                tissue = tissue_of(rgb, data.recipe.mpp)
                patches.append(_Patch(lesson.source.case, rgb, tissue, places.Truth.of(own, tissue, by_area)))
            if patches:
                self.folders.append(patches)

    def calibrate(self) -> StainCalibration:
        """It also moves the decoder's threshold, to where the stain agrees best with the labels."""
        self._decoder.lean(max(LEANS, key=self._agreement))
        seen = [
            [(patch, *self._stain(patch, self._discriminator)) for patch in each] for each in self.folders
        ]
        rng = np.random.default_rng(0)
        rows = np.concatenate(
            [
                found[rng.integers(len(found), size=_PLACES_PER_FOLDER)]
                for folder in seen
                if len(found := np.concatenate([_judged(*each) for each in folder]))
            ]
        )
        signals, right = torch.from_numpy(rows[:, :2]), torch.from_numpy(rows[:, 2])
        bias, (realism_weight, weight) = fit_logistic(signals, right)
        wanted = (
            np.log(UNSURE_BELOW / (1 - UNSURE_BELOW)) - bias - realism_weight * float(signals[:, 0].mean())
        )
        below = float(np.clip(wanted / max(weight, 0.01), -20, 20))
        flagged = defaultdict(list)
        for patch, _, maps in (each for folder in seen for each in folder):
            flagged[patch.case].append(
                places.per_pixel(maps["familiarity"], patch.tissue.shape)[patch.tissue] < below
            )
        shares = [cells.mean() for each in flagged.values() if len(cells := np.concatenate(each))]
        return StainCalibration(
            bias=bias,
            realism_weight=realism_weight,
            error_weight=-weight,
            unfamiliar_below=below,
            unfamiliar_share=float(np.clip(np.quantile(shares, 0.97), 0.25, 0.4)),
        )

    def figures(self) -> Iterator[dict[str, float]]:
        """Of each folder."""
        for patches in self.folders:
            yield places.figures(
                np.sum([places.count(self._stain(each)[0], each.truth) for each in patches], 0)
            )

    def _agreement(self, lean: float) -> tuple[float, float]:
        """Place by place, and for a measured marker field by field. A tie goes to the learned threshold."""
        self._decoder.lean(lean)
        found = [x for each in self.figures() for x in (each["Dice"], each["r"]) if not np.isnan(x)]
        self._decoder.lean(-lean)
        return round(sum(found) / max(len(found), 1), 3), -abs(lean)

    def _stain(
        self, patch: _Patch, discriminator: Discriminator | None = None
    ) -> tuple[places.Mask, dict[str, CellMap]]:
        """Its brown pixels, and its maps."""
        height, width = patch.tissue.shape
        edges = [_MARGIN_PX + more for side in (height, width) for more in (0, -side % CELL_PX)]
        padded = np.asarray(
            cv2.copyMakeBorder(patch.rgb, edges[0], edges[1], edges[2], edges[3], cv2.BORDER_REFLECT),
            np.uint8,
        )
        stain = StainNetworks(self._name, self._encoder, self._decoder, discriminator)
        half = fastest_dtype(self._device)
        with torch.autocast(self._device.type, half, enabled=half != torch.float32, cache_enabled=False):
            outputs = Networks(None, [stain], self._device, torch.float32)(padded[None], _MARGIN_PX)
        picture = to_bytes(outputs.pop(Signal(self._name, "image")))[0].contiguous().cpu().numpy()
        return brown(picture)[:height, :width], {
            signal.name: to_cell_map(each[0]) for signal, each in outputs.items()
        }


def _judged(patch: _Patch, is_brown: places.Mask, maps: dict[str, CellMap]) -> NDArray[np.float32]:
    """For some of its labelled places: realism, the logit of no error, and whether the stain is right."""
    truth = patch.truth
    # "Some of this area" says nothing of any one place.
    known = truth.negative if truth.areas is not None else truth.positive | truth.negative
    signals = [places.per_pixel(each, known.shape) for each in (maps["realism"], -maps["error"])]
    columns = [*signals, ~truth.wrong(stained_places(is_brown))]
    return np.stack([each[::3, ::3][known[::3, ::3]] for each in columns], 1).astype(np.float32)
