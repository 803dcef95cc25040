"""Tables that could be read in two ways give the right values, or a refusal with a setting that works."""

import json

import pandas as pd
import pytest

from nextbar import InputError
from nextbar.data.files import as_bars, load_files


@pytest.fixture
def load(tmp_path):
    def write_and_load(text, encoded="utf-8", **settings):
        (tmp_path / "X.csv").write_bytes(text.encode(encoded))
        return load_files([tmp_path / "X.csv"], **settings)

    return write_and_load


def closes(loaded):
    return [f"{bar.symbol} {bar.date:%d} {bar.close:g}" for bar in loaded.bars.itertuples()]


@pytest.mark.parametrize(
    "header", ["Date,KO,,Dates,Low Ltd", "Date,KO,,Date,Low Ltd", ",KO,,,Low Ltd", "a,KO,,b,Low Ltd"]
)
@pytest.mark.parametrize("columns", [{}, {"date": "1"}])
def test_blocks_side_by_side_keep_their_own_dates(load, header, columns):
    loaded = load(f"{header}\n2024-03-13,1,,2024-03-11,3\n2024-03-14,2,,2024-03-12,4\n,,,2024-03-13,5", columns=columns)
    assert closes(loaded) == ["KO 13 1", "KO 14 2", "Low Ltd 11 3", "Low Ltd 12 4", "Low Ltd 13 5"]
    assert loaded.notes == ("X.csv: read 2 tables of closes side by side, each with its own dates.",)


@pytest.mark.parametrize("title", ["", "KO US Equity,,,,BK US Equity,,\n"])
def test_blocks_of_fields_are_read_one_at_a_time(load, title):
    text = title + "Date,PX_OPEN,PX_LAST,,Date,PX_OPEN,PX_LAST\n2024-03-13,1,2,,2024-03-11,3,4"
    for columns in ({}, {"date": "1"}, {"date": "1", "close": "7"}):
        with pytest.raises(InputError, match=r"side by side: column 5 \('Date'\).*--column date=5 --column close=7"):
            load(text, columns=columns)
    loaded = load(text, columns={"date": "5", "close": "7"})
    assert (closes(loaded), loaded.bars["open"].tolist()) == (["X 11 4"], [3])


def test_an_expiry_among_fields_starts_no_block(load):
    assert closes(load("Date,Open,Expiry,Close\n2024-03-13,1,2024-06-21,2")) == ["X 13 2"]


@pytest.mark.parametrize(
    ("other", "cells", "sign"),
    [
        ("KO Dividend Yield", (1, 2), "does not sound like one"),
        ("KO Implied Move", (1, 2), "does not sound like one"),
        ("BK_PE", (1, 2), "does not sound like one"),
        ("RET", (-0.1, -0.2), "'RET' is often negative"),
    ],
)
def test_other_measures_do_not_pass_for_symbols(load, other, cells, sign):
    text = f"Date,KO US Equity,{other}\n2024-03-13,5,{cells[0]}\n2024-03-14,6,{cells[1]}"
    with pytest.raises(InputError, match=f"{sign}.*--column close=HEADER, 'close=\\*"):
        load(text)
    picked = load(text, columns={"close": "* equity"})
    assert (closes(picked), picked.unused) == (["KO US Equity 13 5", "KO US Equity 14 6"], (other,))
    assert set(load(text, columns={"close": "*"}).bars["symbol"]) == {"KO US Equity", other}


def test_a_long_table_or_a_lone_return_is_not_wide(load):
    with pytest.raises(InputError, match="its dates repeat"):
        load("date,NO,PX\n2024-03-13,1,5\n2024-03-13,2,6")
    with pytest.raises(InputError, match="'Return' does not sound like one"):
        load("date,Return\n2024-03-13,0.5")
    with pytest.raises(InputError, match=r"no header fits '\*.DE'"):
        load("date,KO,BK\n2024-03-13,1,2", columns={"close": "*.DE"})


def test_a_pattern_settles_tickers_that_spell_fields_and_wide_frames(load):
    assert closes(load("Date,OPEN,LAST\n2024-03-13,1,2", columns={"close": "*"})) == ["LAST 13 2", "OPEN 13 1"]
    assert closes(load("Date,Open,Close*\n2024-03-13,1,2", columns={"close": "Close*"})) == ["X 13 2"]
    frame = pd.DataFrame({"KO": [1], "BK": [2]}, pd.to_datetime(["2024-03-13"]))
    assert closes(as_bars(frame, columns={"close": "*"})) == ["BK 13 2", "KO 13 1"]


def test_crsp(load):
    loaded = load("PERMNO,date,PRC,RET\n10001,20240313,5,C\n10001,20240314,-6,0.2")
    assert closes(loaded) == ["10001 13 5", "10001 14 6"]
    assert "1 negative price as the midpoint" in loaded.notes[1]


def test_a_letter_code_does_not_make_a_bar_the_header(load):
    with pytest.raises(InputError, match="no close column among ticker, date, px, flag"):
        load("ticker,date,px,flag\nKO,20240313,5,C\nKO,20240314,6,")


@pytest.mark.parametrize(("time", "first", "note"), [("23:00", 11, "one day after"), ("15:00", 10, "keep the date")])
def test_stamps_with_no_offset_from_sunday_to_thursday(load, time, first, note):
    text = "date,close\n" + "".join(f"2024-03-{day} {time},1\n" for day in range(10, 15))
    frame = pd.DataFrame({"date": pd.date_range(f"2024-03-10 {time}", periods=5), "close": 1})
    for loaded in (load(text), as_bars(frame)):
        assert loaded.bars["date"].dt.day.tolist() == list(range(first, first + 5))
        assert note in loaded.notes[0]
    assert load(text, date_format="%Y-%m-%d %H:%M").bars["date"].dt.day.tolist() == list(range(10, 15))


def test_one_number_under_name_is_no_symbol(load):
    text = "date,name,close\n2024-03-13,2781,1\n"
    assert closes(load(text)) == ["X 13 1"]
    assert closes(load(text, columns={"symbol": "name"})) == ["2781 13 1"]
    assert closes(load(text + "2024-03-13,7203,2")) == ["2781 13 1", "7203 13 2"]


@pytest.mark.parametrize("year", [2005, 2023])
def test_dates_of_six_digits_need_their_format(load, year):
    text = f"date,close\n{year % 100:02}0109,1"
    with pytest.raises(InputError, match="--date-format '%y%m%d'"):
        load(text)
    assert load(text, date_format="%y%m%d").bars["date"].tolist() == [pd.Timestamp(year, 1, 9)]


def test_an_unnamed_last_column_is_told_from_a_slipped_row(load):
    loaded = load("date,close,,\n2024-03-13,1,5,\n2024-03-14,2,5,")
    assert closes(loaded) == ["X 13 1", "X 14 2"]
    assert loaded.notes == ("X.csv: left out column 3, which has no header.",)
    with pytest.raises(InputError, match="line 3 has a number in column 3, which has no header"):
        load("date,close,\n2024-03-13,999,\n2024-03-14,1,002")


@pytest.mark.parametrize("encoding", ["shift_jis", "utf-16"])
def test_an_encoding_is_stated_and_never_guessed(load, encoding):
    text = "日付,終値\n2024/03/13,1\n"
    with pytest.raises(InputError, match=r"not UTF-8 text.*--encoding"):
        load(text, encoding)
    assert closes(load(text, encoding, encoding=encoding)) == ["X 13 1"]
    with pytest.raises(InputError, match="Unknown encoding 'hex'"):
        load(text, encoding="hex")


# The other files there are read as written, and are for the checks or the downloads to judge.
NOT_MISREAD_HERE = ("adjusted_close", "closed_day", "yahoo_")
SETTINGS = {
    "wide_with_yields.csv": ("--column close=HEADER, 'close=\\* Equity'", {"columns": {"close": "* Equity"}}),
    "six_digit_dates.csv": ("--date-format '%y%m%d'", {"date_format": "%y%m%d"}),
    "shift_jis.csv": ("--encoding .*shift_jis", {"encoding": "shift_jis"}),
}


def test_vendors_layouts_that_invite_a_misreading(shared_data):
    folder = shared_data / "misread"
    for name, case in json.loads((folder / "expected.json").read_text()).items():
        if name.startswith(NOT_MISREAD_HERE):
            continue
        remedy, settings = SETTINGS.get(name, (None, {}))
        if remedy:
            with pytest.raises(InputError, match=remedy):
                load_files([folder / name])
        bars, right = load_files([folder / name], **settings).bars, case["right"]
        bars["date"] = bars["date"].dt.strftime("%F")
        for bar in right["bars"]:
            assert bar in bars[list(bar)].to_dict("records"), name
        spans = bars.groupby("symbol")["date"].agg(rows="size", first="min", last="max").to_dict("index")
        symbols = right.get("symbols") or {right["bars"][0]["symbol"]: right["rows"]}
        assert set(spans) == set(symbols), name
        for symbol, span in symbols.items():
            assert span in (spans[symbol], spans[symbol]["rows"]), name
