"""The HTTP API, against a real gateway and a real worker."""

import hashlib
import io
import json
import re
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openslide
import pytest
import tifffile
from PIL import Image
from standardwebhooks.webhooks import Webhook

from tests.data import DEMO_SLIDE
from tests.service.harness import KEY, WEBHOOK_SECRET, eventually, refusal
from tests.service.slides import LONG_JOB, tissue, write_named_slide, write_slide


def listed(service, **filters):
    return [
        job["id"] for job in service.http.get("/v1/jobs", params=filters).raise_for_status().json()["data"]
    ]


def objects_of(service, *ids):
    return {key for key in service.stored_keys() if any(each in key for each in ids)}


def test_a_job_delivers_the_files_of_its_report(service, done, tmp_path):
    assert (done["stains"], done["progress"], done["error"]) == (["B", "A"], 1, None)
    assert {"stain", "he", "confidence", "preview"} <= {file["kind"] for file in done["files"]}
    for file in done["files"]:
        content = service.http.get(file["url"]).content
        assert (len(content), hashlib.sha256(content).hexdigest()) == (file["bytes"], file["sha256"])
        (tmp_path / file["name"]).write_bytes(content)
    assert openslide.OpenSlide(tmp_path / "VIRTUAL-A.tif").dimensions == (192, 192)
    assert service.http.get(f"/v1/jobs/{done['id']}/files/report.json").json() == done["report"]


def test_downloads_resume_and_revalidate(service, done):
    file, get = done["files"][0], service.http.get
    whole, head = get(file["url"]), service.http.head(file["url"])
    assert (int(head.headers["Content-Length"]), head.headers["ETag"]) == (
        file["bytes"],
        f'"{file["sha256"]}"',
    )
    rest = get(file["url"], headers={"Range": "bytes=100-", "If-Range": head.headers["ETag"]})
    assert (rest.status_code, rest.content) == (206, whole.content[100:])
    assert rest.headers["Content-Range"] == f"bytes 100-{file['bytes'] - 1}/{file['bytes']}"
    assert get(file["url"], headers={"Range": "bytes=100-", "If-Range": '"old"'}).content == whole.content
    assert get(file["url"], headers={"If-None-Match": head.headers["ETag"]}).status_code == 304
    assert get(file["url"], headers={"Range": f"bytes={file['bytes']}-"}).status_code == 416
    assert refusal(get(f"/v1/jobs/{done['id']}/files/..%2Fx")) == (404, "not_found")


def test_a_viewer_link_reads_its_job_and_nothing_else(service, done):
    link = service.client(done["viewer_url"].partition("#token=")[2])
    assert link.get(f"/v1/jobs/{done['id']}").json()["viewer_url"] is None
    assert link.get(done["files"][0]["url"]).status_code == 200
    for reply in (link.get("/v1/jobs"), link.get("/v1/jobs/job_1"), link.delete(f"/v1/jobs/{done['id']}")):
        assert refusal(reply) == (401, "unauthenticated")
    assert service.client(None).get(f"/v1/jobs/{done['id']}", params={"token": KEY}).status_code == 401


@pytest.mark.parametrize(
    ("content", "fields", "expected"),
    [
        (b"%PDF-1.7 a letter", {}, (415, "unsupported_format")),
        (b"", {}, (422, "slide_corrupt")),
        (bytes(17 << 20), {}, (413, "slide_too_large")),
        ("png", {}, (422, "mpp_missing")),
        ("slide", {"mpp": "29"}, (422, "mpp_out_of_range")),
        ("slide", {"stains": "A,Ki67"}, (422, "unknown_stain")),
        ("slide", {"model": "../small"}, (422, "unknown_model")),
        ("slide", {"stain": "A"}, (422, "invalid_field")),
        ("slide", {"region": "0,0,385,10"}, (422, "invalid_field")),
        ("slide", {"qc": ["warn", "reject"]}, (422, "invalid_field")),
        ("slide", {"slide_id": "sld_1"}, (422, "invalid_field")),
        ("slide", {"sha256": "0" * 64}, (400, "checksum_mismatch")),
        ("slide", {"webhook_url": "http://127.0.0.1:1/"}, (403, "url_not_allowed")),
    ],
    ids=lambda value: value[1] if isinstance(value, tuple) else "",
)
def test_a_bad_request_is_refused_at_once_and_leaves_nothing(
    service, slide, tmp_path, content, fields, expected
):
    path = slide if content == "slide" else tmp_path / "file"
    if content == "png":
        Image.fromarray(tissue()).save(path, "PNG")
    elif content != "slide":
        path.write_bytes(content)
    jobs, keys, spooled = listed(service), service.stored_keys(), service.spooled()
    assert refusal(service.post(path, **fields)) == expected
    assert (
        listed(service) == jobs and service.stored_keys() <= keys and len(service.spooled()) <= len(spooled)
    )


def test_fields_may_follow_the_file_but_a_form_must_be_whole(service, slide):
    def part(disposition, content):
        return b"--x\r\nContent-Disposition: form-data; " + disposition + b"\r\n\r\n" + content + b"\r\n"

    texts = [("stains", "a"), ("stains", "B"), ("model", "small"), ("mpp", ""), ("metadata", '{"n": 7}')]
    body = part(b'name="file"; filename="a"', slide.read_bytes())
    body += b"".join(part(f'name="{n}"'.encode(), v.encode()) for n, v in [*texts, ("metadata.µ", "Åsa")])
    form = {"Content-Type": "multipart/form-data; boundary=x"}
    assert refusal(service.http.post("/v1/jobs", content=body, headers=form)) == (400, "malformed_request")
    reply = service.http.post("/v1/jobs", content=body + b"--x--\r\n", headers=form)
    job = service.finished(service.http.get(reply.headers["Location"]).json())
    assert (job["status"], job["stains"], job["metadata"]) == (
        "succeeded",
        ["A", "B"],
        {"n": "7", "µ": "Åsa"},
    )


@pytest.mark.parametrize(
    "line", ["POST /v1/jobs", "POST /v1/slides", "POST /v1/uploads", "PUT /v1/uploads/u/parts/1"]
)
def test_without_a_key_the_answer_comes_before_any_of_the_body(service, line):
    with socket.create_connection(("127.0.0.1", service.port), timeout=20) as connection:
        headers = (
            f"Host: x\r\nContent-Type: application/json\r\nExpect: 100-continue\r\nContent-Length: {2 << 30}"
        )
        connection.sendall(f"{line} HTTP/1.1\r\n{headers}\r\n\r\n".encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 401")


def test_an_oversized_json_body_is_refused(service):
    assert refusal(service.http.post("/v1/jobs", json={"stains": "A" * (2 << 20)})) == (
        413,
        "request_too_large",
    )


def test_twenty_simultaneous_requests_with_one_key_make_one_job(service, slide):
    keys, headers, tag = service.stored_keys(), {"Idempotency-Key": "order-1"}, {"metadata.case": "twenty"}
    with ThreadPoolExecutor(20) as pool:
        replies = list(pool.map(lambda _: service.post(slide, headers, **tag), range(20)))
    assert [reply.status_code for reply in replies] == [202] * 20
    assert sum("Idempotent-Replayed" not in reply.headers for reply in replies) == 1
    job = service.finished(replies[0].json())
    assert list({reply.json()["id"] for reply in replies}) == listed(service, **tag) == [job["id"]]
    assert len([key for key in service.stored_keys() - keys if key.startswith("slides/")]) == 1
    for reply in (service.post(slide, headers, stains="B", **tag), service.post(DEMO_SLIDE, headers, **tag)):
        assert refusal(reply) == (422, "idempotency_key_reused")


def test_one_slide_serves_many_jobs_which_are_found_by_filters_and_pages(service, slide):
    stored = service.http.post("/v1/slides", content=slide.read_bytes()).json()
    assert (stored["info"]["width"], stored["info"]["mpp"]) == (384, 0.5)
    jobs = []
    for stain, case in ("Ax", "Bx", "Ay"):
        body = {
            "slide_id": stored["id"],
            "model": "small",
            "stains": [stain],
            "metadata": {"run": "7", "c": case},
        }
        jobs.append(service.finished(service.http.post("/v1/jobs", json=body).json()))
    first, second, third = (job["id"] for job in jobs)
    run = {"metadata.run": "7"}
    assert listed(service, slide_id=stored["id"], status="succeeded,failed") == [third, second, first]
    assert listed(service, **run, stain="a") == [third, first]
    assert listed(service, **run, **{"metadata.c": "x"}) == [second, first]
    assert listed(service, **run, updated_after=jobs[2]["created_at"]) == [third]
    assert listed(service, **run, status="queued") == []
    page = service.http.get("/v1/jobs", params={**run, "limit": 2}).json()
    last = service.http.get("/v1/jobs", params={**run, "limit": 2, "cursor": page["next_cursor"]}).json()
    assert ([job["id"] for job in last["data"]], last["next_cursor"]) == ([first], None)
    for query in ("accession=7", "status=done", "metadata.a=1&metadata.a=2"):
        assert refusal(service.http.get(f"/v1/jobs?{query}")) == (422, "invalid_field")

    service.http.delete(f"/v1/jobs/{first}")
    assert objects_of(service, stored["id"])
    assert service.http.delete(f"/v1/slides/{stored['id']}").status_code == 204
    assert not objects_of(service, stored["id"])
    assert service.http.get(jobs[1]["files"][0]["url"]).status_code == 200


def test_deleting_a_job_removes_every_object_and_is_audited(service, slide):
    job = service.run(slide)
    service.http.get(job["files"][0]["url"])
    assert objects_of(service, job["id"]) and objects_of(service, job["slide_id"])
    assert service.http.delete(f"/v1/jobs/{job['id']}").status_code == 204
    assert objects_of(service, job["id"], job["slide_id"]) == set()
    assert refusal(service.http.get(f"/v1/jobs/{job['id']}")) == (404, "not_found")
    eventually(lambda: job["slide_id"] not in service.spooled())
    events = service.http.get("/v1/audit", params={"subject": job["id"]}).json()["data"]
    assert [(event["action"], event["file"]) for event in events] == [
        ("delete", None),
        ("download", job["files"][0]["name"]),
        ("create", None),
    ]


def test_cancel_frees_the_worker_within_five_seconds(service, slide, receiver):
    job = service.submit(DEMO_SLIDE, webhook_url=receiver.url, **LONG_JOB)
    eventually(lambda: service.get(job)["stage"] == "staining")
    assert refusal(service.http.get(f"/v1/jobs/{job['id']}/files/report.json")) == (409, "job_not_finished")
    assert refusal(service.http.delete(f"/v1/slides/{job['slide_id']}")) == (409, "job_not_finished")
    waiting = service.submit(slide)
    assert (waiting["queue_position"], waiting["eta_seconds"]) == (1, None)
    started = time.monotonic()
    assert service.http.post(f"/v1/jobs/{job['id']}/cancel").json()["status"] == "canceled"
    eventually(lambda: service.get(waiting)["status"] != "queued")
    assert time.monotonic() - started < 5
    service.finished(waiting)
    assert service.http.post(f"/v1/jobs/{waiting['id']}/cancel").json()["status"] == "succeeded"
    eventually(
        lambda: receiver.events(job) == ["job.running", "job.canceled"] and not objects_of(service, job["id"])
    )


def test_glass_fails_the_job_with_its_code(service, tmp_path, receiver):
    Image.fromarray(np.full((300, 300, 3), 243, np.uint8)).save(tmp_path / "glass.png")
    job = service.finished(service.submit(tmp_path / "glass.png", mpp="1", webhook_url=receiver.url))
    assert (job["status"], job["error"]["code"], job["files"]) == ("failed", "no_tissue", [])
    eventually(lambda: receiver.events(job) == ["job.running", "job.failed"])


def test_a_resumable_upload_takes_parts_in_any_order(service, slide):
    http, content = service.http, slide.read_bytes()
    whole = {"bytes": len(content), "sha256": hashlib.sha256(content).hexdigest()}
    address = http.post("/v1/uploads", json=whole).headers["Location"]
    http.put(f"{address}/parts/2", content=content[1000:])
    assert refusal(http.post(f"{address}/complete")) == (409, "upload_incomplete")
    assert [part["number"] for part in http.post("/v1/uploads", json=whole).json()["parts"]] == [2]
    assert [f"/v1/uploads/{each['id']}" for each in http.get("/v1/uploads").json()["data"]][:1] == [address]
    http.put(f"{address}/parts/1", content=bytes(1000))
    assert refusal(http.post(f"{address}/complete")) == (400, "checksum_mismatch")
    http.put(f"{address}/parts/1", content=content[:1000])
    stored = http.post(f"{address}/complete").json()
    assert stored["sha256"] == whole["sha256"] and http.post(f"{address}/complete").json() == stored
    eventually(lambda: not objects_of(service, address.rpartition("/")[2]))


def test_an_upload_that_is_no_slide_is_deleted(service):
    upload = service.http.post("/v1/uploads", json={"bytes": 8}).json()
    service.http.put(f"/v1/uploads/{upload['id']}/parts/1", content=b"%PDF-1.7")
    assert refusal(service.http.post(f"/v1/uploads/{upload['id']}/complete")) == (415, "unsupported_format")
    assert not objects_of(service, upload["id"])


def test_a_source_url_is_fetched_only_from_listed_places(service, slide, inbox, receiver, monkeypatch):
    monkeypatch.setattr(receiver, "reply", lambda request: (200, {}, slide.read_bytes()))
    original = write_slide(inbox / "a b.tif")

    def post(url):
        return service.http.post("/v1/jobs", json={"source_url": url, "stains": "A", "model": "small"})

    for url in (original.as_uri(), f"{receiver.url}/scans/1?signature=s"):
        job = service.finished(post(url).json())
        assert job["status"] == "succeeded" and url not in json.dumps(job)
        service.http.delete(f"/v1/jobs/{job['id']}")
        assert not objects_of(service, job["slide_id"])
    assert original.exists()
    for url in (slide.as_uri(), f"{receiver.url}/other/1"):
        assert refusal(post(url)) == (403, "url_not_allowed")


def test_a_webhook_is_signed_and_tried_again_under_the_same_id(service, slide, receiver, monkeypatch):
    tries = []

    def refuse_the_first(request):
        if request.path == "/flaky" and b"job.succeeded" in request.body:
            tries.append(request)
            return (204, {}, b"") if len(tries) > 1 else (307, {"Location": "/moved"}, b"")
        return 204, {}, b""

    monkeypatch.setattr(receiver, "reply", refuse_the_first)
    job = service.run(slide, webhook_url=f"{receiver.url}/flaky", **{"metadata.accession": "S27-9"})
    eventually(lambda: service.get(job)["webhook"]["state"] == "delivered")
    assert service.get(job)["webhook"]["attempts"] == len(tries) == 2
    assert len({each.headers["webhook-id"] for each in tries}) == 1
    assert "/moved" not in [request.path for request in receiver.requests]
    assert Webhook(WEBHOOK_SECRET).verify(tries[1].body, dict(tries[1].headers)) == {
        "type": "job.succeeded",
        "timestamp": job["finished_at"],
        "data": {"id": job["id"], "status": "succeeded"},
    }


def test_a_name_in_the_file_reaches_no_log_result_or_webhook(service, receiver, inbox):
    name = "Zyxwarmarker"
    path = write_named_slide(inbox / f"{name}.svs", name)
    assert "label" in openslide.OpenSlide(path).associated_images
    job = service.run(path, name=path.name, webhook_url=receiver.url, stains="A,B")
    by_url = {"source_url": path.as_uri(), "stains": "A", "model": "small", "format": "ome-tiff"}
    jobs = [job, service.finished(service.http.post("/v1/jobs", json=by_url).json())]
    replies = [
        service.http.post(f"/v1/slides/{path.name}", content=b"x"),  # as `curl -T FILE URL/` sends it
        service.http.get("/v1/jobs", params={"metadata.patient": name}),
        service.http.get(f"/v1/slides/{job['slide_id']}"),
        service.http.post("/v1/slides", content=path.read_bytes()[:2000]),
        service.http.get("/metrics"),
        *(service.http.get(file["url"]) for each in jobs for file in each["files"]),
    ]
    eventually(lambda: "job.succeeded" in receiver.events(job))
    seen = [service.log.read_bytes(), json.dumps(jobs).encode(), str(service.stored_keys()).encode()]
    seen += [each.content + str(each.headers).encode() for each in replies]
    seen += [each.body + str(each.headers).encode() for each in receiver.requests]
    assert jobs[1]["status"] == "succeeded"
    assert not [each for each in seen if name.lower().encode() in each.lower()]
    he = next(file for file in job["files"] if file["kind"] == "he")
    pages = tifffile.TiffFile(io.BytesIO(service.http.get(he["url"]).content)).pages
    assert (64, 64, 3) not in [page.shape for page in pages]


def test_no_route_shows_one_project_anything_of_another(service, done):
    upload = service.http.post("/v1/uploads", json={"bytes": 10}).json()
    other = service.new_project("other")
    stranger, nobody = service.client(other["key"]), service.client(None)
    ours = {"job_id": done["id"], "slide_id": done["slide_id"], "upload_id": upload["id"]}
    values = {**ours, "name": done["files"][0]["name"], "layer": "VIRTUAL-A", "format": "jpeg"}
    tried = 0
    for pattern, operations in service.http.get("/openapi.json").json()["paths"].items():
        path = re.sub(r"\{(\w+)\}", lambda name: values.get(name[1], "1"), pattern)
        for method in operations if pattern.startswith("/v1/") else ():
            tried += 1
            assert nobody.request(method, path).status_code == 401, (method, pattern)
            body = {"x": 0, "y": 0, "width": 1, "height": 1, "rating": 3} if "feedback" in path else {}
            body = {"metadata": {}} if method == "patch" else body
            reply = stranger.request(method, path, json=body if method in ("post", "put", "patch") else None)
            if any(each in path for each in ours.values()):
                assert reply.status_code == 404, (method, pattern, reply.text)
            assert not any(each in reply.text for each in ours.values())
    assert tried >= 18
    theft = {"slide_id": done["slide_id"], "stains": "A", "model": "small"}
    assert refusal(stranger.post("/v1/jobs", json=theft)) == (404, "not_found")
    assert stranger.get("/v1/jobs", params={"metadata.accession": "S27-00001"}).json()["data"] == []
    assert service.get(done)["files"] == done["files"]

    assert other["key"] not in service.cli("keys", "list", "--json").stdout
    service.cli("keys", "revoke", other["id"])
    assert refusal(stranger.get("/v1/jobs")) == (401, "unauthenticated")


def test_operators_get_health_metrics_and_logs_with_ids(service, done):
    anyone = service.client(None)
    assert anyone.get("/healthz").status_code == 200
    assert {"database", "storage"} <= set(anyone.get("/readyz").json()["checked"])
    request_id = service.http.get(f"/v1/jobs/{done['id']}").headers["X-Request-Id"]
    eventually(lambda: service.log_lines(request_id=request_id, job_id=done["id"], status=200))
    assert service.log_lines(job_id=done["id"], task="assemble", message="task finished")
    metrics = anyone.get("/metrics").text
    assert re.search(r'polystain_jobs\{status="succeeded"\} [1-9]', metrics)
    assert 'route="/v1/jobs/{job_id}"' in metrics


def test_models_are_listed_with_their_stains(service):
    small = next(each for each in service.http.get("/v1/models").json()["data"] if each["name"] == "small")
    assert ([stain["name"] for stain in small["stains"]], small["trained"]) == (["A", "B"], False)


def test_a_wrong_accession_is_corrected_found_again_and_audited(service, slide):
    job = service.submit(
        slide, **{"metadata.accession": "S27-0104Z", "metadata.slide": "A1", "metadata.site": "x"}
    )
    address = f"/v1/jobs/{job['id']}"
    changed = service.http.patch(address, json={"metadata": {"accession": "S27-01042_%", "site": None}})
    assert changed.json()["metadata"] == {"accession": "S27-01042_%", "slide": "A1"}

    def found(**query):
        return job["id"] in [each["id"] for each in service.http.get("/v1/jobs", params=query).json()["data"]]

    assert found(q="s27-01042") and found(q="01042_%") and found(q="a1") and found(model="SMALL")
    assert not (
        found(q="0104z") or found(q="S27%2") or found(**{"metadata.site": "x"}) or found(model="small@9")
    )
    events = service.http.get("/v1/audit", params={"subject": job["id"]})
    assert "correct" in [each["action"] for each in events.json()["data"]] and "0104" not in events.text
    viewer = service.client(job["viewer_url"].partition("#token=")[2])
    assert viewer.patch(address, json={"metadata": {}}).status_code == 401
