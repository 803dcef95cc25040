import ipaddress
import os
import socket
import tempfile
import uuid
from pathlib import Path

import curl_cffi
import pytest
from hypothesis import settings

import nextbar  # noqa: F401  Turns telemetry off before a test imports a library.

# No test may reach the servers or the workspace of whoever runs it.
for name in [name for name in os.environ if name.startswith(("PREFECT_API", "MLFLOW_TRACKING", "NEXTBAR_WORKSPACE"))]:
    del os.environ[name]
PREFECT_HOME = tempfile.TemporaryDirectory()
# Nor any cloud's, and shared workspaces keep their caches here.
for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
    del os.environ[name]
os.environ.update(AWS_EC2_METADATA_DISABLED="true", XDG_CACHE_HOME=f"{PREFECT_HOME.name}/cache")
os.environ.update(PREFECT_HOME=PREFECT_HOME.name, PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL="CRITICAL")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

END_TO_END = [Path(__file__).parent / name for name in ("flows", "release")]


@pytest.hookimpl(tryfirst=True)  # Before `-m` selects by marker.
def pytest_collection_modifyitems(items):
    for item in items:
        if any(item.path.is_relative_to(folder) for folder in END_TO_END):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real data in ../shared/data is not here")
    return folder


@pytest.fixture(scope="session")
def prefect(tmp_path_factory):
    """One real Prefect server for every flow that the tests run."""
    # Imported here: Prefect must find the environment above, and most tests do without it.
    from prefect.settings import PREFECT_API_URL, temporary_settings

    from nextbar.services.processes import client_environment, free_port, prefect_server
    from nextbar.study.workspace import Workspace

    home, port = Workspace.open(tmp_path_factory.mktemp("prefect"), create=True), free_port()
    url = client_environment(home, port)["PREFECT_API_URL"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PREFECT_SERVER_SERVICES_EVENT_PERSISTER_FLUSH_INTERVAL", "0.5")
        with prefect_server(home, port, full=False) as ready, temporary_settings({PREFECT_API_URL: url}):
            ready()
            patch.setenv("PREFECT_API_URL", url)
            yield url


@pytest.fixture(scope="session")
def s3_environment(tmp_path_factory):
    from tests.team import s3_server

    with s3_server(tmp_path_factory.mktemp("s3")) as environment:
        yield environment


@pytest.fixture
def s3(s3_environment, monkeypatch):
    """The URL of an empty folder on a local S3 server."""
    for name, value in s3_environment.items():
        monkeypatch.setenv(name, value)
    return f"s3://team/{uuid.uuid4().hex}"


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    """Fail any test that looks up or connects to another machine."""
    lookup, connect = socket.getaddrinfo, socket.socket.connect

    def require_local(host):
        host = host.decode() if isinstance(host, bytes) else host
        if host in (None, "", "localhost", socket.gethostname()):
            return
        if not (host[0].isdigit() or ":" in host) or not ipaddress.ip_address(host).is_loopback:
            pytest.fail(f"a test tried to reach {host}")

    def guarded_lookup(host, *args, **kwargs):
        require_local(host)
        return lookup(host, *args, **kwargs)

    def guarded_connect(self, address):
        if isinstance(address, tuple):
            require_local(address[0])
        return connect(self, address)

    monkeypatch.setattr(socket, "getaddrinfo", guarded_lookup)
    monkeypatch.setattr(socket.socket, "connect", guarded_connect)
    # libcurl opens its own sockets.
    monkeypatch.setattr(curl_cffi.Curl, "perform", lambda *_, **__: pytest.fail("a test tried to use libcurl"))
