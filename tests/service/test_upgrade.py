"""What the released service stored, from tests/released, works under today's."""

import hashlib
import json
import shutil
import sqlite3
import zipfile
from contextlib import closing

import httpx
import psycopg
import pytest

from tests.data import ROOT
from tests.service.harness import Service
from tests.stack.servers import BUCKET, s3_client

RELEASED = ROOT / "tests" / "released"


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.stack)])
def upgraded(request, tmp_path):
    """The service, and what the released one had answered."""
    data, env = tmp_path / "data", None
    with zipfile.ZipFile(RELEASED / f"service-{request.param}.zip") as archive:
        archive.extractall(data)
    dump = (data / "database.sql").read_text()
    if request.param == "sqlite":
        with closing(sqlite3.connect(data / "polystain.db")) as database:
            database.executescript(dump)
    else:
        env = request.getfixturevalue("stack").env()
        with psycopg.connect(env["POLYSTAIN_DATABASE_URL"]) as database:
            database.execute(dump)
        prefix = env["POLYSTAIN_STORAGE_URL"].removeprefix(f"s3://{BUCKET}/")
        for file in (each for each in (data / "objects").rglob("*") if each.is_file()):
            s3_client(env).upload_file(str(file), BUCKET, f"{prefix}/{file.relative_to(data / 'objects')}")
    shutil.copytree(RELEASED / "atlas-3", tmp_path / "models" / "atlas-3")
    facts = json.loads((data / "facts.json").read_text())
    with Service(tmp_path, tmp_path / "models", env) as service:
        service.http = service.client(facts["key"])
        if env:
            service.start_worker()
        yield service, facts


def holds(now, then):
    """Whether all that a reply held then is still in it. Addresses name another port."""
    if isinstance(then, dict):
        return all(key.endswith("url") or holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then, strict=True))
    return now == then


def test_jobs_results_links_notes_and_studies_outlast_the_upgrade(upgraded):
    service, facts = upgraded
    then, address = facts["job"], f"/v1/jobs/{facts['job']['id']}"
    viewer = service.client(then["viewer_url"].partition("#token=")[2])
    assert holds(service.get(then), then)
    for file in then["files"]:
        assert hashlib.sha256(viewer.get(httpx.URL(file["url"]).path).content).hexdigest() == file["sha256"]
    assert holds(viewer.get(f"{address}/files/report.json").json(), then["report"])
    for layer in (
        file["name"].removesuffix(".tif") for file in then["files"] if file["name"].endswith(".tif")
    ):
        format = "jpeg" if layer in ("INPUT-HE", "VIRTUAL-Giemsa") else "png"
        assert viewer.get(f"{address}/layers/{layer}_files/0/0_0.{format}").status_code == 200
    assert holds(viewer.get(f"{address}/feedback").json()["data"], [facts["note"]])
    for query in ("metadata.accession=S27-01042", "q=s27-010"):
        assert [job["id"] for job in service.http.get(f"/v1/jobs?{query}").json()["data"]] == [then["id"]]

    study = f"/v1/studies/{facts['study']['id']}"
    rater = service.client(facts["study"]["rating_url"].partition("#token=")[2])
    assert rater.post(f"{study}/sittings", json={"rater": "Second rater"}).status_code == 201
    assert "real" in service.http.get(f"{study}/summary").raise_for_status().text

    in_flight = service.finished({"id": facts["running"]})
    assert (in_flight["model"], in_flight["status"]) == ("atlas@3", "succeeded"), in_flight["error"]
