import os
import shutil
from functools import partial

import pytest
from filelock import FileLock

from tests.release.release import COMMITS, Release, in_history
from tests.release.surface import run_command


@pytest.fixture(scope="session", params=COMMITS)
def release(request, tmp_path_factory, prefect):
    """Each release in turn. It is installed and used once in a test session."""
    version = request.param
    if not in_history(COMMITS[version]):
        pytest.skip(f"release {version}, commit {COMMITS[version]}, is not in this copy's git history")
    # The workers of pytest-xdist share the parent of their folders, so the first to come does the work for all.
    base = tmp_path_factory.getbasetemp()
    made = Release(version, (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / f"release-{version}")
    with FileLock(f"{made.folder}.lock"):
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
