"""Side tables and universes: what is known at each close, and what bad input is told."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nextbar import InputError
from nextbar.data.market import MarketData
from nextbar.data.simulated import simulate_market
from nextbar.data.sources import Frames, read_market
from nextbar.data.stored import StoredMarket
from nextbar.data.tables import SideTable
from nextbar.study.inputs import TableSettings
from nextbar.study.parsing import validated
from nextbar.study.settings import Study
from tests.stages import dataset_of

BARS = (
    simulate_market(3, 60, seed=0)
    .bars.replace({"S0000": "BRK-B", "S0002": "S0000"})
    .sort_values(["symbol", "date"], ignore_index=True)
)
DAYS = BARS["date"][:60]


def slow_join(bars, rows, settings):
    """Each bar's value, found by counting its symbol's bars since each row of the table."""
    stamp, lag = ("published", 1) if settings.known else ("date", settings.lag)
    values, records, dates = [], rows.to_dict("records"), bars.groupby("symbol")["date"].agg(list)
    for bar in bars.itertuples():
        own = [day for day in dates[bar.symbol] if day <= bar.date]
        known = []
        for row in records:
            if row.get("symbol", bar.symbol) == bar.symbol and row[stamp] <= bar.date:
                bars_since = sum(day > row[stamp] for day in own)
                if bars_since >= lag:
                    known.append((row["date"], row[stamp], bars_since - lag, row["value"]))
        newest = max(known, default=None)
        expired = newest is None or (settings.max_age is not None and newest[2] > settings.max_age)
        values.append(np.nan if expired else newest[3])
    return values


@given(
    seed=st.integers(0, 2**32 - 1),
    by_symbol=st.booleans(),
    lag=st.sampled_from([None, 0, 1, 2, 4]),
    max_age=st.sampled_from([None, 0, 1, 5]),
)
def test_the_join_agrees_with_a_row_by_row_oracle(seed, by_symbol, lag, max_age):
    rng = np.random.default_rng(seed)
    bars = BARS[(BARS["date"] <= DAYS[24]) & ((rng.random(len(BARS)) > 0.2) | (BARS["date"] == DAYS[0]))]
    bars = bars.reset_index(drop=True)
    rows = pd.DataFrame({"date": DAYS[0] + pd.to_timedelta(rng.integers(0, 30, 25), "D"), "value": rng.normal(size=25)})
    rows.loc[rng.random(25) < 0.1, "value"] = np.nan
    if by_symbol:
        rows["symbol"] = rng.choice(["S0000", "BRK-B", "OTHER"], 25)
    if lag is None:
        rows["published"] = rows["date"] + pd.to_timedelta(rng.integers(0, 12, 25), "D")
    rows = rows.drop_duplicates([key for key in rows if key != "value"], ignore_index=True)
    settings = TableSettings(file="f", lag=lag, known="published" if lag is None else None, max_age=max_age)
    joined = MarketData(bars, (SideTable("t", rows, settings, "f"),)).column("value")
    np.testing.assert_array_equal(joined, slow_join(bars, rows, settings))


@pytest.fixture
def load(tmp_path):
    def load(text=None, members=None, bars=BARS, universe=None, **table):
        settings = {"universe": universe} if universe else {}
        if text is not None:
            (tmp_path / "side.csv").write_text(text)
            settings["tables"] = {"side": {"file": "side.csv", **table}}
        if members is not None:
            (tmp_path / "members.csv").write_text(members)
            settings["universe"] = "members.csv"
        return read_market(validated(Study, settings).anchored(tmp_path), frames=Frames(bars))

    return load


def test_a_revision_counts_from_its_own_publication_and_never_displaces_a_later_period(load):
    data = load(
        "symbol,date,published,eps\n"
        "S0000,1999-09-30,2000-01-04,1\nS0000,1999-09-30,2000-01-06,2\n"
        "S0000,1999-12-31,2000-01-08,3\nS0000,1999-09-30,2000-01-11,9\n",
        known="published",
    )
    # From Monday the 3rd. The third row came out on a Saturday.
    np.testing.assert_array_equal(data.column("eps")[60:68], [np.nan, np.nan, 1, 1, 2, 3, 3, 3])


def test_a_column_is_found_by_header_table_or_word_and_other_spellings_are_told(load):
    data = load("Symbol,GICS Sector,GICS Sub-Industry\nBRK.B,Financials,Insurance\nS0000,Energy,Oil\n")
    assert data.find("sector") == data.find("side.gics_sector") == data.find("GICS Sector")
    assert data.column("sector")[::60].fillna("none").tolist() == ["Financials", "Energy", "none"]
    notes = " ".join(data.remarks.notes)
    assert "read BRK.B as BRK-B" in notes and "no row for S0001" in notes and "today's values" in notes
    with pytest.raises(InputError, match=r"could be side.GICS Sector, side.GICS Sub-Industry"):
        data.find("gics")
    with pytest.raises(InputError, match=r"no column 'pe' in the frame, side.csv. Choose from: side.GICS Sector"):
        data.find("pe")
    assert load("DATE,OPEN,CLOSE\n2000-01-04,1,2\n", lag=0).find("side").header == "CLOSE"


@pytest.mark.parametrize(
    ("text", "table", "cause"),
    [
        ("date,x\n2000-01-04,1\n", {}, r"side.csv has dates.*`lag: 1`"),
        ("symbol,x\nS0000,1\n", {"lag": 1}, "side.csv has no column of dates"),
        ("date,x\n2000-01-04,1\n2000-01-04,2\n", {"lag": 1}, r"side.csv.*line"),
        ("symbol,x\nAAPL,1\n", {}, "side.csv matches no symbol"),
        ("date,x\n2020-01-04,1\n", {"lag": 1}, r"side.csv runs from 2020-01-04.*matches no date"),
        ("date,x\n2000-01-04,1\n", {"known": "released"}, r"side.csv.*released"),
        ("date,x\n2000-01-04,1\n", {"lag": 1, "known": "date"}, "not both"),
        ("date,x\n2000-01-04,1\n", {"lags": 1}, "Did you mean 'lag'"),
        ("date,x\n2000-01-04,1\n", {"lag": -1}, "greater than or equal to 0"),
    ],
)
def test_a_bad_table_is_refused_with_its_file_and_cause(load, text, table, cause):
    with pytest.raises(InputError, match=cause):
        load(text, **table)


def test_text_among_a_features_numbers_is_refused(load):
    data = load("date,x\n2000-01-04,1\n2000-01-05,high\n2000-01-06,3\n", lag=0)
    with pytest.raises(InputError, match=r"side.csv: the column x holds text, such as 'high'"):
        dataset_of(data, features="column:side")


MEMBERS = (
    f"ticker,start,end\nS0000,1990-01-01,\nBRK.B,{DAYS[30]:%F},{DAYS[39]:%F}\nS0001,1990-01-01,\nGONE,{DAYS[50]:%F},\n"
)


def test_members_alone_get_rows_ranks_and_a_say_in_the_median(load):
    data = load(members=MEMBERS)
    assert data.members.reshape(3, 60).sum(axis=1).tolist() == [10, 60, 60]
    # GONE has no bars on 10 of 60 + 60 + 10 + 10 member-days.
    assert "7.1% of member-days have no bars" in data.inputs[-1]

    def table(data):
        dataset = dataset_of(data, label="beats_median")
        return dataset.keys[["date", "symbol", "label"]].join(
            pd.DataFrame(dataset.matrix.values, columns=dataset.names)
        )

    ours, pair = table(data), table(BARS[60:].reset_index(drop=True))
    outside = ~ours["date"].between(DAYS[30], DAYS[39])
    expected = pair[~pair["date"].between(DAYS[30], DAYS[39])]
    np.testing.assert_array_equal(ours[outside].iloc[:, 2:], expected.iloc[:, 2:])
    # On its first day in, it has features from the time before.
    first = ours[ours["symbol"] == "BRK-B"].iloc[0]
    assert first["date"] == DAYS[30] and np.isfinite(first["return_21"])


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ("symbol,first,last\nS0000,2000-01-01,2000-02-15\nS0000,2000-01-20,\n", r"members.csv.*overlap"),
        ("symbol,first,last\nAAPL,2000-01-01,\n", "members.csv matches no symbol"),
        ("symbol,first,last\nS0000,2020-01-01,\n", "members.csv makes no symbol a member"),
    ],
)
def test_a_bad_member_list_is_refused(load, members, cause):
    with pytest.raises(InputError, match=cause):
        load(members=members)


def test_the_most_traded_are_chosen_from_the_past_and_at_the_price_that_was_paid(load):
    bars = pd.concat(
        [
            pd.DataFrame({"date": DAYS, "symbol": "A", "close": 10.0, "volume": 100.0, "split": 0.0}),
            pd.DataFrame(
                {"date": DAYS, "symbol": "B", "close": 10.0, "volume": np.repeat([50, 500.0], 30), "split": 0.0}
            ),
            # Adjusted for a split of ten for one on day 40: it traded at 20 until then.
            pd.DataFrame(
                {"date": DAYS, "symbol": "C", "close": 2.0, "volume": 1e6, "split": 10.0 * (DAYS.index == 40)}
            ),
        ]
    )
    members = load(bars=bars, universe={"top": 1, "min_price": 5, "window": 5}).members.reshape(3, 60)
    assert [np.flatnonzero(row).tolist() for row in members] == [[], [*range(40, 60)], [*range(4, 40)]]
    members = load(bars=bars[:120], universe={"top": 1, "window": 5}).members.reshape(2, 60)
    assert [np.flatnonzero(row).tolist() for row in members] == [[*range(4, 32)], [*range(32, 60)]]
    with pytest.raises(InputError, match="no volume"):
        load(bars=bars.drop(columns="volume"), universe={"top": 1})


def test_every_input_comes_back_from_its_snapshot_and_changes_the_stored_form(load, tmp_path):
    text = "date,x\n2000-01-04,1\n"
    data = load(text, MEMBERS, BARS.assign(pe=1.5, rating="buy"), lag=1)
    stored = StoredMarket.save(tmp_path, data).model_dump_json()
    restored = StoredMarket.model_validate_json(stored).load(tmp_path)
    pd.testing.assert_frame_equal(restored.bars, data.bars)
    assert StoredMarket.save(tmp_path, restored).model_dump_json() == stored
    assert (restored.members == data.members).all()
    pd.testing.assert_series_equal(restored.column("x"), data.column("x"))
    others = [
        load(text.replace(",1", ",2"), MEMBERS, data.bars, lag=1),
        load(text, MEMBERS, data.bars, lag=2),
        load(text, MEMBERS.replace("GONE", "WENT"), data.bars, lag=1),
        load(text, MEMBERS, data.bars.assign(rating="sell"), lag=1),
    ]
    assert len({StoredMarket.save(tmp_path, one).model_dump_json() for one in (data, *others)}) == 5
