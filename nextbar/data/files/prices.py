"""Reads bars from a DataFrame or from price files."""

import re
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Literal

import pandas as pd
import pyarrow as pa

from nextbar.data.files.bars import read_table
from nextbar.data.files.batches import MANY_FILES, FileBars, Mapper, expected_rows, notes_of, read_each, read_elsewhere
from nextbar.data.files.frames import ZONES, open_frame, zones_of
from nextbar.data.files.layouts import find_layouts
from nextbar.data.files.merging import merge
from nextbar.data.files.names import key
from nextbar.data.files.paths import expand, file_labels
from nextbar.data.files.settings import FIELDS, LimitError, Settings, Where, check_limit
from nextbar.data.intraday import Clock
from nextbar.data.loaded import ALL_EXTRA, CURRENCY, NO_EXTRA, Extra, Loaded
from nextbar.data.resampling import at_interval
from nextbar.errors import DataWarning, InputError, some
from nextbar.output import capacity
from nextbar.storage.blobs import downloaded
from nextbar.study.inputs import ReturnSettings
from nextbar.study.timeline import SESSION_CLOSE, Timeline, has_sessions, interval_name, timeline_of

UNNAMED = "SYMBOL"  # the symbol of a DataFrame that names none

_MOST_CAUSES = 5
_BYTES_PER_BAR = 150  # at the peak, while the files' bars are merged
_MOST_SIMILAR_NOTES = 5


def read_bars(
    path: str | Path | Sequence[str | Path],
    *,
    columns: Mapping[str, str] | None = None,
    date_format: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    extra: Sequence[str] | str | None = None,
    where: Where | None = None,
    interval: str | None = None,
    bar_timezone: str | None = None,
    stamps: Literal["start", "end"] = "start",
    calendar: str | None = None,
    extended_hours: bool = False,
) -> pd.DataFrame:
    """Reads bars from CSV, TSV or other text, which may be compressed, or from xlsx, Parquet or Feather files.

    The layout, the date format and the decimal mark are inferred from each file. Every dropped row, unreadable file
    and assumption is reported as a `DataWarning`.

    Args:
        path: A file, a folder or a glob, as a path or an fsspec URL; or a list of these.
        columns: The header of each field that is not recognised, such as `{"close": "Last"}`.
        date_format: How dates are written, in strftime codes, such as `"%d/%m/%Y"`.
        decimal: The decimal mark, `"."` or `","`.
        encoding: The encoding of text files that are not UTF-8, such as `"shift_jis"`.
        extra: Other columns to keep, such as `["pe", "sector"]`, or `"all"`. A column that holds only numbers is
            returned as floats, and any other as text.
        where: Keep only the rows with these values, such as `{"SERIES": "EQ"}` or `{"SHRCD": [10, 11]}`.
        interval: Resample intraday bars to this length, from `"1m"` to `"12h"`, or to `"day"`.
        bar_timezone: The zone of intraday stamps that have none, such as `"America/New_York"`.
        stamps: Which edge of an intraday bar its stamp names, `"start"` or `"end"`.
        calendar: The exchange's calendar, such as `"XNYS"`. Intraday bars outside its sessions are left out.
        extended_hours: Whether to keep those bars.

    Returns:
        A frame sorted by symbol and date, with `date`, `symbol`, `close`, and whichever of `open`, `high`, `low`,
        `adj_close`, `volume`, `dividend` and `split` the files have. Prices are as written, with no adjustment.
        A `currency` column is kept too. An intraday bar's `date` is the instant at which it closes, in UTC, and it
        has its `session` and `session_close`. Keep those two columns: they mark the dates as closes.

    Raises:
        InputError: If no file can be read, a path does not exist, an argument is invalid or a size limit is passed.
    """
    paths = path if isinstance(path, Sequence) and not isinstance(path, str) else [path]
    names = [] if extra in (None, "all") else [extra] if isinstance(extra, str) else extra
    if not isinstance(names, Sequence) or not all(isinstance(name, str) for name in names):
        raise InputError(f"extra must be a list of headers, like ['pe'], or 'all', not {extra!r}.")
    extra_columns = ALL_EXTRA if extra == "all" else Extra(either=(*names, CURRENCY))
    clock, timeline = Clock(bar_timezone, stamps, calendar, extended_hours), _up_to_a_day(interval)
    loaded = load_files(
        paths,
        columns=columns,
        date_format=date_format,
        decimal=decimal,
        encoding=encoding,
        extra=extra_columns,
        where=where,
        clock=clock,
    )
    loaded = at_interval(loaded, timeline, clock) if timeline else loaded
    bars = _named_as_asked(loaded, names)
    if has_sessions(bars):
        bars = bars.assign(**{name: bars[name].dt.tz_localize("UTC") for name in ("date", SESSION_CLOSE)})
    if loaded.timezones:
        bars.attrs[ZONES] = loaded.timezones
    for message in (*loaded.notes, *(f"Left out {each.symbol}. {each.reason}" for each in loaded.excluded)):
        warnings.warn(message, DataWarning, stacklevel=2)
    return bars


def _up_to_a_day(interval: str | None) -> Timeline | None:
    try:
        timeline = None if interval is None else timeline_of(interval_name(interval))
    except ValueError as error:
        raise InputError(f"interval cannot be {interval!r}: {error}.") from None
    if timeline and not (timeline.is_intraday or timeline.is_daily):
        raise InputError(f"read_bars resamples to a day at most. Give interval={interval!r} to the study instead.")
    return timeline


def _named_as_asked(loaded: Loaded, names: Sequence[str]) -> pd.DataFrame:
    headers_by_key = {key(column): column for column in loaded.bars}
    if missing_names := [name for name in names if key(name) not in headers_by_key]:
        raise InputError(
            f"There is no column {missing_names[0]!r} to keep. Correct `extra`: the columns are "
            f"{some([*loaded.bars, *loaded.unused], 30)}."
        )
    return loaded.bars.rename(
        columns={headers_by_key[key(name)]: name for name in names if headers_by_key[key(name)] not in FIELDS}
    )


def as_bars(
    frame: pd.DataFrame,
    *,
    columns: Mapping[str, str] | None = None,
    date_format: str | None = None,
    decimal: str | None = None,
    extra: Extra = NO_EXTRA,
    where: Where | None = None,
    prefer_permno: bool = True,
    returns: ReturnSettings | None = None,
    clock: Clock | None = None,
) -> Loaded:
    """Converts a caller's DataFrame to the form of `Loaded.bars`, by the rules for files, without changing it."""
    if not isinstance(frame, pd.DataFrame):
        hint = " Read a file with nextbar.read_bars(path)." if isinstance(frame, str | Path) else ""
        raise InputError(f"Bars must be a pandas DataFrame with date and close, not {type(frame).__name__}.{hint}")
    settings = Settings(
        columns or {},
        date_format,
        decimal or ".",
        extra=extra,
        in_memory=True,
        where=where or {},
        prefer_permno=prefer_permno,
        clock=clock or Clock(),
    )
    settings = replace(settings, columns=_pending_renames(settings.columns, frame), returns=returns)
    table = open_frame(frame, settings)
    try:
        if not len(frame):
            fields = next(iter(find_layouts(table, settings)[0].series.values()))
            types = {"date": "datetime64[ns]", "symbol": "str", **dict.fromkeys(fields, "float64")}
            return Loaded(pd.DataFrame(columns=list(types)).astype(types))
        parts = read_table(table, UNNAMED, "Bars", settings)
        loaded = merge(parts, settings, summarize_notes(notes_of(parts)))
        return replace(loaded, timezones=loaded.timezones or zones_of(frame))
    except InputError as error:
        raise InputError(f"Bars: {error}") from None


def _pending_renames(columns: Mapping[str, str], frame: pd.DataFrame) -> dict[str, str]:
    """`columns` without the renamings that are already done, as in a frame that `read_bars` read with them."""
    labels = {key(str(label)) for label in (*frame.columns, *frame.index.names)}
    return {
        ours: header
        for ours, header in columns.items()
        if ("date" if ours == "time" else ours) not in frame.columns
        or (key(str(header)) in labels if header else ours != "symbol")
    }


def load_files(
    paths: Sequence[str | Path],
    *,
    columns: Mapping[str, str] | None = None,
    date_format: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    extra: Extra = NO_EXTRA,
    cache: Path | None = None,
    where: Where | None = None,
    prefer_permno: bool = True,
    returns: ReturnSettings | None = None,
    clock: Clock | None = None,
    mapper: Mapper | None = None,
) -> Loaded:
    """Like `read_bars`, but returns the notes and exclusions with the bars instead of warning.

    When there are many files, those that have not changed since the last call are taken from the folder `cache`.
    With a `mapper`, they are parsed wherever that runs its work.
    """
    settings = Settings(
        columns or {},
        date_format,
        decimal,
        encoding,
        extra,
        where=where or {},
        prefer_permno=prefer_permno,
        returns=returns,
        clock=clock or Clock(),
    )
    try:
        with downloaded(paths) as local:
            return _load(local, settings, cache if local == list(paths) else None, mapper)
    except LimitError as error:  # `read_file` and `expand` report a limit that one file or folder passes by itself.
        raise InputError(f"Together the files are {error}") from None


def _load(paths: Sequence[str | Path], settings: Settings, cache: Path | None, mapper: Mapper | None) -> Loaded:
    files, notes = expand(paths)
    all_files = FileBars()
    rows, rows_that_fit = 0, capacity.memory() / _BYTES_PER_BAR
    labels = file_labels(files)
    if len(files) >= MANY_FILES:
        expected = expected_rows(labels, settings)
        capacity.require_memory(expected * _BYTES_PER_BAR, f"Reading about {expected:,} bars", "Give fewer files.")
    each = read_elsewhere(labels, settings, mapper) if mapper and files[1:] else read_each(labels, settings, cache)
    with closing(each) as readings:
        for reading in readings:
            all_files.parts += reading.parts
            all_files.notes += reading.notes
            all_files.excluded += reading.excluded
            rows += sum(len(part.days) for part in reading.parts)
            check_limit(rows, "rows")
            if rows > rows_that_fit:
                capacity.require_memory(rows * _BYTES_PER_BAR, f"Reading {rows:,} bars or more", "Give fewer files.")
    if not all_files.parts:
        causes = [each.reason for each in all_files.excluded]
        count = [f"None of the {len(causes):,} tables could be read."] if len(causes) > 1 else []
        raise InputError("\n".join(count + causes[:_MOST_CAUSES]))
    notes += summarize_notes(all_files.notes)
    unnamed_counts = Counter(part.symbols[0] for part in all_files.parts if not part.named)
    if joined_symbols := [symbol for symbol, count in unnamed_counts.items() if count > 1]:
        notes.append(f"Files or sheets of the same name were joined into one symbol: {some(joined_symbols)}.")
    # If other files supply the symbol of an unreadable file, the symbol stays and the file gets a note.
    supplied_symbols = {symbol for part in all_files.parts for symbol in part.symbols}
    notes += [f"Left out {each.reason}" for each in all_files.excluded if each.symbol in supplied_symbols]
    excluded = [each for each in all_files.excluded if each.symbol not in supplied_symbols]
    pa.default_memory_pool().release_unused()  # Arrow would otherwise keep the memory that held the files' text.
    return merge(all_files.parts, settings, notes, excluded)


def summarize_notes(notes: list[tuple[str, str]]) -> list[str]:
    """Prefixes each note with its file's label. Similar notes from many files become one note with a count."""
    kinds: dict[tuple[str, ...], list[tuple[str, str]]] = {}
    for label, note in notes:
        # Notes count as similar if their first three lower-case words are the same.
        kinds.setdefault(tuple(re.findall(r"(?<!\S)([a-z]+?)s?\b", note)[:3]), []).append((label, note))
    summary = []
    for similar_notes in kinds.values():
        others = list(dict.fromkeys(label for label, _ in similar_notes))[1:]
        if len(others) < _MOST_SIMILAR_NOTES:
            summary += [f"{label}: {note}" for label, note in similar_notes]
        else:
            label, note = similar_notes[0]
            summary.append(f"{label}: {note} {len(others):,} more have a note like this: {some(others, 3)}.")
    return summary
