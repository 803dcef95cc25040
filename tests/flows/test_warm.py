"""The `nextbar` program as a shell runs it, which hands each command to a fork of a warm process."""

import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

import nextbar
from tests.flows.user import BARS, DAYS, QUICK, TRAINED_TO, eventually

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="there are warm processes only on Linux")

SCRIPT = Path(sys.executable).with_name("nextbar")
COLD = "Loading the libraries"
STUCK = """
import os, pathlib, time

def feature(bars):
    pathlib.Path("pid.partial").write_text(str(os.getpid()))
    os.rename("pid.partial", "pid")
    time.sleep(600)
"""
NOTING = """
notes = open("notes.txt", "a")

def feature(bars):
    notes.write("called")
    return bars["close"].pct_change()
"""


@dataclass
class Shell:
    """With a copy of nextbar's code, and warm processes that no other test or user shares."""

    home: Path

    def start(self, *arguments, folder=None, program=(SCRIPT,), **variables):
        dropped = ("PREFECT_", "PYTEST_", "NEXTBAR_")
        env = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
        env |= {"XDG_CACHE_HOME": str(self.home / "cache"), "PREFECT_HOME": str(self.home / "prefect")}
        return subprocess.Popen(
            [*program, *map(str, arguments)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            cwd=folder or self.home,
            env=env | {"PYTHONPATH": str(self.home / "code")} | variables,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    def __call__(self, *arguments, code=0, **settings):
        process = self.start(*arguments, **settings)
        out, errors = process.communicate(timeout=240)
        assert process.returncode == code, errors
        return out, errors

    def processes(self):
        def is_ours(process):
            with suppress(psutil.Error):
                return process.environ().get("XDG_CACHE_HOME") == str(self.home / "cache")

        return [process for process in psutil.process_iter() if is_ours(process)]

    def forks(self):
        return [process for process in self.processes() if os.getsid(process.pid) != process.pid]


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    made = Shell(tmp_path_factory.mktemp("shell"))
    shutil.copytree(Path(nextbar.__file__).parent, made.home / "code" / "nextbar")
    BARS.to_csv(made.home / "prices.csv", index=False)
    yield made
    for process in made.processes():
        process.kill()


def flow_states(workspace):
    with closing(sqlite3.connect(workspace / "prefect" / "prefect.db")) as database:
        return [state for (state,) in database.execute("SELECT state_type FROM flow_run ORDER BY start_time")]


def test_commands_share_the_libraries_and_nothing_else(shell, tmp_path):
    train = ["run", "--file", shell.home / "prices.csv", *QUICK, "--end", DAYS[TRAINED_TO], "--json"]
    (first := tmp_path / "first").mkdir()
    (second := tmp_path / "second").mkdir()
    cold = json.loads(shell(*train, folder=first, NEXTBAR_WARM_SECONDS="0")[0])
    shell("runs", folder=first)
    out, errors = shell(*train, folder=second)
    assert COLD not in errors and json.loads(out)["models"] == cold["models"]
    for arguments in (["backtest"], ["daily", "--as-of", DAYS[TRAINED_TO + 1]], ["status"]):
        assert COLD not in shell(*arguments, folder=second)[1]
    shell("backtest", folder=first)
    out, errors = shell("backtest", "--run", "nonsense", "--json", folder=first, code=2)
    assert errors.count("Error: ") == 1 and "nonsense" in json.loads(out)["error"]

    assert flow_states(first / "nextbar-workspace")[:2] == ["COMPLETED"] * 2
    assert flow_states(second / "nextbar-workspace") == ["COMPLETED"] * 3
    assert not (shell.home / "prefect" / "prefect.db").exists()
    eventually(lambda: len(shell.processes()) == 2)
    for waiting in shell.processes():
        assert waiting.cwd() == "/" and not waiting.net_connections("inet")
        assert not [file for file in waiting.open_files() if str(tmp_path) in file.path]


@pytest.mark.parametrize(("sent", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 130), (signal.SIGKILL, -9)])
def test_a_signal_to_the_command_ends_its_work_and_its_server(shell, tmp_path, sent, code):
    (tmp_path / "stuck.py").write_text(STUCK)
    features = ["--features", "stuck.py:feature"]
    command = shell.start("run", "--file", shell.home / "prices.csv", *QUICK, *features, folder=tmp_path)
    eventually((tmp_path / "pid").exists)
    work = psutil.Process(int((tmp_path / "pid").read_text()))
    assert work.pid != command.pid and work in shell.forks()
    command.send_signal(signal.SIGTSTP)
    eventually(lambda: work.status() == psutil.Process(command.pid).status() == psutil.STATUS_STOPPED)
    command.send_signal(signal.SIGCONT)
    eventually(lambda: work.status() != psutil.STATUS_STOPPED)

    command.send_signal(sent)
    errors = command.communicate(timeout=60)[1]
    assert command.returncode == code and "Traceback" not in errors
    eventually(lambda: len(shell.processes()) <= 2)


def test_changed_code_is_never_served_and_an_idle_process_ends(shell):
    arguments, source = ["check", "--file", "prices.csv"], shell.home / "code" / "nextbar" / "cli" / "train.py"
    assert "No errors." in shell(*arguments)[0]
    before = source.stat()
    source.write_text(source.read_text().replace("No errors.", "Nothing is wrong."))
    os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns))
    out, errors = shell(*arguments)
    assert "Nothing is wrong." in out and COLD in errors
    assert COLD not in shell(*arguments)[1]

    assert COLD in shell(*arguments, program=(sys.executable, "-P", "-m", "nextbar"))[1]

    # Other variables need another process, which takes the first one's place.
    assert COLD in shell(*arguments, NEXTBAR_WARM_SECONDS="1")[1]
    eventually(lambda: not shell.processes())


def test_a_file_that_a_users_function_leaves_open_is_written_whole(shell, tmp_path):
    (tmp_path / "noting.py").write_text(NOTING)
    shell("check", "--file", shell.home / "prices.csv", "--features", "noting.py:feature", folder=tmp_path)
    assert "called" in (tmp_path / "notes.txt").read_text()


def test_a_bad_idle_time_is_refused(shell):
    assert "NEXTBAR_WARM_SECONDS is 'off'. Give 0 to" in shell("backtest", code=2, NEXTBAR_WARM_SECONDS="off")[1]
