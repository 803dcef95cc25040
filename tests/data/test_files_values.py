"""Dates, numbers and symbols."""

import csv
import io
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nextbar import InputError
from nextbar.data.files import load_files


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("values") / "X.csv"

    def write_and_load(columns, separator=";", **stated):
        rows = len(next(iter(columns.values())))
        columns = {"Date": pd.bdate_range("2024-03-13", periods=rows).strftime("%F"), "Close": [5] * rows} | columns
        text = io.StringIO()
        csv.writer(text, delimiter=separator).writerows([columns, *zip(*columns.values(), strict=True)])
        path.write_bytes(text.getvalue().encode())
        return load_files([path], **stated)

    return write_and_load


def days(loaded):
    return loaded.bars["date"].dt.strftime("%F").tolist()


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("$1,234.50", 1234.5),
        ("1.234,50 €", 1234.5),
        ("R$ 1.234,50", 1234.5),
        ("1\u00a0234,5", 1234.5),
        ("1'234.5", 1234.5),
        ("1,23,456.70", 123456.7),
        ("1,234,567", 1234567),
        ("1.234.567", 1234567),
        ("12.5 USD", 12.5),
        ("1.15M", 1150000),
        ("10,90M", 10900000),
        ("2.5k", 2500),
        ("1.1B", 1100000000),
        ("0,123", 0.123),
        ("1234.567", 1234.567),
        ("1,5E+03", 1500),
        ("１２.５", 12.5),
        ("-$37.63", -37.63),
        ("(37.63)", -37.63),
        ("37,63-", -37.63),
        ("−37,63", -37.63),
        ("0", 0),
        (" inf", np.inf),
    ],
)
def test_numbers(read, cell, value):
    assert read({"Close": [cell]}).bars["close"].tolist() == [value]


@pytest.mark.parametrize("cell", ["about 12", "12..5", "1,23.5", "12 5", "12.5%", "1.2.3", "12-5", "TRUE", "12.5x"])
@pytest.mark.parametrize("column", ["Close", "Volume"])
def test_a_cell_that_is_not_a_number_is_never_missing(read, column, cell):
    with pytest.raises(InputError, match=f"X.csv: line 3: '.*' under '{column}' is not a number"):
        read({column: ["10.5", cell]})


def test_missing_values_are_told(read):
    loaded = read({"Close": ["1.5", "null", "2.5", "", "3.5"], "Open": ["#N/A", "null", "", "0.2 Dividend", "NaN"]})
    assert loaded.bars["close"].tolist() == [1.5, 2.5, 3.5]
    assert loaded.bars["open"].isna().all()
    assert loaded.notes == (
        "X.csv: dropped 2 rows with no close: line 3, line 5.",
        "X.csv: read 2 cells as missing, such as '#N/A' under 'Open' in line 2.",
    )


@pytest.mark.parametrize(
    ("other", "value"),
    [
        ({"Volume": ["10,90M"]}, 1234),
        ({"Volume": ["1.234.567"]}, 1234),
        ({"Var%": ["-1,04%"]}, 1234),
        ({"Open": ["1.2"]}, 1.234),
    ],
)
def test_the_rest_of_the_file_settles_the_decimal_mark(read, other, value):
    assert read({"Close": ["1.234"], **other}).bars["close"].tolist() == [value]


def test_evidence_far_down_the_file_counts(read):
    assert read({"Close": ["1.234"] * 3000 + ["999,5"]}).bars["close"].iloc[0] == 1234


@pytest.mark.parametrize(("cells", "separator"), [(["1.234"], ";"), (["1,234"], ","), (["998", "1.002"], ",")])
def test_an_unsettled_decimal_mark_is_refused(read, cells, separator):
    with pytest.raises(InputError, match=r"could have decimals or thousands.*--decimal.*`decimal`"):
        read({"Close": cells}, separator)


def test_a_stated_or_evident_decimal_mark(read):
    assert read({"Close": ["1.234"]}, decimal=",").bars["close"].tolist() == [1234]
    assert read({"Close": ["1.234"]}, decimal=".").bars["close"].tolist() == [1.234]
    yen = read({"Close": ["151.234"]}, ",")
    assert yen.bars["close"].tolist() == [151.234]
    assert "for a decimal point" in yen.notes[0]


def test_two_decimal_marks_are_refused(read):
    with pytest.raises(InputError, match="line 4: '3,5' under 'Close' does not fit a decimal point"):
        read({"Close": ["1.5", "2.5", "3,5"]})


@pytest.mark.parametrize(
    "cell",
    [
        *["2024/3/13", "13.03.2024", "3/13/2024", "13-Mar-2024", "13MAR2024", "Mar 13, 2024", "13. März 2024"],
        *["Wednesday, March 13th, 2024", "2024年03月13日", "2024- 03- 13", "20240313", "20240313.0", "202403130000"],
        *["45364", "45364.75", "1710288000", "1710288000000", "1710288000000000", "1710288000000000000"],
        *["2024-03-13T00:00:00.000Z", "2024-03-13 00:00:00+13:00", "2024-03-13 23:00:00-05:00", "3/13/2024 4:00 PM"],
        "13.03.2024 00:00:00.000 GMT+0200",
    ],
)
def test_date_spellings(read, cell):
    assert days(read({"Date": [cell]})) == ["2024-03-13"]


def test_unix_times_around_1970(read):
    assert days(read({"Date": [-86400, 0, 86400, 1710288000]})) == [
        "1969-12-31",
        "1970-01-01",
        "1970-01-02",
        "2024-03-13",
    ]


def test_day_or_month_first_is_settled_by_any_row_or_refused(read):
    assert days(read({"Date": ["03/04/2024", "13/04/2024"]})) == ["2024-04-03", "2024-04-13"]
    assert days(read({"Date": ["03/04/2024", "03/13/2024"]})) == ["2024-03-04", "2024-03-13"]
    with pytest.raises(InputError, match=r"03/04/2024 could be 3 April 2024 or 4 March 2024.*--date-format '%d/%m/%Y'"):
        read({"Date": ["03/04/2024", "04/04/2024"]})
    assert days(read({"Date": ["03/04/2024"]}, date_format="%d/%m/%Y")) == ["2024-04-03"]
    assert days(read({"Date": ["03/04/2024 16:00"]}, date_format="%m/%d/%Y")) == ["2024-03-04"]
    assert days(read({"Date": ["03/04/2024 16:00"]}, date_format="%m/%d/%Y %H:%M")) == ["2024-03-04"]
    assert days(read({"Date": ["03042024"]}, date_format="%d%m%Y")) == ["2024-04-03"]


def test_monthly_dates_are_not_taken_for_twelve_days_of_january(read):
    with pytest.raises(InputError, match="--date-format"):
        read({"Date": [f"01/{month:02}/2023" for month in range(1, 13)]})


@pytest.mark.parametrize("form", ["%d/%m/%y", "%m/%d/%y", "%y/%m/%d", "%d-%b-%y"])
@pytest.mark.parametrize("start", ["1999-12-20", "2011-03-01"])
def test_two_digit_years(read, form, start):
    dates = pd.bdate_range(start, periods=25)
    loaded = read({"Date": dates.strftime(form)})
    assert days(loaded) == dates.strftime("%F").tolist()
    assert "two digits" in loaded.notes[0]


@pytest.mark.parametrize(
    ("cells", "stated", "message"),
    [
        (["13/04/2024", "04/15/2024"], None, "13/04/2024 and 04/15/2024 do not put day and month in the same order"),
        (["2024-02-28", "2024-02-30"], None, "line 3: '2024-02-30' is not a date"),
        (["2024-02-30", "2024-03-01"], None, "line 2: '2024-02-30' is not a date"),
        (["2024-02-27", "", "2024-02-29"], None, "line 3 has a price but no date"),
        (["2024-02-27", "soon", "2024-02-29"], None, "line 3: 'soon' is not a date"),
        (["2024-02-27", "9999-12-31"], None, "is not a date"),
        (["2024-02-27", "########"], None, "line 3: '########' is not a date"),
        (["1.71029E+12"], None, "is not a date"),
        (["1", "2"], None, "line 2: '1' is not a date"),
        (["04/15/2024"], "%d/%m/%Y", "is not a date in the form '%d/%m/%Y'"),
        (["2024-11-03", "2024-12-03", "13/03/2024"], None, "swapped their days and months"),
    ],
)
def test_bad_dates(read, cells, stated, message):
    with pytest.raises(InputError, match=message):
        read({"Date": cells}, date_format=stated)


@pytest.mark.parametrize(
    ("zone", "hours"),
    [
        *[(zone, 0) for zone in ("Asia/Hong_Kong", "Asia/Kolkata", "Pacific/Auckland", "Europe/London")],
        ("America/New_York", 0),
        ("America/New_York", 9.5),
        ("America/New_York", 16),
        ("America/New_York", -7),  # a currency's day opens at 17:00 on the day before
        ("Australia/Sydney", 10),
        ("Europe/Berlin", 17.5),
    ],
)
@pytest.mark.parametrize("unix", [True, False])
def test_a_bar_keeps_its_exchanges_date(read, zone, hours, unix):
    dates = pd.bdate_range("2024-03-04", "2024-04-19")
    stamps = (dates + pd.Timedelta(hours=hours)).tz_localize(zone).tz_convert("UTC")
    loaded = read({"Date": stamps.as_unit("s").astype("int64") if unix else stamps.astype(str)})
    assert days(loaded) == dates.strftime("%F").tolist()
    assert bool(loaded.notes) == (stamps.date != dates.date).any()


def test_each_symbol_is_dated_by_its_own_stamps(read):
    dates = pd.bdate_range("2024-03-04", periods=10)
    stamps = [*(dates - pd.Timedelta(hours=8)), *(dates + pd.Timedelta(hours=16))]
    loaded = read({"Date": [f"{stamp}Z" for stamp in stamps], "Symbol": ["0700.HK"] * 10 + ["SAP.DE"] * 10})
    assert days(loaded) == dates.strftime("%F").tolist() * 2


def test_a_seven_day_market_keeps_the_date_of_its_stamps(read):
    stamps = pd.date_range("2024-03-04 23:59:59", periods=14, tz="UTC")
    loaded = read({"Date": stamps.astype(str)})
    assert days(loaded) == stamps.strftime("%F").tolist()
    assert "keep the date of the stamp" in loaded.notes[0]


def test_symbols_stay_text(read):
    symbols = ["0700", "0700.HK", "1E5", "BRK-B", "EURUSD=X", "NA", "TRUE", "^GSPC", "nan", "null"]
    assert read({"Symbol": [f" {symbol} " for symbol in symbols]}).bars["symbol"].tolist() == symbols


def test_missing_and_lookalike_symbols(read):
    with pytest.raises(InputError, match="line 3 has no symbol"):
        read({"Symbol": ["KO", ""]})
    assert "KO and ko" in read({"Symbol": ["KO", "ko"]}).notes[0]


def test_only_identical_duplicates_are_dropped(read):
    loaded = read({"Date": ["2024-03-14"] + ["2024-03-13"] * 3, "Close": [-1, 5, 6, 5], "Open": [""] * 4})
    assert loaded.bars["close"].tolist() == [5, 6, -1]
    assert loaded.notes[0].startswith("Dropped 1 duplicate row of X")


def test_two_stamps_of_one_day_do_not_make_bars_intraday(read):
    assert days(read({"Date": ["2024-03-13 09:30", "2024-03-13 10:30"], "Close": [1, 2]})) == ["2024-03-13"] * 2


@settings(max_examples=150)
@given(
    start=st.dates(date(1975, 1, 1), date(2024, 1, 1)),
    cents=st.lists(st.integers(1, 10**9), min_size=14, max_size=20),
    separator=st.sampled_from(",;\t|"),
    spelling=st.sampled_from(
        ["%F", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%Y%m%d", "%d %b %Y", "%b %d, %Y", "%F 00:00+09:00"]
    ),
    marks=st.sampled_from([("", "."), ("", ","), (",", "."), (".", ","), ("\u202f", ","), ("'", ".")]),
    money=st.sampled_from(["{}", "${}", "{} €", "CHF {}"]),
    newest_first=st.booleans(),
)
def test_bars_survive_any_spelling(read, start, cents, separator, spelling, marks, money, newest_first):
    dates = [start + timedelta(days=at) for at in range(len(cents))]
    local = str.maketrans(dict(zip(",.", marks, strict=True)))
    columns = {
        "Date": [day.strftime(spelling) for day in dates],
        "Close": [money.format(f"{amount / 100:,.2f}".translate(local)) for amount in cents],
        "Volume": [f"{amount:,}".translate(local) for amount in cents],
    }
    bars = read({name: cells[::-1] if newest_first else cells for name, cells in columns.items()}, separator).bars
    assert bars["date"].dt.date.tolist() == dates
    assert bars["close"].tolist() == [amount / 100 for amount in cents]
    assert bars["volume"].tolist() == cents
