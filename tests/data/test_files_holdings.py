"""Holdings as brokers export them."""

import pandas as pd
import pytest

from nextbar import InputError
from nextbar.data.files import read_holdings
from nextbar.live.holdings import match_holdings

POSITIONS = "Account,Symbol,Shares,Value,\nA,ZED,10,55,\n"
TRADES = "Account,Trade Date,Type,Symbol,Shares,\nA,03/15/2021,Sell,YAK,-40,\n"
STATEMENT = (
    "Statement,Header,Field,Value\n"
    + "Statement,Data,Title,Example\n" * 150
    + "Open Positions,Header,Currency,Symbol,Quantity\nOpen Positions,Data,USD,ZED,100\n"
    "Open Positions,Total,USD,,\nOpen Positions,Header,Currency,Symbol,Quantity\nOpen Positions,Data,EUR,YAK,-25\n"
    "Cash Report,Header,Currency,Total\nCash Report,Data,USD,5\n"
    "Transfers,Header,Symbol,Qty\nTransfers,Data,WOK,-40\n"
)


@pytest.fixture
def read(tmp_path):
    def save_and_read(text, **settings):
        (tmp_path / "t.csv").write_text(text, encoding=settings.get("encoding", "utf-8"))
        return read_holdings(tmp_path / "t.csv", **settings)

    return save_and_read


def shares(held):
    return dict(held.rows.to_numpy().tolist())


@pytest.mark.parametrize(
    ("text", "expected", "note"),
    [
        ("symbol,shares\n", {}, None),
        (
            'Symbol,Name,Quantity\nNA,A bank,"1,200.5"\n0700,Tencent,(30)\nTotal,,1',
            {"NA": 1200.5, "0700": -30},
            "'Total'",
        ),
        ("Symbol,Side,Qty\nZED,Long,100\nYAK,Short,25\nWOK,short,-5\n", {"ZED": 100, "YAK": -25, "WOK": -5}, None),
        (f"{POSITIONS}\n\n{TRADES}", {"ZED": 10}, "table at line 5 seems to list trades"),
        (f"{TRADES}\n{POSITIONS}", {"ZED": 10}, "table at line 1 seems to list trades"),
        (f"{POSITIONS}\nSecond account\n{POSITIONS.replace('ZED', 'YAK')}", {"ZED": 10, "YAK": 10}, "'Second account'"),
        (STATEMENT, {"ZED": 100, "YAK": -25}, "its title is 'Transfers'"),
        ("Symbol,Qty,Price\nCash & Sweep,--,--\nZED,5,1\nUSD Cash,900,1\nAccount Total,--\n", {"ZED": 5}, "3 rows"),
        ("Symbol,Name,Qty\nMMKT**,SWEEP FUND,\nCASH,A bank,3\nTOTAL,A haulier,4\n", {"CASH": 3, "TOTAL": 4}, "MMKT"),
        ("Symbol,Kind,Qty,Unit\nZED,Stock,5,Shares\nBUY,Stock,6,Shares\n", {"ZED": 5, "BUY": 6}, None),
        ('Symbol,Name,Qty\nZED,"Two\nlines",5\n\nYAK,,6\n', {"ZED": 5, "YAK": 6}, None),
        ("symbol,shares\nZED,12.345\nYAK,5", {"ZED": 12.345, "YAK": 5}, "Pass --decimal ','."),
        ("Produit,Ticker/ISIN,Quantité\nCASH (EUR),,\nZED SA,XX0000000001,5\n", {"XX0000000001": 5}, "ISINs"),
    ],
)
def test_positions_are_read_and_the_rest_is_named(read, text, expected, note):
    held = read(text)
    assert shares(held) == expected
    assert note in " ".join(held.notes) if note else not held.notes


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("symbol,shares\nKO,1\nKO,1", "KO is in both line 2 and line 3"),
        ("symbol,shares\nKO,ten", "line 2: 'ten' under 'shares' is not a number"),
        ("symbol,shares\nA,1\nKO,", "line 3 has no number of shares for KO"),
        ("symbol,shares\nKO,1,200", "line 2 has 3 cells"),
        ("symbol,shares,price\nA,1,1\nKO,1", "line 3 has 2 cells"),
        ("symbol,shares,\nKO,1,200", "line 2 has 3 cells"),
        ("symbol,shares\n,5", "line 2 has no symbol"),
        ('symbol,shares,name\nA,1,"B\nKO,1,C\n', "line 2 cannot be read as CSV"),
        ("symbol;shares\nKO;1.500\n", "line 2: '1.500' could have decimals or thousands.*--decimal"),
        ("a,b\n1,2\n", "no row heads both a symbol and a shares column. It has a, b. Pass --column"),
        ("symbol,side,shares,price,weight,held,target\n", "it lists nextbar's orders"),
        (TRADES, "the table at line 1 seems to list trades, since it has the column 'Trade Date'"),
        ("Symbol,Action,Qty\nZED,Sell,5\n", "the table at line 1 seems to list trades, since it has the word 'sell'"),
        (f"{POSITIONS}\nSymbol,Qty\nYAK,4\n", "the tables at line 1 and line 4 could both be the positions"),
        ("Symbol,Side,Qty\nZED,Long,-5\n", "line 2 has -5 shares of ZED on the side 'Long'"),
        ("Symbol,Side,Qty\nZED,Vente,5\n", "line 2 has 5 shares of ZED on the side 'Vente'"),
        ("Symbol,Term,Qty\nZED,Short,5\n", "line 2 says Short in column 2.*--column side=2"),
    ],
)
def test_what_could_be_misread_is_refused(read, text, message):
    with pytest.raises(InputError, match=f"^t.csv: {message}"):
        read(text)


def test_settings_settle_what_was_refused(read):
    for side, expected in (("2", -5), ("Term", -5), ("", 5)):
        assert shares(read("Symbol,Term,Qty\nZED,Short,5\n", columns={"side": side})) == {"ZED": expected}
    assert shares(read("Symbol,Trade Date,Qty\nZED,2021-03-15,5\n", columns={"shares": "Qty"})) == {"ZED": 5}
    for columns in ({"symbol": "Wert", "shares": "Größe"}, {"symbol": "1", "shares": "2"}):
        held = read("Depot\nWert;Größe\nZED;1.500\n", columns=columns, decimal=",", encoding="cp1252")
        assert shares(held) == {"ZED": 1500}
    with pytest.raises(InputError, match="Put the field first"):
        read(POSITIONS, columns={"Qty": "shares"})


def test_workbooks_and_parquet_keep_their_numbers(tmp_path):
    positions = pd.DataFrame({"Symbol": ["0700", "Cash", "YAK"], "Side": ["Long", None, "Short"], "Qty": [1.234, 9, 5]})
    positions.to_parquet(tmp_path / "t.parquet")
    with pd.ExcelWriter(tmp_path / "t.xlsx") as workbook:
        positions.assign(Side="Sell").to_excel(workbook, sheet_name="Activity", index=False)
        positions.to_excel(workbook, sheet_name="Positions", index=False, startrow=2)
    for name in ("t.parquet", "t.xlsx"):
        assert shares(held := read_holdings(tmp_path / name)) == {"0700": 1.234, "YAK": -5}
    assert "skipped sheets with no positions: Activity" in held.notes[-1]


def test_a_ticker_takes_the_studys_suffix_and_the_user_is_told(read):
    study = pd.Index(["ZED.NS", "0700.HK", "BTC-USD", "BRK-B", "BF.B", "INFY", "INFY.NS"])
    held = match_holdings(read("symbol,shares\nzed,1\n700,2\nBTC,3\nBRK.B,4\nBF,5\nINFY,6\nZED.BO,7\n"), study)
    assert held.shares == {"ZED.NS": 1, "0700.HK": 2, "BTC-USD": 3, "BRK-B": 4, "BF": 5, "INFY": 6, "ZED.BO": 7}
    assert "zed as ZED.NS, 700 as 0700.HK, BTC as BTC-USD" in held.notes[-1]
    assert held.rows[0] == {"symbol": "ZED.NS", "as_written": "zed", "shares": 1, "in_study": True}


def test_an_unclear_ticker_or_no_match_at_all_stops_the_orders(read):
    study = pd.Index(["ZED.NS", "ZED.BO"])
    with pytest.raises(InputError, match=r"ZED could be ZED\.NS or ZED\.BO"):
        match_holdings(read("symbol,shares\nZED,1\n"), study)
    with pytest.raises(InputError, match=r"none of its symbols \(XX0000000001\) is in the study.*ISINs"):
        match_holdings(read("symbol,shares\nXX0000000001,1\n"), study)
    assert match_holdings(read("symbol,shares\n"), study).shares == {}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("sections", {"ZED": 100, "YAK": -25}),
        ("then_trades", {"ZED": 10}),
        ("side", {"ZED": 100, "YAK": -25}),
        ("cash_and_total", {"ZED": 1000, "YAK": -25}),
        ("money_fund", {"ZED": 10}),
        ("isin", {"XX0000000001": 5}),
        ("fraction", {"ZED": 12.345, "YAK": 25}),
        ("no_suffix", {"ZED": 50}),
    ],
)
def test_exports_in_brokers_layouts(shared_data, name, expected):
    held = read_holdings(shared_data / "traps" / f"holdings_{name}.csv")
    assert shares(held) == expected
    notes = {"cash_and_total": "'Cash & Sweep', 'Account Total'", "money_fund": "'MMKT**'", "isin": "ISINs"}
    assert name not in notes or notes[name] in " ".join(held.notes)
