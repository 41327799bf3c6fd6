"""Layers, feedback and ratings over HTTP. One file, so that its tests can share one service."""

import csv
import io
from contextlib import ExitStack
from xml.etree import ElementTree

import imagecodecs
import numpy as np
import pytest
import tifffile
from sqlalchemy import func, select, update

from polystain_service.store.tables import notes, studies
from tests.data import DEMO_SLIDE
from tests.service.harness import Service, eventually
from tests.stack.servers import running_stack

READABLE = ["layers/HE.dzi", "layers/A_files/9/0_0.jpeg", "feedback", "feedback.csv"]


@pytest.fixture(scope="module", params=["embedded", pytest.param("stack", marks=pytest.mark.stack)])
def service(request, tmp_path_factory, small_bundle):
    with ExitStack() as exits:
        env = exits.enter_context(running_stack()).env() if request.param == "stack" else None
        running = exits.enter_context(Service(tmp_path_factory.mktemp("service"), small_bundle.parent, env))
        if env:
            running.start_worker()
        yield running


def link_holder(service, link):
    return service.client(link.partition("#token=")[2])


def rows_of(reply):
    return list(csv.DictReader(io.StringIO(reply.content.decode("utf-8-sig"), newline="")))


def test_every_pyramid_of_a_job_is_a_layer_that_shows_its_file(service, job):
    files = [file for file in job["files"] if file["mpp"]]
    assert {file["kind"] for file in files} == {"he", "stain", "confidence", "realism", "heatmap"}
    for file in files:
        pixels = tifffile.imread(io.BytesIO(service.http.get(file["url"]).content))
        layer = f"/v1/jobs/{job['id']}/layers/{file['name'].removesuffix('.tif')}"
        image = ElementTree.fromstring(service.http.get(f"{layer}.dzi").content)
        assert (int(image[0].get("Height")), int(image[0].get("Width"))) == pixels.shape[:2]
        top = (max(pixels.shape[:2]) - 1).bit_length()
        tile = service.http.get(f"{layer}_files/{top}/0_0.{image.get('Format')}")
        decode = {"image/png": imagecodecs.png_decode, "image/jpeg": imagecodecs.jpeg8_decode}
        np.testing.assert_array_equal(decode[tile.headers["content-type"]](tile.content), pixels[:256, :256])


@pytest.mark.parametrize("name", ["label", "macro", "slide", "VIRTUAL-preview", "report"])
def test_nothing_but_a_result_pyramid_is_a_layer(service, job, name):
    reply = service.http.get(f"/v1/jobs/{job['id']}/layers/{name}.dzi")
    assert (reply.status_code, reply.json()["code"]) == (404, "not_found")
    assert "INPUT-HE" in reply.json()["detail"]


@pytest.mark.parametrize("path", READABLE)
def test_a_job_is_read_with_its_link_but_not_by_others(service, job, stranger, study, path):
    path = f"/v1/jobs/{job['id']}/{path}"
    assert link_holder(service, job["viewer_url"]).get(path).status_code == 200
    assert link_holder(service, study["rating_url"]).get(path).status_code == 401
    assert service.client(None).get(path).status_code == 401
    assert stranger.get(path).status_code == 404


def test_neither_a_link_nor_another_project_changes_anything(service, job, stranger):
    path = f"/v1/jobs/{job['id']}"
    note = service.http.post(f"{path}/feedback", json={"rating": 3}).json()
    holder = link_holder(service, job["viewer_url"])
    for client, status in ((holder, 401), (stranger, 404)):
        assert client.post(f"{path}/feedback", json={"rating": 1}).status_code == status
        assert client.delete(f"{path}/feedback/{note['id']}").status_code == status
        assert client.delete(path).status_code == status
    assert holder.get("/v1/jobs").status_code == 401
    assert holder.get(path).json()["viewer_url"] is None
    assert service.http.delete(f"{path}/feedback/{note['id']}").status_code == 204
    assert note not in service.http.get(f"{path}/feedback").json()["data"]


@pytest.mark.parametrize(
    ("note", "code"),
    [
        ({"comment": " "}, "invalid_field"),
        ({"rating": 6}, "invalid_field"),
        ({"tags": ["wrong"]}, "invalid_field"),
        ({"comment": "a\0b"}, "invalid_field"),
        ({"rating": 1, "region": {"x": 2000, "y": 0, "width": 500, "height": 5}}, "invalid_field"),
        ({"rating": 1, "stain": "PAS"}, "unknown_stain"),
    ],
)
def test_a_faulty_note_is_refused(service, job, note, code):
    reply = service.http.post(f"/v1/jobs/{job['id']}/feedback", json=note)
    assert (reply.status_code, reply.json()["code"]) == (422, code)


def test_notes_export_as_inert_text_and_go_with_their_job(service):
    job = service.run(DEMO_SLIDE, region="900,900,400,400", **{"metadata.accession": "@S27"})
    path = f"/v1/jobs/{job['id']}"
    formulas, plain = ["=1+1", "+A1", "-2", "\t=A1", "\r\n@A1"], ['a "b", c;\n=d', "größer <b>"]
    region = {"x": 1, "y": 2, "width": 3, "height": 4}
    for comment in formulas + plain:
        note = {"comment": comment, "stain": "a", "rating": 2, "tags": ["artefact"] * 2, "region": region}
        assert service.http.post(f"{path}/feedback", json=note).json()["comment"] == comment
    rows = rows_of(service.http.get(f"{path}/feedback.csv"))
    assert [row["comment"] for row in rows] == [f"'{each}" for each in formulas] + plain
    expected = {
        "accession": "'@S27",
        "stain": "A",
        "rating": "2",
        "tags": "artefact",
        "x": "1",
        "height": "4",
    }
    assert expected.items() <= rows[0].items()

    service.http.delete(path).raise_for_status()
    with service.database.read() as tx:
        assert tx.value(select(func.count()).where(notes.c.job_id == job["id"])) == 0


def begin(client, study, rater):
    sitting = client.post(f"/v1/studies/{study['id']}/sittings", json={"rater": rater}).json()
    return f"/v1/studies/{study['id']}/sittings/{sitting['id']}"


def stains_of(client, sitting, case):
    return [client.get(f"{sitting}/cases/{case}/images/{position}.png") for position in (1, 2)]


def is_real(reply):
    return bool(imagecodecs.png_decode(reply.content)[..., 0].mean() < 20)


def test_only_the_picture_tells_which_stain_is_real(service, study):
    rater = link_holder(service, study["rating_url"])
    places = set()
    for number in range(30):
        replies = stains_of(rater, begin(rater, study, f"Shuffle {number}"), 1)
        one, other = (
            {k: v for k, v in r.headers.items() if k not in ("date", "x-request-id")} for r in replies
        )
        assert one == other
        places.add(tuple(map(is_real, replies)))
    assert places == {(True, False), (False, True)}


def test_scores_reach_their_sources_and_are_sealed_by_the_summary(service, study):
    rater, path = link_holder(service, study["rating_url"]), f"/v1/studies/{study['id']}"
    sitting = begin(rater, study, "=Rater")
    for case in (1, 2):
        assert "=Rater" not in service.http.get(f"{path}/summary").json()["raters"]
        assert rater.get(sitting).json()["summary"] is None
        given = [{"score": 5 if is_real(reply) else case} for reply in stains_of(rater, sitting, case)]
        assert rater.put(f"{sitting}/cases/{case}", json={"ratings": given[:1]}).status_code == 422
        summary = rater.put(f"{sitting}/cases/{case}", json={"ratings": given}).json()["summary"]
    assert summary == [
        {"source": "real", "ratings": 2, "mean": 5, "counts": [0, 0, 0, 0, 2]},
        {"source": study["sources"][1], "ratings": 2, "mean": 1.5, "counts": [1, 1, 0, 0, 0]},
    ]
    again = rater.put(f"{sitting}/cases/1", json={"ratings": given})
    assert (again.status_code, again.json()["code"]) == (409, "sitting_finished")
    rows = [row for row in rows_of(service.http.get(f"{path}/ratings.csv")) if row["rater"] == "'=Rater"]
    assert [(row["source"] == "real", row["score"]) for row in rows] == [
        (True, "5"),
        (False, "1"),
        (True, "5"),
        (False, "2"),
    ]


def test_a_study_is_closed_to_other_projects_and_its_results_to_raters(service, study, stranger):
    rater, path = link_holder(service, study["rating_url"]), f"/v1/studies/{study['id']}"
    sitting = begin(rater, study, "Rater")
    results = [f"{path}/summary", f"{path}/ratings.csv"]
    assert {rater.get(each).status_code for each in [*results, "/v1/studies"]} == {401}
    assert rater.delete(path).status_code == 401
    assert rater.get(path).json()["rating_url"] is None
    replies = [stranger.get(each) for each in [*results, path, sitting, f"{sitting}/cases/1/images/0.png"]]
    replies += [stranger.post(f"{path}/sittings", json={"rater": "x"}), stranger.delete(path)]
    replies += [stranger.put(f"{sitting}/cases/1", json={"ratings": [{"score": 1}] * 2})]
    assert {reply.status_code for reply in replies} == {404}
    assert stranger.get("/v1/studies").json()["data"] == []


def test_a_study_that_lies_unused_loses_its_pictures_and_keeps_its_scores(service, serial_study):
    path = f"/v1/studies/{serial_study['id']}"
    sitting = begin(service.http, serial_study, "Rater")
    for case in range(1, 5):
        service.http.put(f"{sitting}/cases/{case}", json={"ratings": [{"score": 3}]}).raise_for_status()
    with service.database.write() as tx:
        tx.run(update(studies).filter_by(id=serial_study["id"]).values(used_at=tx.now - 31 * 86400))
    eventually(lambda: not any(serial_study["id"] in key for key in service.stored_keys()))
    assert service.http.post(f"{path}/sittings", json={"rater": "Late"}).status_code == 410
    assert [each["ratings"] for each in service.http.get(f"{path}/summary").json()["sources"]] == [2, 2]


def test_a_study_that_cannot_be_made_says_why(service, dataset):
    create = ("rating", "create", dataset, "--model", "small")
    assert "mpp_missing" in service.cli(*create, status=1).stderr
    assert "unknown_stain" in service.cli(*create, "--mpp", 1, "--stain", "PAS", status=1).stderr


@pytest.mark.parametrize("path", ["/", "/view/job_1", "/rate/study_1", "/docs"])
def test_a_page_needs_no_key_and_may_load_nothing_from_other_hosts(service, path):
    reply = service.client(None).get(path)
    assert "<title>" in reply.text
    assert reply.headers["content-security-policy"].startswith("default-src 'self';")


def test_a_static_file_is_sent_once_and_nothing_beside_them_at_all(service):
    client = service.client(None)
    script = client.get("/static/js/dom.js")
    assert script.headers["content-type"].startswith("text/javascript")
    assert (
        client.get("/static/js/dom.js", headers={"If-None-Match": script.headers["etag"]}).status_code == 304
    )
    assert client.get("/static/%2e%2e/links.py").status_code == 404


def test_deleting_a_study_removes_its_images(service, study):
    """It comes last, since the tests above share the study."""
    image = f"{begin(service.http, study, 'Rater')}/cases/1/images/0.png"
    assert service.http.get(image).status_code == 200
    assert any(study["id"] in key for key in service.stored_keys())
    service.http.delete(f"/v1/studies/{study['id']}").raise_for_status()
    assert service.http.get(image).status_code == 404
    assert not any(study["id"] in key for key in service.stored_keys())
