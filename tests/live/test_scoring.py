"""Outcomes wait for bars that are known to be missing, and are corrected when bars change."""

import numpy as np
import pandas as pd
import pytest

from nextbar.data.market import MarketData
from nextbar.data.simulated import simulate_market
from nextbar.live.feeds import dead_feeds
from nextbar.live.scoring import definition, open_gaps, score_forecasts
from nextbar.study.settings import Study

BARS = simulate_market(5, 120, seed=3).bars
DATES = pd.DatetimeIndex(BARS["date"].unique())
OPENS = BARS.pivot(index="date", columns="symbol", values="open")
MOVES = OPENS.shift(-2) / OPENS.shift(-1) - 1


def forecasts(label, first=90, last=110, **settings):
    rows = BARS.loc[BARS["date"].between(DATES[first], DATES[last]), ["date", "symbol"]]
    return rows.assign(line=label, model_version=1, outcome=None, definition=definition(Study(label=label, **settings)))


def score(entries, bars, to, calendar=None):
    data = MarketData(bars[bars["date"] <= DATES[to]].reset_index(drop=True))
    return score_forecasts(entries, data, open_gaps(data, entries, calendar))


def recorded(entries, scores):
    latest = pd.concat([entries.dropna(subset="outcome"), scores.outcomes, scores.corrections])
    latest = latest.drop_duplicates(["date", "symbol"], keep="last")[["date", "symbol", "outcome"]]
    return entries.drop(columns="outcome").merge(latest, how="left")


def assert_right(entries, label):
    excess = (MOVES.sub(MOVES.median(axis=1), axis=0) if label == "beats_median" else MOVES).stack()
    known = entries.dropna(subset="outcome").set_index(["date", "symbol"])["outcome"]
    assert len(known) and known.map({"up": 1, "flat": 0, "down": -1}).tolist() == np.sign(excess[known.index]).tolist()


def without(day, *symbols):
    return BARS[~(BARS["symbol"].isin(symbols) & ((BARS["date"] == DATES[day]) if day else True))]


@pytest.mark.parametrize("label", ["direction", "beats_median"])
@pytest.mark.parametrize(
    ("bars", "calendar"),
    [
        (without(None, "S0001", "S0002"), None),
        (without(104, "S0001", "S0002", "S0003"), None),
        (without(104, *OPENS.columns), DATES),
    ],
    ids=["symbols vanish", "some skip a day", "all skip a session"],
)
def test_nothing_is_scored_across_a_known_gap(label, bars, calendar):
    entries = forecasts(label)
    for shown, to in ((BARS, 103), (bars, 108), (BARS, 115)):
        scores = score(entries, shown, to, calendar)
        assert scores.corrections.empty
        assert_right(entries := recorded(entries, scores), label)
    assert entries["outcome"].notna().all()


@pytest.mark.parametrize("label", ["direction", "beats_median"])
def test_a_gap_that_was_not_known_is_corrected_once_it_is_filled(label):
    entries = recorded(forecasts(label), score(forecasts(label), without(104, *OPENS.columns), 108))
    scores = score(entries, BARS, 115)
    assert set(scores.corrections["date"]) <= set(DATES[102:104]) and len(scores.corrections)
    assert_right(entries := recorded(entries, scores), label)
    assert score(entries, BARS, 115).corrections.empty


def test_a_delisting_delays_the_others_outcomes_but_does_not_rewrite_them():
    entries = forecasts("beats_median", last=100)
    entries = recorded(entries, score(entries, BARS, 100))
    scores = score(entries, without(None, "S0001"), 115)
    assert scores.corrections.empty and scores.outcomes.groupby("date").size().to_dict() == dict.fromkeys(
        DATES[99:101], 4
    )


def test_on_mixed_calendars_the_median_waits_for_the_slowest_symbol():
    holidays = BARS["symbol"].isin(["S0001", "S0002"]) & BARS["date"].isin(DATES[[20, 40, 60, 104]])
    entries = forecasts("beats_median", 102, 102)
    assert score(entries, BARS[~holidays], 104).outcomes.empty
    assert len(score(entries, BARS[~holidays], 105).outcomes) == 5


def test_each_forecast_is_scored_as_its_own_model_defined_it():
    entries = forecasts("direction", fill="close")
    closes = BARS.pivot(index="date", columns="symbol", values="close")
    outcomes = score(entries, BARS, 115).outcomes.set_index(["date", "symbol"])["outcome"]
    assert (outcomes == "up").tolist() == (closes.shift(-2) > closes.shift(-1)).stack()[outcomes.index].tolist()


@pytest.mark.parametrize(("every", "silent", "is_dead"), [(1, 1, True), (10, 12, False), (10, 30, True)])
def test_a_feed_is_dead_only_when_silent_for_longer_than_is_usual(every, silent, is_dead):
    given = DATES[-silent - 1 :: -every]
    data = MarketData(BARS.assign(news=BARS["close"].where(BARS["date"].isin(given))))
    assert [feed.since for feed in dead_feeds(data, data.columns)] == [DATES[-silent]] * is_dead
