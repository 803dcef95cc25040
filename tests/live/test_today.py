"""Weekly and monthly studies forecast from finished periods alone, and once from each."""

from types import SimpleNamespace

import exchange_calendars
import pandas as pd
import pytest

from nextbar.data.simulated import simulate_market
from nextbar.live.daily import forecasts_due
from nextbar.live.today import open_day
from nextbar.study.settings import Study
from nextbar.study.workspace import Workspace
from nextbar.tracking.ledger import Ledger

DAY = pd.Timestamp


@pytest.fixture
def opened(tmp_path):
    sessions = exchange_calendars.get_calendar("XNYS", start="2023-10-01", end="2024-05-31").sessions
    bars = simulate_market(1, len(sessions)).bars.assign(date=sessions)
    untrained = SimpleNamespace(holder=lambda: None, tracker=SimpleNamespace(workspace=Workspace(tmp_path, "id")))

    def run(interval, calendar, as_of, last_bar="2024-05-31"):
        bars[bars["date"] <= last_bar].to_parquet(file := tmp_path / "bars.parquet")
        return open_day(untrained, Study(files=str(file), interval=interval, calendar=calendar), DAY(as_of).date())

    return run


@pytest.mark.parametrize(
    ("interval", "calendar", "as_of", "expected"),
    [
        ("week", None, "2024-03-21", "2024-03-15"),
        ("week", "XNYS", "2024-03-21", "2024-03-15"),
        ("week", None, "2024-03-22", "2024-03-22"),
        # 29 March was Good Friday, and the last weekday of its week and month.
        ("week", "XNYS", "2024-03-28", "2024-03-28"),
        ("week", None, "2024-03-28", "2024-03-22"),
        ("week", None, "2024-03-30", "2024-03-28"),
        ("month", "XNYS", "2024-03-27", "2024-02-29"),
        ("month", "XNYS", "2024-03-31", "2024-03-28"),
    ],
)
def test_only_a_finished_period_is_forecast(opened, interval, calendar, as_of, expected):
    today = opened(interval, calendar, as_of)
    assert today.day.date == today.screened.bars["date"].max() == DAY(expected)


def test_a_week_whose_friday_is_late_waits_for_it_or_is_forecast_once(opened, tmp_path):
    assert opened("week", "XNYS", "2024-03-22", last_bar="2024-03-21").skipped == "stale"
    early, ledger = opened("week", None, "2024-03-23", last_bar="2024-03-21"), Ledger(tmp_path)
    stamp = {"line": early.study.target, "data_hash": "", "made_at": ""}
    made = forecasts_due(early, ledger).assign(probability=0.5, model_version=1, after_the_fact=False, **stamp)
    ledger.append(forecasts=made, days=made[["date", *stamp]])
    assert made["date"].tolist() == [DAY("2024-03-21")]
    assert forecasts_due(opened("week", None, "2024-03-25"), ledger).empty
    assert forecasts_due(opened("week", None, "2024-04-05"), ledger)["date"].tolist() == [
        DAY("2024-03-28"),
        DAY("2024-04-05"),
    ]
