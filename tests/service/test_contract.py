"""schemathesis sends what the OpenAPI document allows, and what it forbids."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.service.harness import KEY

pytestmark = pytest.mark.slow

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


def test_no_request_gives_a_500_or_an_undocumented_reply(service, slide, tmp_path):
    job = service.run(slide)
    upload = service.http.post("/v1/uploads", json={"bytes": 1000}).json()
    real = {"job_id": job["id"], "slide_id": job["slide_id"], "upload_id": upload["id"]}
    real |= {"name": job["files"][0]["name"], "layer": "VIRTUAL-A"}
    (tmp_path / "real.toml").write_text(
        "[parameters]\n" + "".join(f'"path.{name}" = {json.dumps(value)}\n' for name, value in real.items())
    )
    # Once with ids that exist, so that full replies are checked too, and once with any.
    runs = (
        (["--config-file", "real.toml"], ["--exclude-method", "DELETE", "--phases", "coverage"]),
        ([], ["--phases", "fuzzing"]),
    )
    for before, after in runs:
        command = [
            Path(sys.executable).with_name("schemathesis"),
            *before,
            "run",
            f"{service.url}/openapi.json",
        ]
        command += [
            "-H",
            f"Authorization: Bearer {KEY}",
            "--checks",
            CHECKS,
            "--seed",
            "1",
            "-n",
            "15",
            *after,
        ]
        command += ["--include-path-regex", "^/(v1|healthz|readyz|metrics)", "--suppress-health-check", "all"]
        done = subprocess.run(
            [*command, "--request-timeout", "60"], cwd=tmp_path, capture_output=True, text=True
        )
        print(done.stdout[-1500:])
        assert done.returncode == 0, done.stdout + done.stderr
    assert not service.log_lines(status=500)
