import os
import shutil
from functools import partial

import pytest
from filelock import FileLock

from tests.release.release import COMMIT, Release, in_history
from tests.release.surface import run_command


@pytest.fixture(scope="session")
def release(tmp_path_factory, prefect):
    if not in_history():
        pytest.skip(f"the first release, commit {COMMIT}, is not in this copy's git history")
    # The workers of pytest-xdist share the parent of their folders, so the first to come does the work for all.
    base = tmp_path_factory.getbasetemp()
    made = Release((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "release")
    with FileLock(made.folder.with_suffix(".lock")):
        if not made.is_made:
            made.install_and_use()
    return made


@pytest.fixture
def workspace(release, tmp_path):
    """A copy of the release's workspace, which today's code has never opened."""
    return shutil.copytree(release.folder / "workspace", tmp_path / "workspace")


@pytest.fixture
def command(workspace):
    """Today's command line, on that copy."""
    return partial(run_command, workspace)
