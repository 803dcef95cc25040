import shutil

import pytest
from prefect.settings import PREFECT_API_URL, temporary_settings

from nextbar.services.prefect_server import client_environment, prefect_server
from nextbar.services.processes import free_port
from nextbar.study.workspace import Workspace
from tests.flows.user import BARS, DAYS, QUICK, TRAINED_TO, User


@pytest.fixture(scope="session")
def prefect(tmp_path_factory):
    """One real Prefect server for every flow that the tests run."""
    home, port = Workspace.open(tmp_path_factory.mktemp("prefect"), create=True), free_port()
    url = client_environment(home, port)["PREFECT_API_URL"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PREFECT_SERVER_SERVICES_EVENT_PERSISTER_FLUSH_INTERVAL", "0.5")
        with prefect_server(home, port, full=False) as ready, temporary_settings({PREFECT_API_URL: url}):
            ready()
            patch.setenv("PREFECT_API_URL", url)
            yield url


@pytest.fixture
def new_user(tmp_path, prefect):
    user = User(tmp_path / "my workspace")
    BARS.to_csv(user.prices, index=False)
    return user


@pytest.fixture(scope="session")
def first_run(tmp_path_factory, prefect):
    user = User(tmp_path_factory.mktemp("trained") / "workspace")
    BARS.to_csv(user.prices, index=False)
    return user, user("run", "--file", user.prices, *QUICK, "--end", DAYS[TRAINED_TO])


@pytest.fixture
def user(new_user, first_run):
    """With a copy of a trained workspace, whose study reads this user's own file."""
    original = first_run[0]
    shutil.copytree(original.workspace, new_user.workspace)
    study = new_user.workspace / "studies" / "prices" / "study.yaml"
    study.write_text(study.read_text().replace(str(original.prices), str(new_user.prices)))
    return new_user
