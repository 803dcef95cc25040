"""Recognises columns by the headers that vendors give them, and cleans the spelling of symbols."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

import numpy as np
import pyarrow as pa

from nextbar.data.files.settings import Settings, check_limit
from nextbar.data.files.table import Body, Row, distinct, quoted
from nextbar.errors import InputError, counted, some

# The headers of each field. If a file has two of them, the one listed first wins: NSE India has Close and Last.
_NAMES = {
    "date": """
        date, trade date, trading date, trading day, price date, TradDt, date1, datetime, date time, time open,
        timestamp, open time, time, dtyyyymmdd, observation date, Gmt time, local time, snapped at, DlyCalDt,
        Datum, Fecha, Data, Tarih, Tanggal, Ngày, Дата, 日期, 交易日期, 日付, 日付け, 날짜, 일자, dates, day, unix,
        unix timestamp, yyyymm, year month""",
    "symbol": """
        symbol, ticker, ticker symbol, TckrSymb, stock symbol, tic, symbols, tickers, Símbolo, Symbole, Simbolo,
        ts code, stock code, code, 股票代码, 代码, permno, instrument, security, stock, asset, pair, name""",
    "open": """
        open, open price, opening price, opening, OpnPric, px open, Eröffnung, Eröffn., Eröffnungskurs, Erster,
        Apertura, Abertura, Ouverture, Ouv., Otwarcie, Açılış, Öppen, Pembukaan, Mở, Откр., Открытие, 开盘, 开盘价,
        開市, 開盤, 始値, 시가, OpenPrc, o""",
    "high": """
        high, high price, HghPric, px high, day high, Hoch, Tageshoch, Máximo, Máxima, Massimo, Plus Haut, Haut,
        Hoog, Najwyższy, Max., Maks., Yüksek, Högst, Högsta, Tertinggi, Cao, Макс., 高, 最高, 最高价, 高値, 고가, h""",
    "low": """
        low, low price, LwPric, px low, day low, Tief, Tagestief, Mínimo, Mínima, Plus Bas, Bas, Laag, Najniższy,
        Min., Düşük, Lägst, Lägsta, Terendah, Thấp, Мин., 低, 最低, 最低价, 安値, 저가, l""",
    "close": """
        close, close price, closing price, closing, Close/Last, ClsPric, Close Close price adjusted for splits,
        px last, Schluss, Schlusskurs, Cierre, Fechamento, Clôture, Chiusura, Slot, Slotkoers, Zamknięcie, Kapanış,
        Закрытие, 收盘, 收盘价, 收市, 收盤, 終値, 종가, last, last price, price, Zuletzt, Último, Dernier, Laatste,
        Ostatnio, Şimdi, Senaste, Terakhir, Lần cuối, Цена, Kurs, settle, nav, prc, c""",
    "adj_close": """
        adj close, adjusted close, close adj, close adjusted, adjusted, adj close price, adjusted close price,
        adjusted closing price, Adj Close Adjusted close price adjusted for splits and dividend and/or capital gain
        distributions""",
    "volume": """
        volume, tickvol, tick volume, vol, total traded quantity, TotTrdQty, ttl trd qnty, TtlTradgVol,
        shares traded, no of shares, px volume, Volumen, Volumi, Wolumen, Wol., Hac., Hacim, Volym, KL, Объём,
        交易量, 成交量, 出来高, 거래량, total volume, v""",
    "dividend": "dividend, dividends, dividend amount, divCash, ex-dividend",
    "split": "split, splits, stock splits, split coefficient, split factor, split ratio",
}

_PERIOD_DATES = """
    period, period end, period end date, period ending, period date, report period, quarter end, quarter end date,
    fiscal date, fiscal date ending, fiscal period, fiscal period end, fiscal quarter end, month end, year end,
    datadate, as of, as of date, week, month, quarter, fiscal quarter, year, fiscal year"""
# In a table with publication dates and no other date, these name the end of the period that a row is about.
_PERIOD_ENDS = "end, end date, report date, calendar date, ddate"
_PERIOD_STARTS = "start, start date, period start, period start date"
_MEMBER_DATES = {
    "first": """
        first, first date, first day, start, start date, from, from date, valid from, added, date added, entry,
        entry date, joined, begin, begin date, in date, MbrStartDt, opt-in""",
    "last": """
        last, last date, last day, end, end date, to, to date, valid to, removed, date removed, exit, exit date, left,
        until, thru, through, ending, out date, MbrEndDt, opt-out""",
}
_MEMBER_LISTS = {
    "date": f"{_NAMES['date']}, effective date, as of, as of date",
    "symbol": f"{_NAMES['symbol']}, members, constituents, components",
    "added": "added, add, adds, additions, added ticker, added tickers, joined, in",
    "removed": "removed, remove, removals, removed ticker, removed tickers, deleted, deletions, dropped, left, out",
    "action": "action, change, event, type",
}
# Whether each word in a log's column of actions means that the symbol joins.
MEMBER_ACTIONS = {
    **dict.fromkeys(("add", "added", "addition", "join", "joined", "in"), True),
    **dict.fromkeys(("remove", "removed", "removal", "delete", "deleted", "deletion", "drop", "dropped", "out"), False),
}
# Columns that tell apart several series of one symbol, each with its usual choice: NSE, Sharadar and Compustat.
SERIES_HEADERS = {"series": "EQ", "sctysrs": "EQ", "dimension": "ARQ", "indfmt": "INDL"}
# The headers that Polygon and Alpaca give beside o, h, l and c, in which letter case matters. "" is for no field.
LETTER_HEADERS = {"t": "date", "T": "symbol", "S": "symbol", "n": "", "vw": "", "otc": ""}
# How Ken French's data library writes a missing value.
MISSING_CODES = (-99.99, -999.0)
_HOLDING_NAMES = {
    "symbol": f"Ticker/ISIN, Symbol/ISIN, Symbol/CUSIP, trading symbol, {_NAMES['symbol']}, isin",
    "shares": """
        shares, number of shares, shares held, quantity, qty, units, position, Quantité, Anzahl, Stück, Aantal,
        Cantidad, Quantidade, Quantità, Antal, 数量""",
    "side": "side, long/short, L/S, position side, direction",
}

# Words that show a column of a wide table to hold something other than closes.
_MEASURES = """
    ask, beta, bid, cap, change, chg, count, cusip, div, dividend, dividends, dvd, earnings, ebitda, eps, gvkey, id,
    marketcap, mcap, pb, pct, pe, permco, ratio, ret, retx, return, returns, revenue, score, sentiment, shares, shrout,
    signal, spread, turnover, vol, volatility, volume, weight, yield, yields, yld"""
MEASURES = frozenset(re.findall(r"\w+", _MEASURES))

# Exports with no header: a pattern for one row's cells joined with "|", and each column's field ("" for none).
HEADERLESS = {
    "MetaTrader 4": (
        r"\d{4}\.\d\d\.\d\d\|\d\d:\d\d(:\d\d)?(\|[^|]+){5}",
        ("date", "", "open", "high", "low", "close", "volume"),
    ),
    "MetaTrader 5": (
        r"\d{4}\.\d\d\.\d\d( \d\d:\d\d)?(\|[^|]+){6}",
        ("date", "open", "high", "low", "close", "volume"),
    ),
    "Binance klines": (
        r"\d{13,16}(\|[^|]+){5}\|\d{13,16}(\|[^|]+){5}",
        ("date", "open", "high", "low", "close", "volume"),
    ),
    "dates and closes": (r"[^|]+\|[^|]+", ("date", "close")),
}

CURRENCIES = "usd|eur|gbp|gbx|jpy|chf|cad|aud|nzd|hkd|cny|inr|brl|krw|sek|nok|dkk|pln|zar|sgd|mxn"

_INVISIBLE = re.compile(r"[\x00\u200b\u200e\u200f\ufeff]")
_UNIT = re.compile(rf"[(\[][^)\]]*[)\]]\s*$|[ _](in )?({CURRENCIES})$", re.IGNORECASE)


@lru_cache(1 << 12)
def key(header: str) -> str:
    """A header reduced for matching: `Adj. Close` becomes `adjclose`. A % stays, since `Close %` is not a close."""
    folded_header = (
        unicodedata.normalize("NFKD", re.sub(r"^\d[a-z]?\. ", "", header.strip())).casefold().replace("ı", "i")
    )
    return "".join(character for character in folded_header if character.isalnum() or character == "%")


def is_named(header: str) -> bool:
    """Whether a header is a real name. pandas writes "Unnamed: 0" above a saved index."""
    return bool(key(header)) and not header.startswith("Unnamed: ")


# The headers of a time of day, beside a column of dates.
_TIMES = "time, minute, hour, bar time, timestamp, datetime, Zeit, Uhrzeit, Heure, Hora, Время, 时间, 時刻"
TIME_HEADERS = frozenset(map(key, _TIMES.split(",")))

Vocabulary = dict[str, tuple[str, int]]  # normalized header -> (field, rank among the names of that field)


def _vocabulary(**names: str) -> Vocabulary:
    return {
        key(name): (field, rank) for field, headers in names.items() for rank, name in enumerate(headers.split(","))
    }


PRICES = _vocabulary(**_NAMES)
SIDE_TABLE = _vocabulary(date=f"{_NAMES['date']},{_PERIOD_DATES}", symbol=_NAMES["symbol"])
MEMBERS = _vocabulary(symbol=_NAMES["symbol"], **_MEMBER_DATES)
MEMBER_LISTS = _vocabulary(**_MEMBER_LISTS)
PERIODS = _vocabulary(start=_PERIOD_STARTS, end=_PERIOD_ENDS, year="year", month="month", day="day")
HOLDINGS = _vocabulary(**_HOLDING_NAMES)

# The words of brokers' statements, as `key` reduces them.
SIDES = {"long": 1, "l": 1, "short": -1, "s": -1}
TRADE_SIDES = frozenset(("buy", "sell", "bought", "sold", "sellshort", "buytocover"))
TRADE_HEADERS = frozenset(
    (
        "tradedate",
        "rundate",
        "settledate",
        "settlementdate",
        "transactiondate",
        "transactiontype",
        "buysell",
        "proceeds",
        "orderid",
        "tradeid",
        "ordertype",
        "fillprice",
    )
)
POSITION_SECTIONS = frozenset(("openpositions", "positions", "holdings"))
ORDER_HEADERS = frozenset(("side", "held", "target"))  # of nextbar's own export
# CASH and TOTAL, in capitals, are also tickers.
TOTAL = re.compile(r"(?!TOTAL$)(?i:(grand |account |portfolio |sub-?)?totals?( .*)?:?)")
CASH = re.compile(r"(?!CASH$)(?i:(\w+ )?cash\b.*|pending activity)")
CASH_FUND = re.compile(r"(?i:\b(sweep|money market)\b)|^(CASH|TOTAL)$")  # only in a row with no shares


def match_header(header: str, vocabulary: Vocabulary = PRICES) -> tuple[str, int] | None:
    """The field that a header names, and the name's rank (lower wins). `Close (USD)` ranks after all exact names."""
    if exact_match := vocabulary.get(key(header)):
        return exact_match
    if "%" not in header and (match_without_unit := vocabulary.get(key(_UNIT.sub("", header)))):
        return match_without_unit[0], match_without_unit[1] + len(vocabulary)
    return None


def field_of(header: str, vocabulary: Vocabulary = PRICES) -> str | None:
    match = match_header(header, vocabulary)
    return match[0] if match else None


def clean_symbol(cell: str | None) -> str:
    """A symbol without invisible characters, quotes or extra spaces. It stays text: 0700 is not 700."""
    return " ".join(_INVISIBLE.sub("", unicodedata.normalize("NFKC", cell or "")).split()).strip('"')


def lookalike_notes(symbols: Iterable[str], what: str = "Symbols") -> list[str]:
    spellings: dict[str, list[str]] = {}
    for symbol in symbols:
        spellings.setdefault(symbol.casefold().rstrip("."), []).append(symbol)
    lookalikes = [" and ".join(group) for group in spellings.values() if len(group) > 1]
    note = f"{what} that differ only in letter case or a final period were kept apart: {some(lookalikes)}."
    return [note] if lookalikes else []


def match_fields(header: Row, settings: Settings, vocabulary: Vocabulary = PRICES) -> dict[str, int]:
    """Each field's column: the one that the user named, or else the one whose header ranks first in `vocabulary`."""
    read_as = {"close": "returns"} if settings.returns else {}
    fields = {
        field: find_column(
            str(name),
            header,
            f"to read as {read_as.get(field, field)}",
            _setting_of(field, settings),
        )
        for field, name in settings.columns.items()
        if name
    }
    candidates: dict[str, list[tuple[int, int]]] = {}
    for column, cell in enumerate(header):
        match = match_header(cell, vocabulary)
        if match and match[0] not in settings.columns and column not in fields.values():
            candidates.setdefault(match[0], []).append((match[1], column))
    for field, choices in candidates.items():
        (rank, column), *others = sorted(choices)
        if others and others[0][0] == rank:
            rival = others[0][1]
            raise InputError(
                f"columns {column + 1} ({quoted(header[column])}) and {rival + 1} ({quoted(header[rival])}) "
                f"could both be the {field}. " + settings.remedy("columns", f"{field}={column + 1}")
            )
        fields[field] = column
    if settings.prefer_permno and (permno := permno_beside_tickers(header, fields, settings)) is not None:
        fields["symbol"] = permno
    return fields


def permno_beside_tickers(header: Row, fields: dict[str, int], settings: Settings) -> int | None:
    """The column of CRSP's permanent numbers, if the table has tickers too and the user has not chosen between them."""
    keys = [key(cell) for cell in header]
    others = [name for name in keys if name != "permno" and field_of(name) == "symbol"]
    is_chosen = "symbol" in settings.columns or "symbol" in others  # A column named `symbol` says which is meant.
    return keys.index("permno") if "permno" in keys and "symbol" in fields and others and not is_chosen else None


def _setting_of(field: str, settings: Settings) -> str:
    if settings.returns and field == "close":
        return "--returns (`returns`)"
    return "--column (`columns`)" if settings.has_flags else "`known`" if field == "published" else "`columns`"


def find_column(name: str, header: Row, purpose: str, setting: str) -> int:
    """The column that the user named in `setting`, by its header or its number."""
    if name.strip() in header:
        return header.index(name.strip())
    if key(name) and key(name) in (keys := [key(cell) for cell in header]):
        return keys.index(key(name))
    if name.isdecimal() and 1 <= int(name) <= len(header):
        return int(name) - 1
    raise InputError(
        f"it has no column {name!r} {purpose}. Correct {setting}: "
        f"the file has {some(filter(None, header), 15) or counted(len(header), 'unnamed column')}."
    )


def symbols_at(body: Body, column: int, rows: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """The symbols in a column: a code for each row in the mask `rows`, and the names that the codes index."""
    codes, cells = distinct(body.columns[column])
    check_limit(len(cells), "symbols")
    names = [clean_symbol(cell) for cell in cells.cast(pa.string()).to_pylist()]
    if (nameless := rows & np.array([not name for name in names], bool)[codes]).any():
        raise InputError(f"{body.place(int(nameless.argmax()))} has no symbol. Fill it in or remove the row.")
    return codes[rows], names
