"""After each fault the champion, snapshots and ledger are whole, states tell the truth, and the next run recovers."""

import json
import math
import signal
from contextlib import suppress

import pandas as pd
import psutil
import pytest

from nextbar.data.snapshots import load_snapshot
from nextbar.services.processes import free_port
from tests.fake_yahoo import FakeYahoo
from tests.flows.user import BARS, DAYS, QUICK, TRAINED_TO, events, eventually

NEXT = DAYS[TRAINED_TO + 1 :]


def assert_whole(user, ledger, name="prices", champion=1):
    assert user.aliases(name) == {"champion": champion}
    pd.testing.assert_frame_equal(user.ledger(name), ledger)
    for file in user.workspace.glob("snapshots/*.parquet"):
        load_snapshot(file.parent, file.stem)


def signal_at(target, number):
    """Statements that make the process send itself a signal on reaching `module:attribute`."""
    module, attribute = target.split(":")
    sender = f"lambda *a, **k: (os.kill(os.getpid(), {number}), time.sleep(5))"
    # Tests that a shell runs in the background would inherit an ignored SIGINT.
    as_in_a_terminal = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    return f"{as_in_a_terminal}; import os, time, {module} as m; m.{attribute} = {sender}"


def test_yahoo_down_or_rate_limiting(user, monkeypatch):
    yahoo = FakeYahoo(BARS[BARS["date"] <= NEXT[0]]).install(monkeypatch)
    user("run", "S0000", *QUICK, "--end", DAYS[TRAINED_TO])
    user("daily", "--name", "S0000", "--as-of", NEXT[0])
    ledger = user.ledger("S0000")
    for yahoo.down, yahoo.rate_limited in ((True, 0), (False, math.inf)):
        assert "Yahoo" in user.refused("daily", "--name", "S0000", "--as-of", NEXT[1], code=1)
        assert_whole(user, ledger, "S0000")
    yahoo.rate_limited, yahoo.bars = 2, BARS
    assert user("daily", "--name", "S0000", "--as-of", NEXT[1])["added"] == 1
    assert user.flow_states()[-3:] == ["FAILED", "FAILED", "COMPLETED"]
    assert "Yahoo" in events("run.failed", "S0000")[0]


def test_mlflow_unreachable(user, monkeypatch):
    user("daily", "--as-of", NEXT[0])
    ledger = user.ledger()
    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", f"http://me:secret@127.0.0.1:{free_port()}")
        patch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        for arguments in (["daily", "--as-of", NEXT[1]], ["run", "--name", "prices"], ["status"]):
            message = user.refused(*arguments, code=1)
            assert "MLflow is unreachable" in message and "secret" not in message
    assert_whole(user, ledger)
    assert user("daily", "--as-of", NEXT[1])["added"] == 3
    assert user.flow_states()[1:] == ["FAILED", "FAILED", "COMPLETED"]


def test_prefect_unreachable(user):
    process = user.start("daily", env={"PREFECT_API_URL": f"http://127.0.0.1:{free_port()}/api"})
    assert "Error: Prefect is unreachable" in process.communicate()[1] and process.returncode == 1


@pytest.mark.parametrize(
    "arguments", [["daily", "--as-of", NEXT[1]], ["run", "--name", "prices"]], ids=["daily", "run"]
)
def test_a_full_disk(user, arguments):
    user("daily", "--as-of", NEXT[0])
    ledger = user.ledger()
    # The kernel refuses to grow any file past this size, as it does on a full disk.
    full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))"
    process = user.start(*arguments, prelude=full)
    assert "disk" in process.communicate()[1].splitlines()[-1] and process.returncode == 1
    assert_whole(user, ledger)
    assert not list(user.workspace.rglob("*.partial"))
    user(*arguments)
    assert user.flow_states()[1:] == ["FAILED", "COMPLETED"]


@pytest.mark.parametrize(
    ("step", "cached"),
    [
        ("pandas:DataFrame.to_parquet", 0),
        ("nextbar.models.fitting:calibrate", 3),
        ("nextbar.tracking.store:Tracker.log_files", 3),
        ("nextbar.tracking.registry:Registry.assign", 4),
    ],
)
def test_kill_9_during_training(user, step, cached):
    user("daily", "--as-of", NEXT[0])
    ledger = user.ledger()
    process = user.start("run", "--name", "prices", prelude=signal_at(step, 9))
    process.communicate()
    assert process.returncode == -signal.SIGKILL
    assert_whole(user, ledger)
    result = user("run", "--name", "prices")
    assert (result["fits"]["cached"], result["promotion"]["role"]) == (cached, "champion")
    assert not user.runs("status = 'RUNNING'")
    assert user.flow_states()[1:] == ["CRASHED", "COMPLETED"]


def test_kill_9_halfway_through_writing_the_ledger(user):
    user("daily", "--as-of", NEXT[0])
    ledger = user.ledger()
    # The forecasts and outcomes have been inserted by the time that the last table is reached.
    prelude = (
        "import os, nextbar.tracking.ledger as ledger; insert = ledger._insert\n"
        "ledger._insert = lambda *given: os.kill(os.getpid(), 9) if given[1] == 'days' else insert(*given)"
    )
    process = user.start("daily", "--as-of", NEXT[2], prelude=prelude)
    process.communicate()
    assert process.returncode == -signal.SIGKILL
    assert_whole(user, ledger)
    assert user("daily", "--as-of", NEXT[2])["ledger"] == {"forecasts": 9, "scored": 3}
    assert user.flow_states() == ["COMPLETED", "CRASHED", "COMPLETED"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_no_run_running(user, number):
    process = user.start(
        "run", "--name", "prices", prelude=signal_at("nextbar.tracking.store:Tracker.log_files", int(number))
    )
    errors = process.communicate()[1]
    assert process.returncode == 130 and "Interrupted" in errors and "Traceback" not in errors
    assert not user.runs("status = 'RUNNING'") and len(user.runs("status = 'KILLED'")) == 2
    assert user.flow_states() == ["CRASHED"]


def _serves_prefect(process):
    with suppress(psutil.NoSuchProcess):
        return "uvicorn" in process.cmdline()
    return False


def test_a_first_start_that_is_killed_then_two_runs_at_once(new_user):
    arguments, embedded = ["run", "--file", new_user.prices, *QUICK, "--json"], {"PREFECT_API_URL": None}
    embedded |= {"http_proxy": f"http://127.0.0.1:{free_port()}", "no_proxy": None, "NO_PROXY": None}
    first = new_user.start(*arguments, env=embedded)
    # The database is made before the server starts, so wait for the server itself.
    children = psutil.Process(first.pid).children
    (server,) = eventually(lambda: [child for child in children() if _serves_prefect(child)])
    first.kill()
    first.communicate()
    home = new_user.workspace / "prefect"
    assert (home / "prefect.db").exists() and not (home / "migrated").exists()
    eventually(lambda: not server.is_running() or server.status() == psutil.STATUS_ZOMBIE)

    both = [new_user.start(*arguments, env=embedded) for _ in range(2)]
    outputs = [process.communicate() for process in both]
    assert [process.returncode for process in both] == [0, 0], outputs
    assert {json.loads(out)["model_uri"] for out, _ in outputs} == {"models:/prices/1", "models:/prices/2"}
    assert new_user.aliases() == {"champion": 2}
    assert not any("INFO" in errors or "Warning" in errors for _, errors in outputs)
