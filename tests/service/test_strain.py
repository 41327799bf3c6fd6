"""The service under greedy, stalled and dead clients, and on a full disk."""

import os
import resource
import socket
import struct
import threading
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import pytest
import tifffile

from polystain_app.gateway.connections import HEAD_SECONDS
from tests.data import DEMO_SLIDE
from tests.service.conftest import SET_UPS
from tests.service.harness import KEY, Receiver, Service, eventually, refusal
from tests.service.slides import LONG_JOB, tissue
from tests.service.small_disk import small_disk

pytestmark = pytest.mark.slow


@pytest.fixture(params=SET_UPS)
def make(request, tmp_path, small_bundle):
    env = request.getfixturevalue("stack").env() if request.param == "production" else None
    return lambda **settings: Service(tmp_path, small_bundle.parent, env, **settings)


@pytest.fixture
def connections():
    """Opens connections that send some bytes and then nothing."""
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    with ExitStack() as stack:

        def stalled(service, sent):
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", service.port), timeout=5))
            with suppress(OSError):
                connection.sendall(sent)
            return connection

        yield stalled


def peak_megabytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1000


def upload_head(key):
    return f"POST /v1/slides HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {key}\r\nContent-Length: 9999999\r\n\r\n"


def test_stalled_uploads_are_bounded_and_hold_up_nobody(make, connections, slide):
    with make(under=["prlimit", "--nofile=1024"]) as service:
        job, other = service.submit(slide), service.new_project("other")["key"]
        for _ in range(500):
            connections(service, upload_head(KEY).encode() + bytes(2 << 20))
        assert refusal(service.post(slide)) == (429, "too_many_requests")
        assert service.client(other).post("/v1/slides", content=slide.read_bytes()).status_code == 201
        third = service.new_project("third")["key"]
        for _ in range(100):
            connections(service, upload_head(other).encode() + bytes(2 << 20))
        assert refusal(service.client(third).post("/v1/slides", content=b"slide")) == (503, "not_ready")
        replies = [service.client(KEY).get(path) for path in ("/healthz", f"/v1/jobs/{job['id']}")]
        assert [reply.status_code for reply in replies] == [200, 200]
        print(
            f"{peak_megabytes(service.gateway):.0f} MB; replies took", *(reply.elapsed for reply in replies)
        )
        assert peak_megabytes(service.gateway) < 250 and service.log.stat().st_size < 1e6


def test_connections_that_never_finish_their_head_are_ended_and_leave_room(make, connections):
    with make(under=["prlimit", "--nofile=1024"]) as service:
        held = [connections(service, b"GET /healthz HTTP/1.1\r\nHo") for _ in range(1200)]
        assert service.client(KEY).get("/v1/jobs").status_code == 200
        held[-1].settimeout(3 * HEAD_SECONDS)
        assert held[-1].recv(1) == b"" and service.log.stat().st_size < 1e5


def test_a_stopping_gateway_answers_open_polls_with_the_job_as_it_stands(make):
    with make() as service, ThreadPoolExecutor(4) as pool:
        address = f"/v1/jobs/{service.submit(DEMO_SLIDE, **LONG_JOB)['id']}?wait=300"
        polls = [pool.submit(service.client(KEY).get, address) for _ in range(4)]
        time.sleep(2)
        service.gateway.terminate()
        assert {poll.result().json()["status"] for poll in polls} <= {"queued", "running"}
        assert service.gateway.wait(30) == 0


def test_a_dead_receiver_delays_no_other(make, slide):
    release = threading.Event()
    hanging = Receiver(lambda _: (release.wait(120), (500, {}, b""))[1])
    with (
        hanging as dead,
        Receiver() as alive,
        make(webhook_allow=f"{dead.address},{alive.address}") as service,
    ):
        body = {"slide_id": service.http.post("/v1/slides", content=slide.read_bytes()).json()["id"]}

        def canceled(url):
            job = service.http.post(
                "/v1/jobs", json=body | {"model": "small", "stains": "A", "webhook_url": url}
            )
            return service.http.post(f"{job.headers['Location']}/cancel").json()

        for _ in range(200):
            canceled(dead.url)
        job = canceled(alive.url)
        eventually(lambda: alive.events(job))
        release.set()
        assert len(dead.requests) < 50  # so the event did not wait for its turn behind theirs


def test_work_past_the_limit_is_refused_with_the_request(make, tmp_path):
    declared, tile = tmp_path / "declared.tif", zlib.compress(bytes(3 * 512**2))
    with tifffile.TiffWriter(declared, bigtiff=True) as file:
        file.write(
            iter([tile] * 40**2),
            shape=(20_480, 20_480, 3),
            dtype=np.uint8,
            tile=(512, 512),
            compression="zlib",
        )
    with tifffile.TiffFile(declared, mode="r+b") as file:  # every tile is the first one
        offsets = file.pages[0].tags["TileOffsets"]
        first = offsets.value[0]
        offsets.overwrite([first] * 40**2)
    os.truncate(declared, first + len(tile))
    header = struct.pack(">IIBBBBB", 44_000, 44_000, 1, 3, 0, 0, 0)  # one bit for each pixel, from a palette
    chunks = [b"IHDR" + header, b"PLTE\xe0\x90\xc0", b"IDAT" + zlib.compress(bytes(44_000 * 5501)), b"IEND"]
    framed = (
        struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each)) for each in chunks
    )
    (tmp_path / "flat.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
    with make() as service:
        for path in (declared, tmp_path / "flat.png"):
            assert refusal(service.post(path, mpp="1")) == (413, "slide_too_large")
        wasteful = service.post(DEMO_SLIDE, mpp="2.5", overlap="0.9", tiling="windows")
        assert refusal(wasteful) == (413, "job_too_large") and "gigapixels" in wasteful.json()["detail"]
        assert service.http.get("/v1/jobs").json()["data"] == []


def test_open_uploads_are_bounded(make):
    with make(max_open_uploads=2) as service:
        replies = [service.http.post("/v1/uploads", json={"bytes": 10}) for _ in range(3)]
        assert refusal(replies[2]) == (429, "too_many_requests")
        service.http.delete(replies[0].headers["Location"]).raise_for_status()
        assert service.http.post("/v1/uploads", json={"bytes": 10}).status_code == 201


@pytest.mark.parametrize("filled_by", ["slides", "something else"])
def test_on_a_full_disk_results_can_be_fetched_and_deleting_makes_room(
    tmp_path, small_bundle, slide, filled_by
):
    chance = np.random.default_rng(0)
    with (
        small_disk(tmp_path / "data", 64) as disk,
        Service(tmp_path, small_bundle.parent, under=disk.under) as service,
    ):
        jobs = [service.run(slide) for _ in range(2)]
        stored = []
        while filled_by == "slides":
            tifffile.imwrite(
                tmp_path / "noise.tif", tissue(1024) ^ chance.integers(0, 2, (1024, 1024, 3), np.uint8)
            )
            reply = service.http.post("/v1/slides", content=(tmp_path / "noise.tif").read_bytes())
            if reply.status_code != 201:
                assert refusal(reply) == (503, "storage_unavailable")
                break
            stored.append(reply.headers["Location"])
        else:
            disk.fill()
            eventually(lambda: "disk is full" in service.http.get("/readyz").text)
            service.kill(service.gateway)
            service.start()
        assert service.pixels(jobs[0])
        for address in (f"/v1/jobs/{jobs[1]['id']}", *stored):
            assert service.http.delete(address).status_code == 204
        if not stored:
            disk.free()
        eventually(lambda: service.http.get("/readyz").status_code == 200)
        assert service.run(slide)
