"""Where the networks run, and in which precision."""

import logging
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from polystain_models.errors import MachineFault, PolystainError


def choose_device(name: str) -> torch.device:
    if name not in ("auto", "cpu", "cuda"):
        raise PolystainError("invalid_field", f"device: {name!r} is not one of auto, cpu, cuda")
    if name == "cpu":
        return torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", torch.cuda.current_device())
        try:  # a card that is older than torch's kernels is "available" too
            torch.ones(1, device=device).add(1).item()
        except RuntimeError as error:
            raise MachineFault(
                "invalid_field",
                f"device: torch can't run on this GPU ({str(error).splitlines()[0]}); use cpu",
            ) from error
        return device
    if name == "cuda":
        raise MachineFault("invalid_field", "device: torch sees no CUDA device here; use auto or cpu")
    if Path("/dev/nvidiactl").exists():
        logging.getLogger(__name__).warning(
            "this machine has a GPU that torch can't use, so the CPU does the work"
        )
    return torch.device("cpu")


def has_bfloat16(device: torch.device) -> bool:
    """In hardware. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def fastest_dtype(device: torch.device) -> torch.dtype:
    if has_bfloat16(device):
        return torch.bfloat16
    return torch.float16 if device.type == "cuda" else torch.float32


def to_images(rgb: NDArray[np.uint8], device: torch.device, dtype: torch.dtype = torch.float32) -> Tensor:
    """(N, H, W, 3) bytes to (N, 3, H, W) in [-1, 1], or as bytes still. The memory stays channels-last."""
    pixels = torch.from_numpy(rgb).permute(0, 3, 1, 2)
    if device.type == "cuda":
        pixels = pixels.pin_memory().to(device, non_blocking=True)
    # 127.5 less than a byte is exact even in bfloat16, so the value is rounded only once.
    return pixels if dtype == torch.uint8 else pixels.to(dtype).sub_(127.5).div_(127.5)


def to_bytes(images: Tensor) -> Tensor:
    """(..., 3, H, W) in [-1, 1] to (..., H, W, 3) bytes, on the same device."""
    if not images.is_floating_point():
        return images.movedim(-3, -1)
    return images.movedim(-3, -1).to(torch.float32, copy=True).mul_(127.5).add_(128).clamp_(0, 255).byte()


def as_rgb(images: Tensor) -> NDArray[np.uint8]:
    return to_bytes(images).contiguous().cpu().numpy()
