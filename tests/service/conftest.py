"""Most tests here run twice: on the embedded set-up, and, marked `stack`, on the production one."""

import pytest

from polystain_service.settings import Settings
from polystain_service.store.backends import Backends
from tests.service.harness import Receiver, Service
from tests.service.slides import write_slide
from tests.stack.servers import running_stack

SET_UPS = ["embedded", pytest.param("production", marks=pytest.mark.stack)]


@pytest.fixture(scope="session")
def stack():
    with running_stack() as stack:
        yield stack


@pytest.fixture(scope="session")
def slide(tmp_path_factory):
    return write_slide(tmp_path_factory.mktemp("slides") / "small.tif")


@pytest.fixture(scope="session")
def receiver():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture(scope="session")
def inbox(tmp_path_factory):
    """A folder that the default project may fetch from."""
    return tmp_path_factory.mktemp("inbox")


@pytest.fixture(scope="session", params=SET_UPS)
def service(request, tmp_path_factory, small_bundle, receiver, inbox):
    env = request.getfixturevalue("stack").env() if request.param == "production" else None
    settings = {
        "webhook_allow": receiver.address,
        "source_allow": f"{inbox},{receiver.url}/scans",
        "max_slide_gib": 1 / 64,
        "part_px": 1024,
    }
    with Service(tmp_path_factory.mktemp("service"), small_bundle.parent, env, **settings) as service:
        if env:
            service.start_worker()
        yield service


@pytest.fixture(scope="session")
def done(service, slide):
    """A job that has succeeded. Tests must not change it."""
    return service.run(slide, stains="b,a", **{"metadata.accession": "S27-00001"})


@pytest.fixture(params=SET_UPS)
def backends(request, tmp_path, monkeypatch):
    """A database and a storage of the test's own, with no gateway or worker."""
    if request.param == "production":
        for name, value in request.getfixturevalue("stack").env().items():
            monkeypatch.setenv(name, value)
    backends = Backends.open(Settings(data_dir=tmp_path / "data"))
    backends.prepare()
    yield backends
    backends.database.engine.dispose()
