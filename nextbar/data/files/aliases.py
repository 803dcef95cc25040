"""Vendors' layouts, as data."""

import re
import unicodedata
from functools import lru_cache

# Where a file has two names of one field, the earlier wins: NSE India has both Close and Last.
_NAMES = {
    "date": """
        date, trade date, trading date, trading day, price date, TradDt, date1, datetime, date time, time open,
        timestamp, open time, time, dtyyyymmdd, observation date, Gmt time, local time, snapped at, DlyCalDt,
        Datum, Fecha, Data, Tarih, Tanggal, Ngày, Дата, 日期, 交易日期, 日付, 日付け, 날짜, 일자, dates, day, unix,
        unix timestamp""",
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

_PERIODS = """
    period, period end, period end date, period ending, period date, report period, quarter end, quarter end date,
    fiscal date, fiscal date ending, fiscal period, fiscal period end, fiscal quarter end, month end, year end,
    datadate, as of, as of date, week, month, quarter, fiscal quarter, year, fiscal year"""
_SPELLS = {
    "first": """
        first, first date, first day, start, start date, from, from date, valid from, added, date added, entry,
        entry date, joined, begin, begin date, in date, MbrStartDt""",
    "last": """
        last, last date, last day, end, end date, to, to date, valid to, removed, date removed, exit, exit date, left,
        until, thru, through, ending, out date, MbrEndDt""",
}
_SHARES = "shares, number of shares, shares held, quantity, qty, units, position"

# Words that show a column of a wide table to hold something other than closes.
_MEASURES = """
    ask, beta, bid, cap, change, chg, count, cusip, div, dividend, dividends, dvd, earnings, ebitda, eps, gvkey, id,
    marketcap, mcap, pb, pct, pe, permco, ratio, ret, retx, return, returns, revenue, score, sentiment, shares, shrout,
    signal, spread, turnover, vol, volatility, volume, weight, yield, yields, yld"""
MEASURES = frozenset(re.findall(r"\w+", _MEASURES))

# Exports with no header, known by a row's cells joined with "|". Fields follow the columns; "" is not used.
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

_UNIT = re.compile(rf"[(\[][^)\]]*[)\]]\s*$|[ _](in )?({CURRENCIES})$", re.IGNORECASE)


@lru_cache(1 << 12)
def key(header: str) -> str:
    """A header without its case, accents, spaces and punctuation. A % stays: `Close %` is not a close."""
    plain = unicodedata.normalize("NFKD", re.sub(r"^\d[a-z]?\. ", "", header.strip())).casefold().replace("ı", "i")
    return "".join(character for character in plain if character.isalnum() or character == "%")


def is_named(header: str) -> bool:
    """Whether a header names its column. pandas heads a saved index "Unnamed: 0"."""
    return bool(key(header)) and not header.startswith("Unnamed: ")


Vocabulary = dict[str, tuple[str, int]]


def _vocabulary(**names: str) -> Vocabulary:
    return {key(name): (field, rank) for field, known in names.items() for rank, name in enumerate(known.split(","))}


PRICES = _vocabulary(**_NAMES)
SIDE_TABLE = _vocabulary(date=f"{_NAMES['date']},{_PERIODS}", symbol=_NAMES["symbol"])
MEMBERS = _vocabulary(symbol=_NAMES["symbol"], **_SPELLS)
HOLDINGS = _vocabulary(symbol=_NAMES["symbol"], shares=_SHARES)


def meaning(header: str, vocabulary: Vocabulary = PRICES) -> tuple[str, int] | None:
    """The field that a header names, and its rank among that field's names."""
    if exact := vocabulary.get(key(header)):
        return exact
    if "%" not in header and (bare := vocabulary.get(key(_UNIT.sub("", header)))):
        return bare[0], bare[1] + len(vocabulary)
    return None


def field_of(header: str, vocabulary: Vocabulary = PRICES) -> str | None:
    found = meaning(header, vocabulary)
    return found[0] if found else None
