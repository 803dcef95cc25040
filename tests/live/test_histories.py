"""Orders follow from the bars as they stand, the models, the strategy and the holdings, whatever happened before."""

from collections import Counter

import exchange_calendars
import numpy as np
import pandas as pd
import pytest

from benchmarks.order_desk import BARS, DATES, FAULTS, FIRST_DAY, SYMBOLS, Desk, Fault
from benchmarks.order_histories import EVENING, KILLS, STRATEGIES, History, clock, one_mlflow, run_histories
from nextbar.data import spill
from nextbar.data.simulated import simulate_market
from nextbar.errors import InputError
from nextbar.live.paper import open_live, paper_status

pytestmark = pytest.mark.slow
START = DATES[FIRST_DAY]
BARS_ALONE = {"tables": {}, "universe": None, "features": ("return_1", "return_5")}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    with one_mlflow(root := tmp_path_factory.mktemp("histories")):
        yield root


def live_desk(root, day=START, **settings):
    desk = Desk(root, **settings)
    desk.publish(day)
    desk.train()
    desk.daily(day)
    return desk


def test_random_histories_leave_the_orders_alone(root):
    tally = run_histories(root, histories=4, steps=9, seed_number=0)
    assert tally["order lists equal"] >= 15 and tally["orders in them"] >= 3 * tally["order lists equal"]


def test_one_history_with_every_trouble(root):
    history = History(root, tally := Counter())
    steps = [
        (history.go_live, STRATEGIES[0]),
        (history.later_day, 6, None, ""),  # A member joins on a day that is missed.
        (history.replay, None),
        *((history.fault_and_correction, fault, SYMBOLS[0], 0, number % 2) for number, fault in enumerate(FAULTS)),
        (history.later_day, 40, None, ""),
        (history.split, SYMBOLS[1], 10),
        *((history.killed_on_a_retrain_day, where) for where in reversed(KILLS) if "registered" not in where),
        (history.promote_or_roll_back, None),
        (history.killed_on_a_retrain_day, "after a version is registered"),
    ]
    try:
        for step, *arguments in steps:
            step(*arguments)
            history.orders_ignore_the_history()
            history.the_record_only_grows_and_has_no_hindsight()
    finally:
        history.teardown()
    assert (tally["kills"], tally["orders withheld and named"], tally["order lists equal"]) == (4, 3, len(steps) + 1)
    assert history.desk.ledger.rows().groupby("counts")["after_the_fact"].nunique()[False] == 2


def test_a_study_that_runs_every_day_trades_its_ledger_and_starts_warm(root):
    desk = live_desk(root, trading=STRATEGIES[0], retrain_after=2)
    assert not [note for note in desk.orders()["notes"] if "Smoothing" in note]
    for day in DATES[FIRST_DAY + 1 :][:3]:
        desk.publish(day)
        desk.daily(day)
    ledger, followed = desk.ledger.entries(), open_live(desk.workspace, desk.study).forecasts
    both = ledger.merge(followed[followed["date"] >= START], on=["date", "symbol", "model_version"], how="outer")
    assert both.groupby("date")["model_version"].max().tolist() == [1, 1, 2, 2]
    np.testing.assert_allclose(both["probability_x"], both["probability_y"], atol=1e-7, equal_nan=False)

    paper = paper_status(desk.workspace, desk.study)
    assert (paper["start"], paper["bars"]) == (f"{START:%F}", 3)
    desk.daily(DATES[FIRST_DAY - 70])
    assert paper_status(desk.workspace, desk.study) == paper


def test_a_monthly_study_sizes_orders_at_the_last_close_across_a_split(root):
    bars = simulate_market(5, 2300, edge="linear", strength=0.3, seed=7).bars
    month_end, later = pd.Timestamp("2008-06-30"), pd.Timestamp("2008-07-16")
    settings = BARS_ALONE | {"features": "returns", "interval": "month", "horizon": 1, "retrain_after": 500}
    desk = live_desk(root, month_end, bars=bars, trading={"strategy": "long_flat", "threshold": 0}, **settings)
    held = pd.DataFrame(desk.orders()["orders"]).set_index("symbol")["target"]

    desk.split(SYMBOLS[0], 10)
    held[SYMBOLS[0]] *= 10
    desk.publish(later)
    assert desk.daily(later).added == 0
    desk.daily(later - pd.Timedelta(days=14))
    held.rename("shares").to_csv(desk.files / "held.csv")
    assert desk.orders()["orders"] == []

    (desk.files / "held.csv").write_text(f"symbol,shares\n{SYMBOLS[0]},1\n")
    made, closes = desk.orders(), desk.bars.loc[desk.bars["date"] == later, "close"]
    assert [(one["price"], one["target"]) for one in made["orders"]] == [(close, 20_000 // close) for close in closes]
    assert made["date"] == "2008-06-30" and any("closes of 2008-07-16" in note for note in made["notes"])


def test_a_bar_corrected_at_the_weekend_reaches_mondays_orders(root):
    sessions = exchange_calendars.get_calendar("XNYS", start="2016-01-01", end="2024-06-28").sessions[-len(DATES) :]
    bars, friday = BARS.assign(date=np.tile(sessions, len(SYMBOLS))), pd.Timestamp("2019-11-15")
    desk = Desk(root, bars, calendar="XNYS", **BARS_ALONE)
    desk.publish(friday - pd.Timedelta(days=1))
    desk.train()
    desk.publish(friday, Fault("wrong bar", SYMBOLS[0], friday))
    with clock(friday + EVENING):
        desk.daily()
    with clock(friday + pd.Timedelta(days=2, hours=12)):
        assert desk.daily().day.skipped == "holiday"
        desk.publish(friday)
        assert desk.daily().revised == 1 and desk.daily().day.skipped == "holiday"
    rows = desk.ledger.rows().query("symbol == @SYMBOLS[0]")
    assert rows[["counts", "after_the_fact"]].to_numpy().tolist() == [[False, False], [True, False]]
    prices = {one["symbol"]: one["price"] for one in desk.orders()["orders"]}
    assert prices[SYMBOLS[0]] == bars.query("date == @friday")["close"].iloc[0]


def test_a_bad_tick_that_stays_and_a_ticker_that_ends_get_no_order(root):
    bars = BARS[(BARS["symbol"] != SYMBOLS[1]) | (BARS["date"] <= START)]
    desk = live_desk(root, bars=bars, retrain_after=100, **BARS_ALONE)
    for days in (1, 2, 15):
        desk.publish(day := DATES[FIRST_DAY + days], Fault("bad tick", SYMBOLS[0], DATES[FIRST_DAY + 1]))
        desk.daily(day)
        made = desk.orders()
        assert {order["symbol"] for order in made["orders"]} == set(SYMBOLS[2:])
        tick, ended = sorted(note for note in made["notes"] if note.startswith("No order"))
        assert SYMBOLS[0] in tick and ("restarts" if days == 15 else "may be wrong") in tick
        assert ended.startswith(f"No order for {SYMBOLS[1]}. The bars end on {START:%F}")


def test_a_champion_for_other_data_is_not_used_before_a_daily_run(root):
    desk = live_desk(root)
    desk.workspace.save(desk.study.model_copy(update={"universe": None}))
    desk.train()
    desk.registry.assign(desk.registry.versions()[-1], "champion", "By hand.")
    with pytest.raises(InputError, match=r"reads other data.*nextbar daily"):
        desk.orders()
    desk.daily(START)
    assert desk.orders()["model_uri"] == desk.registry.holder().uri


def test_a_retrain_from_an_earlier_start_leaves_orders_ready(root):
    desk = Desk(root, retrain_after=1, **BARS_ALONE)
    desk.publish(day := DATES[FIRST_DAY + 1])
    desk.train(desk.study.model_copy(update={"start": DATES[20].date(), "end": START.date()}))
    assert desk.daily(day).revised == len(SYMBOLS)
    assert desk.orders()["model_uri"] == desk.registry.holder().uri and desk.registry.holder().number > 1


def test_a_large_market_without_its_old_bars_gives_the_same_orders(root, monkeypatch):
    desk = live_desk(root, day := DATES[-1], trading=STRATEGIES[0])
    whole = desk.orders()["orders"]
    monkeypatch.setattr(spill, "MANY_ROWS", 100)
    desk.daily(day)
    assert len(open_live(desk.workspace, desk.study).data.bars) < len(BARS) * 0.8
    assert [(one["symbol"], one["shares"]) for one in desk.orders()["orders"]] == [
        (one["symbol"], one["shares"]) for one in whole
    ]


def test_the_ledger_stands_in_for_a_model_that_cannot_be_loaded(root):
    desk = live_desk(root, trading=STRATEGIES[0])
    before = desk.orders()
    (pickle,) = desk.workspace.root.glob(f"artifacts/{desk.name}/**/pipeline.pickle")
    pickle.write_bytes(b"")
    after = desk.orders()
    assert after["orders"] == before["orders"] and any("stand in" in note for note in after["notes"])
