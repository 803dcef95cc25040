"""Columns of a price file that hold no field."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from nextbar import InputError, read_bars
from nextbar.data.files import as_bars, load_files
from nextbar.data.loaded import Extra

TEXT = """Date,Ticker,Last,P/E,Sector,Code 2,Yield
2024-03-14,KO,2.5,21.5,Staples,10,3.5%
2024-03-13,KO,1.5,,Staples,10,3%
2024-03-12,KO,,soon,Staples,10,3%
2024-03-13,BK,3.5,"1,200.5",NA,,(1%)
"""
FIELDS = ["date", "symbol", "close"]


@pytest.fixture
def prices(tmp_path):
    (tmp_path / "prices.csv").write_text(TEXT)
    return tmp_path / "prices.csv"


def listed(column):
    return [None if pd.isna(cell) else cell for cell in column]


@pytest.mark.parametrize("form", ["csv", "xlsx", "parquet", "frame"])
def test_extra_columns_follow_their_bars(prices, form):
    extra = Extra(numbers=("pe", "yield", "elsewhere"), categories=("code_2",))
    frame = pd.read_csv(prices, keep_default_na=False, na_values=[""])
    if form in ("xlsx", "parquet"):
        prices = prices.with_suffix(f".{form}")
        (frame.to_excel if form == "xlsx" else frame.to_parquet)(prices, index=False)
    loaded = as_bars(frame, extra=extra) if form == "frame" else load_files([prices], extra=extra)
    assert list(loaded.bars) == [*FIELDS, "P/E", "Code 2", "Yield"]
    assert listed(loaded.bars["P/E"]) == [1200.5, None, 21.5]
    assert listed(loaded.bars["Code 2"]) == [None, "10", "10"]
    assert listed(loaded.bars["Yield"]) == [-0.01, 0.03, 0.035]
    assert loaded.unused == ("Sector",)


def test_by_default_none_comes_and_each_column_is_accounted_for(prices):
    loaded = load_files([prices])
    assert list(loaded.bars) == FIELDS
    assert loaded.unused == ("P/E", "Sector", "Code 2", "Yield")
    assert list(map(str, loaded.fields)) == ["prices.csv: date from 'Date', symbol from 'Ticker', close from 'Last'"]


def test_text_among_numbers_is_an_error_if_numbers_were_asked_for_and_else_a_note(prices):
    prices.write_text(TEXT.replace("21.5", "high"))
    with pytest.raises(InputError, match=r"prices.csv: line 2: 'high' under 'P/E' is not a number. Correct"):
        load_files([prices], extra=Extra(numbers=("pe",)))
    loaded = load_files([prices], extra=Extra(others=True))
    assert listed(loaded.bars["P/E"]) == ["1,200.5", None, "high"]
    assert listed(loaded.bars["Sector"]) == ["NA", "Staples", "Staples"]
    assert loaded.notes[1:] == ("prices.csv: read 'P/E' as text, since line 2 has 'high' among its numbers.",)


@pytest.mark.filterwarnings("ignore::nextbar.DataWarning")
def test_read_bars_names_columns_as_asked(prices):
    assert read_bars(prices, extra=["pe", "sector"]).dtypes.iloc[3:].to_dict() == {"pe": "float64", "sector": "str"}
    assert list(read_bars(prices, extra="all")) == [*FIELDS, "P/E", "Sector", "Code 2", "Yield"]
    with pytest.raises(InputError, match=r"no column 'pb'.*P/E, Sector"):
        read_bars(prices, extra=["pb"])
    with pytest.raises(InputError, match="extra must be a list"):
        read_bars(prices, extra=True)


@pytest.mark.parametrize(("close", "cell"), [("5", "1.234"), ("5.5", "1,5")])
def test_a_doubtful_number_stops_the_reading_only_if_it_was_asked_for(prices, close, cell):
    prices.write_text(f"date;close;x\n2024-03-13;{close};{cell}")
    loaded = load_files([prices], extra=Extra(others=True))
    assert loaded.bars["x"].tolist() == [cell]
    assert "read 'x' as text, since line 2" in loaded.notes[0]
    with pytest.raises(InputError, match="--decimal"):
        load_files([prices], extra=Extra(numbers=("x",)))


def test_a_frames_column_of_any_other_type_comes_as_text():
    odd = {
        "list": [[1]],
        "arrow list": pd.array([[1]], pd.ArrowDtype(pa.list_(pa.int64()))),
        "bytes": [b"x"],
        "wait": pd.to_timedelta(["1D"]),
        "when": pd.to_datetime(["2024-03-13"], utc=True),
        "bucket": pd.cut([1], [0, 2]),
    }
    bars = as_bars(pd.DataFrame({"date": ["2024-03-13"], "close": 1, **odd}), extra=Extra(others=True)).bars
    assert bars.dtypes.iloc[3:].to_dict() == dict.fromkeys(odd, "str")


def test_no_extra_takes_a_reserved_name():
    frame = pd.DataFrame({"date": ["2024-03-13"], "Close": 1.0, "Fix": 2.0, "after_gap": True, "hot": True})
    loaded = as_bars(frame, columns={"close": "Fix"}, extra=Extra(others=True))
    assert loaded.bars.iloc[0, 2:].to_dict() == {"close": 2.0, "hot": 1.0}
    assert loaded.unused == ("Close",)


def test_files_spell_a_column_differently_or_lack_it(tmp_path):
    (tmp_path / "A.csv").write_text("date,close\n2024-03-13,1")
    (tmp_path / "B.csv").write_text("date;close;PE;sector\n2024-03-13;1;2,5;")
    (tmp_path / "C.csv").write_text("date,close,sector,p/e\n2024-03-13,1,Banks,3.5")
    loaded = load_files([tmp_path], extra=Extra(others=True))
    assert listed(loaded.bars["PE"]) == [None, 2.5, 3.5]
    assert listed(loaded.bars["sector"]) == [None, None, "Banks"]
    assert [each.files for each in loaded.fields] == [("A.csv", "B.csv", "C.csv")]


def test_columns_of_one_name(prices):
    prices.write_text("date,close,pe,P/E\n2024-03-13,1,2,3")
    assert load_files([prices], extra=Extra(numbers=("P/E",))).bars["P/E"].tolist() == [3]
    with pytest.raises(InputError, match="could each be 'PE'"):
        load_files([prices], extra=Extra(numbers=("PE",)))


def test_extras_under_a_row_of_symbols():
    long = pd.DataFrame({"date": pd.Timestamp("2024-03-13"), "symbol": ["A", "B"], "Close": 1.0, "pe": [2.0, 3.0]})
    bars = as_bars(long.pivot(index="date", columns="symbol"), extra=Extra(numbers=("pe",))).bars
    assert bars["pe"].tolist() == [2, 3]


def test_a_frame_takes_the_settings_of_a_file_and_takes_them_twice():
    settings = {"columns": {"date": "When", "close": "Fix"}, "date_format": "%d/%m/%Y", "decimal": ","}
    bars = as_bars(pd.DataFrame({"Fix": ["1.234"]}, pd.Index(["03/04/2024"], name="When")), **settings).bars
    assert bars.iloc[0].tolist() == [np.datetime64("2024-04-03"), "SYMBOL", 1234]
    assert as_bars(bars, **settings).bars.equals(bars)
