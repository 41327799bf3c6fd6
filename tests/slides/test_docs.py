"""The examples of the pages on formats, QuPath and clusters, run as they are written."""

import json
import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

from polystain.geometry import Region
from polystain.outputs.regions import Outline, write_geojson
from tests.data import DEMO_SLIDE, ROOT
from tests.slides import samples


def examples(page):
    return re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def run(example, folder, status=0, **variables):
    language, code = example
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    command = [sys.executable if language == "python" else "bash", "-c", code]
    env = os.environ | {"PATH": path} | variables
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stdout


def corners(box):
    return np.array([(box.x, box.y), (box.right, box.y), (box.right, box.bottom), (box.x, box.bottom)], float)


def test_inspect_prints_what_the_page_shows(tmp_path):
    shutil.copy(DEMO_SLIDE, tmp_path / "scan.svs")
    (example,) = examples("formats.md")
    assert textwrap.indent(run(example, tmp_path), "    ") in (ROOT / "docs" / "formats.md").read_text()


@pytest.mark.slow
def test_the_qupath_page_puts_regions_on_the_stain(tmp_path):
    shutil.copy(DEMO_SLIDE, tmp_path / "scan.svs")
    whole, move, part = examples("qupath.md")
    for example, area, size in (
        (whole, (0, 0, 2220, 2967), (1108, 1481)),
        (part, (800, 1700, 600, 700), (299, 349)),
    ):
        run(example, tmp_path)
        results = tmp_path / "results"
        assert samples.read_all(results / "VIRTUAL-panCK.tif").rgb.shape[1::-1] == size
        # Whatever the model doubts, a region as large as the stained area must land on the whole stain.
        assert "features" in json.loads((results / "VIRTUAL-doubtful.geojson").read_text())
        write_geojson(
            results / "VIRTUAL-doubtful.geojson",
            [Outline("Doubtful", "panCK", "ok", [corners(Region(*area))], {})],
        )
        run(move, tmp_path)
        (feature,) = json.loads((results / "VIRTUAL-doubtful-on-stain.geojson").read_text())["features"]
        assert np.allclose(feature["geometry"]["coordinates"][0][::2], [(0, 0), size, (0, 0)], atol=0.5)


@pytest.mark.slow
def test_the_cluster_page_stains_each_slide_once(tmp_path):
    (tmp_path / "slides").mkdir()
    samples.holding(tmp_path / "slides" / "a bad.svs", b"")
    shutil.copy(DEMO_SLIDE, tmp_path / "slides" / "b good (2).svs")
    together, task = examples("cluster.md")
    run(("sh", re.search("`(find .*?)`", (ROOT / "docs/cluster.md").read_text())[1]), tmp_path)
    run(task, tmp_path, status=1, SLURM_ARRAY_TASK_ID="1")
    assert "earlier run" not in run(task, tmp_path, SLURM_ARRAY_TASK_ID="2")
    assert "earlier run" in run(task, tmp_path, SLURM_ARRAY_TASK_ID="2")
    assert "0 stained, 1 done before, 1 refused" in run(together, tmp_path, status=1)
    assert (tmp_path / "results" / "b good (2)" / "VIRTUAL-panCK.tif").exists()
