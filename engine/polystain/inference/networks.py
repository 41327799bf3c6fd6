"""One pass of all the networks that a job needs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from polystain.device import choose_device, fastest_dtype, to_images
from polystain.inference.cache import WARM
from polystain.trust.input_qc import NOT_HE, is_drawn
from polystain.trust.signals import INPUT_FAULTS, INPUT_REALISM, INPUT_SCALE, CellMap, Signal, SignalName
from polystain_models.bundle import Bundle
from polystain_models.calibration import FAULTS
from polystain_models.manifest import CELL_PX, Part, Stain
from polystain_models.networks import dab
from polystain_models.networks.base import Discriminator, Network
from polystain_models.networks.compact import InputDiscriminator
from polystain_models.networks.heads import cell_statistics, smoothed, with_image_statistics
from polystain_models.networks.marker import MarkerDecoder

DECODER_CONTEXT_PX = 32
"""The encoder gathers the far context, so the networks after it are spared the rest of a margin."""

Outputs = dict[Signal, Tensor]
"""Each is (N, channels, h, w): painted images in [-1, 1], composed ones as bytes on the CPU, and float32 maps."""


@dataclass(frozen=True)
class StainNetworks:
    name: str
    encoder: Network
    decoder: Network | None = None
    discriminator: Discriminator | None = None
    error_head: Network | None = None
    familiarity_head: Network | None = None


@dataclass(frozen=True)
class Networks:
    he_discriminator: Discriminator | None
    stains: Sequence[StainNetworks]
    device: torch.device
    dtype: torch.dtype
    scale_gauge: Network | None = None

    @classmethod
    def load(
        cls,
        bundle: Bundle,
        stains: Sequence[Stain],
        device: torch.device,
        dtype: torch.dtype,
        qc_only: bool = False,
        integers: bool = False,
    ) -> Networks:
        """Opens the files of these stains and of no other. `qc_only` is for screening: it leaves out all that
        makes a picture, and adds the scale gauge. With `integers`, the networks that can run in them do."""

        def get(part: Part | None, dtype: torch.dtype = dtype, floats: bool = False) -> Any:
            in_bytes = integers and not floats and part and part.integers
            return part and WARM.get(bundle.folder, part, device, torch.uint8 if in_bytes else dtype)

        loaded = [
            StainNetworks(
                stain.name,
                get(stain.encoder or bundle.manifest.encoder, floats=not stain.decoder.integers),
                None if qc_only else get(stain.decoder),
                None if qc_only else get(stain.discriminator),
                None if qc_only else get(stain.error_head, torch.float32),
                get(stain.familiarity_head, torch.float32),
            )
            for stain in stains
            if stain.familiarity_head or not qc_only
        ]
        gauge = get(bundle.manifest.scale_gauge) if qc_only else None
        return cls(get(bundle.manifest.he_discriminator), loaded, device, dtype, gauge)

    @torch.inference_mode()
    def __call__(self, rgb: NDArray[np.uint8], margin_px: int = 0) -> Outputs:
        """`rgb` is (N, H, W, 3), in whole cells. The outputs leave out its margin, which is only context."""
        images = cache(partial(to_images, rgb, self.device))
        inspected = {}
        if self.he_discriminator:
            inspected = inspect_input(self.he_discriminator, images(self._taken_by(self.he_discriminator)))
        if (faults := inspected.get(INPUT_FAULTS)) is not None:
            drawn = torch.from_numpy(is_drawn(rgb)).to(self.device)[:, None]
            inspected[INPUT_FAULTS] = faults * ~drawn
            inspected[INPUT_FAULTS][:, 1 + FAULTS.index(NOT_HE)] += drawn[:, 0]
        if self.scale_gauge:
            dtype = torch.float32 if self.scale_gauge.takes_bytes else self.dtype
            inspected[INPUT_SCALE] = self.scale_gauge(images(dtype)).float()
        outputs = _trimmed(inspected, margin_px)
        spare_px = max(0, margin_px - DECODER_CONTEXT_PX)
        inner = rgb[:, spare_px : rgb.shape[1] - spare_px, spare_px : rgb.shape[2] - spare_px]
        counterstains = cache(lambda: [dab.Counterstain(each) for each in inner])
        for encoder in dict.fromkeys(stain.encoder for stain in self.stains):
            stains = [stain for stain in self.stains if stain.encoder is encoder]
            features = encoder(images(self._taken_by(encoder)))
            spare = spare_px * features.shape[-1] // rgb.shape[2]
            features = _trim(features, spare).contiguous(memory_format=torch.channels_last)
            judged = any(stain.error_head or stain.familiarity_head for stain in stains)
            statistics = cell_statistics(features) if judged else None
            for stain in stains:
                if isinstance(stain.decoder, MarkerDecoder):
                    made = self._composed(stain, stain.decoder, features, counterstains())
                else:
                    made = _painted(stain, features, statistics)
                outputs |= _trimmed(
                    {Signal(stain.name, name): each for name, each in made.items()}, margin_px - spare_px
                )
        return outputs

    def _taken_by(self, network: Network) -> torch.dtype:
        return torch.uint8 if network.takes_bytes else self.dtype

    def _composed(
        self,
        stain: StainNetworks,
        decoder: MarkerDecoder,
        features: Tensor,
        counterstains: list[dab.Counterstain],
    ) -> dict[SignalName, Tensor]:
        maps = decoder(features)
        each = [
            own.with_dab(amounts, decoder.nuclear)
            for own, amounts in zip(counterstains, dab.amount(maps), strict=True)
        ]
        rgb, error = each[0][None] if len(each) == 1 else np.stack(each), maps.error()
        made: dict[SignalName, Tensor] = {
            "image": torch.from_numpy(rgb).movedim(-1, 1),
            "error": error,
            "familiarity": smoothed(-error[:, 0]).unsqueeze(1),
        }
        if stain.discriminator:
            images = to_images(rgb, self.device, self._taken_by(stain.discriminator))
            made["realism"] = realism(stain.discriminator.cells(images))
        return made


def try_device(name: str) -> torch.device:
    """The device, once a small network has run on it."""
    device = choose_device(name)
    dtype = fastest_dtype(device)
    networks = Networks(InputDiscriminator().to(device, dtype), [], device, dtype)
    networks(np.zeros((1, 64, 64, 3), np.uint8))[INPUT_REALISM].cpu()
    return device


def _trim(values: Tensor, margin: int) -> Tensor:
    return values[..., margin:-margin, margin:-margin] if margin else values


def _trimmed(outputs: Outputs, margin_px: int) -> Outputs:
    return {
        s: _trim(values, margin_px // (1 if s.name == "image" else CELL_PX)) for s, values in outputs.items()
    }


def inspect_input(discriminator: Discriminator, images: Tensor) -> Outputs:
    if isinstance(discriminator, InputDiscriminator):
        scores, faults = discriminator.diagnose(images)
        return {INPUT_REALISM: realism(scores), INPUT_FAULTS: faults.float().softmax(1)}
    return {INPUT_REALISM: realism(discriminator.cells(images))}


def _painted(stain: StainNetworks, features: Tensor, statistics: Tensor | None) -> dict[SignalName, Tensor]:
    made: dict[SignalName, Tensor] = {}
    if stain.familiarity_head:
        made["familiarity"] = smoothed(stain.familiarity_head(statistics)).unsqueeze(1)
    if not stain.decoder:
        return made
    image = made["image"] = stain.decoder(features).clamp_(-1, 1)
    if stain.discriminator:
        made["realism"] = realism(stain.discriminator.cells(image))
    if stain.error_head and statistics is not None:
        made["error"] = stain.error_head(with_image_statistics(statistics, image)).unsqueeze(1)
    return made


def realism(scores: Tensor) -> Tensor:
    """The paper's map: each tower clamped to [-1, 1], the lower of the two, moved to [0, 1]."""
    return scores.float().amin(1, keepdim=True).clamp_(-1, 1).add_(1).div_(2)


def to_cell_map(values: Tensor) -> CellMap:
    """(..., channels, h, w) to NumPy, with the channels last, or dropped if there is one."""
    return values.movedim(-3, -1).squeeze(-1).cpu().numpy()
