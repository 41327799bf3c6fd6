"""A large pretrained network that learns the labels first, and then labels all the training tissue.

It is too slow to stain with. `compact` learns from its labels and features what it could not from a few coarse ones.
"""

import itertools
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, distributed, nn
from torch.nn import functional as F

from polystain.device import to_images
from polystain.outputs.atomic import atomic
from polystain.plan import Tick
from polystain.training.markers.crops import batches, crops
from polystain.training.markers.data import MarkerData, hint_file
from polystain.training.markers.lessons import HINT_PX, Lesson
from polystain.training.markers.losses import presence_loss, to_asks
from polystain.training.optimising import descend, mixed_precision, rank, seeded
from polystain_models.errors import PolystainError

FEATURES = 32
FEATURE_UNIT = 32
"""A stored feature is 128 + this × its value."""

_TOKEN_PX = 7
"""DINOv2 takes 14 px at a time, and the image is doubled so that this is about a nucleus."""
_CROP_PX = 112
_CORE_PX, _MARGIN_PX = 128, 6
_RATE, _HEAD_RATE, _RATE_PER_LAYER = 3e-5, 1e-3, 0.85
_IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


class TeacherNetwork(nn.Module):
    def __init__(self, model: str, markers: int) -> None:
        super().__init__()
        self.backbone = _pretrained(model)
        # The last quarter of the layers is the most particular to photographs.
        del self.backbone.encoder.layer[-(len(self.backbone.encoder.layer) // 4) :]
        self.gather = nn.Conv2d(3 * self.backbone.config.hidden_size, 192, 1)
        self.around = nn.Conv2d(192, 192, 3, padding=1, padding_mode="reflect")
        self.to_logits = nn.Conv2d(192, 16 * markers, 1)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The markers' logits at half the images' size, and features for each token."""
        mean, spread = images.new_tensor(_IMAGENET)[..., None, None]
        doubled = F.interpolate((images / 2 + 0.5 - mean) / spread, scale_factor=2, mode="bicubic")
        tokens, taps = self.backbone.embeddings(doubled), []
        for layer in self.backbone.encoder.layer:
            tokens = layer(tokens)
            taps.append(tokens)
        rows, columns = (side // _TOKEN_PX for side in images.shape[2:])
        chosen = [F.layer_norm(taps[len(taps) * third // 3 - 1], tokens.shape[-1:]) for third in (1, 2, 3)]
        features = torch.cat(chosen, -1)[:, 1:].unflatten(1, (rows, columns)).movedim(-1, 1)
        hidden = F.gelu(self.gather(features))
        logits = F.pixel_shuffle(self.to_logits(hidden + F.gelu(self.around(hidden))), 4).float()
        size = [side // 2 for side in images.shape[2:]]
        return F.interpolate(logits, size, mode="bilinear"), features[:, tokens.shape[-1] :].float()


class TeacherTrainer:
    def __init__(self, model: str, data: MarkerData, device: torch.device) -> None:
        self._data, self._recipe, self._device = data, data.recipe, device
        self._autocast = mixed_precision(data.recipe, device)
        seeded(data.recipe.seed)
        self.network = network = TeacherNetwork(model, len(data.recipe.markers)).to(device)
        network.backbone.requires_grad_(False)
        head = [p for each in (network.gather, network.around, network.to_logits) for p in each.parameters()]
        groups = [{"params": head, "peak": _HEAD_RATE}]
        for depth, layer in enumerate(network.backbone.encoder.layer[:0:-1]):
            weights = list(layer.requires_grad_(True).parameters())
            groups.append({"params": weights, "peak": _RATE * _RATE_PER_LAYER**depth})
        self._optimiser = torch.optim.AdamW(groups, weight_decay=0.02, fused=True)
        self._batch = data.recipe.batch // 2
        self.batches = batches(data, self._batch, _CROP_PX, device, 2)

    def step(self, number: int, progress: float) -> dict[str, float]:
        rgb, asks = self.batches.take(number)
        with self._autocast:
            logits, _ = self.network(to_images(rgb, self._device))
        losses = [*map(presence_loss, logits.split(1, 1), to_asks(asks, self._device), strict=True)]
        for group in self._optimiser.param_groups:
            group["lr"] = group["peak"] * min(0.02 + 20 * progress, 1, 1.4 * (1 - progress))
        torch.stack(losses).sum().backward()
        nn.utils.clip_grad_norm_(self.network.parameters(), 2.0)
        descend(None, [self._optimiser])
        return {name: loss.item() for name, loss in zip(self._recipe.stain_names, losses, strict=True)}

    def checkpoint(self) -> dict[str, Any]:
        return {"network": self.network.state_dict(), "optimiser": self._optimiser.state_dict()}

    def restore(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(state["network"])
        self._optimiser.load_state_dict(state["optimiser"])

    @torch.no_grad()
    def write_hints(self, hints: Path, tick: Tick) -> None:
        """A file for each training patch that has none yet. Under torchrun the processes share them out."""
        team = distributed.get_world_size() if distributed.is_initialized() else 1
        files = [
            (hint_file(hints, folder, lesson), lesson)
            for folder, lessons in enumerate(self._data.train)
            for lesson in lessons
        ]
        # Groups are formed whatever is there already, so that a resumed run rounds as an unbroken one does.
        groups = [group for group in self._groups(files[rank() :: team]) if not all(map(Path.exists, group))]
        axes = self._main_axes() if groups else None
        for done, group in enumerate(groups):
            tick(done / len(groups))
            assert axes is not None
            found = self.look(np.stack([lesson.read()[0] for lesson in group.values()]), *axes)
            for file, logits, features in zip(group, *found, strict=True):
                file.parent.mkdir(parents=True, exist_ok=True)
                with atomic(file) as temporary, temporary.open("wb") as stream:
                    np.savez(stream, logits=logits, features=features)
        if distributed.is_initialized():
            distributed.barrier()

    def _groups(self, files: list[tuple[Path, Lesson]]) -> list[dict[Path, Lesson]]:
        """Patches of one size, at most a batch of them."""
        alike = defaultdict(list)
        for file, lesson in files:
            alike[lesson.read()[0].shape].append((file, lesson))
        count = self._batch
        return [dict(each[i : i + count]) for each in alike.values() for i in range(0, len(each), count)]

    def _main_axes(self) -> tuple[Tensor, Tensor]:
        """The features' mean, and the directions in which they vary most, half whitened."""
        rng, found = seeded(self._recipe.seed, 3), []
        for _ in range(min(24, self._recipe.steps)):
            with self._autocast:
                _, features = self.network(
                    to_images(crops(self._data, self._batch, _CROP_PX, rng)[0], self._device)
                )
            found.append(features.movedim(1, -1).flatten(0, 2))
        sample = torch.cat(found)
        variances, directions = (each[..., -FEATURES:] for each in torch.linalg.eigh(torch.cov(sample.T)))
        return sample.mean(0), directions * (variances.sqrt() * variances.sqrt().mean()).rsqrt()

    def look(
        self, rgb: NDArray[np.uint8], mean: Tensor, axes: Tensor
    ) -> tuple[NDArray[np.float16], NDArray[np.uint8]]:
        """`rgb` is (N, H, W, 3). Window by window, each about as large as the crops that it learned from."""
        count, height, width, _ = rgb.shape
        edges = _MARGIN_PX, 3 * _MARGIN_PX + 2
        padded = to_images(np.pad(rgb, ((0, 0), edges, edges, (0, 0)), "symmetric"), self._device)
        maps = padded.new_zeros(count, len(self._recipe.markers) + FEATURES, height // 2, width // 2)
        for (top, bottom), (left, right) in itertools.product(_spans(height), _spans(width)):
            rows, columns = (-(-(side + 2 * _MARGIN_PX) // 14) * 14 for side in (bottom - top, right - left))
            with self._autocast:
                logits, features = self.network(padded[..., top : top + rows, left : left + columns])
            reduced = ((features.movedim(1, -1) - mean) @ axes).movedim(-1, 1)
            both = torch.cat([logits, F.interpolate(reduced, logits.shape[2:], mode="bilinear")], 1)
            core = both[..., _MARGIN_PX // 2 :, _MARGIN_PX // 2 :]
            maps[..., top // 2 : bottom // 2, left // 2 : right // 2] = core[
                ..., : (bottom - top) // 2, : (right - left) // 2
            ]
        features = F.avg_pool2d(maps[:, -FEATURES:], HINT_PX // 2).mul(FEATURE_UNIT).add(128.5).clamp(0, 255)
        found = maps[:, :-FEATURES].half(), features.byte()
        logits_found, features_found = (each.movedim(1, -1).contiguous().cpu().numpy() for each in found)
        return logits_found, features_found


def _spans(length_px: int) -> list[tuple[int, int]]:
    count = -(-length_px // _CORE_PX)
    return list(itertools.pairwise(length_px * index // count // 2 * 2 for index in range(count + 1)))


def _pretrained(model: str) -> Any:
    try:
        from transformers import Dinov2Model
    except ImportError:
        raise PolystainError(
            "invalid_recipe", "teacher: it needs the extra of that name, as in pip install '.[teacher]'"
        ) from None
    try:
        return Dinov2Model.from_pretrained(model, dtype=torch.float32)
    except OSError as error:
        raise PolystainError("invalid_recipe", f"teacher.model: {model} can't be loaded: {error}") from error
