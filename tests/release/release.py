"""An earlier release: installed from git's history, and what it left behind after some use."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd
import pytest

COMMITS = {"0.1.0": "529a4d6", "0.2.0": "0b14f24"}
CHECKOUT = Path(__file__).parents[2]

# Marks a test of something that the first release lacked.
since_0_2 = pytest.mark.parametrize("release", list(COMMITS)[1:], indirect=True)


def git(*arguments):
    return subprocess.run(["git", "-C", CHECKOUT, *arguments], capture_output=True)


def in_history(commit):
    """False in an archive or a shallow clone. Any other failure of git is an error, and no reason to skip."""
    if not (CHECKOUT / ".git").exists():
        return False
    found = git("rev-parse", "--verify", "--quiet", f"{commit}^{{commit}}")
    assert found.returncode in (0, 1), found.stderr
    return found.returncode == 0


@dataclass
class Release:
    version: str
    folder: Path

    def install_and_use(self):
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir()
        python = self._install()
        env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        script = Path(__file__).with_name("early_user.py")
        subprocess.run([python, script, self.folder], cwd=self.folder, env=env, check=True)

    def _install(self):
        """A Python that has the release from its wheel, and borrows the other libraries."""
        git("archive", "--output", self.folder / "source.zip", self.commit).check_returncode()
        shutil.unpack_archive(self.folder / "source.zip", self.source)
        build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", self.folder, self.source]
        subprocess.run(build, cwd=self.folder, check=True)
        venv.create(self.folder / "venv", symlinks=True)
        python = self.folder / "venv" / "bin" / "python"
        install = [sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", "--no-index"]
        subprocess.run([*install, *self.folder.glob("*.whl")], check=True)
        (self.libraries / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
        return python

    @property
    def commit(self):
        return COMMITS[self.version]

    @property
    def source(self):
        return self.folder / "source"

    @property
    def libraries(self):
        (found,) = self.folder.glob("venv/lib/*/site-packages")
        return found

    @property
    def is_made(self):
        return (self.folder / "facts.json").exists()

    @cached_property
    def facts(self):
        """What `early_user.record` wrote down."""
        return json.loads((self.folder / "facts.json").read_text())

    @property
    def said(self):
        """Each command's JSON."""
        return self.facts["said"]

    def frame(self, name):
        return pd.read_parquet(self.folder / "frames" / f"{name}.parquet")

    @property
    def ledger(self):
        """As the release exported it."""
        return pd.read_csv(self.folder / "ledger.csv")


def lost_keys(old, new, path=""):
    """The keys of the JSON `old` that `new` lacks, or holds as another type. Null stands for any plain value."""
    if isinstance(old, dict) and isinstance(new, dict):
        lost = [f"{path}.{key}" for key in old if key not in new]
        return lost + [one for key in old if key in new for one in lost_keys(old[key], new[key], f"{path}.{key}")]
    if isinstance(old, list) and isinstance(new, list):
        if old and not new and isinstance(old[0], dict):
            return [f"{path}[]"]
        return lost_keys(old[0], new[0], f"{path}[]") if old and new else []
    kinds = {float if type(value) is int else type(value) for value in (old, new)} - {type(None)}
    return [path] if len(kinds) > 1 or (new is None and isinstance(old, dict | list)) else []


def lost_columns(old, new):
    """The columns of `old` that `new` lacks, or holds as another kind of value."""
    return [
        name for name in old if name not in new or (old[name].notna().any() and _kind(old[name]) != _kind(new[name]))
    ]


def _kind(column):
    return pd.api.types.infer_dtype(column.astype(object))
