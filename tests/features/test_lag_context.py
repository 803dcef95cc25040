import exchange_calendars
import numpy as np
import pandas as pd
import pytest

from nextbar.data.market import MarketData
from nextbar.data.simulated import simulate_market
from nextbar.features.feature_set import closes_differ_from
from nextbar.study.timeline import MONTH, WEEK
from tests.stages import ready_of, result_of

DAYS = pd.bdate_range("2018", "2021-12-31")


def panel(*calendars):
    """A symbol for each list of dates, with no suffix or time zone to name its exchange."""
    frames = (pd.DataFrame({"date": dates, "symbol": f"S{at:02}", "close": 1.0}) for at, dates in enumerate(calendars))
    return pd.concat(frames, ignore_index=True).astype({"date": "datetime64[ns]"})


def guess(bars, **facts):
    return closes_differ_from(MarketData(bars, **facts))


def sessions(exchange):
    return exchange_calendars.get_calendar(exchange, start=DAYS[0], end=DAYS[-1]).sessions


def test_zones_and_suffixes_tell_exchanges_apart_but_share_classes_do_not():
    bars = panel(DAYS, DAYS)
    assert guess(bars.replace({"S01": "S01.B"})) is None
    assert guess(bars.replace({"S01": "S01.HK"})) == DAYS[0]
    assert guess(bars, timezones={"S00": "Asia/Tokyo", "S01": "UTC"}) == DAYS[0]


@pytest.mark.parametrize("symbols", [2, 50])
def test_three_missing_rows_of_one_symbol_are_not_holidays(symbols):
    assert guess(panel(DAYS.delete([10, 20, 30]), *[DAYS] * (symbols - 1))) is None


def test_recurring_absences_are_holidays_only_if_a_third_of_the_symbols_share_them():
    gappy = DAYS.delete(range(10, 400, 30))
    assert guess(panel(gappy, *[DAYS] * 49)) is None
    assert guess(panel(gappy, DAYS, DAYS, DAYS)) is None
    assert guess(panel(gappy, DAYS, DAYS)) == DAYS[161]  # the day after the sixth absence


def test_rows_missing_at_random_from_every_symbol_are_not_holidays():
    rng = np.random.default_rng(0)
    assert guess(panel(*(DAYS[rng.random(len(DAYS)) > 0.02] for _ in range(20)))) is None


@pytest.mark.parametrize(("timeline", "frequency"), [(WEEK, "W-FRI"), (MONTH, "BME")])
def test_weekly_and_monthly_bars_are_never_lagged_by_a_guess(timeline, frequency):
    dates = pd.date_range("2000", periods=200, freq=frequency)
    bars = panel(dates, dates.delete(range(10, 200, 10)))
    assert guess(bars, timeline=timeline) is None
    assert guess(bars.replace({"S01": "S01.HK"}), timeline=timeline) is None


@pytest.mark.parametrize(("home", "abroad"), [("XNYS", "XLON"), ("XLON", "XNYS"), ("XNYS", "XTKS"), ("XETR", "XNYS")])
@pytest.mark.parametrize(("at_home", "foreign"), [(1, 1), (25, 25), (50, 1)])
def test_real_exchanges_are_told_apart_by_their_holidays_from_the_past_alone(home, abroad, at_home, foreign):
    bars = panel(*[sessions(home)] * at_home, *[sessions(abroad)] * foreign)
    found = guess(bars)
    assert found < pd.Timestamp("2020")
    assert guess(bars[bars["date"] <= found].reset_index(drop=True)) == found
    assert guess(bars[bars["date"] < found].reset_index(drop=True)) is None


@pytest.mark.parametrize("setting", [None, True])
def test_the_verdict_states_a_guessed_lag_but_not_one_that_was_set(setting):
    bars = simulate_market(3, 600, seed=1).bars.replace({"S0002": "S0002.HK"})
    ready = ready_of(bars, models=["logistic"], features=["market"], folds=2, lag_context=setting)
    assert ("set `lag_context: false`" in result_of(ready).comparison.verdict.sentence) == (setting is None)
