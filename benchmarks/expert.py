"""What an expert would write for one slide: tifffile, one pass in ONNX Runtime over large blocks, and pyvips.

It gets our weights and our way of composing the picture. It skips glass, and is spared the QC sample, the positive
area, the heatmaps and the preview. Exporting and quantising its graph is not timed.
"""

import os
import warnings
from pathlib import Path

import cv2
import numpy as np
import pyvips
import tifffile
import torch

from benchmarks.peer import tissue_cells
from polystain.outputs.layers import JPEG_QUALITY
from polystain_models.bundle import Bundle
from polystain_models.networks import dab
from polystain_models.networks.marker import MarkerMaps
from polystain_models.weights import load_part

BLOCK, HALO, CELL = 512, 64, 16


class Graph(torch.nn.Module):
    def __init__(self, run, *networks) -> None:
        super().__init__()
        self.run, self.networks = run, torch.nn.ModuleList(networks)

    def forward(self, images):
        return self.run(images, *self.networks)


class Expert:
    def __init__(
        self, bundle: Bundle, name: str, folder: Path, quantise_on: np.ndarray | None = None
    ) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before the import, or it reports to its makers
        import onnxruntime
        from onnxruntime.quantization import QuantType, quantize_static

        manifest, (stain,) = bundle.manifest, bundle.manifest.select([name])
        parts = manifest.encoder, stain.decoder, manifest.he_discriminator, stain.discriminator
        *first, discriminator = (load_part(bundle.folder, part) for part in parts)
        graphs = (
            Graph(lambda x, encoder, decoder, qc: (torch.cat(decoder(encoder(x)), 1), qc.cells(x)), *first),
            Graph(lambda x, network: network.cells(x), discriminator),
        )
        options, self.name, self.sessions = onnxruntime.SessionOptions(), name, []
        options.intra_op_num_threads = torch.get_num_threads()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        for number, graph in enumerate(graphs):
            path, axes = folder / f"{number}.onnx", {"x": {2: "height", 3: "width"}}
            with warnings.catch_warnings(action="ignore"):
                torch.onnx.export(
                    graph,
                    (torch.zeros(1, 3, 64, 64),),
                    path,
                    input_names=["x"],
                    dynamic_axes=axes,
                    dynamo=False,
                )
            if quantise_on is not None:
                quantize_static(
                    path,
                    path,
                    _Once(_floats(quantise_on)),
                    per_channel=True,
                    activation_type=QuantType.QUInt8,
                )
            self.sessions.append(onnxruntime.InferenceSession(path, options))

    def stain(self, slide: Path, out: Path) -> None:
        """The slide is at the model's µm/px."""
        rgb = tifffile.imread(slide, key=0)
        height, width = rgb.shape[:2]
        padded = cv2.copyMakeBorder(
            rgb, HALO, HALO + -height % BLOCK, HALO, HALO + -width % BLOCK, cv2.BORDER_REFLECT
        )
        tissue = tissue_cells(padded[HALO:-HALO, HALO:-HALO])
        picture = np.full((len(tissue) * CELL, tissue.shape[1] * CELL, 3), 243, np.uint8)
        maps = np.zeros((3, *tissue.shape), np.uint8)
        for y, x in np.ndindex(len(picture) // BLOCK, picture.shape[1] // BLOCK):
            cells = np.s_[
                y * BLOCK // CELL : (y + 1) * BLOCK // CELL, x * BLOCK // CELL : (x + 1) * BLOCK // CELL
            ]
            if not tissue[cells].any():
                continue
            he = padded[y * BLOCK :, x * BLOCK :][: BLOCK + 2 * HALO, : BLOCK + 2 * HALO]
            logits, qc = self.sessions[0].run(None, {"x": _floats(he)})
            marker = MarkerMaps(
                *torch.from_numpy(logits[..., HALO // 2 : -HALO // 2, HALO // 2 : -HALO // 2]).split(1, 1)
            )
            (stained,) = dab.compose(he[None, HALO:-HALO, HALO:-HALO], marker, False)
            (realism,) = self.sessions[1].run(None, {"x": _floats(stained)})
            picture[y * BLOCK :, x * BLOCK :][:BLOCK, :BLOCK] = stained
            edge = HALO // CELL
            values = (
                qc[0, :, edge:-edge, edge:-edge].min(0),
                realism[0].min(0),
                1 - marker.error().sigmoid()[0, 0].numpy(),
            )
            maps[:, *cells] = 255 * np.clip(values, 0, 1)
        out.mkdir(exist_ok=True)
        tiled = {"tile": True, "tile_width": 256, "tile_height": 256, "pyramid": True}
        whole = pyvips.Image.new_from_array(picture).crop(0, 0, width, height)
        whole.tiffsave(str(out / f"VIRTUAL-{self.name}.tif"), compression="jpeg", Q=JPEG_QUALITY, **tiled)
        for name, values in zip(("qc", "realism", "confidence"), maps, strict=True):
            pyvips.Image.new_from_array(values).tiffsave(
                str(out / f"{name}.tif"), compression="deflate", **tiled
            )


class _Once:
    def __init__(self, images: np.ndarray) -> None:
        self._feeds = iter([{"x": images}])

    def get_next(self) -> dict | None:
        return next(self._feeds, None)


def _floats(rgb: np.ndarray) -> np.ndarray:
    return cv2.dnn.blobFromImage(rgb, 1 / 127.5, mean=(127.5,) * 3)
