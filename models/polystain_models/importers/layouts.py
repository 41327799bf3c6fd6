"""The published key layouts. Each function infers the variant from the keys, builds our network for it, and
reads the checkpoint's numbered slots in step with that network's layers."""

from collections.abc import Iterable

from torch import nn

from polystain_models.importers.checkpoint import Checkpoint
from polystain_models.networks.layers import BlurDown, InstanceNorm, PixelConv, ReflectedConv, Stage
from polystain_models.networks.paper import PaperDecoder, PaperDiscriminator, PaperEncoder
from polystain_models.networks.patch import PatchDiscriminator
from polystain_models.networks.resnet import ResnetDecoder, ResnetEncoder

_BLOCK = r"model\.\d+\.conv_block\.1\.weight"
_GENERATORS = "the ResNet generators of CycleGAN, pix2pix, CUT and ASP, and ComboGAN's, can be imported"


def generator(checkpoint: Checkpoint) -> tuple[ResnetEncoder, ResnetDecoder]:
    """CycleGAN, pix2pix, CUT and ASP."""
    if "model.model.0.weight" in checkpoint:
        raise checkpoint.refusal(f"it is a U-Net, which has no cut into encoder and decoder; {_GENERATORS}")
    blocks = _count_blocks(checkpoint)
    width, affine = checkpoint.kernel_shape("model.1.weight")[0], _has_batch_norm(checkpoint)
    blurs_down = "model.7.filt" in checkpoint
    blurs_up = f"model.{(12 if blurs_down else 10) + blocks}.filt" in checkpoint
    encoder = ResnetEncoder(min(blocks, 5), width, blurs_down, affine)
    decoder = ResnetDecoder(blocks - len(encoder.blocks), width, blurs_up, affine)
    slots = _Slots(checkpoint, "model")
    slots.read_encoder(encoder)
    slots.read_decoder(decoder)
    checkpoint.finish()
    return encoder, decoder


def combogan_encoder(checkpoint: Checkpoint) -> PaperEncoder:
    blocks, width = _count_blocks(checkpoint), checkpoint.kernel_shape("model.1.weight")[0]
    encoder = PaperEncoder(blocks, width, affine=_has_batch_norm(checkpoint))
    _Slots(checkpoint, "model").read_encoder(encoder)
    checkpoint.finish()
    return encoder


def combogan_decoder(checkpoint: Checkpoint) -> PaperDecoder:
    blocks = _count_blocks(checkpoint)
    width = checkpoint.kernel_shape(f"model.{blocks + 3}.weight")[1]
    decoder = PaperDecoder(blocks, width, affine=_has_batch_norm(checkpoint))
    _Slots(checkpoint, "model").read_decoder(decoder)
    checkpoint.finish()
    return decoder


def combogan_discriminator(checkpoint: Checkpoint) -> PaperDiscriminator:
    network = PaperDiscriminator(
        checkpoint.kernel_shape("model_rgb.0.0.weight")[0], _has_batch_norm(checkpoint)
    )
    for tower, name in ((network.luminance, "model_gray"), (network.rgb, "model_rgb")):
        for index, stage in enumerate([tower.stem, *tower.tapped]):
            _Slots(checkpoint, f"{name}.{index}").read([stage])
        _Slots(checkpoint, f"{name}.4").read([tower.context, tower.score])
    checkpoint.finish()
    return network


def patch_discriminator(checkpoint: Checkpoint) -> PatchDiscriminator:
    """CycleGAN's and CUT's, and ASP's, which keeps its last convolution apart."""
    prefix = "enc" if "final_conv.weight" in checkpoint else "model"
    width, bands, *_ = checkpoint.kernel_shape(f"{prefix}.0.weight")
    if bands == 6:
        raise checkpoint.refusal("it is conditional: it judges a pair of images, not a stain")
    affine = _has_batch_norm(checkpoint)
    norms = len(checkpoint.matching(r".*\.running_mean")) if affine else 0
    halvings = len(checkpoint.matching(r".*\.weight")) - norms - 2
    if not 1 <= halvings <= 5:
        raise checkpoint.refusal("it is not a PatchGAN discriminator of 1 to 5 layers")
    network = PatchDiscriminator(halvings, width, f"{prefix}.2.filt" in checkpoint, affine)
    slots = _Slots(checkpoint, prefix)
    slots.read(network.stages)
    if prefix == "enc":
        _read_conv(checkpoint, "final_conv", network.score)
    else:
        slots.read([network.score])
    checkpoint.finish()
    return network


class _Slots:
    """Walks one nn.Sequential of a checkpoint. A layer without weights takes up a slot too."""

    def __init__(self, checkpoint: Checkpoint, prefix: str) -> None:
        self._checkpoint, self._prefix, self._index = checkpoint, prefix, -1

    def read_encoder(self, encoder: ResnetEncoder) -> None:
        self.read([encoder.stem, encoder.to_half, encoder.to_quarter])
        self._read_blocks(encoder.blocks)

    def read_decoder(self, decoder: ResnetDecoder) -> None:
        self._read_blocks(decoder.blocks)
        for stage, inputs in ((decoder.to_half, 4), (decoder.to_full, 2)):
            if isinstance(decoder.enlarge, nn.Upsample):
                self._checkpoint.take(
                    f"{self._next()}.filt", inputs * int(decoder.settings["width"]), 1, 4, 4
                )
            self.read([stage])
        self.read([decoder.to_pixels])

    def read(self, stages: Iterable[nn.Module]) -> None:
        for stage in stages:
            assert isinstance(stage, Stage)
            if isinstance(stage.conv, ReflectedConv | PixelConv):
                self._next()
            _read_conv(self._checkpoint, self._next(), stage)
            if isinstance(stage.norm, InstanceNorm):
                slot = self._next()
                _read_parameters(self._checkpoint, slot, stage.norm)
                # The published programs test in training mode, so they never use running statistics.
                self._checkpoint.drop(
                    *(f"{slot}.{name}" for name in ("running_mean", "running_var", "num_batches_tracked"))
                )
            if not isinstance(stage.activation, nn.Identity):
                _read_parameters(self._checkpoint, self._next(), stage.activation)
            if isinstance(stage.resize, BlurDown):
                self._checkpoint.take(f"{self._next()}.filt", *stage.resize.kernel.shape)

    def _read_blocks(self, blocks: nn.Sequential) -> None:
        for block in blocks:
            first, second = block.children()
            prefix = f"{self._next()}.conv_block"
            slots = _Slots(self._checkpoint, prefix)
            slots.read([first])
            if f"{prefix}.5.weight" not in self._checkpoint:
                slots._next()  # dropout
            slots.read([second])

    def _next(self) -> str:
        self._index += 1
        return f"{self._prefix}.{self._index}"


def _read_conv(checkpoint: Checkpoint, slot: str, stage: Stage) -> None:
    batch_norm = isinstance(stage.norm, InstanceNorm) and stage.norm.weight is not None
    # Before batch norm a convolution is saved without a bias; ours then stays at zero.
    absent = "bias" if batch_norm and f"{slot}.bias" not in checkpoint else None
    _read_parameters(checkpoint, slot, stage.conv, absent)


def _read_parameters(checkpoint: Checkpoint, slot: str, module: nn.Module, absent: str | None = None) -> None:
    for name, parameter in module.named_parameters():
        if name != absent:
            parameter.detach().copy_(checkpoint.take(f"{slot}.{name}", *parameter.shape))


def _count_blocks(checkpoint: Checkpoint) -> int:
    blocks = len(checkpoint.matching(_BLOCK))
    if not blocks:
        raise checkpoint.refusal(f"it has no residual blocks with reflection padding; {_GENERATORS}")
    return blocks


def _has_batch_norm(checkpoint: Checkpoint) -> bool:
    """Old versions of torch saved running statistics for instance norm too, but no scale."""
    return any(
        key.removesuffix("running_mean") + "weight" in checkpoint
        for key in checkpoint.matching(r".*\.running_mean")
    )
