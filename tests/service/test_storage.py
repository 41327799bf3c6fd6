"""One contract for the folder and for S3."""

import hashlib
import os
import random

import pytest

from polystain_models.errors import PolystainError
from polystain_service.store import garbage
from tests.stack.servers import BUCKET, s3_client, stored_keys

CONTENT = random.Random(0).randbytes(2_500_000)


@pytest.fixture
def put(backends, tmp_path):
    def put(key, content=CONTENT):
        (tmp_path / "file").write_bytes(content)
        backends.storage.put(key, tmp_path / "file")
        (tmp_path / "file").unlink()

    return put


def exists(backends, key):
    try:
        return b"".join(backends.storage.read(key)) is not None
    except FileNotFoundError:
        return False


def test_an_object_reads_back_whole_by_range_and_as_a_file(backends, put, tmp_path):
    put("a/VIRTUAL-H+E 2.tif")
    for start, stop in [(0, None), (0, 1), (5, 2_200_000), (2_499_999, 2_500_000), (7, None)]:
        assert b"".join(backends.storage.read("a/VIRTUAL-H+E 2.tif", start, stop)) == CONTENT[start:stop]
    sha256 = hashlib.sha256(CONTENT).hexdigest()
    path = backends.storage.fetch("a/VIRTUAL-H+E 2.tif", tmp_path / "copy", sha256, lambda: None)
    assert path.read_bytes() == CONTENT


def test_deleting_a_prefix_spares_its_neighbours_and_can_be_repeated(backends, put):
    keys = ["r/1/a", "r/1/deep/b", "r/10/a"]
    for key in keys:
        put(key, b"x")
    for _ in range(2):
        backends.storage.delete("r/1/")
    assert [exists(backends, key) for key in keys] == [False, False, True]


def test_a_reservation_that_runs_out_is_swept_and_cannot_be_kept(backends, put):
    with backends.database.write() as tx:
        for prefix, seconds in (("late/", 0), ("kept/", 0), ("busy/", 60)):
            garbage.reserve(tx, prefix, seconds)
        garbage.keep(tx, "kept/")
        garbage.release(tx, "kept/")
    for key in ("late/a", "kept/a", "busy/a"):
        put(key, b"x")
    garbage.sweep(backends)
    assert [exists(backends, key) for key in ("late/a", "kept/a", "busy/a")] == [False, True, True]
    with pytest.raises(PolystainError, match="storage_unavailable"), backends.database.write() as tx:
        garbage.keep(tx, "late/")


def test_the_second_sweep_removes_what_a_late_writer_left(backends, put, monkeypatch):
    monkeypatch.setattr(garbage, "SECOND_SWEEP_SECONDS", 0)
    with backends.database.write() as tx:
        garbage.discard(tx, "old/")
    garbage.sweep(backends)
    put("old/late", b"x")
    garbage.sweep(backends)
    assert not exists(backends, "old/late")
    assert garbage.sweep(backends) == 0


@pytest.mark.stack
@pytest.mark.parametrize("backends", ["production"], indirect=True)
def test_deleting_a_prefix_ends_the_s3_uploads_that_a_killed_process_left(backends):
    s3, root = s3_client(os.environ), backends.settings.storage.removeprefix(f"s3://{BUCKET}/")
    for key in ("slides/1/slide", "slides/10/slide"):
        begun = s3.create_multipart_upload(Bucket=BUCKET, Key=f"{root}/{key}")
        s3.upload_part(Bucket=BUCKET, Key=begun["Key"], UploadId=begun["UploadId"], PartNumber=1, Body=b"x")
    backends.storage.delete("slides/1/")
    assert stored_keys(os.environ) == {"slides/10/slide"}
