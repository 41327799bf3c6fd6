"""Linters, and what the files must promise. Run by .ci/deploy."""

import pytest
from cloudcoil.models.keda.v1alpha1 import ScaledObject, TriggerAuthentication

from tests.data import ROOT
from tests.deploy.files import CHART, EXAMPLE_VALUES, Dockerfile, Failed, compose, objects, render, run

EVERYTHING = (
    "modelsClaim=models",
    "ingress.enabled=true,ingress.host=stain.example.org,ingress.tlsSecret=tls,ingress.className=traefik",
    "imagePullSecrets[0].name=pull,worker.nodeSelector.pool=gpu,serviceAccountAnnotations.role=stainer",
    "settings.POLYSTAIN_MAX_QUEUED_JOBS=1000000",
)
PLAIN = ("autoscaling.enabled=false", "worker.gpu=false")


@pytest.fixture
def project(tmp_path):
    run(ROOT / "deploy" / "new-env", cwd=tmp_path)
    return tmp_path


@pytest.mark.parametrize("name", ["Dockerfile.api", "Dockerfile.worker"])
def test_dockerfile_passes_hadolint_and_runs_as_a_user(name):
    assert run("hadolint", ROOT / name) == ""
    assert Dockerfile.read(name).final["USER"] == "10001:10001"


def test_new_env_is_private_random_and_never_overwritten(project):
    secrets = (project / ".env").read_text()
    assert len({line.partition("=")[2] for line in secrets.splitlines()}) == 4
    assert (project / ".env").stat().st_mode & 0o777 == 0o600
    with pytest.raises(Failed, match=r"\.env exists"):
        run(ROOT / "deploy" / "new-env", cwd=project)
    assert (project / ".env").read_text() == secrets


@pytest.mark.parametrize(
    "secret", ["POSTGRES_PASSWORD", "REDIS_PASSWORD", "S3_SECRET_KEY", "POLYSTAIN_API_KEY"]
)
def test_no_secret_has_a_default(project, secret):
    with (project / ".env").open("a") as file:
        print(f"{secret}=", file=file)
    with pytest.raises(Failed, match=secret):
        compose(project)


def test_only_the_gateway_is_published_and_only_on_loopback(project):
    config = compose(project, "docker-compose.gpu.yml")
    services = config["services"].items()
    published = [(name, port["host_ip"]) for name, each in services for port in each.get("ports", [])]
    assert published == [("api", "127.0.0.1")]
    assert config["networks"]["backend"]["internal"]
    assert {name for name, each in services if set(each["networks"]) != {"backend"}} == {"api", "worker"}


def test_gpu_override_gives_the_worker_one_gpu_and_insists_on_it(project):
    worker = compose(project, "docker-compose.gpu.yml")["services"]["worker"]
    assert worker["deploy"]["resources"]["reservations"]["devices"][0]["device_ids"] == ["0"]
    assert worker["environment"]["POLYSTAIN_DEVICE"] == "cuda"


@pytest.mark.parametrize(
    ("service", "program", "flag", "prefix"),
    [
        ("postgres", "postgres", "--version", ") "),
        ("redis", "redis-server", "--version", "v="),
        ("s3", "weed", "version", " "),
    ],
)
def test_servers_under_test_have_the_images_versions(project, service, program, flag, prefix):
    tag = compose(project)["services"][service]["image"].partition(":")[2]
    assert prefix + tag in run(program, flag)


def test_chart_passes_helm_lint():
    assert "0 chart(s) failed" in run("helm", "lint", "--strict", CHART, *EXAMPLE_VALUES)


@pytest.mark.parametrize("settings", [(), EVERYTHING, PLAIN], ids=["example", "everything", "plain"])
def test_charts_objects_fit_the_kubernetes_schemas(tmp_path, settings):
    (tmp_path / "chart.yaml").write_text(render(*settings))
    report = run("kubernetes-validate", "--strict", tmp_path / "chart.yaml")
    built_in = [each for each in objects(*settings).values() if not each["apiVersion"].startswith("keda.sh")]
    assert report.count("passed for resource") == len(built_in)


def test_keda_objects_fit_kedas_schemas_and_refer_to_each_other():
    found = objects()
    scaler, login = found["ScaledObject/lab-worker"], found["TriggerAuthentication/lab-database"]
    for model, fields in [(ScaledObject, scaler), (TriggerAuthentication, login)]:
        # The models drop a field that they don't know, so a misspelt one shows as a difference.
        assert model.model_validate(fields).model_dump(by_alias=True, exclude_unset=True) == fields
    assert "replicas" not in found[f"Deployment/{scaler['spec']['scaleTargetRef']['name']}"]["spec"]
    assert scaler["spec"]["triggers"][0]["authenticationRef"]["name"] == login["metadata"]["name"]


def container(found, role):
    return found[f"Deployment/lab-{role}"]["spec"]["template"]["spec"]["containers"][0]


@pytest.mark.parametrize(("settings", "gpus", "device"), [((), 1, "cuda"), (PLAIN, None, None)])
def test_a_gpu_worker_gets_one_gpu_and_insists_on_it(settings, gpus, device):
    worker = container(objects(*settings), "worker")
    assert worker["resources"]["limits"].get("nvidia.com/gpu") == gpus
    assert {each["name"]: each["value"] for each in worker["env"]}.get("POLYSTAIN_DEVICE") == device


def test_chart_agrees_with_the_images():
    found = objects(*EVERYTHING)
    for role in ("api", "worker"):
        variables = Dockerfile.read(f"Dockerfile.{role}").environment
        mounts = {each["name"]: each["mountPath"] for each in container(found, role)["volumeMounts"]}
        assert mounts["scratch"] == variables["POLYSTAIN_DATA_DIR"]
        assert mounts["models"] == variables["POLYSTAIN_MODELS_DIR"]
    probe = container(found, "worker")["readinessProbe"]["exec"]["command"]
    assert probe == Dockerfile.read("Dockerfile.worker").health_command
    assert (
        str(container(found, "api")["ports"][0]["containerPort"]) in Dockerfile.read("Dockerfile.api").command
    )


@pytest.mark.parametrize(
    ("setting", "named"),
    [
        ("secret=", "secret"),
        ("storageUrl=/data", "storageUrl"),
        ("worker.gpus=2", "gpus"),
        ("ingress.enabled=true,ingress.host=stain.example.org", "tlsSecret"),
    ],
)
def test_chart_refuses_a_missing_or_misspelt_value(setting, named):
    with pytest.raises(Failed, match=named):
        render(setting)


def test_chart_gives_what_the_operations_page_asks_for():
    found = objects()
    api, worker = container(found, "api"), container(found, "worker")
    assert int(api["resources"]["limits"]["memory"].removesuffix("Gi")) > 4 * 2
    for role in ("api", "worker"):
        volumes = found[f"Deployment/lab-{role}"]["spec"]["template"]["spec"]["volumes"]
        scratch = next(each["emptyDir"]["sizeLimit"] for each in volumes if each["name"] == "scratch")
        assert container(found, role)["resources"]["requests"]["ephemeral-storage"] == scratch
    assert {"name": "LD_LIBRARY_PATH", "value": "/usr/local/nvidia/lib64"} in worker["env"]
