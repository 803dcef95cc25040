"""The commands, in a user's order. Flows are slow, so this covers each target and kind of bars, not each pair."""

from pathlib import Path

import pytest
import yaml

from tests.contract import own_label
from tests.contract.cells import FUNCTION, Cell, assert_probabilities, bars_of, covering_cells
from tests.flows.user import User

pytestmark = pytest.mark.slow

SEALED_BARS, LIVE_BARS = 60, 8


def write_study(user, cell, **more):
    settings = cell.settings | {"files": str(user.prices), "retrain_after": 1000} | more
    if cell.target == FUNCTION:
        settings["label"] = f"{own_label.__file__}:{settings['label'].__name__}"
    (file := user.prices.with_name("study.yaml")).write_text(yaml.safe_dump(settings))
    return file


@pytest.fixture
def user(tmp_path, prefect):
    return User(tmp_path / "workspace")


@pytest.mark.parametrize("cell", covering_cells(), ids=str)
def test_a_study_goes_from_a_sealed_run_to_orders(user, cell):
    bars = bars_of(cell.kind)
    bars.to_csv(user.prices, index=False)
    dates = [f"{date:%F}" for date in sorted(bars["date"].unique())]

    sealed = write_study(user, cell, holdout=dates[-SEALED_BARS])
    assert user("check", "--study", sealed)["error"] is None
    assert user("run", "--study", sealed)["selected"] == "logistic"
    opened = user("holdout")
    assert opened["first_date"] == dates[-SEALED_BARS] and 0 < opened["auc"] < 1

    run = user("run", "--study", write_study(user, cell), "--end", dates[-LIVE_BARS])
    assert run["verdict"]["sentence"].partition(" ")[0] in Path(run["report"]).read_text()
    for date in (dates[-LIVE_BARS], dates[-1]):  # The second day scores the forecasts of the first.
        daily = user("daily", "--as-of", date)
        assert {forecast["symbol"] for forecast in daily["forecasts"]} == set(bars["symbol"])
        assert_probabilities([forecast["probability"] for forecast in daily["forecasts"]])
    assert user("status")["ledger"]["scored"] > 0

    if cell.refusal_to_trade:
        assert cell.refusal_to_trade in user.refused("backtest")
        assert cell.refusal_to_trade in user.refused("orders", "--capital", "100000")
    else:
        assert Path(user("backtest")["report"]).is_file()
        assert user("orders", "--capital", "100000", "--explain")["date"] == dates[-1]
    shown = user.invoke("status")
    assert shown.exit_code == 0 and "Unexpected" not in shown.output


def test_after_a_refused_run_every_command_is_refused_clearly(user):
    cell = Cell("selection", "one_symbol")
    bars_of(cell.kind).to_csv(user.prices, index=False)
    assert cell.refusal_to_train in user.refused("run", "--study", write_study(user, cell))
    for command in (["backtest"], ["daily"], ["orders", "--capital", "1000"], ["holdout"], ["status"]):
        assert "nextbar run" in user.refused(*command)


def test_the_selection_preset_runs_on_a_real_export_of_closes(user, shared_data):
    file = shared_data / "exports" / "wide_close_only.csv"
    run = user("run", "--file", file, "--preset", "selection", "--models", "logistic", "--folds", "1")
    assert run["verdict"]["question"] == "selection" and Path(run["report"]).is_file()
