"""What a capable user would write today: OpenSlide, MONAI's sliding window and pyvips.

It gets our networks and our window grid, so that the pictures can be compared. It skips glass, and is spared the
confidence heads, the QC sample, the heatmaps and the preview.
"""

from pathlib import Path
from unittest import mock

import cv2
import numpy as np
import openslide
import pyvips
import torch

from polystain.device import as_rgb, to_images
from polystain.options import StainOptions
from polystain.outputs.layers import JPEG_QUALITY
from polystain.tiling import Tiling
from polystain_models.bundle import Bundle
from polystain_models.networks import dab
from polystain_models.networks.marker import MarkerMaps
from polystain_models.weights import load_part

# MONAI 1.6 uses this decorator, which torch 2.16 no longer has, on a network that the peer never runs.
with mock.patch("torch.jit.interface", lambda kind: kind, create=True):
    from monai.inferers import sliding_window_inference

CELL = 16
MAP = "~"  # MONAI sorts the outputs by name, and needs all the full-size ones first
BATCH = {"cpu": 2, "cuda": 16}


@torch.inference_mode()
def stain(bundle: Bundle, slide: Path, names: list[str], out: Path, device: str = "cpu") -> None:
    manifest = bundle.manifest
    stains = manifest.select(names)
    tiling = Tiling.choose(manifest, StainOptions(stains=tuple(names)))
    window, stride, margin = tiling.window_px, tiling.stride_px, tiling.halo_px

    def load(part):
        return load_part(bundle.folder, part).to(device)

    encoder, he_discriminator = load(manifest.encoder), load(manifest.he_discriminator)
    networks = {each.name: (load(each.decoder), load(each.discriminator)) for each in stains}

    def realism(discriminator, images):
        return (discriminator.cells(images).float().clamp(-1, 1).amin(1, keepdim=True) + 1) / 2

    def predict(images):
        features, outputs = encoder(images), {f"{MAP}INPUT": realism(he_discriminator, images)}
        for name, (decoder, discriminator) in networks.items():
            made = decoder(features)
            if isinstance(made, MarkerMaps):
                made = to_images(dab.compose(as_rgb(images), made, decoder.nuclear), images.device)
            outputs[name] = made.float().clamp(-1, 1)
            outputs[MAP + name] = realism(discriminator, outputs[name])
        return outputs

    rgb = _read(slide, manifest.mpp)
    height, width = rgb.shape[:2]
    padded = np.pad(rgb, ((margin, window), (margin, window), (0, 0)), "symmetric")
    tissue = tissue_cells(padded)
    rows, columns = len(tiling.origins(height)), len(tiling.origins(width))
    wanted = np.array(
        [
            [tissue[_cells(r * stride, c * stride, window, window)].any() for c in range(columns)]
            for r in range(rows)
        ]
    )
    results = {each.name: np.full(padded.shape, each.glass_rgb, np.uint8) for each in stains}
    results |= {MAP + name: np.zeros((*tissue.shape, 1), np.uint8) for name in (*networks, "INPUT")}
    hamming = torch.hamming_window(window, periodic=False)
    count, labels, boxes, _ = cv2.connectedComponentsWithStats(wanted.astype(np.uint8))
    for label in range(1, count):  # one call per piece of tissue
        column, row, across, down = boxes[label, :4].tolist()
        own = labels[row : row + down, column : column + across] == label
        x, y, w, h = (
            column * stride,
            row * stride,
            (across - 1) * stride + window,
            (down - 1) * stride + window,
        )
        box = (
            torch.from_numpy(padded[y : y + h, x : x + w]).to(device).permute(2, 0, 1)[None].contiguous()
            / 127.5
            - 1
        )
        blended = sliding_window_inference(
            box,
            (window, window),
            BATCH[device],
            _skipping(predict, own, stride, {each.name: each.glass_rgb for each in stains}),
            overlap=1 - (stride + 0.5) / window,  # MONAI rounds the stride down
            roi_weight_map=torch.outer(hamming, hamming).to(device),
            with_coord=True,
        )
        covered = np.zeros((h, w, 1), bool)
        for r, c in np.argwhere(own):
            covered[r * stride : r * stride + window, c * stride : c * stride + window] = True
        for name, values in blended.items():
            step = 1 if name in networks else CELL
            pixels = (values[0] * 127.5 + 128 if step == 1 else values[0] * 255).clamp(0, 255).byte()
            pixels = pixels.permute(1, 2, 0).cpu().numpy()[: h // step, : w // step]
            target = results[name][y // step :, x // step :][: len(pixels), : pixels.shape[1]]
            np.copyto(target, pixels, where=covered[::step, ::step][: len(pixels), : pixels.shape[1]])

    out.mkdir(parents=True, exist_ok=True)
    for name, pixels in results.items():
        step = 1 if name in networks else CELL
        inside = pixels[margin // step :, margin // step :][: -(-height // step), : -(-width // step)]
        coding = {"compression": "jpeg", "Q": JPEG_QUALITY} if step == 1 else {"compression": "deflate"}
        pyvips.Image.new_from_array(inside).tiffsave(
            str(out / (f"VIRTUAL-{name}.tif" if step == 1 else f"{name[1:]}-realism.tif")),
            tile=True,
            tile_width=256,
            tile_height=256,
            pyramid=True,
            bigtiff=True,
            **coding,
        )


def _skipping(predict, wanted, stride, glass):
    """A predictor that computes only the wanted windows of each batch, and gives glass for the others."""
    blank = {}

    def predictor(images, places):
        keep = torch.tensor([wanted[place[2].start // stride, place[3].start // stride] for place in places])
        if keep.all():
            return predict(images)
        outputs = predict(images[keep]) if keep.any() else {} if blank else predict(images[:1])
        blank.update({name: torch.zeros_like(values[:1]) for name, values in outputs.items()})
        for name, rgb in glass.items():
            blank[name][:] = images.new_tensor(rgb).view(3, 1, 1) / 127.5 - 1
        full = {name: values.repeat(len(images), 1, 1, 1) for name, values in blank.items()}
        for name in outputs if keep.any() else ():
            full[name][keep] = outputs[name]
        return full

    return predictor


def _read(path, mpp):
    with openslide.OpenSlide(path) as slide:
        factor = mpp / float(slide.properties["openslide.mpp-x"])
        level = slide.get_best_level_for_downsample(factor * 1.05)
        rgb = np.asarray(slide.read_region((0, 0), level, slide.level_dimensions[level]).convert("RGB"))
        size = tuple(round(side / factor) for side in slide.dimensions)
    return rgb if rgb.shape[1::-1] == size else cv2.resize(rgb, size, interpolation=cv2.INTER_AREA)


def tissue_cells(rgb):
    small = cv2.resize(rgb, None, fx=1 / CELL, fy=1 / CELL, interpolation=cv2.INTER_AREA)
    coloured = (cv2.cvtColor(small, cv2.COLOR_RGB2HSV)[..., 1] > 10).astype(np.uint8)
    return cv2.morphologyEx(coloured, cv2.MORPH_OPEN, np.ones((2, 2), np.uint8)) > 0


def _cells(y, x, height, width):
    return np.s_[y // CELL : -(-(y + height) // CELL), x // CELL : -(-(x + width) // CELL)]
