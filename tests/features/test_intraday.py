"""Features, labels, fills and daily inputs on bars within the day."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from nextbar import InputError
from nextbar.data.market import MarketData
from nextbar.data.simulated_sessions import simulate_sessions
from nextbar.data.tables import SideTable
from nextbar.data.universe import Universe
from nextbar.features.audit import audit_features, foresight_warnings
from nextbar.features.catalogue import catalogue
from nextbar.features.dataset import build_dataset
from nextbar.features.feature_set import FeatureSet
from nextbar.features.labels import choose_label, function_label
from nextbar.study.inputs import TableSettings, UniverseSettings
from nextbar.study.parsing import validated
from nextbar.study.settings import Study
from nextbar.study.timeline import timeline_of

HALF_HOURS = timeline_of("30m")
BARS = simulate_sessions(3, 120, 30).bars
DATA = MarketData(BARS, timeline=HALF_HOURS)
SLOT = BARS.groupby(["symbol", "session"]).cumcount()  # from 0 to 12
SETTLED = BARS["session"] > "2021-02-15"
DAYS = BARS.groupby(["symbol", "session"], as_index=False).agg(open=("open", "first"), close=("close", "last"))


def values(*names, data=DATA):
    matrix = FeatureSet.of(names, data.timeline).compute(data)
    return pd.DataFrame(matrix.values, matrix.rows, matrix.names).reindex(data.bars.index)


def labelled(data=DATA, **settings):
    return choose_label(Study(interval="30m", **settings)).compute(data)


def with_table(rows, data=DATA, **settings):
    return replace(data, tables=(SideTable("daily", rows, TableSettings(file="daily.csv", **settings), "daily.csv"),))


def spread_across_slots(moves):
    usual = moves[SETTLED].abs().groupby(SLOT).mean()
    return usual.max() / usual.min()


def test_moves_and_volume_are_alike_at_every_time_of_day():
    assert spread_across_slots(np.log(BARS["close"]).diff()) > 4
    found = values("return_1", "volume_1_to_21")
    assert spread_across_slots(found["return_1"]) < 1.4
    assert found["volume_1_to_21"][SETTLED].groupby(SLOT).mean().abs().max() < 0.1


def test_a_nights_gap_reaches_only_its_own_feature():
    day, prices = pd.Timestamp("2021-05-03"), ["open", "high", "low", "close"]
    gapped = BARS.assign(**BARS[prices].mul(np.where(BARS["session"] >= day, 1.2, 1), axis=0))
    before, after = (values("all", data=replace(DATA, bars=one))[BARS["session"] <= day] for one in (BARS, gapped))
    assert list(before.columns[(before - after).abs().max() > 1e-4]) == ["night_gap"]
    assert (after["night_gap"][BARS["session"] == day] == 6).all()


def test_the_session_so_far_has_the_signs_of_a_direct_calculation():
    found, sessions = values("session_so_far", "hours_to_close")[SETTLED], [BARS["symbol"], BARS["session"]]
    traded = BARS[["high", "low", "close"]].mean(axis=1) * BARS["volume"]
    vwap = traded.groupby(sessions).cumsum() / BARS["volume"].groupby(sessions).cumsum()
    for name, level in (("from_vwap", vwap), ("since_open", BARS["open"].groupby(sessions).transform("first"))):
        assert (np.sign(found[name]) == np.sign(BARS["close"] - level)[SETTLED]).all()
        assert 0.7 < found[name].std() < 1.3
    # The clocks change on 14 March.
    assert (found["hours_to_close"] == (12 - SLOT[SETTLED]) / 2).all()


@pytest.mark.parametrize("extended", [False, True])
def test_no_feature_looks_ahead(extended):
    data = MarketData(simulate_sessions(3, 30, 30, extended=extended, bounce=0.2).bars, timeline=HALF_HOURS)
    groups = {feature.group for feature in catalogue(HALF_HOURS).values()} - {"rolling"}
    assert audit_features(data, FeatureSet.of([*sorted(groups), "selection"], HALF_HOURS), seed=0) == []


def test_the_audit_catches_a_function_that_reads_its_sessions_close():
    def rest_of_day(bars):
        assert str(bars.index.tz) == "UTC"
        return bars["close"].groupby(bars["session"]).transform("last") / bars["close"]

    with pytest.raises(InputError, match=r"Look-ahead in rest.* UTC"):
        audit_features(DATA, FeatureSet.of((), HALF_HOURS, named={"rest": rest_of_day}), seed=0)


@pytest.mark.parametrize("fill", ["open", "close", "same_close"])
@pytest.mark.parametrize(("horizon", "overnight"), [(1, True), (4, True), (20, True), (6, False)])
def test_a_labels_volatility_fits_its_time_of_day(fill, horizon, overnight):
    bars = simulate_sessions(12, 120, 30).bars
    moves = labelled(MarketData(bars, timeline=HALF_HOURS, fill=fill), horizon=horizon, overnight=overnight)
    size = (moves["forward_return"] / moves["volatility"]).abs()[bars["session"] > "2021-02-15"]
    usual = size.groupby(bars.index.to_series() % 13).mean().dropna()
    assert usual.between(0.62, 1.0).all()


@pytest.mark.parametrize(("fill", "last_slot"), [("open", 10), ("close", 10), ("same_close", 11)])
@pytest.mark.parametrize("label", ["direction", "triple_barrier"])
def test_labels_can_be_kept_from_crossing_the_night(fill, last_slot, label):
    moves = labelled(replace(DATA, fill=fill), horizon=5, overnight=False, label=label)
    known = moves["label"].notna()
    assert (moves["label_end"] <= BARS["session_close"])[known].all() and SLOT[known].max() == last_slot
    if label == "direction":
        price = BARS["open" if fill == "open" else "close"]
        entry = price if fill == "same_close" else price.shift(-1)
        to_the_close = price.groupby([BARS["symbol"], BARS["session"]]).transform("last") / entry - 1
        np.testing.assert_allclose(moves["forward_return"][SLOT == 9], to_the_close[SLOT == 9])


def test_an_unfinished_session_does_not_end_a_label_early():
    data = DATA.as_of(BARS["date"][13 * 50 + 8])
    whole, so_far = (labelled(one, horizon=5, overnight=False)[: 13 * 50 + 9] for one in (DATA, data))
    assert so_far["label_end"][-6:].isna().all()
    pd.testing.assert_frame_equal(so_far[:-6], whole[:-6])


def test_a_label_function_gets_and_gives_instants_with_their_zone():
    def rises(bars):
        later = bars["close"].shift(-3)
        return pd.DataFrame(
            {"label": (later > bars["close"]).where(later.notna()), "end": bars.index.to_series().shift(-3)}
        )

    moves = function_label("rises", rises, Study(interval="30m", overnight=False)).compute(DATA)
    assert (moves["label"].notna() == (SLOT <= 9)).all()
    assert (moves["label_end"] == BARS["date"].shift(-3))[SLOT <= 9].all()


def test_flat_nights_need_intraday_bars():
    with pytest.raises(InputError, match="needs bars within the day"):
        validated(Study, {"overnight": False})


@pytest.mark.parametrize("same_side", [0.55, 0.8, 1.0])
def test_an_open_that_shares_the_closes_bounce_is_not_traded(same_side):
    bars = simulate_sessions(3, 60, 30, bounce=0.5, same_side=same_side).bars
    assert MarketData(bars, timeline=HALF_HOURS).prices["fill_at_open"].mean() < 0.02


def test_opens_of_their_own_are_traded():
    bars = BARS.assign(open=BARS["open"] * np.exp(np.random.default_rng(0).normal(0, 0.004, len(BARS))))
    assert MarketData(bars, timeline=HALF_HOURS).prices["fill_at_open"].mean() > 0.98


RETURNS = DAYS.assign(date=DAYS["session"], move=DAYS["close"] / DAYS["open"] - 1)[["symbol", "date", "move"]]


def sessions_ago(count):
    earlier = RETURNS["move"].groupby(RETURNS["symbol"]).shift(count)
    return earlier.repeat(13).to_numpy()


@pytest.mark.parametrize("lag", [0, 1, 3])
def test_a_daily_table_is_known_at_a_sessions_close(lag):
    expected = np.where(SLOT == 12, sessions_ago(lag), sessions_ago(lag + 1))
    np.testing.assert_array_equal(with_table(RETURNS, lag=lag).column("move"), expected)


def test_a_publication_is_known_from_the_next_morning():
    data = with_table(RETURNS.rename(columns={"date": "published"}), known="published")
    np.testing.assert_array_equal(data.column("move"), sessions_ago(1))
    assert audit_features(data, FeatureSet.of(["column:move"], HALF_HOURS), seed=0) == []


def test_the_audit_sees_a_daily_value_that_reaches_its_own_morning(monkeypatch):
    data, features = with_table(RETURNS, lag=0), FeatureSet.of(["column:move"], HALF_HOURS)
    assert audit_features(data, features, seed=0) == []

    def by_calendar_day(table, bars, timeline):
        keys = pd.MultiIndex.from_frame(table.rows[["symbol", "date"]])
        return keys.get_indexer(pd.MultiIndex.from_frame(bars[["symbol", "session"]]))

    monkeypatch.setattr(SideTable, "positions", by_calendar_day)
    with pytest.raises(InputError, match="Look-ahead in column:move"):
        audit_features(replace(data), features, seed=0)


def test_a_daily_figure_that_was_copied_onto_its_bars_is_suspected():
    bars = simulate_sessions(2, 250, 5).bars
    sessions = bars.groupby(["symbol", "session"])
    bars["move"] = sessions["close"].transform("last") / sessions["open"].transform("first")
    data, study = MarketData(bars, timeline=timeline_of("5m")), Study(interval="5m")
    dataset = build_dataset(data, FeatureSet.of(["column:move"], data.timeline), choose_label(study))
    assert "the rest of its session" in foresight_warnings(dataset.matrix, dataset.keys, data, seed=0)[0]


def test_members_join_and_leave_at_a_sessions_close():
    first, last = pd.Timestamp("2021-02-01"), pd.Timestamp("2021-02-05")
    spells = pd.DataFrame({"symbol": ["S0001"], "first": [first], "last": [last]})
    members = BARS["date"][replace(DATA, universe=Universe(UniverseSettings(file="members.csv"), spells)).members]
    assert [f"{one:%F %R}" for one in members.iloc[[0, -1]]] == ["2021-02-01 21:00", "2021-02-08 20:30"]
    top = replace(DATA, universe=Universe(UniverseSettings(top=1, window=5))).members
    assert set(SLOT[top != np.roll(top, 1)]) <= {0, 12} and (BARS["date"][top].value_counts() == 1).all()


def test_dates_cut_whole_sessions():
    bars = simulate_sessions(1, 10, 60, extended=True).bars  # In winter, 20:00 in New York is tomorrow in UTC.
    day = pd.Timestamp("2021-01-06").date()
    kept = MarketData(bars, timeline=timeline_of("1h")).between(day, day).bars
    assert list(kept["date"]) == list(bars["date"][bars["session"] == "2021-01-06"])
