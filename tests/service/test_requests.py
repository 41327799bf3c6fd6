"""Parsing that needs no server."""

import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from polystain.slides import packing
from polystain_app.gateway.file_routes import byte_range
from polystain_models.errors import PolystainError
from polystain_service.jobs.request import JobRequest
from polystain_service.settings import Settings


def fingerprint(file="", **fields):
    return JobRequest.parse({"stains": "A,B", **fields}).fingerprint(file)


def test_retries_of_one_request_have_one_fingerprint():
    assert fingerprint(stains=["b", "a"], overlap="0.6", priority="normal") == fingerprint()
    signed = "https://scans.example/a?id=7&X-Amz-Date={0}&X-Amz-Signature={0}"
    assert fingerprint(source_url=signed.format(1)) == fingerprint(source_url=signed.format(2))


def test_any_real_difference_changes_the_fingerprint():
    requests = [
        {},
        {"file": "f"},
        {"stains": "A"},
        {"qc": "warn"},
        {"metadata": {"a": "1"}},
        {"slide_id": "s"},
    ]
    requests += [{"source_url": f"https://scans.example/a?id={each}"} for each in (7, 8)]
    assert len({fingerprint(**each) for each in requests}) == len(requests)


@given(st.integers(1, 50), st.integers(0, 60), st.integers(0, 60))
def test_a_range_selects_what_a_slice_would(size, first, length):
    everything = list(range(size))
    assert list(byte_range(f"bytes={first}-{first + length}", size)) == everything[first : first + length + 1]
    assert list(byte_range(f"bytes={first}-", size)) == everything[first:]
    assert list(byte_range(f"bytes=-{length}", size)) == (everything[-length:] if length else [])


@pytest.mark.parametrize("header", ["", "bytes=-", "bytes=5-2", "bytes=0-1,4-5", "lines=1-2"])
def test_an_unusable_range_means_the_whole_file(header):
    assert byte_range(header, 10) is None


def test_a_slide_of_several_files_always_packs_to_the_same_bytes(tmp_path):
    (tmp_path / "scan").mkdir()
    for name in ("scan.mrxs", "scan/Slidedat.ini", "other.mrxs"):
        (tmp_path / name).write_text(name)
    files = packing.members(tmp_path / "scan.mrxs")
    assert set(files) == {"slide.mrxs", "slide/Slidedat.ini"}
    packing.pack(files, tmp_path / "1.zip")
    (tmp_path / "scan.mrxs").touch()
    packing.pack(files, tmp_path / "2.zip")
    assert (tmp_path / "1.zip").read_bytes() == (tmp_path / "2.zip").read_bytes()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("RETENTION_DAYS", "soon"),
        ("WEBHOOK_SECRET", "whsec_"),
        ("PART_PX", "3072"),
        ("DATABASE_URL", "db:5432"),
    ],
)
def test_a_bad_setting_is_named(monkeypatch, name, value):
    monkeypatch.setenv(f"POLYSTAIN_{name}", value)
    with pytest.raises(PolystainError, match=f"invalid_setting: POLYSTAIN_{name}"):
        Settings.load()


def test_the_gateway_does_not_load_torch():
    modules = "polystain_app.gateway.app, polystain_app.gateway.server, polystain_worker.broker"
    subprocess.run(
        [sys.executable, "-c", f"import sys, {modules}; assert 'torch' not in sys.modules"], check=True
    )
