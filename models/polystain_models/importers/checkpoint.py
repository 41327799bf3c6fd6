"""A checkpoint file as plain tensors. Nothing in it is ever executed."""

import re
from pathlib import Path

import torch
from torch import Tensor

from polystain_models.errors import PolystainError


class Checkpoint:
    """Hands out each tensor once, so that whatever a layout doesn't account for is noticed."""

    def __init__(self, path: Path) -> None:
        self.name = path.name
        # DataParallel and torch.compile each wrap the network, and prefix its keys.
        self._tensors = {
            re.sub(r"^(module\.|_orig_mod\.)+", "", key): value.detach().float()
            for key, value in self._read(path).items()
        }
        self._fold_spectral_norm()

    def __contains__(self, key: str) -> bool:
        return key in self._tensors

    def matching(self, pattern: str) -> list[str]:
        return [key for key in self._tensors if re.fullmatch(pattern, key)]

    def kernel_shape(self, key: str) -> torch.Size:
        if key not in self or self._tensors[key].dim() != 4 or not self._tensors[key].numel():
            raise self.refusal(f"it has no convolution {key}")
        return self._tensors[key].shape

    def take(self, key: str, *shape: int) -> Tensor:
        if key not in self:
            raise self.refusal(f"it lacks {key}")
        tensor = self._tensors.pop(key)
        if tensor.shape != shape:
            raise self.refusal(f"its {key} has shape {tuple(tensor.shape)}, where {shape} was expected")
        if not tensor.isfinite().all():
            raise self.refusal(
                f"its {key} holds NaN or infinity, so training diverged; take an earlier epoch"
            )
        return tensor

    def drop(self, *keys: str) -> None:
        for key in keys:
            self._tensors.pop(key, None)

    def finish(self) -> None:
        if self._tensors:
            raise self.refusal(f"it has layers that no published variant has, such as {min(self._tensors)}")

    def refusal(self, reason: str) -> PolystainError:
        return PolystainError("unsupported_checkpoint", f"{self.name} can't be imported: {reason}")

    def _read(self, path: Path) -> dict[str, Tensor]:
        try:
            state = torch.load(path, map_location="cpu", weights_only=True)
        except OSError as error:
            raise self.refusal(f"it is unreadable or cut short ({error.strerror})") from error
        except Exception as error:  # torch.load has no error type of its own for a damaged file
            raise self.refusal(
                "it is damaged, or can't be loaded safely because it holds Python objects or was saved before "
                "PyTorch 1.6; if you trust it, load it and save it again with torch.save(network.state_dict(), path)"
            ) from error
        if not isinstance(state, dict) or not all(
            isinstance(key, str) and isinstance(value, Tensor) for key, value in state.items()
        ):
            raise self.refusal("it is not one network's state_dict; save the generator's on its own")
        return state

    def _fold_spectral_norm(self) -> None:
        """W = W_orig / (uᵀ W_orig v)."""
        for key in self.matching(r".*\.weight_orig"):
            shape, name = self.kernel_shape(key), key.removesuffix("_orig")
            weight = self.take(key, *shape)
            # A transposed convolution has its outputs, which u counts, on the second axis.
            outputs = self._tensors.get(f"{name}_u", weight).numel()
            matrix = (weight if outputs == shape[0] else weight.transpose(0, 1)).flatten(1)
            u, v = self.take(f"{name}_u", matrix.shape[0]), self.take(f"{name}_v", matrix.shape[1])
            self._tensors[name] = weight / (u @ matrix @ v)
