from datetime import date

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nextbar.data.deltas import difference, rebuild
from nextbar.data.simulated import simulate_market
from nextbar.data.snapshots import content_hash, files_needed, load_snapshot, pin_snapshot, save_day, save_snapshot
from nextbar.errors import NextbarError

DAYS = pd.to_datetime(["2024-01-02", "2024-01-03", "2024-01-02"]).as_unit("ns")
BARS = pd.DataFrame({"date": DAYS, "symbol": ["A", "A", "B"], "close": [1.5, np.nan, 3.0]})
TABLES = {
    "text": BARS.assign(sector=["010", None, "10"], after_gap=[False, True, False]),
    "no symbol": BARS.drop(columns="symbol"),
    "no date": pd.DataFrame({"symbol": ["A", "B", "C"], "sector": pd.Categorical(["x", "y", None])}),
    "other dates": BARS.assign(last=np.array(["9999-12-31", "NaT", "2020-01-01"], "datetime64[s]")),
    "objects": BARS.assign(day=[date(2020, 1, 1), None, date(2020, 1, 2)], pe=np.array([1.0, None, 2], object)),
}


def test_the_names_of_stored_snapshots_do_not_change():
    assert content_hash(BARS.assign(after_drop=[False, True, False])) == "c9d695810694a5bf9719afc3"


@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
def test_any_table_comes_back_and_every_column_counts(tmp_path, table):
    loaded = load_snapshot(tmp_path, save_snapshot(tmp_path, table))
    assert loaded.astype(object).fillna(-1).equals(table.astype(object).fillna(-1))
    hashes = {content_hash(table.assign(**{name: table[name].array[[1, 2, 0]]})) for name in table}
    assert len(hashes | {content_hash(table)}) == table.shape[1] + 1


def test_flags_that_mark_nothing_make_no_new_snapshot(tmp_path):
    assert save_snapshot(tmp_path, BARS.assign(after_drop=False, after_gap=False)) == content_hash(BARS)


@pytest.mark.parametrize("kept", [0, 40, -20])
def test_saving_again_mends_a_damaged_snapshot(tmp_path, kept):
    data_hash = save_snapshot(tmp_path, BARS)
    (file,) = tmp_path.iterdir()
    file.chmod(0o644)
    whole = file.read_bytes()
    file.write_bytes(whole[:kept] + b"damage" + whole[kept:][6:] if kept else b"")
    with pytest.raises(NextbarError, match="altered"):
        load_snapshot(tmp_path, data_hash)
    pd.testing.assert_frame_equal(load_snapshot(tmp_path, save_snapshot(tmp_path, BARS)), BARS)


ROWS = st.lists(st.tuples(st.integers(0, 3), st.sampled_from("AB"), st.floats(), st.floats(width=32)), max_size=12)


@given(ROWS, ROWS)
def test_a_delta_rebuilds_any_values_exactly(old, new):
    kinds = {"date": "datetime64[ns]", "symbol": "str", "close": float, "open": float}
    base, table = (pd.DataFrame(rows, columns=list(kinds)).astype(kinds) for rows in (old, new))
    pd.testing.assert_frame_equal(rebuild(base, difference(base, table)), table, check_exact=True)


@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
def test_a_day_of_any_table_comes_back(tmp_path, table):
    data_hash = save_day(tmp_path, table, save_snapshot(tmp_path, table[:2]))
    assert content_hash(load_snapshot(tmp_path, data_hash)) == data_hash == content_hash(table)


VENDORS = {
    "single precision": lambda prices: prices.astype("float32").astype(float),
    "four decimals": lambda prices: prices.round(4),
    "double precision": lambda prices: prices,
}


@pytest.mark.parametrize("publish", VENDORS.values(), ids=VENDORS)
def test_a_day_costs_little_although_each_brings_a_dividend(tmp_path, publish):
    bars = simulate_market(10, 2000).bars
    dates, adjusted, hashes = bars["date"].unique()[-10:], bars["close"].copy(), {}
    for day, symbol in zip(dates, bars["symbol"].unique(), strict=True):
        adjusted[(bars["symbol"] == symbol) & (bars["date"] < day)] *= 0.9931
        shown = bars.assign(adj_close=publish(adjusted))[bars["date"] <= day].reset_index(drop=True)
        hashes[save_day(tmp_path, shown, [*hashes][-1]) if hashes else save_snapshot(tmp_path, shown)] = shown
    (whole,), days = tmp_path.glob("*.parquet"), list(tmp_path.glob("*.delta"))
    # One symbol's adjusted closes alone take more than this.
    assert len(days) == 9 and np.mean([file.stat().st_size for file in days]) < whole.stat().st_size / 100
    for data_hash, shown in hashes.items():
        pd.testing.assert_frame_equal(load_snapshot(tmp_path, data_hash), shown, check_exact=True)


@pytest.mark.parametrize("withdrawn", [[], [3]], ids=["later dates alone", "and an old bar withdrawn"])
def test_a_delta_holds_only_the_new_rows(withdrawn):
    bars = simulate_market(4, 50).bars
    is_new = bars["date"] == bars["date"].max()
    base, table = bars[~is_new].reset_index(drop=True), bars.drop(withdrawn).reset_index(drop=True)
    delta = difference(base, table)
    firsts, lengths = delta["stretches"]
    assert lengths[firsts < 0].sum() == 4 and not delta["changes"].size
    pd.testing.assert_frame_equal(rebuild(base, delta), table, check_exact=True)


def days_of(folder, count):
    bars = simulate_market(2, 30).bars
    tables = [bars[bars["date"] <= day] for day in bars["date"].unique()[-count:]]
    hashes = [save_snapshot(folder, tables[0])]
    for table in tables[1:]:
        hashes.append(save_day(folder, table, hashes[-1]))
    return tables, hashes


def test_a_day_needs_few_files_and_none_from_before_a_models_snapshot(tmp_path):
    tables, hashes = days_of(tmp_path, 8)

    def needed():
        return {hashes.index(file.stem) for file in files_needed(tmp_path, hashes[-1:])}

    assert needed() == {0, 4, 6, 7}
    pin_snapshot(tmp_path, save_snapshot(tmp_path, tables[6]))
    assert needed() == {6, 7}


@pytest.mark.parametrize("damaged", [0, 2])
def test_a_damaged_link_is_named_and_later_days_do_not_build_on_it(tmp_path, damaged):
    tables, hashes = days_of(tmp_path, 4)
    (file,) = tmp_path.glob(f"{hashes[damaged]}.*")
    file.chmod(0o644)
    file.write_bytes(file.read_bytes()[:200])
    with pytest.raises(NextbarError, match=hashes[damaged]):
        load_snapshot(tmp_path, hashes[3])
    assert len(load_snapshot(tmp_path, save_day(tmp_path, tables[3][1:], hashes[3]))) == len(tables[3]) - 1
