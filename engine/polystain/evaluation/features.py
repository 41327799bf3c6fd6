"""The ImageNet networks behind FID, KID and PHV. They need the `metrics` extra."""

from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from polystain.evaluation.distances import Features
from polystain_models.errors import PolystainError

INCEPTION, RESNET = "inception_v3.tv_in1k", "resnet50.tv_in1k"
_IMAGENET_MEAN, _IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def installed() -> bool:
    return find_spec("timm") is not None


@dataclass(frozen=True)
class FeatureNetworks:
    inception: torch.nn.Module
    resnet: Any
    device: torch.device
    description: str

    @classmethod
    def load(
        cls, device: torch.device, inception_file: Path | None, resnet_file: Path | None
    ) -> FeatureNetworks:
        inception = _network(INCEPTION, inception_file)
        resnet = _network(RESNET, resnet_file)
        first = "Inception-v3 with the user's weights" if inception_file else f"timm/{INCEPTION}"
        second = "ResNet-50 with the user's weights" if resnet_file else f"timm/{RESNET}"
        return cls(
            inception.to(device), resnet.to(device), device, f"FID and KID by {first}, PHV by {second}"
        )

    @torch.inference_mode()
    def pooled(self, rgb: NDArray[np.uint8]) -> Features:
        """Inception's 2048 features."""
        image = torch.nn.functional.interpolate(self._image(rgb), (299, 299), mode="bilinear")
        return np.asarray(self.inception(2 * image - 1)[0].cpu().numpy(), np.float64)

    @torch.inference_mode()
    def layer_means(self, rgb: NDArray[np.uint8]) -> list[Features]:
        """The channel means of ResNet's four stages."""
        # ASP's program treats [0, 1] as if it were [-1, 1]. Its published PHV can only be compared if we do too.
        image = (self._image(rgb) + 1) / 2
        mean, deviation = (
            image.new_tensor(each)[:, None, None] for each in (_IMAGENET_MEAN, _IMAGENET_DEVIATION)
        )
        stages = self.resnet.forward_intermediates(
            (image - mean) / deviation, [1, 2, 3, 4], intermediates_only=True
        )
        return [np.asarray(stage[0].mean((1, 2)).cpu().numpy(), np.float64) for stage in stages]

    def _image(self, rgb: NDArray[np.uint8]) -> torch.Tensor:
        return torch.tensor(rgb, device=self.device).permute(2, 0, 1)[None] / 255


def _network(name: str, file: Path | None) -> torch.nn.Module:
    import timm

    try:
        network: torch.nn.Module = timm.create_model(name, pretrained=file is None, num_classes=0)
        # The file's classifier is spare, so the load can't be strict; but nothing may be missing.
        if file and (missing := timm.models.load_checkpoint(network, str(file), strict=False).missing_keys):
            raise KeyError(missing[0])
    except Exception as error:  # the hub's client, safetensors and torch each have errors of their own
        source = "the file given" if file else "huggingface.co"
        raise PolystainError(
            "source_unreachable",
            f"the weights of {name} can't be loaded from {source} ({type(error).__name__}); "
            "give --inception-weights and --resnet-weights, or --max-crops 0 to go without FID, KID and PHV",
        ) from error
    return network.eval()
