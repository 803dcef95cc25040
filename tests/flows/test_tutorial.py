"""The commands in docs/tutorial.md, read from that page and run in its order."""

import re
import shlex
import shutil
from pathlib import Path

import exchange_calendars
import pandas as pd
import yaml
from click.testing import CliRunner

from nextbar.cli import main
from nextbar.data.simulated import simulate_market
from tests.fake_yahoo import FakeYahoo

ROOT = Path(__file__).parents[2]
SESSIONS = 480


def tutorial_commands():
    """Each line of the page's code blocks, as words. `make demo` gives the commands of its recipe."""
    blocks = re.findall(r"^```\w*\n(.*?)^```", (ROOT / "docs" / "tutorial.md").read_text(), re.DOTALL | re.MULTILINE)
    recipe = re.search(r"^demo:.*\n((?:\t.*\n)+)", (ROOT / "Makefile").read_text(), re.MULTILINE)[1]
    script = "".join(blocks).replace("make demo\n", recipe.replace("$(BIN)/", ""))
    return [shlex.split(line, comments=True) for line in script.splitlines() if line.strip()]


def bars_up_to_today(symbols):
    """`nextbar daily` goes by the clock, so the bars end on New York's latest session."""
    today = pd.Timestamp.now("America/New_York").tz_localize(None).normalize()
    sessions = exchange_calendars.get_calendar("XNYS").sessions
    bars = simulate_market(len(symbols), SESSIONS, seed=1).bars
    return bars.assign(
        symbol=bars["symbol"].astype(str).map(dict(zip(bars["symbol"].unique(), symbols, strict=True))),
        date=bars["date"].map(dict(zip(bars["date"].unique(), sessions[sessions <= today][-SESSIONS:], strict=True))),
    )


def test_the_tutorials_commands_run_as_they_are_written(tmp_path, monkeypatch, prefect):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    symbols = yaml.safe_load(Path("examples/tutorial.yaml").read_text())["symbols"]
    FakeYahoo(bars_up_to_today([*symbols, "^VIX"]), kinds={"^VIX": "INDEX"}).install(monkeypatch)

    printed, verdicts = {}, []  # `printed` is by command, from its last use
    for words in tutorial_commands():
        match words:
            case ["nextbar", "up", *flags]:  # It runs until it is stopped. test_up.py starts it.
                main.commands["up"].make_context("up", flags, **main.context_settings)
            case ["nextbar", command, *flags]:
                result = CliRunner().invoke(main, [command, *flags], catch_exceptions=False)
                assert result.exit_code == 0, f"{shlex.join(words)}\n{result.output}"
                printed[command] = result.stdout
                verdicts += [" ".join(result.stdout.split())] if command in ("run", "backtest") else []
            case ["cp", source, copy]:
                shutil.copy(source, copy)
            case ["jupyter", "lab", notebook]:  # tests/api/test_notebook.py runs it.
                assert Path(notebook).is_file()
            case _:
                assert words in (["source", ".venv/bin/activate"], ["pip", "install", "jupyterlab"])

    assert printed.keys() == {"check", "run", "runs", "compare", "backtest", "daily", "orders", "status"}
    assert "No skill found:" in verdicts[0] and "Profitable" not in verdicts[1]
    assert "Skill found on simulated prices:" in verdicts[2] and "Profitable on simulated prices:" in verdicts[3]
    assert "vix" in printed["check"]
    assert all(name in printed["runs"] for name in ("demo", "simulated", "stocks", "no-vix"))
    assert "cash" in printed["backtest"].lower()
    for command in ("daily", "orders"):
        assert set(printed[command].split()) & set(symbols), printed[command]
