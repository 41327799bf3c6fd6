"""The service's timings, as JSON: `python -m benchmarks.service`. Needs `.ci/stack install`, and an idle machine."""

import argparse
import json
import os
import subprocess
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from sqlalchemy import insert, select, text

from benchmarks.__main__ import add_slide_option
from benchmarks.slides import densest_tissue, make_slide
from benchmarks.timing import seconds
from polystain import Stainer
from polystain.geometry import Size
from polystain_app.client import Client
from polystain_models.weights import untrained_bundle
from polystain_service.accounts.projects import Caller
from polystain_service.jobs import jobs, tasks
from polystain_service.jobs.request import JobRequest
from polystain_service.settings import Settings
from polystain_service.store import tables
from polystain_service.store.backends import Backends
from polystain_service.store.folder import FolderStorage
from tests.data import DEMO_SLIDE
from tests.service.harness import KEY, POLYSTAIN, Service, eventually
from tests.stack.servers import running_stack

CORES = str(len(os.sched_getaffinity(0)))
FIELDS = {"model": "atlas", "stains": ["panCK", "CD3"], "qc": "warn"}
REGION = FIELDS | {"stains": ["panCK"], "region": "600,900,1024,1024"}
MEASURES = ("embedded", "queue", "workers", "search")


def stain(service: Service, slide: Path, fields: dict, out: Path | None = None) -> dict:
    job = service.run(slide, **fields)
    if out:
        with Client(service.url, KEY) as client:
            client.download(client.job(job["id"]), out)
    return job


def embedded(folder: Path, slide: Path) -> dict:
    """Both sides use every core. `polystain run` is timed as a command, and by its own report."""
    with Service(folder / "embedded", folder, {"OMP_NUM_THREADS": CORES}) as service:
        stain(service, DEMO_SLIDE, FIELDS)
        region = seconds(lambda: stain(service, DEMO_SLIDE, REGION, folder / "region"), 7)
        command = [*POLYSTAIN, "run", slide, "--stains", "panCK,CD3", "--qc", "warn", "-o", folder / "run"]
        run = seconds(lambda: subprocess.run(command, env=service.env, check=True, capture_output=True))
        served = seconds(lambda: stain(service, slide, FIELDS, folder / "served"))
    inner = json.loads((folder / "run" / "report.json").read_text())["seconds"]["total"]
    return {
        "region_upload_to_download_s": region,
        "run_s": run,
        "upload_to_last_download_s": served,
        "served_over_run": served / run,
        "served_over_run_without_its_start": served / inner,
    }


def queue(service: Service, biopsy: Path, count: int = 20) -> dict:
    """Uploaded slides through one Celery worker on every core, against the same in this process."""
    stainer, stains = Stainer("atlas"), FIELDS["stains"]

    def here() -> None:
        stainer.stain(biopsy, stains, service.folder / "here", qc="warn", with_he=True)

    def served(slides: list[str]) -> None:
        queued = [service.http.post("/v1/jobs", json=FIELDS | {"slide_id": each}).json() for each in slides]
        assert all(service.finished(job)["status"] == "succeeded" for job in queued)

    service.start_worker()
    content = biopsy.read_bytes()
    slides = [
        service.http.post("/v1/slides", content=content + bytes(n)).json()["id"] for n in range(1 + count)
    ]
    served(slides[:1]), here()
    warm_s, served_s = seconds(lambda: [here() for _ in range(count)]), seconds(lambda: served(slides[1:]))
    return {"warm_process_s": warm_s, "served_s": served_s, "ratio": served_s / warm_s}


def workers(service: Service, slide: Path) -> dict:
    """One-thread Celery workers, from the request to the job's end, on a slide that is already uploaded."""
    body = FIELDS | {"slide_id": service.http.post("/v1/slides", content=slide.read_bytes()).json()["id"]}

    def start(**changes: object) -> dict:
        return service.http.post("/v1/jobs", json=body | changes).raise_for_status().json()

    def finish(**changes: object) -> None:
        assert service.finished(start(**changes))["status"] == "succeeded"

    times, processes = [], []
    for count in (1, 2):
        processes.append(service.start_worker())
        service.await_workers(count)
        finish(region="0,0,2200,2200")  # four parts, so that each worker loads the networks
        times.append(seconds(finish))
    region = seconds(lambda: stain(service, DEMO_SLIDE, REGION, service.folder / "region"), 5)

    job = start()
    task = service.freeze_at_work(processes[0], kind="part")
    service.kill(processes[0])
    redone = {"job_id": job["id"], "kind": "part", "number": task.number, "attempt": 2}
    recovery = seconds(lambda: eventually(lambda: service.task(**redone) or service.get(job)["finished_at"]))
    service.http.post(f"/v1/jobs/{job['id']}/cancel")

    job = start()
    eventually(lambda: service.task(job_id=job["id"], kind="part", state="running"))

    def cancel() -> None:
        service.http.post(f"/v1/jobs/{job['id']}/cancel")
        eventually(
            lambda: (
                len(service.parts(job, "task started")) * 2
                == len(service.log_lines(job_id=job["id"], task="part"))
            )
        )

    return {
        "one_worker_s": times[0],
        "two_workers_s": times[1],
        "speed_up": times[0] / times[1],
        "region_upload_to_download_s": region,
        "kill_until_the_part_restarts_s": recovery,
        "cancel_until_the_worker_stops_s": seconds(cancel),
    }


def search(service: Service, stored: int) -> dict:
    """Copies of one real job's row, in one project, each with its own accession. Milliseconds, over HTTP."""
    stain(service, DEMO_SLIDE, REGION)
    with service.database.write() as tx:
        model = tx.first(select(tables.jobs))._asdict()
        ids = [f"job_{number:032x}" for number in range(stored)]
        copied = ", ".join(name for name in model if name not in ("id", "status", "slide_id", "updated_at"))
        copy = text(
            f"INSERT INTO jobs (id, status, slide_id, updated_at, {copied})"
            f" SELECT :id, :status, :id, :at, {copied} FROM jobs WHERE id = :model"
        )
        status = ["failed"] + ["succeeded"] * 4999
        tx.run(
            copy,
            [
                {"id": id, "status": status[n % 5000], "at": 1e9 + n, "model": model["id"]}
                for n, id in enumerate(ids)
            ],
        )
        labels = [
            {"job_id": id, "project": "default", "name": name, "value": value}
            for n, id in enumerate(ids)
            for name, value in (
                ("stain", "panck"),
                ("metadata.site", "main"),
                ("search", f"s{n}"),
                ("metadata.accession", f"S{n}"),
            )
        ]
        tx.run(insert(tables.labels), labels)
        if "POLYSTAIN_DATABASE_URL" in service.env:
            tx.run(text("ANALYZE"))  # as autovacuum would have, while the jobs came in

    def since(number: int) -> str:
        return datetime.fromtimestamp(1e9 + number, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")

    queries = {
        "poll": f"/{ids[stored // 2]}",
        "newest": "",
        "deep_page": f"?cursor={ids[100]}",
        "part_of_an_accession": "?q=s7777",
        "model": "?model=atlas",
        "accession": "?metadata.accession=S777",
        "common_metadata": "?metadata.site=main",
        "common_and_rare_metadata": "?metadata.site=main&metadata.accession=S777",
        "rare_status": "?status=failed",
        "common_status": "?status=succeeded",
        "stain_and_rare_status": "?stain=panCK&status=failed",
        "stain_and_common_status": "?stain=panCK&status=succeeded",
        "slide_id": f"?slide_id={ids[5]}",
        "few_updated": f"?updated_after={since(stored - 10)}",
        "all_updated": f"?updated_after={since(0)}",
        "few_updated_and_status": f"?status=succeeded,failed&updated_after={since(stored - 10)}",
    }
    listing = {
        name: 1000 * seconds(lambda query=query: service.http.get(f"/v1/jobs{query}").raise_for_status(), 9)
        for name, query in queries.items()
    }
    return listing | claiming(service, model["slide_id"])


def claiming(service: Service, slide_id: str, queued: int = 1000) -> dict:
    """With that many jobs queued besides. Their model is one that no worker has, so that they stay."""
    settings = Settings(data_dir=service.data)
    backends = Backends(settings, service.database, FolderStorage(service.folder / "unused"))
    bundle = untrained_bundle(service.folder / "unserved" / "waiting", "waiting", "compact", ["A"])
    order = jobs.Order(Caller("default", "benchmark"), JobRequest.parse({"stains": "A"}), bundle, "", None)
    for _ in range(queued):
        with service.database.write() as tx:
            jobs.accept(tx, order, slide_id, settings)
    return {
        "newest_of_a_full_queue": 1000 * seconds(lambda: service.http.get("/v1/jobs").raise_for_status(), 9),
        "claim": 1000 * seconds(lambda: tasks.claim(backends, "benchmark", [bundle.sha256]), 9),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=MEASURES, default=MEASURES)
    parser.add_argument("--size", type=int, nargs=2, default=(8192, 4096), help="of solid tissue, in µm")
    parser.add_argument("--jobs", type=int, default=100_000)
    add_slide_option(parser)
    arguments = parser.parse_args()

    def show(name: str, figures: dict) -> None:
        print(json.dumps({name: {key: round(value, 2) for key, value in figures.items()}}), flush=True)

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        slide = make_slide(folder / "solid.tif", densest_tissue(DEMO_SLIDE), Size(*arguments.size))
        if "embedded" in arguments.only:
            show("embedded", embedded(folder, slide))
        if "search" in arguments.only:
            with Service(folder / "sqlite", folder) as service:
                show("search_sqlite_ms", search(service, arguments.jobs))
        if set(arguments.only) == {"embedded"}:
            return
        with running_stack() as stack:
            if "queue" in arguments.only:
                with Service(folder / "queue", folder, stack.env() | {"OMP_NUM_THREADS": CORES}) as service:
                    show("queue", queue(service, arguments.slide))
            if "workers" in arguments.only:
                with Service(folder / "workers", folder, stack.env()) as service:
                    show("workers", workers(service, slide))
            if "search" in arguments.only:
                with Service(folder / "postgres", folder, stack.env()) as service:
                    service.start_worker()
                    show("search_postgresql_ms", search(service, arguments.jobs))


if __name__ == "__main__":
    main()
