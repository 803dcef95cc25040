"""Requests one symbol's bars from Yahoo, retries failures and leaves out bars that are not finished."""

import logging
import threading
import time
from collections.abc import Mapping
from datetime import date
from functools import cache
from http import HTTPStatus
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import yfinance as yf
from yfinance.cache import get_tz_cache
from yfinance.data import YfData
from yfinance.exceptions import YFRateLimitError

from nextbar.data.loaded import VALUE_COLUMNS
from nextbar.data.yahoo.history import History
from nextbar.errors import NextbarError, unsupported
from nextbar.study.inputs import currency_code

# Seconds.
RATE_LIMIT_WAITS: tuple[float, ...] = (5, 15, 40, 60)
RETRY_WAITS: tuple[float, ...] = (1, 3, 8)
TIMEOUT = 10
SETTLING_TIME = 20 * 60  # Quotes are delayed, and closing auctions end after the session does.
# By time zone: how long an exchange trades after the close that Yahoo states, which is 15:00 and 17:00 for these two.
LATE_CLOSES = {"Asia/Seoul": 30 * 60, "America/Sao_Paulo": 60 * 60}

DAILY = "1d"
MOST_FAULTS_IN_A_ROW = 25  # symbols
_PROBE_SYMBOL = "SPY"  # If Yahoo fails for this one too, it is down.
_LATEST = {"range": "1d", "interval": "1d"}
_CHART = "https://query2.finance.yahoo.com/v8/finance/chart/"
_COLUMNS = {"Adj Close": "adj_close", "Dividends": "dividend", "Stock Splits": "split"}


class UnknownSymbolError(Exception):
    """Yahoo has no such symbol."""


class NoBarsError(Exception):
    """Yahoo knows the symbol but gave no usable bars. The message says why."""


class SymbolFaultError(Exception):
    """Yahoo works, but keeps failing for this symbol. The message says how."""


class _UnavailableError(Exception):
    """Yahoo answered, but with a fault of its own."""


@cache
def _configure_yfinance() -> TemporaryDirectory[str]:
    """Gives yfinance a temporary cache folder, once a process, since it never recovers from a damaged one."""
    folder = TemporaryDirectory(prefix="nextbar-yfinance-", ignore_cleanup_errors=True)
    yf.set_tz_cache_location(folder.name)
    yf.config.debug.hide_exceptions = False
    logging.getLogger("yfinance").setLevel(logging.CRITICAL)
    return folder


class Client:
    """Shared by the threads of one download, so that they back off together and give up together."""

    def __init__(self, timezones: Mapping[str, str]) -> None:
        """`timezones` has the symbols' known time zones, which saves one request for each."""
        # yfinance has no public way to reach its session, or to forget a failed reply.
        if not (hasattr(YfData(), "_session") and hasattr(getattr(YfData, "cache_get", None), "cache_clear")):
            raise unsupported("yfinance", "its session and its cache of replies")
        _configure_yfinance()
        for symbol, timezone in timezones.items():
            get_tz_cache().store(symbol, timezone)
        self.stopped = threading.Event()
        self._resume_at = 0.0
        self._answered = False
        self._faults_in_a_row = 0

    def fetch(self, symbol: str, start: date, end: date | None = None, interval: str = DAILY) -> History:
        """The bars from `start` until now or the eve of `end`. Raises NextbarError if the whole download must stop."""
        limits, faults = iter(RATE_LIMIT_WAITS), iter(RETRY_WAITS)
        offline = iter(RETRY_WAITS[:1])
        while True:
            self._wait_for_rate_limit()
            try:
                history = _request(symbol, start, end, interval)
            except YFRateLimitError as error:
                if (wait := next(limits, None)) is None:
                    raise NextbarError("Yahoo is still rate-limiting requests. Try again in an hour.") from error
                self._resume_at = max(self._resume_at, time.monotonic() + wait)
            except _UnavailableError as error:
                if (wait := next(faults, None)) is None:
                    raise self._final_error(symbol, error) from error
                self.stopped.wait(wait)
            except OSError as error:
                if (wait := next(faults if self._answered else offline, None)) is None:
                    raise NextbarError(
                        f"Cannot reach Yahoo ({type(error).__name__}). Check the network and any proxy, "
                        "or use --file or --demo, which need no network."
                    ) from error
                self.stopped.wait(wait)
            else:
                self._answered, self._faults_in_a_row = True, 0
                return history

    def _final_error(self, symbol: str, error: _UnavailableError) -> Exception:
        """The error after the last retry: for this symbol alone if Yahoo still answers for SPY, or else for the run."""
        self._faults_in_a_row += 1
        if self._faults_in_a_row <= MOST_FAULTS_IN_A_ROW and _is_working():
            return SymbolFaultError(f"Yahoo fails for this symbol ({error}).")
        return NextbarError(f"Yahoo is not working ({error} for {symbol}). Try again later.")

    def _wait_for_rate_limit(self) -> None:
        while not self.stopped.wait(max(self._resume_at - time.monotonic(), 0)):
            if time.monotonic() >= self._resume_at:
                return
        raise NextbarError("The download was stopped.")


def _is_working() -> bool:
    try:
        _chart(_PROBE_SYMBOL, _LATEST)
    except UnknownSymbolError:
        return True
    except (_UnavailableError, YFRateLimitError, OSError):
        return False
    return True


def _request(symbol: str, start: date, end: date | None, interval: str) -> History:
    YfData.cache_get.cache_clear()  # yfinance caches failed replies too, which would defeat a retry.
    asked = time.time()
    if not get_tz_cache().lookup(symbol):
        # Ask for the time zone here: yfinance's own lookup spends many requests on an unknown symbol.
        timezone = (_chart(symbol, _LATEST).get("meta") or {}).get("exchangeTimezoneName")
        get_tz_cache().store(symbol, timezone or "UTC")
    try:
        ticker = yf.Ticker(symbol)
        span = {"start": start.isoformat(), "end": end and end.isoformat()}
        frame = ticker.history(interval=interval, **span, auto_adjust=False, keepna=True, timeout=TIMEOUT)
        return _finished_bars(frame, ticker.get_history_metadata(), start, interval, asked)
    except YFRateLimitError:
        raise
    except Exception as error:
        # Both HTTP libraries raise OSError for a failed connection, but also for a bad reply.
        replied = isinstance(error, ValueError) or getattr(getattr(error, "response", None), "status_code", None)
        if isinstance(error, OSError) and not replied:
            raise
        raise _diagnose(symbol, start, end, interval, error) from error


def _chart(symbol: str, params: Mapping[str, object]) -> dict[str, Any]:
    """Requests Yahoo's chart data directly. The result is empty if Yahoo has nothing for those dates."""
    # Straight through the session: after any error status, yfinance renews its cookie and asks again.
    reply = YfData()._session.get(_CHART + symbol, params=params, timeout=TIMEOUT)
    if reply.status_code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN, HTTPStatus.TOO_MANY_REQUESTS):
        reply = YfData().get(_CHART + symbol, params=params, timeout=TIMEOUT)
    try:
        result = dict((reply.json()["chart"]["result"] or [{}])[0])
    except (ValueError, LookupError, TypeError):
        raise _UnavailableError(f"HTTP {reply.status_code} with no prices") from None
    if reply.status_code == HTTPStatus.NOT_FOUND or (reply.status_code == HTTPStatus.OK and not result):
        raise UnknownSymbolError
    if reply.status_code not in (HTTPStatus.OK, HTTPStatus.BAD_REQUEST):
        raise _UnavailableError(f"HTTP {reply.status_code}")
    return result


def _diagnose(symbol: str, start: date, end: date | None, interval: str, error: Exception) -> Exception:
    """yfinance reports an unknown symbol and an outage alike, so ask again and read the status."""
    zone = "UTC" if interval == DAILY else get_tz_cache().lookup(symbol)
    since, until = (
        int(pd.Timestamp(day).tz_localize(zone, True, "shift_forward").timestamp() if day else time.time())
        for day in (start, end)
    )
    result = _chart(symbol, {"period1": since, "period2": max(until, since + 1), "interval": interval})
    if not result.get("timestamp"):
        return NoBarsError(f"Yahoo has no bars for it from {start} on.")
    if isinstance(error, LookupError | TypeError | AttributeError):
        return NoBarsError(f"yfinance cannot read Yahoo's reply for it ({error!r}).")
    return _UnavailableError(type(error).__name__)


def _finished_bars(frame: pd.DataFrame, metadata: Mapping[str, Any], start: date, interval: str, now: float) -> History:
    """Converts yfinance's frame to a `History` of finished bars."""
    bars = frame.rename(columns=lambda name: _COLUMNS.get(name, name.lower()))[list(VALUE_COLUMNS)].astype(float)
    if interval == DAILY:
        bars.index = pd.DatetimeIndex(frame.index.tz_localize(None).normalize().to_numpy("datetime64[ns]"), name="date")
        first_unfinished, current_until = _first_unfinished_day(bars, metadata, now)
        live = bars.index >= first_unfinished
    else:
        bars.index = pd.DatetimeIndex(frame.index, name="date", freq=None).as_unit("ns")
        live, current_until = _unfinished_within_the_day(bars.index, bar_length(interval), metadata, now), now
    return History(
        bars[~live],
        metadata["exchangeTimezoneName"],
        start,
        now,
        current_until,
        bars.index[live][0].strftime("%F" if interval == DAILY else "%F %R") if live.any() else None,
        metadata["instrumentType"],
        currency_code(metadata.get("currency") or ""),
    )


def bar_length(interval: str) -> pd.Timedelta:
    return pd.Timedelta(interval.replace("m", "min"))


def _local_day(seconds: float, metadata: Mapping[str, Any]) -> pd.Timestamp:
    return pd.Timestamp(seconds, unit="s", tz=metadata["exchangeTimezoneName"]).tz_localize(None).normalize()


def _current_session(metadata: Mapping[str, Any]) -> tuple[pd.Timestamp, float] | None:
    """The date of the session that Yahoo states, and when it closes."""
    if not (regular := metadata.get("currentTradingPeriod", {}).get("regular")):
        return None
    stated_close = regular["end"].timestamp()
    session = _local_day(stated_close - 1, metadata)
    closes = stated_close + LATE_CLOSES.get(metadata["exchangeTimezoneName"], 0)
    # On any exchange, a trade after the stated close shows that the session went on.
    if (last_trade := metadata.get("regularMarketTime")) and _local_day(last_trade.timestamp(), metadata) == session:
        closes = max(closes, last_trade.timestamp())
    return session, closes


def _first_unfinished_day(bars: pd.DataFrame, metadata: Mapping[str, Any], now: float) -> tuple[pd.Timestamp, float]:
    """The first date whose bar is not finished, and the time before which no later bar can be."""
    if not (current := _current_session(metadata)):
        return _local_day(now, metadata), now
    session, closes = current
    if now < closes + SETTLING_TIME:
        # If the previous session's bar is missing it may only be late, so the next run must ask again.
        return session, closes + SETTLING_TIME if session - pd.offsets.BDay() in bars.index else now
    # A row dated after the session, such as a Saturday's, is a quote and not a bar.
    following = session + pd.Timedelta(days=1)
    midnight = following.tz_localize(metadata["exchangeTimezoneName"], True, "shift_forward").timestamp()
    return following, midnight if session in bars["close"].dropna().index else now


def _unfinished_within_the_day(
    starts: pd.DatetimeIndex, length: pd.Timedelta, metadata: Mapping[str, Any], now: float
) -> np.ndarray:
    """A bar is finished once Yahoo has a trade from its end on, or has had the time to show one.

    The clock alone cannot tell, since many exchanges' quotes are 15 or 20 minutes late.
    """
    begins = starts.as_unit("s").asi8
    ends = begins + length.total_seconds()
    last_trade = metadata["regularMarketTime"].timestamp() if metadata.get("regularMarketTime") else 0
    closes = current[1] if (current := _current_session(metadata)) else np.inf
    has_settled = np.where(begins < closes, np.minimum(ends, closes), ends) + SETTLING_TIME <= now
    is_quote = begins % 60 != 0  # Yahoo adds a row that is stamped with the latest trade.
    return is_quote | ~(has_settled | (ends <= min(last_trade, now)))
