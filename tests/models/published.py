"""The published networks, written plainly with torch's own layers and in their checkpoints' key layouts.
They share no code with the product."""

from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional as F


class Filter(nn.Module):
    """CUT's fixed filters: (1, 2, 1) halves an image and (1, 3, 3, 1) doubles it."""

    def __init__(self, channels, *taps):
        super().__init__()
        line = torch.tensor(taps, dtype=torch.float32) / 4
        self.register_buffer("filt", (line[:, None] * line).expand(channels, 1, -1, -1).clone())

    def forward(self, x):
        if self.filt.shape[-1] == 3:
            return F.conv2d(F.pad(x, [1] * 4, "reflect"), self.filt, stride=2, groups=x.shape[1])
        padded = F.pad(x, [1] * 4, "replicate")
        return F.conv_transpose2d(padded, self.filt, stride=2, padding=3, groups=x.shape[1])


class Residual(nn.Module):
    def __init__(self, width, norm, activation, dropout):
        super().__init__()

        def half():
            conv = nn.Conv2d(width, width, 3, bias=norm is not nn.BatchNorm2d)
            return [nn.ReflectionPad2d(1), conv, norm(width)]

        self.conv_block = nn.Sequential(*half(), activation(), *[nn.Identity()] * dropout, *half())

    def forward(self, x):
        return x + self.conv_block(x)


class Plain(nn.Module):
    def __init__(self, layers):
        super().__init__()
        self.model = nn.Sequential(*layers)

    def forward(self, x):
        return self.model(x)


def generator_layers(
    width=4,
    blocks=9,
    norm=nn.InstanceNorm2d,
    activation=nn.ReLU,
    dropout=False,
    blur_down=False,
    blur_up=False,
    up_kernel=3,
    bands=3,
):
    """Dropout's slot holds an identity, so that outputs can be compared."""
    bias = norm is not nn.BatchNorm2d
    layers = [nn.ReflectionPad2d(3), nn.Conv2d(bands, width, 7, bias=bias), norm(width), activation()]
    for n in (2 * width, 4 * width):
        layers += [nn.Conv2d(n // 2, n, 3, 1 if blur_down else 2, 1, bias=bias), norm(n), activation()]
        layers += [Filter(n, 1, 2, 1)] * blur_down
    layers += [Residual(4 * width, norm, activation, dropout) for _ in range(blocks)]
    for n in (2 * width, width):
        if blur_up:
            layers += [Filter(2 * n, 1, 3, 3, 1), nn.Conv2d(2 * n, n, 3, 1, 1, bias=bias)]
        else:
            layers += [nn.ConvTranspose2d(2 * n, n, up_kernel, 2, 1, 4 - up_kernel, bias=bias)]
        layers += [norm(n), activation()]
    return [*layers, nn.ReflectionPad2d(3), nn.Conv2d(width, 3, 7), nn.Tanh()]


def generator(**variant):
    return Plain(generator_layers(**variant))


def combogan_pair(**variant):
    layers = generator_layers(activation=nn.PReLU, up_kernel=4, **variant)
    return Plain(layers[:14]), Plain(layers[14:])


def patchgan(width=4, halvings=3, blur=False, norm=nn.InstanceNorm2d, bands=3):
    bias, stride = norm is not nn.BatchNorm2d, 1 if blur else 2
    layers = [nn.Conv2d(bands, width, 4, stride, 1), nn.LeakyReLU(0.2), *[Filter(width, 1, 2, 1)] * blur]
    widths = [width * n for n in (1, 2, 4, 8, 8, 8)][: halvings + 1]
    for a, b in pairwise(widths[:-1]):
        layers += [nn.Conv2d(a, b, 4, stride, 1, bias=bias), norm(b), nn.LeakyReLU(0.2)]
        layers += [Filter(b, 1, 2, 1)] * blur
    layers += [nn.Conv2d(*widths[-2:], 4, 1, 1, bias=bias), norm(widths[-1]), nn.LeakyReLU(0.2)]
    return Plain([*layers, nn.Conv2d(widths[-1], 1, 4, 1, 1)])


class AspDiscriminator(nn.Module):
    def __init__(self, width=4):
        super().__init__()
        *layers, self.final_conv = patchgan(width, halvings=5, blur=True).model
        self.enc = nn.Sequential(*layers)

    def forward(self, x):
        return self.final_conv(self.enc(x))


class CombogansDiscriminator(nn.Module):
    def __init__(self, width=4):
        super().__init__()
        self.model_gray, self.model_rgb = self.tower(1, width), self.tower(3, width)

    @staticmethod
    def tower(bands, n):
        def stage(a, b, stride, *rest):
            return nn.Sequential(nn.Conv2d(a, b, 4, stride, 2), nn.InstanceNorm2d(b), nn.PReLU(), *rest)

        return nn.Sequential(
            nn.Sequential(nn.Conv2d(bands, n, 4, 2, 2), nn.PReLU()),
            stage(n, 2 * n + 1, 2),
            stage(2 * n, 4 * n + 1, 2),
            stage(4 * n, 8 * n + 1, 2),
            stage(8 * n, 8 * n, 1, nn.Conv2d(8 * n, 1, 4, 1, 2)),
        )

    def forward(self, x):
        # A Gaussian of sigma 3, cut at four sigmas, on an impulse in a line of five with mirrored ends.
        gaussian = torch.exp(-(torch.arange(-12.0, 13) ** 2) / 18)
        mirrored = (torch.arange(-12, 17) % 5 == 2).float()
        line = mirrored.unfold(0, 25, 1) @ gaussian / gaussian.sum()
        colour = F.conv2d(x, (line[:, None] * line).expand(3, 1, 5, 5), padding=2, groups=3)
        grey = 0.299 * x[:, :1] + 0.587 * x[:, 1:2] + 0.114 * x[:, 2:]
        taps = []
        for depth in range(5):
            grey, colour = self.model_gray[depth](grey), self.model_rgb[depth](colour)
            if depth:
                taps.append(torch.stack([grey[:, -1], colour[:, -1]], dim=1))
                grey, colour = grey[:, :-1], colour[:, :-1]
        return taps


def as_if_trained(network, spectral=False):
    """Moves every parameter off its initial value, so that a swapped or dropped one shows."""
    for parameter in network.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    if spectral:
        for module in network.modules():
            if isinstance(module, nn.Conv2d | nn.ConvTranspose2d):
                nn.utils.spectral_norm(module)
    with torch.no_grad():  # moves running statistics and the power iteration
        first = next(module for module in network.modules() if isinstance(module, nn.Conv2d))
        if spectral or first.bias is None:
            network(torch.randn(1, 3, 96, 96))
    return network.eval() if spectral else network
