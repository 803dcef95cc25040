"""A caller's own frames."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from nextbar import InputError
from nextbar.data.files import as_bars

BARS = pd.DataFrame(
    {
        "date": np.tile(pd.bdate_range("2024-03-13", periods=3).as_unit("ns"), 2),
        "symbol": ["0700"] * 3 + ["NA"] * 3,
        "open": [np.nan, 1.5, 2.5, 3.5, 4.5, 5.5],
        "close": [1.125, 2.125, 3.125, 4.125, 5.125, 6.125],
        "volume": [1.0, 2.0, 3.0, 4.0, 5.0, 6.0],
    }
)


def with_dates(change):
    return BARS.assign(date=change(BARS["date"].dt))


FORMS = {
    "clean": BARS,
    "shuffled": BARS.sample(frac=1, random_state=0),
    "categories out of order": BARS.assign(symbol=pd.Categorical(BARS["symbol"], ["unused", "NA", "0700"])),
    "seconds": with_dates(lambda dates: dates.as_unit("s")),
    "zoned": with_dates(lambda dates: dates.tz_localize("Asia/Tokyo")),
    "two zones": BARS.assign(
        date=[day.tz_localize(zone) for day, zone in zip(BARS["date"], ["US/Eastern", "Asia/Tokyo"] * 3, strict=True)]
    ),
    "closing times": BARS.assign(date=BARS["date"] + pd.Timedelta(hours=16)),
    "date objects": with_dates(lambda dates: dates.date),
    "date text": with_dates(lambda dates: dates.strftime("%F")),
    "date integers": with_dates(lambda dates: dates.strftime("%Y%m%d").astype(int)),
    "Unix times as floats": with_dates(lambda dates: dates.as_unit("ms").astype("int64").astype(float)),
    "sparse": BARS.astype({"open": "Sparse[float]"}),
    "periods": with_dates(lambda dates: dates.to_period("D")),
    "narrow types": BARS.astype({"open": "float32", "close": "float32", "volume": "int32"}),
    "nullable types": BARS.convert_dtypes(),
    "arrow types": BARS.convert_dtypes(dtype_backend="pyarrow"),
    "objects": BARS.astype(object),
    "decimals": BARS.assign(close=BARS["close"].map(Decimal)),
    "title case": BARS.rename(columns=str.title),
    "date index": BARS.set_index("date"),
    "date index and column": BARS.set_index("date", drop=False),
    "unnamed index levels": BARS.set_index(["symbol", "date"]).rename_axis([None, None]),
    "yfinance": BARS.pivot(index="date", columns="symbol"),
    "extra columns": BARS.assign(price=0, name="a firm", notes=[[1]] * 6, Time=9).join(pd.Series(range(6), name=7)),
    "row labels": BARS.set_axis(list("abcdef")),
}


@pytest.mark.parametrize("form", FORMS)
def test_frames_come_to_one_form_and_are_left_unchanged(form):
    frame = FORMS[form]
    before = frame.copy(deep=True)
    loaded = as_bars(frame)
    assert_frame_equal(loaded.bars, BARS, check_index_type=True)
    assert loaded.notes == ()
    loaded.bars.loc[0, ["open", "close", "volume"]] = -1.0
    assert_frame_equal(frame, before)


def test_a_yfinance_history_has_one_symbol_and_its_zone():
    index = pd.date_range("2024-03-13", periods=2, tz="Australia/Sydney")
    loaded = as_bars(pd.DataFrame({"Close": [1, 2], "Adj Close": [1, 2], "Stock Splits": 0}, index))
    assert list(loaded.bars) == ["date", "symbol", "close", "adj_close", "split"]
    assert loaded.bars["date"].tolist() == index.tz_localize(None).tolist()
    assert loaded.timezones == {"SYMBOL": "Australia/Sydney"}


def test_rows_with_no_close_are_dropped_and_told():
    loaded = as_bars(BARS.assign(close=BARS["open"]))
    assert len(loaded.bars) == 5
    assert loaded.notes == ("Bars: dropped 1 row with no close: row 1.",)


def test_a_frame_with_no_rows_gives_no_bars():
    assert_frame_equal(as_bars(BARS.iloc[:0]).bars, BARS.iloc[:0])


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        ("prices.csv", "not str. Read a file with nextbar.read_bars"),
        (BARS["close"], "not Series"),
        (pd.DataFrame(), "no date column"),
        (BARS.drop(columns="close"), "no close column among date, symbol, open, volume. Rename"),
        (BARS.drop(columns="date"), "no date column"),
        (BARS.pivot(index="date", columns="symbol", values="close"), "no close column"),
        (BARS.assign(date=BARS["date"].shift(-1)), "row 6 has a price but no date"),
        (BARS.assign(symbol=BARS["symbol"].shift()), "row 1 has no symbol"),
        (BARS.assign(symbol=[np.nan, 1, 1, 2, 2, 2]), "row 1 has no symbol"),
        (BARS.assign(close="high"), "row 1: 'high' under 'close' is not a number"),
        (BARS.assign(close=True), "is not a number"),
        (BARS.assign(close=np.nan), "no row has both a date and a close"),
        (BARS.assign(date="03/04/2024"), "pandas.to_datetime"),
        (BARS.assign(date=range(6)), "is not a date"),
    ],
)
def test_bad_frames(frame, message):
    with pytest.raises(InputError, match=message):
        as_bars(frame)
