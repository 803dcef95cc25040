"""Live use on hourly bars with nights: a run after each bar, or a few runs, end with the same record and orders."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.order_desk import SYMBOLS, Desk
from benchmarks.order_histories import clock, one_mlflow
from nextbar.errors import InputError
from nextbar.live.paper import paper_status
from nextbar.live.status import study_status
from tests.intraday_bars import NEW_YORK, stamped, stamps_of

pytestmark = pytest.mark.slow
# No holiday falls between these dates, and the clocks go back on 3 November.
STARTS = stamps_of("2024-09-03", "2024-11-22", "09:30", "16:00", "1h")
BARS = pd.concat([stamped(STARTS, symbol, seed, 0.003) for seed, symbol in enumerate(SYMBOLS[:3])], ignore_index=True)
CLOSES = STARTS + pd.to_timedelta(np.where(STARTS.hour == 15, 30, 60), "min")
SETTINGS = {"interval": "1h", "calendar": "XNYS", "horizon": 1, "tables": {}, "universe": None}
SETTINGS |= {"features": ("return_1", "return_5"), "trading": {"strategy": "rank", "smoothing": 2}}
MINUTE = pd.Timedelta(minutes=1)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    with one_mlflow(root := tmp_path_factory.mktemp("intraday")):
        yield root


def at(text):
    return pd.Timestamp(text, tz=NEW_YORK)


def publish(desk, now, bars=BARS):
    """The vendor's file holds the bar that is under way, at a price that it will not close at."""
    bars = bars[bars["date"] <= now].copy()
    bars.loc[bars["date"].isin(STARTS[now < CLOSES]), ["high", "close"]] *= 1.01
    bars.to_parquet(desk.files / "bars.parquet")


def run(desk, now, as_of=None, bars=BARS):
    publish(desk, now, bars)
    with clock(now.tz_localize(None)):
        return desk.daily(as_of)


def trained_desk(root, now, **settings):
    desk = Desk(root, BARS, **SETTINGS | settings)
    publish(desk, at(now))
    with clock(pd.Timestamp(now)):
        desk.train()
    return desk


def test_a_run_after_each_bar_and_a_run_after_a_pause_agree(root):
    steady, paused = (trained_desk(root, "2024-11-01 13:31", retrain_after=50) for _ in range(2))
    closes = CLOSES[(at("2024-11-01 13:00") < CLOSES) & (at("2024-11-04 13:00") > CLOSES)]
    for close in closes:
        record = run(steady, close + MINUTE)
        assert (record.day.date, record.added, record.revised) == (close.tz_convert(None), 3, 0)
    for close in closes[[0, -1]]:
        run(paused, close + 25 * MINUTE)
    assert run(paused, closes[-1] + 30 * MINUTE).added == 0

    first, second = steady.ledger.entries(), paused.ledger.entries()
    assert first["date"].unique().tolist() == closes.tz_convert(None).tolist()
    pd.testing.assert_frame_equal(*(one[["date", "symbol", "probability", "outcome"]] for one in (first, second)))
    assert not first["after_the_fact"].any() and second["after_the_fact"].all()
    assert steady.orders()["orders"] == paused.orders()["orders"] != []

    # These opens show half of each bar's move, so they fail the gap test and orders fill at the next close.
    prices = BARS.pivot(index="date", columns="symbol", values="close").set_axis(CLOSES)
    moves = (prices.shift(-2) / prices.shift(-1) - 1).loc[closes[:-2]].to_numpy().ravel()
    assert (
        first["outcome"].dropna().tolist() == np.select([moves > 1e-6, moves < -1e-6], ["up", "down"], "flat").tolist()
    )
    status, paper = study_status(steady.workspace, steady.study), paper_status(steady.workspace, steady.study)
    assert (status["live"]["dates"], status["champion"]["data_end"]) == (5, "2024-11-01T17:30:00+00:00")
    assert (paper["bars"], paper["end"]) == (6, "2024-11-04T17:30:00+00:00")
    for minutes, is_stale in ((59, False), (60, True)):
        with clock(closes[-1].tz_localize(None) + minutes * MINUTE):
            assert any("is stale" in note for note in steady.orders()["notes"]) == is_stale


def test_a_late_and_a_corrected_bar_reach_the_ledger_and_the_orders(root):
    desk, now = trained_desk(root, "2024-11-05 17:00"), at("2024-11-06 11:31")
    run(desk, at("2024-11-06 10:31"))
    is_last = BARS["date"] == at("2024-11-06 10:30")
    faulty = BARS.assign(close=BARS["close"].mask(is_last, BARS["low"]))[~is_last | (BARS["symbol"] != SYMBOLS[0])]
    record = run(desk, now, bars=faulty)
    assert record.newly_absent == [SYMBOLS[0]] and record.is_incomplete
    assert f"No order for {SYMBOLS[0]}. The bars end on 2024-11-06 15:30 UTC" in " ".join(desk.orders()["notes"])

    record = run(desk, now + 12 * MINUTE)
    assert (record.added, record.revised, record.is_incomplete) == (1, 2, False)
    assert [(one.kind, one.bars) for one in record.restated] == [("restated", 1)] * 2
    prices = {one["symbol"]: one["price"] for one in desk.orders()["orders"]}
    assert prices == dict(BARS.loc[is_last, ["symbol", "close"]].to_numpy())
    assert not desk.ledger.entries()["after_the_fact"].any()


def test_retraining_waits_for_a_session_to_end_and_no_model_sees_past_its_forecast(root):
    desk = trained_desk(root, "2024-11-05 17:00", retrain_after=2)
    versions = [
        run(desk, at(now)).version.number for now in ("2024-11-06 16:01", "2024-11-07 15:31", "2024-11-07 16:01")
    ]
    assert versions == [1, 1, 2]
    # The retrain that was missed on the evening of the 11th leaves out the morning of the 12th.
    now = at("2024-11-12 11:31")
    assert run(desk, now).version.data_end == at("2024-11-11 16:00").tz_convert(None)

    orders = desk.orders()["orders"]
    replay = run(desk, now, as_of=at("2024-11-05 12:45"))
    assert (replay.day.date, replay.version.record.role) == (at("2024-11-05 12:30").tz_convert(None), "replay")
    assert run(desk, now, as_of=pd.Timestamp("2024-11-05")).day.date == at("2024-11-05 16:00").tz_convert(None)
    assert run(desk, now, as_of=pd.Timestamp("2024-11-09")).day.skipped == "holiday"
    rows, ends = desk.ledger.rows(), {one.number: one.data_end for one in desk.registry.versions()}
    assert (rows["model_version"].map(ends) <= rows["date"]).all() and desk.orders()["orders"] == orders
    with pytest.raises(InputError, match="in the future"):
        run(desk, now, as_of=now + MINUTE)
