"""Real services for tests: `polystain serve` and `polystain worker` as processes on loopback."""

import hashlib
import io
import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from functools import cached_property
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import tifffile
from sqlalchemy import select

from polystain_service.store import tables
from polystain_service.store.database import Database
from tests.stack.servers import stored_keys

KEY = "test-key"
WEBHOOK_SECRET = "whsec_dGVzdC1zZWNyZXQtdGVzdC1zZWNyZXQtdGVzdA=="
POLYSTAIN = [sys.executable, "-m", "polystain_app"]


def eventually(condition, seconds=60, pause=0.05):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"not within {seconds} s"
        time.sleep(pause)
    return value


def refusal(reply):
    assert reply.headers["Content-Type"] == "application/problem+json", reply.text
    return reply.status_code, reply.json()["code"]


def variables(settings):
    return {f"POLYSTAIN_{name.upper()}": str(value) for name, value in settings.items()}


def children(process):
    threads = Path(f"/proc/{process.pid}/task").glob("*/children")
    return [int(pid) for listing in threads for pid in listing.read_text().split()]


class Service:
    """Settings are given without their prefix: `Service(folder, models, part_px=1024)`. With `env` from
    `Stack.env()` it is the production set-up, and `start_worker` adds the workers. `under` is a command that the
    gateway runs under."""

    def __init__(self, folder, models_dir, env=None, under=(), **settings):
        self.under = under
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.data = self.folder / "data"
        self.log = self.folder / "service.log"
        settings = {
            "data_dir": self.data,
            "models_dir": models_dir,
            "api_key": KEY,
            "webhook_secret": WEBHOOK_SECRET,
            **settings,
        }
        self.env = {
            **{
                name: value
                for name, value in os.environ.items()
                if not name.startswith(("POLYSTAIN_", "AWS_"))
            },
            "OMP_NUM_THREADS": "1",
            "AWS_EC2_METADATA_DISABLED": "true",
            **(env or {}),
            **variables(settings),
        }
        self.port = 0
        self.processes = []

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for process in self.processes:
            self.kill(process)

    def start(self):
        """Start the gateway, on the same port as before if it ran before."""
        self.gateway = self._spawn(
            "serve", "--port", str(self.port), under=self.under, stdout=subprocess.PIPE, text=True
        )
        self.printed = ""
        while "listening on" not in (line := self.gateway.stdout.readline()):
            assert line, self.log.read_text()
            self.printed += line
        self.url = line.split()[-1]
        self.port = httpx.URL(self.url).port
        self.http = self.client(KEY)

    def start_worker(self, under=(), **settings):
        """`settings` are this worker's alone."""
        return self._spawn("worker", under=under, env=self.env | variables(settings))

    def worker_fault(self, scratch, under=()):
        """What `worker --check` says of the worker that has this scratch folder; nothing if it is ready."""
        env = self.env | variables({"scratch_dir": scratch})
        return subprocess.run(
            [*under, *POLYSTAIN, "worker", "--check"], env=env, capture_output=True, text=True
        ).stderr

    def worker_child(self, process):
        """The pid of the worker process under `process`, and its name in the log and the database."""
        for pid in children(process):
            with suppress(OSError):
                last = Path(f"/proc/{pid}/cmdline").read_text().rstrip("\0").rpartition("\0")[2]
                if last.startswith("worker_"):
                    return pid, last
        return None, "none yet"

    def freeze_at_work(self, worker, add_work=None, **wanted):
        """Freeze a `polystain worker` at a moment when it holds a task, and return that task's row."""

        def attempt():
            if add_work and not self.task(state="queued"):
                add_work()
            self.kill(worker, signal.SIGSTOP)
            time.sleep(0.1)  # a commit that it has sent may still land
            if task := self.task(state="running", worker=self.worker_child(worker)[1], **wanted):
                return task
            self.kill(worker, signal.SIGCONT)
            return None

        return eventually(attempt, 180, 0.2)

    def task(self, **wanted):
        with self.database.read() as tx:
            return tx.first(select(tables.tasks).filter_by(**wanted))

    def await_workers(self, count):
        """Until that many worker processes have said that they are ready, restarted ones included."""
        eventually(lambda: self.log.read_text().count('"worker ready"') >= count, 180, 0.2)

    def kill(self, process, number=signal.SIGKILL):
        """Signal a gateway or worker together with its children."""
        if process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, number)
            if number == signal.SIGKILL:
                process.wait()

    def client(self, key):
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        return httpx.Client(base_url=self.url, headers=headers, timeout=120, trust_env=False)

    def cli(self, *arguments, status=0):
        env = {**self.env, "POLYSTAIN_URL": self.url}
        done = subprocess.run([*POLYSTAIN, *map(str, arguments)], env=env, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done

    def new_project(self, name, *options):
        """What `keys create` prints."""
        return json.loads(self.cli("keys", "create", "--project", name, "--json", *options).stdout)

    def post(self, slide, headers=None, name="slide", **fields):
        """The reply to a job's form. The model is `small` and the stain A unless `fields` say otherwise."""
        with Path(slide).open("rb") as file:
            data = {"model": "small", "stains": "A", **fields}
            return self.http.post("/v1/jobs", data=data, files={"file": (name, file)}, headers=headers)

    def submit(self, slide, **fields):
        reply = self.post(slide, **fields)
        assert reply.status_code == 202, reply.text
        return reply.json()

    def get(self, job):
        return self.http.get(f"/v1/jobs/{job['id']}").raise_for_status().json()

    def finished(self, job):
        reply = self.http.get(f"/v1/jobs/{job['id']}", params={"wait": 300}, timeout=320)
        job = reply.raise_for_status().json()
        assert job["finished_at"], job
        return job

    def run(self, slide, **fields):
        job = self.finished(self.submit(slide, **fields))
        assert job["status"] == "succeeded", job["error"]
        return job

    def pixels(self, job):
        """A hash of every level of each of the job's TIFFs."""
        hashes = {}
        for file in job["files"]:
            if file["name"].endswith(".tif"):
                content = self.http.get(file["url"]).raise_for_status().content
                levels = [page.asarray().tobytes() for page in tifffile.TiffFile(io.BytesIO(content)).pages]
                hashes[file["name"]] = hashlib.sha256(b"".join(levels)).hexdigest()
        assert hashes
        return hashes

    def parts(self, job, message):
        """The log lines with that message about the job's parts."""
        return self.log_lines(job_id=job["id"], task="part", message=message)

    def log_lines(self, **wanted):
        lines = [json.loads(line) for line in self.log.read_text().split("\n")[:-1]]
        return [line for line in lines if wanted.items() <= line.items()]

    def stored_keys(self):
        if "POLYSTAIN_STORAGE_URL" in self.env:
            return stored_keys(self.env)
        root = self.data / "objects"
        return {
            str(Path(folder, name).relative_to(root)) for folder, _, names in os.walk(root) for name in names
        }

    def spooled(self):
        """The files in the scratch folders of the gateway and the workers."""
        return [
            name
            for folder, _, names in os.walk(self.data / "scratch")
            if "process-" in folder
            for name in names
        ]

    @cached_property
    def database(self):
        return Database(self.env.get("POLYSTAIN_DATABASE_URL", f"sqlite:///{self.data}/polystain.db"))

    def _spawn(self, *arguments, under, **options):
        with self.log.open("a") as log:
            options = {"env": self.env, "stderr": log, "start_new_session": True, **options}
            self.processes.append(subprocess.Popen([*under, *POLYSTAIN, *arguments], **options))
        return self.processes[-1]


class Receiver:
    """A loopback HTTP server that records what it gets. `reply(request)` gives (status, headers, body)."""

    def __init__(self, reply=lambda request: (204, {}, b""), tls=None):
        self.reply = reply
        self.requests = []
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def handle_one(self):
                self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                receiver.requests.append(self)
                status, headers, body = receiver.reply(self)
                with suppress(ConnectionError):
                    self.send_response(status)
                    for name, value in {"Content-Length": len(body), **headers}.items():
                        self.send_header(name, value)
                    self.end_headers()
                    self.wfile.write(body)

            do_GET = do_POST = handle_one

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.port = self._server.server_port
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"http://{self.address}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def events(self, job):
        """The types of the webhooks that came for a job."""
        bodies = [json.loads(request.body) for request in self.requests if request.body]
        return [body["type"] for body in bodies if body["data"]["id"] == job["id"]]
