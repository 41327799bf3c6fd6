import json

import pytest
from typer.testing import CliRunner

from polystain import Stainer
from polystain.slides.fingerprint import fingerprint
from polystain_app.cli.main import app
from tests.data import DEMO_SLIDE
from tests.slides import samples


def inspect(path, *options):
    return CliRunner().invoke(app, ["inspect", str(path), *options], catch_exceptions=False).stdout


def test_a_slide_shows_its_geometry_and_no_header_text(tmp_path):
    assert inspect(DEMO_SLIDE).split() == [
        *[
            "format",
            "aperio",
            "size",
            "2220",
            "×",
            "2967",
            "px",
            "µm/px",
            "0.499",
            "(vendor)",
            "levels",
            "1x",
            "fingerprint",
        ],
        fingerprint(DEMO_SLIDE),
    ]
    assert "Roe" not in inspect(samples.svs(tmp_path / "a", samples.tissue()), "--json")
    assert "--mpp" in inspect(samples.picture(tmp_path / "b", samples.tissue()))
    assert "640, 1152" in inspect(samples.mirax(tmp_path, samples.tissue()))


@pytest.mark.parametrize("format", ["tiff", "ome-tiff", "dicom"])
def test_every_result_names_its_model(tmp_path, small_bundle, format):
    slide = samples.tiff(tmp_path / "a", samples.tissue(100, 100))
    report = Stainer(small_bundle).stain(slide, ["A"], tmp_path / "out", format=format)
    images = [file for file in report.files if file.mpp]
    assert {"stain", "confidence"} <= {file.kind for file in images}
    for file in images:
        shown = json.loads(inspect(tmp_path / "out" / file.name, "--json"))
        assert (shown["synthetic"], shown["mpp"]) == (True, pytest.approx(file.mpp))
        assert (shown["provenance"]["sha256"], shown["provenance"]["kind"]) == (
            report.model.sha256,
            file.kind,
        )
        assert inspect(tmp_path / "out" / file.name).startswith("VIRTUAL")
