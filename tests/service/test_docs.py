"""The docs' examples run, and their tables agree with the code."""

import os
import re
import shutil
import socket
import subprocess
import sys

import httpx
import pytest

from polystain_app.gateway.problems import STATUS
from polystain_service.settings import Settings
from tests.data import DEMO_SLIDE, ROOT
from tests.service.harness import Service, eventually


def page(name):
    return (ROOT / "docs" / name).read_text()


def examples(language):
    return re.findall(rf"```{language}\n(.*?)```", page("lims.md"), re.DOTALL)


def test_every_setting_is_documented():
    assert [name for name in Settings.model_fields if f"`{name.upper()}`" not in page("operations.md")] == []


def test_every_error_code_is_documented_under_its_status():
    rows = re.findall(r"^\| (\d{3}.*)$", page("api.md"), re.MULTILINE)
    for code, status in STATUS.items():
        assert status == 500 or any(str(status) in row and f"`{code}`" in row for row in rows), code


@pytest.mark.slow
def test_the_client_page_works_as_written(tmp_path):
    shutil.copy(DEMO_SLIDE, tmp_path / "scan.svs")
    (program,) = re.findall(r"```python\n(.*?)```", page("client.md"), re.DOTALL)
    with Service(tmp_path, tmp_path) as service:
        env = service.env | {"POLYSTAIN_URL": service.url}
        printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, env=env, text=True)
    assert printed == "succeeded [('panCK', 'ok')]\n"
    assert (tmp_path / "results" / "VIRTUAL-panCK.tif").exists()


@pytest.mark.slow
def test_the_lims_page_works_as_written(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    shutil.copy(DEMO_SLIDE, tmp_path / "scan.svs")
    with Service(tmp_path, tmp_path, webhook_allow=f"127.0.0.1:{port}") as service:
        project, received = service.new_project("lims"), tmp_path / "received"
        env = {"PATH": os.environ["PATH"], "URL": service.url, "KEY": project["key"], "PORT": str(port)}
        env |= {"HOOK": f"http://127.0.0.1:{port}/", "WEBHOOK_SECRET": project["webhook_secret"]}
        env |= {"SINCE": "2020-01-01T00:00:00+01:00"}
        with (
            received.open("w") as file,
            subprocess.Popen([sys.executable, "-c", *examples("python")], env=env, stdout=file) as receiver,
        ):
            try:
                script = ["bash", "-euo", "pipefail", "-c", "\n".join(examples("bash"))]
                done = subprocess.run(
                    script, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=300
                )
                assert done.returncode == 0, done.stdout + done.stderr
                job_id, status = eventually(received.read_text).split()
                assert httpx.post(env["HOOK"], content=b"{}", trust_env=False).status_code == 401
            finally:
                receiver.kill()
        assert status == "succeeded", done.stdout
        assert done.stdout.endswith(f"S27-00123\t{job_id}\tsucceeded\n{job_id}\n")
        assert (tmp_path / "VIRTUAL-panCK.tif").stat().st_size > 10_000
        assert service.stored_keys() == set()
