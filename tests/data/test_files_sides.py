"""Side tables and member lists."""

import io

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from nextbar import InputError
from nextbar.data.files import read_members, read_side_table
from nextbar.data.loaded import Extra

EARNINGS = """ticker,period_end,Reported,EPS,Tone
NA,2023-12-31,2024-02-13,1.5,good
KO,2023-12-31,2024-03-01,0.5,
KO,2023-12-31,2024-02-01,0.25,bad
"""
MEMBERS = "ticker,start_date,end_date\nNA,2020-01-13,\nKO,2019-05-01,2020-02-03\nKO,2020-02-03,\n"


@pytest.fixture
def saved(tmp_path):
    def save(text, name="t.csv"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return save


def written(side):
    return side.rows.to_csv(index=False).splitlines()


def parsed(text, dates):
    return pd.read_csv(io.StringIO(text), keep_default_na=False, na_values=[""], parse_dates=dates)


def test_a_table_with_revisions(saved):
    table = read_side_table(saved(EARNINGS), known="reported")
    assert written(table) == [
        "date,symbol,published,EPS,Tone",
        "2023-12-31,KO,2024-02-01,0.25,bad",
        "2023-12-31,KO,2024-03-01,0.5,",
        "2023-12-31,NA,2024-02-13,1.5,good",
    ]
    assert list(table.rows.dtypes) == ["datetime64[ns]", "str", "datetime64[ns]", "float64", "str"]
    assert (table.notes, table.origin) == ((), "t.csv")


def test_every_form_of_a_table_reads_alike(saved, tmp_path):
    frame = parsed(EARNINGS, [1, 2])
    frame.to_excel(tmp_path / "t.xlsx", startrow=2)
    frame.set_index(["ticker", "period_end"]).to_parquet(tmp_path / "t.parquet")
    (tmp_path / "each").mkdir()
    for symbol, rows in frame.groupby("ticker"):
        rows.drop(columns="ticker").to_csv(tmp_path / "each" / f"{symbol}.csv", index=False)
    german = frame.to_csv(sep=";", decimal=",", date_format="%d.%m.%Y", index=False)
    lines = EARNINGS.splitlines()
    untidy = ["Earnings", "", lines[0], ",,,USD,", lines[1], "", lines[0], *lines[2:], "Total,,,2.25,", "From a vendor"]
    sources = [frame, frame.set_index("Reported"), tmp_path / "t.xlsx", tmp_path / "t.parquet", tmp_path / "each"]
    expected = read_side_table(saved(EARNINGS), known="Reported").rows
    for source in [*sources, saved(german, "de.csv"), saved("\n".join(untidy), "untidy.csv")]:
        assert_frame_equal(read_side_table(source, known="Reported").rows, expected)


@pytest.mark.parametrize(
    ("text", "settings", "rows"),
    [
        ("DATE,OPEN,CLOSE\n2024-03-13,1,2", {}, ["date,OPEN,CLOSE", "2024-03-13,1.0,2.0"]),
        ("DATE,OPEN,CLOSE\n2024-03-13,1,2", {"columns": {"vix": "close"}}, ["date,OPEN,vix", "2024-03-13,1.0,2.0"]),
        (",vix\n2024-03-13,.", {}, ["date,vix", "2024-03-13,"]),
        ("Price,Close,Open\nTicker,^VIX,^VIX\nDate,,\n2024-03-13,1,2", {}, ["date,Close,Open", "2024-03-13,1.0,2.0"]),
        (",Symbol,Sector\n0,DAY,Industrials\n1,NA,Banks", {}, ["symbol,Sector", "DAY,Industrials", "NA,Banks"]),
        ("symbol,date,x\nKO,2024-03-13,1", {"known": "date"}, ["symbol,published,x", "KO,2024-03-13,1.0"]),
        ("symbol,Listed\nKO,1919-09-05", {"columns": {"date": ""}}, ["symbol,Listed", "KO,1919-09-05"]),
        ("```\nsymbol,x\n,in USD\nKO,1\n```", {}, ["symbol,x", "KO,1.0"]),
        ("symbol,x\nA,Caf\u00e9 1\nB,Cafe\u0301\u00a01", {}, ["symbol,x", "A,Café 1", "B,Café 1"]),
        ("symbol,a,b\nKO,010,x", {"extra": Extra(categories=("a",))}, ["symbol,a", "KO,010"]),
    ],
)
def test_shapes_of_table(saved, text, settings, rows):
    assert written(read_side_table(saved(text), **settings)) == rows


def test_a_frame_may_have_its_dates_or_symbols_in_the_index():
    vix = pd.DataFrame({"vix": [1.5]}, pd.to_datetime(["2024-03-13"]))
    assert written(read_side_table(vix)) == ["date,vix", "2024-03-13,1.5"]
    assert written(read_side_table(pd.DataFrame({"sector": ["Banks"]}, ["NA"]))) == ["symbol,sector", "NA,Banks"]


def test_repeats_and_early_publication_are_told(saved):
    table = read_side_table(saved(EARNINGS + "X,2024-03-31,2024-03-01,1,\n" * 2), known="Reported")
    assert len(table.rows) == 4
    assert "dropped 1 duplicate row" in table.notes[0]
    assert "line 6" in table.notes[0]
    assert "came out before" in table.notes[1]
    assert "line 5" in table.notes[1]


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        (EARNINGS, {}, "line 3 and line 4 conflict: both have symbol KO, date 2023-12-31.*`known`"),
        (EARNINGS, {"known": "filed"}, "no column 'filed'.*`known`.*Reported"),
        (EARNINGS.replace("2024-03-01", "soon"), {"known": "Reported"}, "line 3: 'soon' is not a date"),
        ("date,filed,x\n2024-03-13,,1", {"known": "filed"}, "line 2 has no date under 'filed'"),
        (EARNINGS.replace("NA,", ","), {"known": "Reported"}, "line 2 has no symbol"),
        (EARNINGS, {"extra": Extra(numbers=("tone",))}, "line 2: 'good' under 'Tone' is not a number"),
        ("symbol,when,x\nKO,2024-03-13,1", {}, "dates under 'when'.*`columns` to {date: when}"),
        ("date,period,x\n2024-03-13,2023-12-31,1", {}, "dates under 'period'.*`columns`"),
        ("Date,x,,Dates,y\n2024-03-13,1,,2024-03-11,2", {"columns": {"date": "1"}}, "side by side: column 4"),
        ("symbol,year,x\nKO,2023,1", {}, "line 2: '2023' is not a date"),
        ("date,x\n31/12/19,1\n31/12/20,2\n31/12/21,3", {}, "could be.*`date_format`"),
        ("date,x\n2024-03-13,1,5", {}, "line 2 has 3 cells"),
        ("firm,x\nKO,1", {}, "no date or symbol column among firm, x.*`columns`"),
        ("date,x\n", {}, "a header but no rows"),
        ("date,symbol\n2024-03-13,KO", {}, "no column of values"),
    ],
)
def test_bad_tables(saved, text, settings, message):
    with pytest.raises(InputError, match=f"^t.csv: .*{message}"):
        read_side_table(saved(text), **settings)


def test_spellings_that_may_be_slips_are_told(saved):
    symbols, sectors = read_side_table(saved("symbol,sector\nKO,Banks\nko,BANKS")).notes
    assert symbols.endswith("kept apart: KO and ko.")
    assert sectors.endswith("kept apart: Banks and BANKS.")


def test_members(saved):
    spells = ["symbol,first,last", "KO,2019-05-01,2020-02-03", "KO,2020-02-03,", "NA,2020-01-13,"]
    day_first = parsed(MEMBERS, [1, 2]).to_csv(index=False, date_format="%d/%m/%Y")
    for text in (MEMBERS, day_first, MEMBERS.replace(",\n", "\n"), MEMBERS.replace(",\n", ",9999-12-31\n")):
        assert written(read_members(saved(text))) == spells
    assert written(read_members(parsed(MEMBERS, [1, 2]))) == spells
    assert written(read_members(pd.DataFrame({"symbol": ["A"], "first": "2020-01-13", "last": None})))[1:] == [
        "A,2020-01-13,"
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MEMBERS + "KO,2019-06-03,2019-07-01", "two memberships of KO overlap, in line 3 and line 5. End the earlier"),
        (MEMBERS + "NA,2021-06-03,", "two memberships of NA overlap, in line 2 and line 5"),
        (MEMBERS + "X,2021-06-03,2020-06-03", "line 5: the membership of X ends on 2020-06-03, before it starts"),
        (MEMBERS + "X,,2020-06-03", "line 5 has no date under 'start_date'"),
        (MEMBERS + "X,,", "line 5 has no date"),
        (MEMBERS + "X,2021-06-03,2022-02-30", "line 5: '2022-02-30' is not a date"),
        ("symbol,first,gone\nKO,2020-01-13,", "no last column among symbol, first, gone. Head its columns"),
    ],
)
def test_bad_members(saved, text, message):
    with pytest.raises(InputError, match=f"^t.csv: {message}"):
        read_members(saved(text))


def test_real_tables_read_as_pandas_reads_them(shared_data):
    folder = shared_data / "context"
    for name, read in (("vix", read_side_table), ("sectors", read_side_table), ("sp500_members", read_members)):
        side = read(folder / f"{name}.csv")
        plain = pd.read_csv(folder / f"{name}.csv").to_csv(index=False).splitlines()
        assert sorted(written(side)[1:]) == sorted(plain[1:])
        assert side.notes == ()
