"""What the trainer and the engine expect of every architecture."""

from torch import Tensor, nn

from polystain_models.manifest import Settings


class Network(nn.Module):
    """A module that a manifest can rebuild from `kind` and the constructor's keyword arguments."""

    kind: str
    integer_ends: tuple[str, ...] | None = None
    """If it can run in integers: how the names end of the convolutions that give floats."""
    takes_bytes = False
    """Whether it does so now."""

    def __init__(self, **settings: bool | int | str) -> None:
        super().__init__()
        self.settings: Settings = settings


class Encoder(Network):
    """Image to features at a quarter of its size."""

    channels: int
    """Of the features."""
    layer_channels: tuple[int, ...]
    """Of each of `layers`."""

    def layers(self, image: Tensor) -> list[Tensor]:
        """The activations that the contrastive losses compare."""
        raise NotImplementedError


class Decoder(Network):
    """Features to image."""


class Discriminator(Network):
    """`forward` gives one tensor per tap, (N, towers, h, w), trained towards 1 on real and 0 on generated
    images. With two towers, luminance comes first and RGB second."""

    tap_weights: tuple[float, ...] = (1.0,)
    """The adversarial loss is the sum over the taps of weight × mean squared error."""

    def cells(self, image: Tensor) -> Tensor:
        """The last tap, placed on the image's own grid of cells: (N, towers, H / CELL_PX, W / CELL_PX)."""
        raise NotImplementedError
