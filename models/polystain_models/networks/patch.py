"""The PatchGAN discriminator of CycleGAN, CUT and ASP. The defaults are ASP's."""

from torch import Tensor, nn
from torch.nn import functional as F

from polystain_models.manifest import CELL_PX
from polystain_models.networks.base import Discriminator
from polystain_models.networks.layers import BlurDown, InstanceNorm, Stage, asp_weights, initialise


class PatchDiscriminator(Discriminator):
    """One tower and one tap. An image's sides are at least 3 × 2^halvings px."""

    kind = "patch.discriminator"

    def __init__(
        self, halvings: int = 5, width: int = 32, antialias: bool = True, affine: bool = False
    ) -> None:
        super().__init__(halvings=halvings, width=width, antialias=antialias, affine=affine)
        self.stride_px = 2**halvings
        self.stages = nn.Sequential()
        inputs = 3
        for depth in range(halvings + 1):
            outputs, halves = width * min(2**depth, 8), depth < halvings
            self.stages.append(
                Stage(
                    nn.Conv2d(inputs, outputs, 4, 2 if halves and not antialias else 1, 1),
                    InstanceNorm(outputs, affine) if depth else None,
                    nn.LeakyReLU(0.2, inplace=True),
                    BlurDown(outputs) if halves and antialias else None,
                )
            )
            inputs = outputs
        self.score = Stage(nn.Conv2d(inputs, 1, 4, 1, 1))
        initialise(self, asp_weights)

    def forward(self, image: Tensor) -> list[Tensor]:
        return [self.score(self.stages(image))]

    def cells(self, image: Tensor) -> Tensor:
        # The last two convolutions lose the outermost ring of scores. One more row and column cover an image
        # whose sides are no multiple of the stride.
        scores = F.pad(self.forward(image)[0], (1, 2, 1, 2), mode="replicate")
        cells: Tensor = F.interpolate(scores, scale_factor=self.stride_px / CELL_PX, mode="bilinear")
        return cells[..., : image.shape[2] // CELL_PX, : image.shape[3] // CELL_PX]
