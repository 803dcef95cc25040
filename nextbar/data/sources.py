"""Reads a study's bars, side tables and members from whichever sources it names, and matches their symbols."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import date
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from nextbar.data import spill
from nextbar.data.currencies import Currencies
from nextbar.data.files import as_bars, load_files, read_members, read_side_table
from nextbar.data.files.batches import Mapper
from nextbar.data.fills import mark_indices
from nextbar.data.intraday import Clock, with_sessions
from nextbar.data.loaded import ALL_EXTRA, CURRENCY, Extra, Loaded
from nextbar.data.market import MarketData
from nextbar.data.rates import currencies_in, download_rates, read_rates
from nextbar.data.remarks import Remarks
from nextbar.data.resampling import at_interval
from nextbar.data.returns import WITHOUT_PRICES, compound
from nextbar.data.simulated import DEMO_NOTE, simulated_demo
from nextbar.data.tables import SideTable
from nextbar.data.universe import Universe
from nextbar.errors import InputError, NextbarError, counted, some
from nextbar.output import progress
from nextbar.output.credentials import masked
from nextbar.storage.blobs import downloaded
from nextbar.study import user_code
from nextbar.study.inputs import YAHOO, RateSettings, TableSettings, UniverseSettings
from nextbar.study.settings import Study
from nextbar.study.timeline import has_sessions

_READER_SETTINGS = {"columns", "date_format", "decimal", "encoding", "where"}


def load_demo() -> Loaded:
    """Real daily bars of the S&P 500 and the Nasdaq Composite, 1999 to 2018, which the `arch` package ships."""
    from arch.data import nasdaq, sp500

    tables = [
        source.load().reset_index().rename(columns=lambda name: name.lower().replace(" ", "_")).assign(symbol=symbol)
        for symbol, source in (("NASDAQ", nasdaq), ("SP500", sp500))
    ]
    return as_bars(pd.concat(tables, ignore_index=True))


def respell(symbols: pd.Series, in_bars: pd.Index, origin: str) -> tuple[pd.Series, list[str]]:
    """`symbols` as the bars spell them, where they differ only as BRK.B and BRK-B do, and a note if any did."""
    given = set(symbols.unique())
    unclaimed, unmatched = [name for name in in_bars if name not in given], sorted(given.difference(in_bars))
    alike = Counter(map(_plain, (*unclaimed, *unmatched)))
    spellings = {_plain(name): name for name in unclaimed}
    # Exactly one on each side: two candidates would be a guess.
    changes = {name: spellings[key] for name in unmatched if (key := _plain(name)) in spellings and alike[key] == 2}
    notes = []
    if changes:
        pairs = some(f"{theirs} as {ours}" for theirs, ours in changes.items())
        notes.append(f"{origin}: read {pairs}, as the bars spell it.")
    lookalikes, left = {_plain(name): name for name in in_bars}, [name for name in unmatched if name not in changes]
    if near := [f"{name} is not {lookalikes[key]}" for name in left if (key := _plain(name)) in lookalikes]:
        notes.append(f"{origin}: {some(near)}, so those rows are not used. If they are the same, spell them alike.")
    return symbols.replace(changes) if changes else symbols, notes


def _plain(symbol: str) -> str:
    return re.sub(r"[-./ _]", "-", symbol.upper())


@dataclass(frozen=True, eq=False)
class Frames:
    """A notebook's own frames, which stand in for the study's files."""

    bars: pd.DataFrame | None = None
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    members: pd.DataFrame | None = None
    rates: pd.DataFrame | None = None


def read_market(
    study: Study,
    extra: Extra = ALL_EXTRA,
    *,
    as_of: date | None = None,
    cache: Path | None = None,
    frames: Frames | None = None,
    mapper: Mapper | None = None,
) -> MarketData:
    """Read the study's bars, tables and members from its `start` to `as_of` or its `end`. Nothing is checked yet.

    `extra` says which of the user's columns must be numbers, and which text.
    """
    end = min(filter(None, (as_of, study.end)), default=None)
    with_currency = replace(extra, either=(*extra.either, CURRENCY)) if study.currency else extra
    with_outcomes = replace(with_currency, either=(*with_currency.either, *study.outcome_columns))
    loaded, origin = _load_bars(study, end, with_outcomes, cache, frames, mapper)
    loaded = at_interval(loaded if frames else _without_unfinished(loaded), study.timeline, Clock.of(study))
    if study.returns:
        loaded = _compounded(loaded, study)
    unread = [f"These columns were not read: {some(loaded.unused, 10)}."] if loaded.unused and extra.others else []
    data = MarketData(
        mark_indices(loaded.bars, [symbol for symbol, kind in loaded.kinds.items() if kind == "INDEX"]),
        timeline=study.timeline,
        timezones=loaded.timezones,
        kinds=loaded.kinds,
        fill=study.fill,
        remarks=Remarks((*loaded.notes, *unread), loaded.excluded),
        origin=origin,
        fields=loaded.fields,
        delisting_return=study.delisting_return,
        currencies=Currencies(loaded.currencies or currencies_in(loaded.bars, must_be_constant=bool(study.currency))),
        is_simulated=study.demo == "simulated" and not frames,
    )
    data, frames = (data if frames else _without_future(data)).between(study.start, end), frames or Frames()
    data = replace(data, bars=spill.spilled_frame(data.bars))
    del loaded
    spill.release()

    notes, tables, universe = [], [], None
    for name, settings in study.tables.items():
        table, told = load_table(name, settings, data.bars, extra, frames.tables.get(name), cache)
        tables.append(table)
        notes += told
    if study.universe:
        universe, told = load_universe(study.universe, data.bars, frames.members)
        notes += told
    data = replace(data, tables=tuple(tables), universe=universe).noting(Remarks(tuple(notes)))
    return load_rates(study, data, frames.rates, cache).between(None, end)


def _compounded(loaded: Loaded, study: Study) -> Loaded:
    assert study.returns is not None
    delisting = study.delisting_return if isinstance(study.delisting_return, str) else None
    bars, notes = compound(loaded.bars, study.returns, delisting) if len(loaded.bars) else (loaded.bars, [])
    return replace(loaded, bars=bars, notes=(*loaded.notes, *notes, WITHOUT_PRICES))


def load_rates(study: Study, data: MarketData, given: Any = None, cache: Path | None = None) -> MarketData:
    """The data with the exchange rates that the study needs. `given` replaces their file."""
    bars, symbols = data.bars, data.bars["symbol"].unique().tolist()
    known = {symbol.upper() for symbol in symbols}
    strangers = [name for name in study.currencies if "*" not in name and name.upper() not in known]
    notes = [f"`currencies` names {some(strangers)}, which the bars lack."] if strangers else []
    foreign, rates = data.currencies.with_settings(symbols, study.currency, study.currencies).foreign, None
    if given is not None or (study.rates and study.rates.file != YAHOO):
        settings = study.rates or RateSettings(file="the frame")
        with _table_at(settings.file, given) as source:
            rates, told = read_rates(settings, source)
        notes += told
    elif foreign and study.currency and (study.rates or study.symbols):
        # From a little earlier, so that the first bars have a rate too.
        first, last = (bars["date"].min() - pd.Timedelta(days=45)).date(), bars["date"].max().date()
        rates = download_rates([*foreign, study.currency], lambda pairs: _from_yahoo(pairs, first, last, cache))
    return replace(data, currencies=replace(data.currencies, rates=rates)).noting(Remarks(tuple(notes)))


def _load_bars(
    study: Study, end: date | None, extra: Extra, cache: Path | None, frames: Frames | None, mapper: Mapper | None
) -> tuple[Loaded, str]:
    reading: dict[str, Any] = {"columns": study.columns or None, "date_format": study.date_format, "extra": extra}
    reading |= {"where": study.where, "prefer_permno": not study.prefer_ticker, "returns": study.returns}
    reading["clock"] = clock = Clock.of(study)
    if frames:
        return as_bars(frames.bars, decimal=study.decimal, **reading), "the frame"
    if study.symbols:
        progress.say("Downloading bars from Yahoo")
        # Yahoo adjusts old prices for every split up to today, and a minimum price must know them all to undo them.
        end = None if study.universe and study.universe.min_price else end
        if not study.timeline.is_intraday:
            return _from_yahoo(study.symbols, study.start, end, cache), "Yahoo"
        from nextbar.data.yahoo.intraday import limits_for

        stamped = _from_yahoo(study.symbols, study.start, end, cache, length := study.timeline.length)
        return with_sessions(stamped, replace(clock, stamps="start"), limits_for(length).length), "Yahoo"
    progress.say("Reading bars")
    if study.files and user_code.is_function(function := study.files[0]):
        bars = _call_source(function, study.start, None if study.universe and study.universe.min_price else end)
        if bars.empty:
            raise InputError(f"{user_code.short_name(function)} returned no rows. Check it, and the study's dates.")
        return as_bars(bars, decimal=study.decimal, **reading), user_code.short_name(function)
    if study.files:
        kept = cache / "files" if cache else None
        reading |= {"decimal": study.decimal, "encoding": study.encoding}
        loaded = load_files(study.files, cache=kept, mapper=mapper, **reading)
        return loaded, some((Path(file).name for file in study.files), 3)
    if study.demo == "simulated":
        return Loaded(simulated_demo(), (DEMO_NOTE,)), "a simulated market"
    demo = load_demo()
    return replace(demo, bars=mark_indices(demo.bars, demo.bars["symbol"].unique())), "the demo"


def _call_source(path: str, start: date | None, end: date | None) -> pd.DataFrame:
    code = user_code.load(path)
    try:
        with user_code.without_exit():
            frame = code.target(start, end)
    except Exception as error:  # Often a database that is down, so a scheduled run tries again.
        cause = masked(f"{type(error).__name__}: {' '.join(str(error).split())}")[:400]
        raise NextbarError(
            f"The source {code.name} failed ({cause}). It is called with (start, end), and either may be None."
        ) from None
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"The source {code.name} returned a {type(frame).__name__}. Return a pandas DataFrame.")
    return frame


@contextmanager
def _table_at(place: str | None, given: Any) -> Iterator[Any]:
    """What the readers of tables take: a frame or a local file. A function is asked for all its dates."""
    source: Any = place if given is None else given
    with downloaded([_call_source(source, None, None) if user_code.is_function(source) else source]) as (table,):
        yield table


def _from_yahoo(
    symbols: tuple[str, ...],
    start: date | None,
    end: date | None,
    cache: Path | None,
    bar_length: pd.Timedelta | None = None,
) -> Loaded:
    from nextbar.data.yahoo import load_yahoo

    with TemporaryDirectory() as scratch:
        folder = (cache or Path(scratch)) / "yahoo"
        counting = partial(progress.count, "Downloaded")
        return load_yahoo(symbols, start=start, end=end, cache=folder, progress=counting, bar_length=bar_length)


def _without_unfinished(loaded: Loaded) -> Loaded:
    """A file may hold the intraday bar that is under way, at a price that it will not close at."""
    now = pd.Timestamp.now("UTC").tz_convert(None)
    if not has_sessions(loaded.bars) or (finished := loaded.bars["date"] <= now).all() or not finished.any():
        return loaded
    note = f"Left out {counted(int((~finished).sum()), 'bar')} not yet finished at {now:%F %H:%M} UTC."
    return replace(loaded, bars=loaded.bars[finished].reset_index(drop=True), notes=(*loaded.notes, note))


def _without_future(data: MarketData) -> MarketData:
    """Drop bars dated in the future, or a mistyped year would pass for the latest bar. If all are, none is dropped."""
    # Somewhere it is already tomorrow.
    ahead = data.bars["date"] > pd.Timestamp(date.today()) + pd.Timedelta(days=1)
    if ahead.all() or not ahead.any():
        return data
    first = data.bars[ahead].iloc[0]
    note = f"Left out {ahead.sum():,} bars dated in the future, such as {first['symbol']} on {first['date']:%F}."
    return replace(data, bars=data.bars[~ahead].reset_index(drop=True)).noting(Remarks((note,)))


def load_table(
    name: str, settings: TableSettings, bars: pd.DataFrame, extra: Extra, given: Any = None, cache: Path | None = None
) -> tuple[SideTable, list[str]]:
    """Read a side table and check that it fits these bars. Also returns notes. `given` replaces its file."""
    first, last = bars["date"].min(), bars["date"].max()
    if given is None and settings.symbol:
        # From a little earlier, so that the first bars have a value too.
        loaded = _from_yahoo((settings.symbol.upper(),), (first - pd.Timedelta(days=31)).date(), last.date(), cache)
        rows, notes, origin = loaded.bars.drop(columns="symbol"), list(loaded.notes), f"{settings.symbol} on Yahoo"
    else:
        with _table_at(settings.file, given) as source:
            read = read_side_table(
                source,
                known=settings.known,
                extra=replace(extra, others=True),
                prefer_permno=_are_numbered(bars),
                **settings.model_dump(include=_READER_SETTINGS),
            )
        rows, notes, origin = read.rows, list(read.notes), read.origin
    if "symbol" in rows:
        rows, told = _with_the_bars_symbols(rows, bars, origin)
        notes += told
    table = SideTable(name, rows.reset_index(drop=True), settings, origin)
    _require_timing(table)
    if table.dated_by:
        dates = rows[table.dated_by]
        if dates.min() > last or dates.max() < first:
            raise InputError(
                f"{origin} runs from {dates.min():%F} to {dates.max():%F} and the bars from {first:%F} to {last:%F}, "
                f"so the table {name} matches no date. Correct its dates or its `date_format`, or leave it out."
            )
    else:
        notes.append(f"The table {name} has no dates, so today's values stand for every date. That can flatter.")
    return table, notes


def _require_timing(table: SideTable) -> None:
    settings = table.settings
    if table.dated_by and settings.lag is None and not settings.known:
        raise InputError(
            f"{table.origin} has dates, and the table {table.name} does not say when its values became known. Give "
            "`lag: 1` for the bar after a row's date (0: at that close), or `known: COLUMN` for a publication date."
        )
    if not table.dated_by and (settings.lag is not None or settings.max_age is not None):
        raise InputError(
            f"{table.origin} has no column of dates, so the table {table.name} can have no `lag` or `max_age`. "
            "Leave them out, or name the column, as in `columns: {date: HEADER}`."
        )


def load_universe(settings: UniverseSettings, bars: pd.DataFrame, given: Any = None) -> tuple[Universe, list[str]]:
    """Read a universe and check that it fits these bars. Also returns notes. `given` replaces its file."""
    if settings.top and not ("volume" in bars and (bars["volume"] > 0).any()):
        raise InputError("A universe of the `top` symbols goes by value traded, and the bars have no volume. Add it.")
    if not settings.file:
        return Universe(settings), []
    with _table_at(settings.file, given) as source:
        read = read_members(source, prefer_permno=_are_numbered(bars), **settings.model_dump(include=_READER_SETTINGS))
    spells, notes = _with_the_bars_symbols(read.rows, bars, read.origin)
    universe = Universe(settings, spells, read.origin)
    if universe.share_without_bars(bars) == 1:
        raise InputError(
            f"{read.origin} makes no symbol a member on a date that it has a bar ({bars['date'].min():%F} to "
            f"{bars['date'].max():%F}). Correct its dates or its `date_format`."
        )
    return universe, [*read.notes, *notes]


def _are_numbered(bars: pd.DataFrame) -> bool:
    """Whether the symbols are numbers, so that a table with both a ticker and a PERMNO is matched by its PERMNO."""
    return all(symbol.isdecimal() for symbol in bars["symbol"].unique())


def _with_the_bars_symbols(rows: pd.DataFrame, bars: pd.DataFrame, origin: str) -> tuple[pd.DataFrame, list[str]]:
    ours = pd.Index(bars["symbol"].unique())
    symbols, notes = respell(rows["symbol"], ours, origin)
    absent = ours.difference(symbols.unique())
    if len(absent) == len(ours):
        raise InputError(
            f"{origin} matches no symbol of the bars: it has {some(symbols.unique(), 3)}, and they have "
            f"{some(ours, 3)}. Spell them alike, or name its column, as in `columns: {{symbol: HEADER}}`."
            + (" If the bars have tickers too, pass --column symbol=TICKER." if _are_numbered(bars) else "")
        )
    if len(absent):
        notes.append(f"{origin} has no row for {some(absent)}.")
    return rows.assign(symbol=symbols), notes
