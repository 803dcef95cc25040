import shutil

import pytest

from tests.flows.user import BARS, DAYS, QUICK, TRAINED_TO, User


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
