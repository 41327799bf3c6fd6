"""DICOM results in a real archive."""

import json
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from polystain import Stainer
from tests.service.harness import eventually
from tests.slides import samples

pytestmark = pytest.mark.slow


@pytest.fixture
def orthanc(tmp_path):
    program = shutil.which("Orthanc", path="/usr/sbin:/usr/bin:/usr/local/sbin") or pytest.skip(
        "Orthanc is not installed"
    )
    (tmp_path / "orthanc.json").write_text(json.dumps({"DicomServerEnabled": False}))
    # Debian's Orthanc can't be told an address, so it gets a network of its own, which has only loopback.
    alone = [
        "unshare",
        "--map-root-user",
        "--net",
        "sh",
        "-c",
        f"ip link set lo up && exec {program} orthanc.json",
    ]
    with subprocess.Popen(alone, cwd=tmp_path, stderr=subprocess.DEVNULL) as server:

        def ask(path, file=None):
            inside = ["nsenter", f"--target={server.pid}", "--user", "--net", "--preserve-credentials"]
            curl = ["curl", "-sf", "--noproxy", "*", f"http://127.0.0.1:8042{path}"]
            return json.loads(
                subprocess.check_output([*inside, *curl, *(["--data-binary", f"@{file}"] if file else [])])
            )

        def answers():
            with suppress(subprocess.CalledProcessError):
                return "Orthanc" in Path(f"/proc/{server.pid}/comm").read_text() and ask("/system")

        try:
            eventually(answers)
            yield ask
        finally:
            server.kill()


def test_two_results_are_two_patients_and_a_linked_one_joins_its_sources_study(
    orthanc, small_bundle, tmp_path
):
    def store(folder):
        (study,) = {orthanc("/instances", f)["ParentStudy"] for f in folder.glob("*.dcm")}
        return study

    source = samples.changed_dicom(
        tmp_path / "source", samples.tissue(), PatientID="P-17", PatientName="Roe^Jane"
    )
    for name, link in (("first", False), ("second", False), ("linked", True)):
        Stainer(small_bundle).stain(source, ["A", "B"], tmp_path / name, format="dicom", dicom_link=link)
    assert store(tmp_path / "first") != store(tmp_path / "second")
    assert len(orthanc("/patients")) == 2
    assert store(source) == (study := store(tmp_path / "linked"))
    assert len(orthanc("/patients")) == 3
    assert len(orthanc(f"/studies/{study}")["Series"]) == 3
