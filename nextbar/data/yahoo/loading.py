"""Many symbols at once, fetching only what the cache lacks."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from datetime import date
from pathlib import Path

import pandas as pd

from nextbar.data.loaded import Exclusion, Loaded
from nextbar.data.yahoo.client import Client, NoBarsError, UnknownSymbolError
from nextbar.data.yahoo.history import History, read_history, write_history
from nextbar.data.yahoo.symbols import is_well_formed, unknown_reason
from nextbar.errors import InputError, NextbarError, some
from nextbar.study.settings import MOST_SYMBOLS

DEFAULT_START = date(2000, 1, 1)
THREADS = 4
MAX_AGE = 7 * 86_400  # seconds. Yahoo also restates bars that are older than any overlap.


def load_yahoo(
    symbols: Sequence[str],
    *,
    start: date | None,
    end: date | None,
    cache: Path,
    progress: Callable[[int, int], None] | None = None,
) -> Loaded:
    """Finished daily bars from `start` to `end`, both inclusive. Symbols come back in upper case.

    `progress` is called in the caller's thread with the number of symbols done and the number in all.
    """
    start = start or DEFAULT_START
    names = sorted({symbol.strip().upper() for symbol in symbols} - {""})
    if not 0 < len(names) <= MOST_SYMBOLS:
        raise InputError(f"Give from 1 to {MOST_SYMBOLS:,} symbols, such as AAPL MSFT; {len(names):,} were given.")
    if start > (end or date.today()):
        raise InputError(
            f"The start, {start}, is after {f'the end, {end}' if end else 'today'}. Set an earlier --start."
        )

    outcomes: dict[str, History | Exclusion] = {}
    for symbol, outcome in _gather(names, start, end, cache):
        outcomes[symbol] = outcome
        if progress:
            progress(len(outcomes), len(names))
    return _assemble({symbol: outcomes[symbol] for symbol in names}, start, end)


def _gather(
    symbols: list[str], start: date, end: date | None, cache: Path
) -> Iterator[tuple[str, History | Exclusion]]:
    pending: list[tuple[str, History | None]] = []
    for symbol in symbols:
        if not is_well_formed(symbol):
            yield symbol, Exclusion(symbol, unknown_reason(symbol))
        elif (cached := _reusable(read_history(cache, symbol), start)) and _is_complete(cached, end):
            yield symbol, cached
        else:
            pending.append((symbol, cached))
    # Those with nothing yet go first, so that each rerun under a rate limit gets further.
    pending.sort(key=lambda job: job[1] is not None)

    client = Client({symbol: cached.timezone for symbol, cached in pending if cached})
    done = len(symbols) - len(pending)
    with ThreadPoolExecutor(THREADS) as pool:
        try:
            # One symbol goes ahead alone: it gets the cookie, and finds out whether there is a network.
            for wave in (pending[:1], pending[1:]):
                jobs = {pool.submit(_refresh, client, cache, name, old, start): name for name, old in wave}
                for job in as_completed(jobs):
                    yield jobs[job], job.result()
                    done += 1
        except NextbarError as error:
            kept = f" {done:,} of {len(symbols):,} symbols are done, and a rerun fetches the rest." if done else ""
            raise NextbarError(f"{error}{kept}") from error
        finally:
            client.stopped.set()
            pool.shutdown(cancel_futures=True)


def _reusable(cached: History | None, start: date) -> History | None:
    return cached if cached and cached.start <= start and 0 <= time.time() - cached.fetched < MAX_AGE else None


def _is_complete(cached: History, end: date | None) -> bool:
    reaches_end = end is not None and (cached.bars["close"].dropna().index.date >= end).any()
    return reaches_end or time.time() < cached.current_until


def _refresh(client: Client, cache: Path, symbol: str, cached: History | None, start: date) -> History | Exclusion:
    history = None
    try:
        if cached and len(cached.bars):
            with suppress(NoBarsError):
                history = cached.extended(client.fetch(symbol, cached.overlap_start()))
        history = history or client.fetch(symbol, cached.start if cached else start)
    except UnknownSymbolError:
        return Exclusion(symbol, unknown_reason(symbol))
    except NoBarsError as error:
        return Exclusion(symbol, str(error))
    write_history(cache, symbol, history)
    return history


def _assemble(outcomes: dict[str, History | Exclusion], start: date, end: date | None) -> Loaded:
    frames, timezones, excluded, nulls, unfinished = [], {}, [], [], []
    for symbol, outcome in outcomes.items():
        if isinstance(outcome, Exclusion):
            excluded.append(outcome)
            continue
        asked = outcome.bars[start.isoformat() : end.isoformat() if end else None]
        is_null = asked["close"].isna()
        if is_null.all():
            excluded.append(Exclusion(symbol, _out_of_range(outcome, start, end)))
            continue
        frames.append(asked[~is_null].reset_index().assign(symbol=symbol))
        timezones[symbol] = outcome.timezone
        nulls += [f"{symbol} {day}" for day in asked.index[is_null].date]
        if outcome.unfinished and (end is None or outcome.unfinished <= end.isoformat()):
            unfinished.append(f"{symbol} {outcome.unfinished}")

    if not frames:
        others = f" The others: {some(other.symbol for other in excluded[1:])}." if excluded[1:] else ""
        raise InputError(f"No symbol has any bars. {excluded[0].symbol}: {excluded[0].reason}{others}")
    notes = {"Left out rows that Yahoo sent with no close": nulls, "Left out bars not yet finished": unfinished}
    bars = pd.concat(frames, ignore_index=True)
    bars.insert(1, "symbol", bars.pop("symbol"))
    told = tuple(f"{what} ({len(rows):,}): {some(rows)}." for what, rows in notes.items() if rows)
    return Loaded(bars, told, tuple(excluded), timezones)


def _out_of_range(history: History, start: date, end: date | None) -> str:
    later = history.bars["close"][start.isoformat() :].first_valid_index()
    remedy = f"The next is on {later:%Y-%m-%d}: set a later --end." if later else "Try an earlier --start."
    return f"Yahoo has no finished bars for it from {start} to {end or 'today'}. {remedy}"
