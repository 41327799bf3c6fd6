"""From a lab's slides to a job with its own stain, by the commands that a user types."""

import json

import numpy as np
import pytest
import tifffile

from tests.data import DEMO_SLIDE
from tests.datasets.made import demo_rgb, moved, recoloured, write_table
from tests.service.harness import Service

RECIPE = """
name = "lab"
mpp = 1.0
steps = 40
batch = 2
tile_px = 64
average = 0.5
card = "Trained on one slide."

[trust]
input_steps = 2
head_tiles = 8

[[stains]]
name = "CK7"
kind = "antibody"
data = "dataset/CK7"
losses = { adversarial = 0.1, supervised = 10 }
"""


@pytest.mark.slow
def test_slides_become_a_stain_that_a_running_service_delivers(tmp_path):
    he = demo_rgb()
    rows = ["1,he.png,ck7.png,CK7,consecutive,1,1"]
    table = write_table(tmp_path, rows, he=he, ck7=moved(recoloured(he), 90, bend_px=5))
    (tmp_path / "recipe.toml").write_text(RECIPE)
    dataset, bundle = tmp_path / "dataset", tmp_path / "run" / "bundle"

    with Service(tmp_path / "service", tmp_path / "models") as service:
        assert "not new patients" in service.cli("prepare", table, "-o", dataset, "--patch", 256).stdout
        service.cli("train", tmp_path / "recipe.toml", "-o", bundle.parent)
        scored = service.cli(
            "evaluate", bundle, dataset, "-o", tmp_path / "pages", "--max-crops", 0, "--json"
        )
        assert json.loads(scored.stdout)["stains"][0]["overall"]["pairs"] > 0
        service.cli("models", "add", bundle)

        listed = service.http.get("/v1/models").text
        assert "Trained on one slide." in listed and "### CK7" in listed
        # Two steps don't make an input QC, so its verdict is not asked for.
        job = service.run(DEMO_SLIDE, model="lab", stains="ck7", qc="warn")
        reply = service.http.get(f"/v1/jobs/{job['id']}/files/VIRTUAL-CK7.tif").raise_for_status()

    (tmp_path / "result.tif").write_bytes(reply.content)
    virtual = tifffile.imread(tmp_path / "result.tif").astype(float)
    tissue = he.min(2) < 200
    to_stain, to_he = (np.abs(virtual - each)[tissue].mean() for each in (recoloured(he), he))
    assert job["report"]["model"]["name"] == "lab"
    assert to_stain < to_he
