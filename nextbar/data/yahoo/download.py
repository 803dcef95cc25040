"""Downloads many symbols in parallel, fetching only what the cache lacks, and explains each symbol that fails."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path

import pandas as pd

from nextbar.data.loaded import Exclusion, Loaded
from nextbar.data.sessions import Instrument
from nextbar.data.yahoo.client import Client, NoBarsError, SymbolFaultError, UnknownSymbolError
from nextbar.data.yahoo.history import OVERLAP_BARS, History, mark_withdrawn, read_history, read_kept, write_history
from nextbar.data.yahoo.intraday import Limits, fetch_intraday, limits_for, traded_bars
from nextbar.errors import InputError, NextbarError, some
from nextbar.study.settings import MOST_SYMBOLS

DEFAULT_START = date(2000, 1, 1)
THREADS = 4
FURTHEST_BACK = timedelta(days=99 * 365)  # Yahoo refuses a request for a century of days.
_SYMBOL = re.compile(r"[A-Z0-9^][A-Z0-9.=&_-]{0,31}")
_RESPELLINGS = {
    r"\$?(SPX|GSPC|SP500|S&P ?500)": "^GSPC",
    r"\$?(DJI|DJIA)": "^DJI",
    r"\$?(VIX|NDX|IXIC|RUT|FTSE|N225)": r"^\1",
    r"(BTC|ETH|SOL|XRP|DOGE)[/-]?USDT?": r"\1-USD",
    r"([A-Z]{3})[/-]?(USD|EUR|GBP|JPY|CHF|CAD|AUD|NZD|CNY|INR)": r"\1\2=X",
    r"([A-Z]+)[./ ]([ABC])": r"\1-\2",
    r"(\d)\.HK": r"000\1.HK",
    r"(\d\d)\.HK": r"00\1.HK",
    r"0*(\d{3})\.HK": r"0\1.HK",
    r"(\d{6})\.SH": r"\1.SS",
    r"(?:NYSE|NASDAQ|AMEX):(\w+)": r"\1",
    r"\$?(\w+)(?:\.US)?": r"\1",
}


@dataclass(frozen=True)
class _Outcome:
    """One symbol's bars, or why its download failed. If both are set, `history` is the old bars from the cache."""

    history: History | None
    failure: str = ""
    is_temporary: bool = False


def load_yahoo(
    symbols: Sequence[str],
    *,
    start: date | None,
    end: date | None,
    cache: Path,
    progress: Callable[[int, int], None] | None = None,
    bar_length: pd.Timedelta | None = None,
) -> Loaded:
    """Finished bars from `start` to `end`, both inclusive. Symbols come back in upper case.

    `progress` is called in the caller's thread with the number of symbols done and the number in all.
    The bars are daily, unless `bar_length` asks for bars within the day. Those are of the length that `limits_for`
    gives, and `date` is their start in UTC.
    """
    has_start, start = start is not None, start or DEFAULT_START
    names = sorted({symbol.strip().upper() for symbol in symbols} - {""})
    if not 0 < len(names) <= MOST_SYMBOLS:
        raise InputError(f"Give from 1 to {MOST_SYMBOLS:,} symbols, such as AAPL MSFT; {len(names):,} were given.")
    if start > (end or date.today()):
        last = f"the end, {end}" if end else "today"
        raise InputError(f"The start, {start}, is after {last}. Set an earlier --start.")

    notes, limits = [], limits_for(bar_length) if bar_length else None
    if start < _earliest() and not limits:
        notes.append(f"Yahoo serves 99 years at most, so bars were asked for from {_earliest()}, not {start}.")
        start = _earliest()

    outcomes: dict[str, _Outcome] = {}
    for symbol, outcome in _load_each(names, start, end, cache / limits.interval if limits else cache, limits):
        outcomes[symbol] = outcome
        if progress:
            progress(len(outcomes), len(names))
    first = min((one.history.start for one in outcomes.values() if one.history), default=start)
    if limits and start < first and (has_start or first >= limits.earliest):
        notes.append(f"{limits} The history begins on {first}, and grows as a workspace keeps each download.")
    return _assemble({symbol: outcomes[symbol] for symbol in names}, start, end, notes, limits)


def cached_instruments(
    symbols: Sequence[str], cache: Path, bar_length: pd.Timedelta | None = None
) -> dict[str, Instrument]:
    """The kinds and time zones of these symbols, from the cache alone. No request is made."""
    folder = cache / limits_for(bar_length).interval if bar_length else cache
    histories = ((symbol, read_history(folder, symbol)) for symbol in symbols)
    return {symbol: Instrument(history.kind, history.timezone) for symbol, history in histories if history}


def _earliest() -> date:
    return date.today() - FURTHEST_BACK


def _load_each(
    symbols: list[str], start: date, end: date | None, cache: Path, limits: Limits | None
) -> Iterator[tuple[str, _Outcome]]:
    pending: list[tuple[str, History | None]] = []
    for symbol in symbols:
        if not _SYMBOL.fullmatch(symbol):  # It could not go into the path of a request as it is.
            yield symbol, _Outcome(None, unknown_reason(symbol))
        elif limits:  # Asked for even if the kept bars reach `end`: what is not fetched in time is lost.
            pending.append((symbol, read_kept(cache, symbol)))
        elif (cached := read_history(cache, symbol)) and _is_complete(cached, end) and _is_reusable(cached, start):
            yield symbol, _Outcome(cached)
        else:
            pending.append((symbol, cached))
    # Symbols with no cached bars go first, then the oldest, so that each rerun under a rate limit gets further.
    pending.sort(key=lambda job: job[1].fetched if job[1] else 0)

    client = Client({symbol: cached.timezone for symbol, cached in pending if cached})
    done = len(symbols) - len(pending)
    with ThreadPoolExecutor(THREADS) as pool:
        try:
            # One symbol goes ahead alone: it gets the cookie, and finds out whether there is a network.
            for wave in (pending[:1], pending[1:]):
                jobs = {pool.submit(_refresh, client, cache, name, old, start, limits): name for name, old in wave}
                for job in as_completed(jobs):
                    yield jobs[job], job.result()
                    done += 1
        except NextbarError as error:
            kept = f" {done:,} of {len(symbols):,} symbols are done, and a rerun fetches the rest." if done else ""
            raise NextbarError(f"{error}{kept}") from error
        finally:
            client.stopped.set()
            pool.shutdown(cancel_futures=True)


def _is_reusable(cached: History, start: date) -> bool:
    return bool(cached.start <= start and cached.is_recent and cached.kind and not cached.has_suspect_bars())


def _is_complete(cached: History, end: date | None) -> bool:
    reaches_end = end is not None and (cached.bars["close"].dropna().index.date >= end).any()
    return cached.currency is not None and (reaches_end or time.time() < cached.current_until)


def _refresh(
    client: Client, cache: Path, symbol: str, cached: History | None, start: date, limits: Limits | None
) -> _Outcome:
    """Fetches one symbol and updates its cache file. If the fetch fails, any cached bars are kept and returned."""
    held = cached.bars["close"].count() if cached else 0
    try:
        history = fetch_intraday(client, symbol, cached, limits) if limits else _fetch(client, symbol, cached, start)
    except SymbolFaultError as error:
        return _Outcome(cached if held else None, str(error), is_temporary=True)
    except UnknownSymbolError:
        failure = unknown_reason(symbol)
    except NoBarsError as error:
        failure = f"{error} {spelling_hint(symbol)}".strip()
    else:
        # For some delisted symbols Yahoo keeps only the last quote, which must not replace a long cached history.
        if not history.bars["close"].count() <= OVERLAP_BARS < held / 2:
            write_history(cache, symbol, history)
            mark_withdrawn(cache, symbol, False)
            return _Outcome(history)
        failure = "Yahoo has dropped its history."
    if held:
        # Dropping a delisted symbol would cause survivorship bias.
        mark_withdrawn(cache, symbol, True)
    return _Outcome(cached if held else None, failure)


def _fetch(client: Client, symbol: str, cached: History | None, start: date) -> History:
    if cached and len(cached.bars) and _is_reusable(cached, start):
        with suppress(NoBarsError):
            if history := cached.extended(client.fetch(symbol, cached.overlap_start())):
                return history
    return client.fetch(symbol, max(min(start, cached.start), _earliest()) if cached else start)


def _assemble(
    outcomes: dict[str, _Outcome], start: date, end: date | None, notes: list[str], limits: Limits | None
) -> Loaded:
    frames, histories, excluded = [], {}, []
    nulls: list[str] = []
    unfinished: list[str] = []
    withdrawn: list[str] = []
    failing: list[str] = []
    gaps: list[str] = []
    for symbol, outcome in outcomes.items():
        if not (history := outcome.history):
            excluded.append(Exclusion(symbol, outcome.failure))
            continue
        asked = history.bars[start.isoformat() : end.isoformat() if end else None]
        is_null = asked["close"].isna()
        if is_null.all():
            excluded.append(Exclusion(symbol, outcome.failure or _out_of_range_reason(history, start, end, limits)))
            continue
        frames.append(traded_bars(asked, symbol) if limits else asked[~is_null].reset_index().assign(symbol=symbol))
        histories[symbol] = history
        nulls += [f"{symbol} {day}" for day in asked.index[is_null].date]
        gaps += [f"{symbol} {gap}" for gap in history.gaps]
        if outcome.failure:
            (failing if outcome.is_temporary else withdrawn).append(f"{symbol} to {asked.index[~is_null][-1]:%F}")
        elif history.unfinished and (end is None or history.unfinished[:10] <= end.isoformat()):
            unfinished.append(f"{symbol} {history.unfinished}")

    if not frames:
        others = f" The others: {some(other.symbol for other in excluded[1:])}." if excluded[1:] else ""
        message = f"No symbol has any bars. {excluded[0].symbol}: {excluded[0].reason}{others}"
        if any(outcome.is_temporary for outcome in outcomes.values()):
            raise NextbarError(f"{message} Try again later.")
        raise InputError(message)
    cases = {
        "Left out rows that Yahoo sent with no close": nulls,
        "Left out bars not yet finished": unfinished,
        "Kept the cached bars of symbols that Yahoo no longer serves, as after a delisting": withdrawn,
        "Used the cached bars of symbols that Yahoo fails for": failing,
        "Yahoo had dropped bars before they were fetched, which leaves gaps": gaps,
    }
    bars = pd.concat(frames, ignore_index=True)
    bars.insert(1, "symbol", bars.pop("symbol"))
    all_notes = (*notes, *(f"{what} ({len(rows):,}): {some(rows)}." for what, rows in cases.items() if rows))
    timezones = {symbol: history.timezone for symbol, history in histories.items()}
    return Loaded(
        bars,
        all_notes,
        tuple(excluded),
        timezones,
        kinds={name: one.kind for name, one in histories.items()},
        currencies={name: one.currency for name, one in histories.items() if one.currency},
    )


def _out_of_range_reason(history: History, start: date, end: date | None, limits: Limits | None) -> str:
    later = history.bars["close"][start.isoformat() :].first_valid_index()
    remedy = f"The next is on {later:%Y-%m-%d}: set a later --end." if later else "Try an earlier --start."
    return f"Yahoo has no finished bars for it from {start} to {end or 'today'}. {remedy} {limits or ''}".strip()


def spelling_hint(symbol: str) -> str:
    """ "Did you mean BRK-B?" for BRK.B and other common misspellings, or else ""."""
    for pattern, spelling in _RESPELLINGS.items():
        if (match := re.fullmatch(pattern, symbol)) and (hint := match.expand(spelling)) != symbol:
            return f"Did you mean {hint}?"
    return ""


def unknown_reason(symbol: str) -> str:
    hint = "It may be misspelt or delisted, or need its exchange's suffix, as in SAP.DE."
    if re.search(r"[\s,;]", symbol):
        hint = "Give each symbol by itself, as in: AAPL MSFT."
    return f"Yahoo does not know this symbol. {spelling_hint(symbol) or hint}"
