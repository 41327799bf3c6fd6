"""One pass of all the networks that a job needs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from polystain.device import choose_device, fastest_dtype, to_images
from polystain.inference.cache import WARM
from polystain.trust.signals import INPUT_FAULTS, INPUT_REALISM, INPUT_SCALE, CellMap, Signal
from polystain_models.bundle import Bundle
from polystain_models.manifest import CELL_PX, Part, Stain
from polystain_models.networks import dab
from polystain_models.networks.base import Discriminator, Network
from polystain_models.networks.compact import InputDiscriminator
from polystain_models.networks.heads import cell_statistics, smoothed, with_image_statistics
from polystain_models.networks.marker import MarkerDecoder

DECODER_CONTEXT_PX = 32
"""The encoder gathers the far context, so the networks after it are spared the rest of a margin."""

Outputs = dict[Signal, Tensor]
"""Each is (N, channels, h, w): images in [-1, 1], and float32 maps."""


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
    ) -> "Networks":
        """Opens the files of these stains and of no other. `qc_only` is for screening: it leaves out all that
        makes a picture, and adds the scale gauge."""

        def get(part: Part | None, dtype: torch.dtype = dtype) -> Any:
            return part and WARM.get(bundle.folder, part, device, dtype)

        loaded = [
            StainNetworks(
                stain.name,
                get(stain.encoder or bundle.manifest.encoder),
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
        images = to_images(rgb, self.device, self.dtype)
        inspected = inspect_input(self.he_discriminator, images) if self.he_discriminator else {}
        if self.scale_gauge:
            inspected[INPUT_SCALE] = self.scale_gauge(images).float()
        outputs = _trimmed(inspected, margin_px)
        spare_px = max(0, margin_px - DECODER_CONTEXT_PX)
        for encoder in dict.fromkeys(stain.encoder for stain in self.stains):
            stains = [stain for stain in self.stains if stain.encoder is encoder]
            features = encoder(images)
            spare = spare_px * features.shape[-1] // images.shape[-1]
            features = _trim(features, spare).contiguous(memory_format=torch.channels_last)
            judged = any(stain.error_head or stain.familiarity_head for stain in stains)
            statistics = cell_statistics(features) if judged else None
            for stain in stains:
                made = _stain(stain, _trim(images, spare_px), features, statistics)
                outputs |= _trimmed(made, margin_px - spare_px)
        return outputs


def try_device(name: str) -> torch.device:
    """The device, once a small network has run on it."""
    device = choose_device(name)
    dtype = fastest_dtype(device)
    Networks(InputDiscriminator().to(device, dtype), [], device, dtype)(np.zeros((1, 64, 64, 3), np.uint8))[
        INPUT_REALISM
    ].cpu()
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


def _stain(stain: StainNetworks, he: Tensor, features: Tensor, statistics: Tensor | None) -> Outputs:
    outputs = {}
    if stain.familiarity_head:
        outputs[Signal(stain.name, "familiarity")] = smoothed(stain.familiarity_head(statistics)).unsqueeze(1)
    if not stain.decoder:
        return outputs
    if isinstance(stain.decoder, MarkerDecoder):
        maps = stain.decoder(features)
        image = dab.compose(he, dab.amount(maps), stain.decoder.nuclear)
        error = outputs[Signal(stain.name, "error")] = maps.error()
        outputs[Signal(stain.name, "familiarity")] = smoothed(-error[:, 0]).unsqueeze(1)
    else:
        image = stain.decoder(features).clamp_(-1, 1)
    outputs[Signal(stain.name, "image")] = image
    if stain.discriminator:
        outputs[Signal(stain.name, "realism")] = realism(stain.discriminator.cells(image))
    if stain.error_head and statistics is not None:
        logits = stain.error_head(with_image_statistics(statistics, image))
        outputs[Signal(stain.name, "error")] = logits.unsqueeze(1)
    return outputs


def realism(scores: Tensor) -> Tensor:
    """The paper's map: each tower clamped to [-1, 1], the lower of the two, moved to [0, 1]."""
    return scores.float().amin(1, keepdim=True).clamp_(-1, 1).add_(1).div_(2)


def to_cell_map(values: Tensor) -> CellMap:
    """(..., channels, h, w) to NumPy, with the channels last, or dropped if there is one."""
    return values.movedim(-3, -1).squeeze(-1).cpu().numpy()
