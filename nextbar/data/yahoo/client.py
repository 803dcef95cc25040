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

import pandas as pd
import yfinance as yf
from yfinance.cache import get_tz_cache
from yfinance.data import YfData
from yfinance.exceptions import YFRateLimitError

from nextbar.data.loaded import VALUE_COLUMNS
from nextbar.data.yahoo.history import History
from nextbar.errors import NextbarError
from nextbar.study.inputs import currency_code

# Seconds.
RATE_LIMIT_WAITS: tuple[float, ...] = (5, 15, 40, 60)
RETRY_WAITS: tuple[float, ...] = (1, 3, 8)
TIMEOUT = 10
SETTLING_TIME = 20 * 60  # Quotes are delayed, and closing auctions end after the session does.
# By time zone: how long an exchange trades after the close that Yahoo states, which is 15:00 and 17:00 for these two.
LATE_CLOSES = {"Asia/Seoul": 30 * 60, "America/Sao_Paulo": 60 * 60}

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
        _configure_yfinance()
        for symbol, timezone in timezones.items():
            get_tz_cache().store(symbol, timezone)
        self.stopped = threading.Event()
        self._resume_at = 0.0
        self._answered = False
        self._faults_in_a_row = 0

    def fetch(self, symbol: str, start: date) -> History:
        """The bars from `start` to now, with retries. Raises NextbarError if the whole download should stop."""
        limits, faults = iter(RATE_LIMIT_WAITS), iter(RETRY_WAITS)
        offline = iter(RETRY_WAITS[:1])
        while True:
            self._wait_for_rate_limit()
            try:
                history = _request(symbol, start)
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


def _request(symbol: str, start: date) -> History:
    YfData.cache_get.cache_clear()  # yfinance caches failed replies too, which would defeat a retry.
    asked = time.time()
    if not get_tz_cache().lookup(symbol):
        # Ask for the time zone here: yfinance's own lookup spends many requests on an unknown symbol.
        timezone = (_chart(symbol, _LATEST).get("meta") or {}).get("exchangeTimezoneName")
        get_tz_cache().store(symbol, timezone or "UTC")
    try:
        ticker = yf.Ticker(symbol)
        frame = ticker.history(start=start.isoformat(), auto_adjust=False, keepna=True, timeout=TIMEOUT)
        return _finished_bars(frame, ticker.get_history_metadata(), start, asked)
    except YFRateLimitError:
        raise
    except Exception as error:
        # Both HTTP libraries raise OSError for a failed connection, but also for a bad reply.
        replied = isinstance(error, ValueError) or getattr(getattr(error, "response", None), "status_code", None)
        if isinstance(error, OSError) and not replied:
            raise
        raise _diagnose(symbol, start, error) from error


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


def _diagnose(symbol: str, start: date, error: Exception) -> Exception:
    """yfinance reports an unknown symbol and an outage alike, so ask again and read the status."""
    since = int(pd.Timestamp(start).timestamp())
    result = _chart(symbol, {"period1": since, "period2": max(int(time.time()), since + 1), "interval": "1d"})
    if not result.get("timestamp"):
        return NoBarsError(f"Yahoo has no bars for it from {start} on.")
    if isinstance(error, LookupError | TypeError | AttributeError):
        return NoBarsError(f"yfinance cannot read Yahoo's reply for it ({error!r}).")
    return _UnavailableError(type(error).__name__)


def _finished_bars(frame: pd.DataFrame, metadata: Mapping[str, Any], start: date, now: float) -> History:
    """Converts yfinance's frame to a `History` of finished bars, and works out when the next bar can be finished."""
    timezone = metadata["exchangeTimezoneName"]
    bars = frame.rename(columns=lambda name: _COLUMNS.get(name, name.lower()))[list(VALUE_COLUMNS)].astype(float)
    bars.index = pd.DatetimeIndex(frame.index.tz_localize(None).normalize().to_numpy("datetime64[ns]"), name="date")

    def local_day(seconds: float) -> pd.Timestamp:
        return pd.Timestamp(seconds, unit="s", tz=timezone).tz_localize(None).normalize()

    first_unfinished, current_until = local_day(now), now
    if regular := metadata.get("currentTradingPeriod", {}).get("regular"):
        stated_close = regular["end"].timestamp()
        session, closes = local_day(stated_close - 1), stated_close + LATE_CLOSES.get(timezone, 0)
        # On any exchange, a trade after the stated close shows that the session went on.
        if (last_trade := metadata.get("regularMarketTime")) and local_day(last_trade.timestamp()) == session:
            closes = max(closes, last_trade.timestamp())
        if now < closes + SETTLING_TIME:
            first_unfinished = session
            # If the previous session's bar is missing it may only be late, so the next run must ask again.
            if session - pd.offsets.BDay() in bars.index:
                current_until = closes + SETTLING_TIME
        else:
            # A row dated after the session, such as a Saturday's, is a quote and not a bar.
            first_unfinished = session + pd.Timedelta(days=1)
            if session in bars["close"].dropna().index:
                current_until = first_unfinished.tz_localize(timezone, True, "shift_forward").timestamp()

    live = bars.index >= first_unfinished
    unfinished = f"{bars.index[live][0]:%Y-%m-%d}" if live.any() else None
    return History(
        bars[~live],
        timezone,
        start,
        now,
        current_until,
        unfinished,
        metadata["instrumentType"],
        currency_code(metadata.get("currency") or ""),
    )
