"""Layouts: vendors' headers, table shapes, workbooks and Parquet."""

import json
from datetime import datetime

import openpyxl
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import nextbar
from nextbar.data.files import load_files

DAYS = pd.to_datetime(["2024-03-13", "2024-03-14"]).as_unit("ns")
BARS = pd.DataFrame(
    {
        "date": DAYS,
        "symbol": "X",
        "open": [10.5, 11.25],
        "high": [12.5, 13.5],
        "low": [9.5, 10.75],
        "close": [11.5, 12.25],
        "volume": [1500.0, 2500000.0],
    }
)
PANEL = pd.concat([BARS.assign(symbol="LOW", close=[11.0, 12.0]), BARS.assign(symbol="NA")], ignore_index=True)
CLEAN = [
    "Date,Open,High,Low,Close,Volume",
    "2024-03-13,10.5,12.5,9.5,11.5,1500",
    "2024-03-14,11.25,13.5,10.75,12.25,2500000",
]


def load(folder, text, **settings):
    (folder / "X.csv").write_bytes(text.encode())
    return load_files([folder / "X.csv"], **settings)


def save_workbook(path, sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_every_real_export_reads_to_its_expected_values(shared_data):
    folder = shared_data / "exports"
    expected = json.loads((folder / "expected.json").read_text())
    assert set(expected) == {path.name for path in folder.iterdir()} - {"expected.json"}
    for name, symbols in expected.items():
        found = {
            symbol if "*" not in symbols else "*": {
                "rows_with_close": len(bars),
                "first_date": f"{bars['date'].iloc[0]:%Y-%m-%d}",
                "last_date": f"{bars['date'].iloc[-1]:%Y-%m-%d}",
                "first_close": bars["close"].iloc[0],
                "last_close": bars["close"].iloc[-1],
            }
            for symbol, bars in load_files([folder / name]).bars.groupby("symbol")
        }
        assert found == symbols, name


VENDORS = {
    "nasdaq": "Date,Close/Last,Volume,Open,High,Low\n03/14/2024,$12.25,2500000,$11.25,$13.50,$10.75\n"
    "03/13/2024,$11.50,1500,$10.50,$12.50,$9.50",
    "stooq": "<TICKER>,<PER>,<DATE>,<TIME>,<OPEN>,<HIGH>,<LOW>,<CLOSE>,<VOL>,<OPENINT>\n"
    "X,D,20240313,000000,10.5,12.5,9.5,11.5,1500,0\nX,D,20240314,000000,11.25,13.5,10.75,12.25,2500000,0",
    "stooq in Polish": "\n".join(["Data,Otwarcie,Najwyzszy,Najnizszy,Zamkniecie,Wolumen", *CLEAN[1:]]),
    "metatrader 4": "2024.03.13,00:00,10.5,12.5,9.5,11.5,1500\n2024.03.14,00:00,11.25,13.5,10.75,12.25,2500000",
    "metatrader 5": "<DATE>\t<OPEN>\t<HIGH>\t<LOW>\t<CLOSE>\t<TICKVOL>\t<VOL>\t<SPREAD>\n"
    "2024.03.13\t10.5\t12.5\t9.5\t11.5\t1500\t0\t2\n2024.03.14\t11.25\t13.5\t10.75\t12.25\t2500000\t0\t2",
    "tradingview": "time,open,high,low,close,Plot,Plot,Volume,Volume MA\n1710336600,10.5,12.5,9.5,11.5,NaN,1,1500,NaN\n"
    "1710423000,11.25,13.5,10.75,12.25,NaN,1,2500000,NaN",
    "binance, in ms and then µs": "1710288000000,10.5,12.5,9.5,11.5,1500,1710374399999,7,7,7,7,0\n"
    "1710374400000000,11.25,13.5,10.75,12.25,2500000,1710460799999999,7,7,7,7,0",
    "binance with a header": "open_time,open,high,low,close,volume,close_time,quote_volume\n"
    "1710288000000,10.5,12.5,9.5,11.5,1500,1710374399999,7\n1710374400000,11.25,13.5,10.75,12.25,2500000,1710460799999,7",
    "alpha vantage": "\n".join(["date,1. open,2. high,3. low,4. close,5. volume", *CLEAN[1:]]),
    "nse": '"Date ","series ","OPEN ","HIGH ","LOW ","PREV. CLOSE ","ltp ","close ","VOLUME ","VALUE "\n'
    '"14-Mar-2024","EQ","11.25","13.50","10.75","11.50","12.20","12.25","25,00,000","3,06,25,000.00"\n'
    '"13-Mar-2024","EQ","10.50","12.50","9.50","10.00","11.45","11.50","1,500","17,250.00"',
    "nse bhavcopy": "SYMBOL,SERIES,OPEN,HIGH,LOW,CLOSE,LAST,TOTTRDQTY,TIMESTAMP,\n"
    "X,EQ,10.5,12.5,9.5,11.5,11.4,1500,13-MAR-2024,\nX,EQ,11.25,13.5,10.75,12.25,12.2,2500000,14-MAR-2024,",
    "kaggle": f"{CLEAN[0].lower()},Name\n{CLEAN[1]},X\n{CLEAN[2]},X",
    "an index column": f",{CLEAN[0]}\n0,{CLEAN[1]}\n1,{CLEAN[2]}",
    "an unnamed date column": "\n".join([CLEAN[0].removeprefix("Date"), *CLEAN[1:]]),
    "units in the header": "\n".join(["Date,Open (USD),High (USD),Low (USD),Close (USD),Volume", *CLEAN[1:]]),
    "one-letter names": "\n".join(["date,o,h,l,c,v", *CLEAN[1:]]),
    "capitals": "\n".join(CLEAN).upper().replace("VOLUME", "VOL"),
    "aligned with spaces": "\n".join(line.replace(",", "   ") for line in CLEAN),
    "old Mac line ends": "\r".join(CLEAN),
    "spaces before quotes": "\n".join(CLEAN).replace(",", ", ").replace("2500000", '"2,500,000"'),
    "commas after rows only": "\n".join([CLEAN[0], CLEAN[1] + ",", CLEAN[2] + ","]),
    "a dividend row": "\n".join([*CLEAN, "2024-03-14,0.48 Dividend"]),
    "blank lines": "\n".join(["", CLEAN[0], "", CLEAN[1], "   ", ",,,,,", CLEAN[2], "", ""]),
}


@pytest.mark.parametrize("vendor", VENDORS)
def test_layouts_read_like_the_clean_file(tmp_path, vendor):
    assert_frame_equal(load(tmp_path, VENDORS[vendor]).bars, BARS)


@pytest.mark.parametrize(
    "header",
    [
        "Datum,Zuletzt,Eröffn.,Hoch,Tief,Vol.,+/- %",
        "Fecha,Último,Apertura,Máximo,Mínimo,Vol.,% var.",
        "Date,Dernier,Ouv.,Plus Haut,Plus Bas,Vol.,Variation %",
        "Data,Ultimo,Apertura,Massimo,Minimo,Vol.,Var. %",
        "Data,Último,Abertura,Máxima,Mínima,Vol.,Var%",
        "Tarih,Şimdi,Açılış,Yüksek,Düşük,Hac.,Fark %",
        "Дата,Цена,Откр.,Макс.,Мин.,Объём,Изм. %",
        "日期,收盘,开盘,高,低,交易量,涨跌幅",
        "日付け,終値,始値,高値,安値,出来高,変化率 %",
        "날짜,종가,시가,고가,저가,거래량,변동 %",
    ],
)
def test_investing_com_in_its_languages(tmp_path, header):
    rows = '"14.03.2024","12,25","11,25","13,50","10,75","2,50M","6,52%"\n'
    rows += '"13.03.2024","11,50","10,50","12,50","9,50","1,50K",""'
    assert_frame_equal(load(tmp_path, f"\ufeff{header}\n{rows}").bars, BARS)


def test_tiingo_keeps_raw_prices_beside_the_adjusted_close(tmp_path):
    text = "date,close,open,adjClose,adjOpen,divCash,splitFactor\n2024-03-13T00:00:00.000Z,10,9,5,4.5,0.2,1.0"
    row = load(tmp_path, text).bars.iloc[0].tolist()
    assert row == [DAYS[0], "X", 9, 10, 5, 0.2, 1]


def test_titles_units_repeated_headers_and_footers_are_skipped_and_told(tmp_path):
    lines = ["My export", "From,2024-03-13", CLEAN[0], ",USD,USD,USD,USD,shares", CLEAN[1], CLEAN[0], CLEAN[2]]
    loaded = load(tmp_path, "\n".join([*lines, "Total,21.75,26,20.25,23.75,2501500", "Downloaded on 15 March"]))
    assert_frame_equal(loaded.bars, BARS)
    assert loaded.notes == (
        "X.csv: skipped 2 rows above the table, starting with 'My export'.",
        "X.csv: skipped 4 rows with no date, starting with line 4: 'USD'.",
    )


def test_a_lone_column_is_a_symbol_only_if_it_is_headed_like_one(tmp_path):
    assert load(tmp_path, "Date,SP500\n2024-03-13,1.5").bars["symbol"].tolist() == ["SP500"]
    loaded = load(tmp_path, "Date,Value\n2024-03-13,1.5")
    assert loaded.bars["symbol"].tolist() == ["X"]
    assert loaded.notes == ("X.csv: took 'Value' for the close.",)


def test_a_clean_file_needs_no_note(tmp_path):
    assert load(tmp_path, "\n".join(CLEAN)).notes == ()


def test_stated_columns_by_name_or_number(tmp_path):
    text = "When,Close,Fix,Volume\n2024-03-13,1,11.5,lots\n2024-03-14,2,12.25,few"
    expected = BARS[["date", "symbol", "close"]]
    assert_frame_equal(load(tmp_path, text, columns={"date": "when", "close": "Fix", "volume": ""}).bars, expected)
    headerless = text.split("\n", 1)[1]
    assert_frame_equal(load(tmp_path, headerless, columns={"date": "1", "close": "3"}).bars, expected)


def test_an_adjusted_close_stands_in_only_where_there_is_no_raw_price(tmp_path):
    loaded = load(tmp_path, "Date,Adj Close\n2024-03-13,11.5")
    assert loaded.bars["close"].tolist() == [11.5]
    assert "serves as the close" in loaded.notes[0]
    with pytest.raises(nextbar.InputError, match="no close column"):
        load(tmp_path, "Date,Open,Adj Close\n2024-03-13,20,11.5")


@pytest.mark.parametrize(
    "symbols",
    [
        ["0700", "0700.HK", "BRK-B", "EURUSD=X", "NA", "^GSPC"],
        ["C", "DATA", "HD", "LOW", "OPEN", "V"],
        ["LOW", "V"],
        ["C", "O"],
        ["aapl", "low"],
        ["Apple", "Coca Cola"],
    ],
)
def test_wide_closes_keep_their_symbols(tmp_path, symbols):
    prices = [f"{at + 1}0.5" for at in range(len(symbols))]
    rows = [["Date", *symbols], ["2024-03-13", "", *prices[1:]], ["2024-03-14", *prices]]
    loaded = load(tmp_path, "\n".join(map(",".join, rows)))
    assert loaded.bars.groupby("symbol")["close"].last().to_dict() == dict(
        zip(symbols, map(float, prices), strict=True)
    )
    assert f"dropped 1 row with no close: {symbols[0]} (1)." in loaded.notes[1]


def yfinance_table(by_ticker, names=("Price", "Ticker"), bars=PANEL):
    table = bars.rename(columns=str.title).pivot(index="Date", columns="Symbol").rename_axis(columns=names)
    return table.swaplevel(axis=1).sort_index(axis=1) if by_ticker else table


@pytest.mark.parametrize("writer", ["csv", "xlsx", "parquet"])
@pytest.mark.parametrize("by_ticker", [False, True])
@pytest.mark.parametrize("names", [("Price", "Ticker"), (None, None)])
@pytest.mark.parametrize("bars", [PANEL, BARS.assign(symbol="KO")], ids=["two", "one"])
def test_yfinance_tables(tmp_path, writer, by_ticker, names, bars):
    path = tmp_path / f"download.{writer}"
    getattr(yfinance_table(by_ticker, names, bars), "to_excel" if writer == "xlsx" else f"to_{writer}")(path)
    loaded = load_files([path])
    assert_frame_equal(loaded.bars, bars)
    assert loaded.notes == ()


def test_yfinance_table_with_its_index_reset(tmp_path):
    for index in (True, False):
        assert_frame_equal(load(tmp_path, yfinance_table(False).reset_index().to_csv(index=index)).bars, PANEL)


@pytest.mark.parametrize("form", ["{0}_{1}", "{1}.{0}", "('{0}', '{1}')"])
def test_flattened_headers(tmp_path, form):
    table = yfinance_table(False)
    table.columns = [form.format(*column) for column in table.columns]
    assert_frame_equal(load(tmp_path, table.to_csv()).bars, PANEL)


def test_parquet_long_indexed_wide_and_partitioned(tmp_path):
    PANEL.set_index(["symbol", "date"]).to_parquet(tmp_path / "long.parquet")
    PANEL.pivot(index="date", columns="symbol", values="close").to_parquet(tmp_path / "wide.parquet")
    PANEL.to_parquet(tmp_path / "parts", partition_cols=["symbol"])
    assert_frame_equal(load_files([tmp_path / "long.parquet"]).bars, PANEL)
    assert_frame_equal(load_files([tmp_path / "wide.parquet"]).bars, PANEL[["date", "symbol", "close"]])
    assert_frame_equal(load_files([tmp_path / "parts"]).bars, PANEL)


def test_workbook_with_a_sheet_per_symbol_notes_and_a_bad_sheet(tmp_path):
    def rows(close):
        return [["Date", "Close"], [datetime(2024, 3, 13), close]]

    notes = [["Prepared for the desk"], ["Date", datetime(2024, 3, 15)], ["Price", "in dollars"], ["Rows", 2]]
    sheets = {"Notes": notes, "0700.HK": rows(1.234), "NA": rows("2,5"), "KO": rows("soon"), "Sheet3": []}
    loaded = load_files([save_workbook(tmp_path / "book.xlsx", sheets)])
    assert loaded.bars[["symbol", "close"]].to_numpy().tolist() == [["0700.HK", 1.234], ["NA", 2.5]]
    assert [each.symbol for each in loaded.excluded] == ["KO"]
    assert "book.xlsx, sheet KO: row 2: 'soon' under 'Close' is not a number" in loaded.excluded[0].reason
    assert "book.xlsx: skipped sheets with no table of prices: Notes." in loaded.notes


def test_workbook_with_one_table_takes_the_files_name(tmp_path):
    table = [[], [None, "Date", "Close"], [None, datetime(2024, 3, 13), 11.5], [None, "2024-03-14", "12.25"]]
    path = save_workbook(tmp_path / "X.xlsx", {"About": [["Prices"]], "Data": table})
    assert_frame_equal(load_files([path]).bars, BARS[["date", "symbol", "close"]])


def test_workbook_symbol_keeps_the_zeros_that_it_shows(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Date", "Ticker", "Close"])
    book.active.append([datetime(2024, 3, 13), 700, 11.5])
    book.active["B2"].number_format = "0000"
    book.save(tmp_path / "book.xlsx")
    assert load_files([tmp_path / "book.xlsx"]).bars["symbol"].tolist() == ["0700"]


def test_wide_closes_beside_remarks_and_under_an_unnamed_date(tmp_path):
    loaded = load(tmp_path, ",DAY,KO,Remarks\n2024-03-13,1.5,2.5,checked")
    assert loaded.bars["symbol"].tolist() == ["DAY", "KO"]
    assert loaded.notes[1].endswith("not one symbol's prices: Remarks.")
