"""Vendors' ordinary tables: months for dates, fiscal labels, several series of a symbol, and permanent numbers."""

import io

import pandas as pd
import pytest

import nextbar
from nextbar import InputError
from nextbar.data.files import as_bars, load_files, read_side_table


@pytest.fixture
def saved(tmp_path):
    def save(text, name="t.csv"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return save


def written(rows):
    return rows.to_csv(index=False, float_format="%g").splitlines()


def closes(bars):
    return bars.groupby("symbol")["close"].agg(list).to_dict()


@pytest.mark.parametrize(
    "months",
    ["202401 202402", "2024-01 2024-02", "2024M1 2024M2", "01/2024 02/2024", "Jan-2024 Feb-2024", "2024/1 2024/2"],
)
def test_a_month_is_dated_by_its_last_day(saved, months):
    first, second = months.split()
    table = read_side_table(saved(f"month,x\n{first},1\n{second},2"))
    assert written(table.rows) == ["date,x", "2024-01-31,1", "2024-02-29,2"]
    assert f"each was read as its last day: {first} as 2024-01-31" in table.notes[0]
    bars = load_files([saved(f"date,close\n{first},1\n{second},2")]).bars
    assert bars["date"].tolist() == table.rows["date"].tolist()


def test_months_may_be_numbers_in_a_frame():
    frame = pd.DataFrame({"permno": 10001, "yyyymm": [202401, 202402], "close": 1.0})
    assert written(as_bars(frame).bars)[1:] == ["2024-01-31,10001,1", "2024-02-29,10001,1"]


@pytest.mark.parametrize("days", ["200110 200113", "190101 190201 190301"])
def test_days_of_six_digits_do_not_pass_for_months(saved, days):
    file = saved("date,close\n" + "".join(f"{day},1\n" for day in days.split()))
    with pytest.raises(InputError, match="'%y%m%d'"):
        load_files([file])
    assert load_files([file], date_format="%y%m%d").bars["date"].dt.strftime("%y%m%d").tolist() == days.split()


@pytest.mark.parametrize("later", ["  2020,  9.00", "202001,  9.00"], ids=["years", "months again"])
def test_a_factor_file_gives_its_first_table(saved, later):
    remarks = "It holds one factor, built from six portfolios, each month.\nMissing data are -99.99 or -999.\n\n"
    months = ",Mom   \n202001,  1.10\n202002,-99.99\n202003,  -999\n202004, -2.00\n"
    table = read_side_table(saved(f"{remarks}{months}\nAnother table:\n\n,Mom\n{later}\n\nCopyright 2020 A. Library\n"))
    assert written(table.rows) == ["date,Mom", "2020-01-31,1.1", "2020-02-29,", "2020-03-31,", "2020-04-30,-2"]
    notes = " ".join(table.notes)
    assert "only its first table, which ends in line 8" in notes and "2 cells of -99.99 or -999 as missing" in notes


def test_a_repeated_header_ends_no_table_and_other_tables_keep_a_value_of_minus_999(saved):
    assert len(read_side_table(saved(",x\n202001,1\n\n,x\n202002,2")).rows) == 2
    assert read_side_table(saved("date,x\n202001,-999")).rows["x"].tolist() == [-999]


@pytest.mark.parametrize(
    ("text", "settings", "rows"),
    [
        ("symbol,Year,Month,Day,x\nKO,2023,2,14,1", {}, ["date,symbol,x", "2023-02-14,KO,1"]),
        ("Year,Month,x\n2023,Feb,1\nYear,Month,x\n2023,Mar,2", {}, ["date,x", "2023-02-28,1", "2023-03-31,2"]),
        ("date,Year,Month,x\n2023-02-14,2023,2,1", {}, ["date,Year,Month,x", "2023-02-14,2023,2,1"]),
        ("date,month,x\n2023-02-14,2023-01,1", {}, ["date,month,x", "2023-02-14,2023-01,1"]),
        (
            "Ticker,Fiscal Period,Report Date,Out,x\nKO,Q4,2022-12-31,2023-02-14,1",
            {"known": "Out"},
            ["date,symbol,published,Fiscal Period,x", "2022-12-31,KO,2023-02-14,Q4,1"],
        ),
        (
            "Ticker,Fiscal Quarter,Out,x\nKO,2022Q4,2023-02-14,1",
            {"known": "Out"},
            ["symbol,published,Fiscal Quarter,x", "KO,2023-02-14,2022Q4,1"],
        ),
    ],
)
def test_dates_beside_the_labels_of_periods(saved, text, settings, rows):
    for source in (saved(text), pd.read_csv(io.StringIO(text))):
        assert written(read_side_table(source, **settings).rows) == rows


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("symbol,quarter,x\nKO,2023Q1,1", "'2023Q1' is not a date. It names a period, but not the day on which"),
        ("symbol,Fiscal Period,Report Date,x\nKO,Q1,2023-03-31,1", "dates under 'Report Date'.*{date: Report Date}"),
        ("symbol,start,end,sector\nKO,2020-01-13,2023-03-31,Food", "dates under 'start'"),
        ("symbol,Year,Month,Day,x\nKO,2023,2,30,1", "line 2: '2023-2-30' is not a date"),
    ],
)
def test_a_table_with_no_usable_date_is_told_the_cause(saved, text, message):
    with pytest.raises(InputError, match=message):
        read_side_table(saved(text))


def test_a_quarter_is_kept_and_the_year_to_date_is_not(saved):
    table = read_side_table(
        saved(
            "ticker,start,end,val,filed\nKO,2022-01-01,2022-06-30,7,2022-07-27\nKO,2022-04-01,2022-06-30,4,2022-07-27\n"
            "KO,2022-01-01,2022-12-31,15,2023-02-21\nKO,2023-01-01,2023-03-31,5,2023-04-26"
        ),
        known="filed",
    )
    assert table.rows["val"].tolist() == [4, 5]
    assert "periods of about 91 days, and dropped 2 rows" in table.notes[0]


def test_a_row_with_no_publication_date_is_dropped_with_a_note(saved):
    text = "tic,datadate,rdq,eps\nKO,20220331,20220425,1\nKO,20220630,,2\nKO,20220930,20221025,3"
    for source in (saved(text), pd.read_csv(io.StringIO(text))):
        table = read_side_table(source, known="rdq")
        assert table.rows["eps"].tolist() == [1, 3]
        assert "dropped 1 row with no date under 'rdq'" in table.notes[0]


CRSP = "TICKER,PERMNO,date,PRC\nAB,1,2024-03-13,5\nCD,1,2024-03-14,6\nAB,2,2024-03-14,9"


def test_a_permanent_number_wins_over_a_ticker(saved):
    for loaded in (load_files([saved(CRSP)]), as_bars(pd.read_csv(io.StringIO(CRSP)))):
        assert closes(loaded.bars) == {"1": [5, 6], "2": [9]}
        assert "took the symbols from 'PERMNO'" in loaded.notes[0]
    chosen = load_files([saved(CRSP)], columns={"symbol": "TICKER"})
    named = load_files([saved(CRSP.replace("TICKER", "symbol"))])
    for loaded in (chosen, named):
        assert closes(loaded.bars) == {"AB": [5, 9], "CD": [6]}
        assert "PERMNO" not in " ".join(loaded.notes)


BHAVCOPY = "SYMBOL,SERIES,CLOSE,TIMESTAMP\nSBIN,EQ,700,13-MAR-2024\nSBIN,N5,10500,13-MAR-2024\nTINY,BE,4,13-MAR-2024"


def test_series_that_collide_name_the_setting_that_parts_them(saved):
    [note] = load_files([saved(BHAVCOPY)]).notes
    assert note.startswith("Rows of SBIN share a date and differ.") and "--where SERIES=EQ" in note
    with pytest.warns(nextbar.DataWarning, match="kept the rows where 'SERIES' is eq or BE, and left out 1 other"):
        assert closes(nextbar.read_bars(saved(BHAVCOPY), where={"series": ["eq", "BE"]})) == {
            "SBIN": [700],
            "TINY": [4],
        }
    table = saved("ticker,dimension,date,eps\nKO,ARQ,2023-12-31,1\nKO,ARY,2023-12-31,4")
    with pytest.raises(InputError, match=r"`where` to {dimension: ARQ}"):
        read_side_table(table)
    assert read_side_table(table, where={"dimension": "ARQ"}).rows["eps"].tolist() == [1]


def test_rows_are_picked_by_codes_in_every_format_before_their_cells_are_read(saved, tmp_path):
    frame = pd.DataFrame({"date": "2024-03-13", "symbol": list("ABCD"), "close": ["1", "2", "bad", "4"]})
    frame = frame.assign(shrcd=[10, 11, None, 10], exchcd=[1, 1, 1, 3])
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_excel(tmp_path / "t.xlsx", index=False)
    where = {"shrcd": [10, 11], "exchcd": 1}
    for file in (saved(frame.to_csv(index=False)), tmp_path / "t.parquet", tmp_path / "t.xlsx"):
        assert closes(load_files([file], where=where).bars) == {"A": [1], "B": [2]}
    assert closes(as_bars(frame, where=where).bars) == {"A": [1], "B": [2]}


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"SERIES": "XX"}, "no row where 'SERIES' is XX. Correct `where`: that column has EQ, N5, BE"),
        ({"KIND": "EQ"}, "no column 'KIND' to pick rows by. Correct `where`"),
        ({"SERIES": []}, "where must map headers to values"),
        ("SERIES=EQ", "where must map headers to values"),
    ],
)
def test_a_bad_condition(saved, where, message):
    with pytest.raises(InputError, match=message):
        nextbar.read_bars(saved(BHAVCOPY), where=where)


@pytest.mark.parametrize(
    ("text", "symbol"),
    [
        (",v,vw,o,c,h,l,t,n\n0,50,2.5,2,3,4,1,1710302400000,7", "t"),
        ("c,h,l,n,o,t,v,vw\n3,4,1,7,2,2024-03-13T04:00:00Z,50,2.5", "t"),
        ("T,v,vw,o,c,h,l,t,n\nKO,50,2.5,2,3,4,1,1710302400000,7", "KO"),
    ],
)
def test_headers_of_one_letter(saved, text, symbol):
    loaded = load_files([saved(text)])
    assert written(loaded.bars) == ["date,symbol,open,high,low,close,volume", f"2024-03-13,{symbol},2,4,1,3,50"]


def test_tickers_of_one_letter_stay_tickers(saved):
    assert list(closes(load_files([saved("Date,C,H,L,O,T\n2024-03-13,1,20,3,40,5")]).bars)) == list("CHLOT")


def test_a_fixed_width_file_is_told_so_and_aligned_columns_are_still_read(saved):
    with pytest.raises(InputError, match="fixed-width files are not read"):
        load_files([saved(f"0120240313ABCD3    ABCD SA   {'0000000001050' * 4}\n" * 3, "t.txt")])
    assert closes(load_files([saved("date       close\n2024-03-13  1.50\n", "t.txt")]).bars) == {"t": [1.5]}


@pytest.mark.parametrize(
    "text",
    [
        "amount,grade,defaulted\n5000,A,0\n1200,C,1",
        "id,issued,amount,defaulted\n1,2024-03-13,5000,0\n2,2024-03-13,1200,1",
        "date,name,amount,fraud\n2024-03-13,Ann,50,0\n2024-03-14,Bo,12,1",
    ],
)
def test_a_table_of_loans_is_told_what_nextbar_is_not_for(saved, text):
    with pytest.raises(InputError, match="not for other tables, such as those of loans"):
        load_files([saved(text)])
    with pytest.raises(InputError, match="not for other tables, such as those of loans"):
        as_bars(pd.read_csv(io.StringIO(text)))


@pytest.mark.parametrize(
    ("name", "known", "column", "values"),
    [
        ("quarter_and_ytd", "filed", "val", {"2019-03-31": 10, "2019-06-30": 12}),
        ("blank_publication", "rdq", "eps", {"2019-03-31": 1.0, "2019-09-30": 1.2}),
        ("fiscal_period_label", "Publish Date", "Revenue", {"2019-03-31": 100, "2019-06-30": 120}),
        ("year_month_day", None, "eps", {"2019-05-02": 1.5, "2019-08-01": 1.7}),
        ("yyyymm_factors", None, "Alpha", {"2019-01-31": 1.1, "2019-02-28": -0.5, "2019-03-31": 2.0}),
        ("yyyymm_factors", None, "Beta", {"2019-01-31": -0.2, "2019-03-31": 0.3}),
    ],
)
def test_shared_tables(shared_data, name, known, column, values):
    rows = read_side_table(shared_data / "traps" / f"{name}.csv", known=known).rows
    assert rows.set_index(rows["date"].dt.strftime("%F"))[column].dropna().to_dict() == values


def test_shared_bars(shared_data):
    traps = shared_data / "traps"
    assert closes(load_files([traps / "permno_rename.csv"]).bars) == {"70001": [50, 51, 52, 53], "70002": [60, 61]}
    assert "--where SERIES=EQ" in " ".join(load_files([traps / "two_series"]).notes)
    assert closes(load_files([traps / "two_series"], where={"SERIES": "EQ"}).bars)["ZEDBANK"] == [300, 303]
    for name in ("letters_unix.csv", "letters_iso.csv"):
        bars = load_files([traps / name]).bars[["date", "open", "close", "volume"]]
        assert written(bars)[1:] == ["2023-01-09,10,10.2,100", "2023-01-10,10.2,10.4,120"]
    with pytest.raises(InputError, match="fixed-width files are not read"):
        load_files([traps / "fixed_width.txt"])
