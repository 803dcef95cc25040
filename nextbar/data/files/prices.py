"""Reads bars from a DataFrame or from price files. Many files are read in parallel, and cached until they change."""

import hashlib
import os
import pickle
import re
import warnings
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from nextbar.data.files.bars import TableBars, merge, read_table
from nextbar.data.files.formats import ZONES, open_file, open_frame, zones_of
from nextbar.data.files.layouts import find_layouts
from nextbar.data.files.names import clean_symbol, key
from nextbar.data.files.paths import expand, file_labels, symbol_of
from nextbar.data.files.settings import FIELDS, LimitError, Settings, Where, check_limit
from nextbar.data.files.table import NoTableError, Table, quoted
from nextbar.data.intraday import Clock
from nextbar.data.loaded import ALL_EXTRA, CURRENCY, NO_EXTRA, Exclusion, Extra, Loaded
from nextbar.data.resampling import at_interval
from nextbar.errors import DataWarning, InputError, some
from nextbar.output import capacity, progress
from nextbar.output.storage import write_bytes
from nextbar.storage.blobs import downloaded
from nextbar.study.inputs import ReturnSettings
from nextbar.study.timeline import SESSION_CLOSE, Timeline, has_sessions, interval_name, timeline_of

UNNAMED = "SYMBOL"  # the symbol of a DataFrame that names none

_MOST_CAUSES = 5
_BYTES_PER_BAR = 150  # at the peak, while the files' bars are merged
# Fewer files are read in about the time that it takes to start the processes.
MANY_FILES = 200
_MOST_WORKERS = 8
_MOST_SIMILAR_NOTES = 5
_MOST_NEW_LINES = 60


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
    mapper: "Mapper | None" = None,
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


def _load(paths: Sequence[str | Path], settings: Settings, cache: Path | None, mapper: "Mapper | None") -> Loaded:
    files, notes = expand(paths)
    all_files = FileBars()
    rows = 0
    labels = file_labels(files)
    each = _read_elsewhere(labels, settings, mapper) if mapper and files[1:] else read_each(labels, settings, cache)
    with closing(each) as readings:
        for reading in readings:
            all_files.parts += reading.parts
            all_files.notes += reading.notes
            all_files.excluded += reading.excluded
            rows += sum(len(part.days) for part in reading.parts)
            check_limit(rows, "rows")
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


@dataclass
class FileBars:
    parts: list[TableBars] = field(default_factory=list)
    notes: list[tuple[str, str]] = field(default_factory=list)  # (label of the file or sheet, note)
    excluded: list[Exclusion] = field(default_factory=list)


def read_file(file: Path, label: str, settings: Settings) -> FileBars:
    """Reads one price file. A file that cannot be read gives an exclusion with the cause, not an error."""
    symbol = symbol_of(file)
    try:
        tables = open_file(file, settings)
        if len(tables) != 1:
            return _read_sheets(tables, symbol, label, settings)
        parts = read_table(tables[0], symbol, label, settings)
    except LimitError as error:
        raise InputError(f"{label}: {error}") from None
    except InputError as error:
        return FileBars(excluded=[Exclusion(symbol, f"{label}: {error}")])
    except OSError as error:
        return FileBars(excluded=[Exclusion(symbol, f"{label}: it cannot be opened: {error.strerror}.")])
    return FileBars(parts, notes_of(parts))


def notes_of(parts: list[TableBars]) -> list[tuple[str, str]]:
    return list(dict.fromkeys((part.label, note) for part in parts for note in part.notes))


def _read_sheets(sheets: list[Table], symbol: str, label: str, settings: Settings) -> FileBars:
    parts = []
    skipped_sheets = []
    failures = []
    for sheet in sheets:
        name = clean_symbol(sheet.sheet)
        where = f"{label}, sheet {name}"
        try:
            parts += read_table(sheet, name, where, settings)
        except LimitError:
            raise
        except NoTableError:
            skipped_sheets += [name] if any(map(any, sheet.head)) else []
        except InputError as error:
            failures.append(Exclusion(name, f"{where}: {error}"))
    if not parts and not failures:
        raise InputError(
            "no sheet has a table of dates and prices. "
            + settings.remedy("columns", "date=HEADER --column close=HEADER")
        )
    notes = notes_of(parts)
    if skipped_sheets:
        notes.append((label, f"skipped sheets with no table of prices: {some(skipped_sheets)}."))
    if len(parts) == 1 and not failures and not parts[0].named:
        parts = [replace(parts[0], symbols=[symbol])]
    elif by_sheet := [part.symbols[0] for part in parts if not part.named]:
        notes.append((label, f"took the sheets' names for symbols: {some(by_sheet)}."))
    return FileBars(parts, notes, failures)


def read_each(labels: dict[Path, str], settings: Settings, cache: Path | None) -> Generator[FileBars, None, None]:
    """Reads the files in order, in several processes if there are many. `labels` has each file's name for messages."""
    if len(labels) < MANY_FILES:
        yield from (read_file(file, label, settings) for file, label in labels.items())
        return
    # Much of the work is Python's, so threads would not help. Unlike the standard pool, loky's needs no main guard.
    from joblib.externals import loky

    code = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))
    read_one = partial(_read_cached, cache=cache, code=code.hexdigest()) if cache else read_file
    pool = loky.ProcessPoolExecutor(min(loky.cpu_count(), _MOST_WORKERS))
    try:
        readings = pool.map(partial(read_one, settings=settings), labels, labels.values(), chunksize=10)
        for done, reading in enumerate(readings, 1):
            progress.count("Read", done, len(labels))
            yield reading
    finally:
        pool.shutdown(kill_workers=True)


# Like `map`, on a cluster.
Mapper = Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]


def _read_elsewhere(labels: dict[Path, str], settings: Settings, mapper: Mapper) -> Generator[FileBars, None, None]:
    """Each file's content is sent along, since a worker may not see this disk."""
    contents = ((file.absolute(), label, file.read_bytes()) for file, label in labels.items())
    for done, reading in enumerate(mapper(partial(_read_content, settings), contents), 1):
        progress.count("Read", done, len(labels))
        yield reading


def _read_content(settings: Settings, sent: tuple[Path, str, bytes]) -> FileBars:
    file, label, content = sent
    with TemporaryDirectory() as scratch:
        # Under its whole path, since a folder's name may give the symbol.
        copy = Path(scratch, *(part for part in file.parts[1:] if part != ".."))
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(content)
        return read_file(copy, label, settings)


def _read_cached(file: Path, label: str, settings: Settings, cache: Path, code: str) -> FileBars:
    """`read_file` through a cache entry, which is valid until the file, the settings or the reader's code change."""
    entry = cache / hashlib.sha256(os.fsencode(file.absolute())).hexdigest()[:32]
    try:
        content = file.read_bytes()
        rules = (label, repr(settings), code)
    except OSError:
        return read_file(file, label, settings)
    with suppress(Exception):  # A missing or damaged entry only means that the file is read again.
        stamp, size, reading = pickle.loads(entry.read_bytes())
        begins_the_same = stamp == (hashlib.sha256(content[:size]).digest(), rules)
        if begins_the_same and size == len(content):
            return reading
        if begins_the_same and (longer_reading := _with_new_lines(reading, content, size, settings)):
            return longer_reading
    reading = read_file(file, label, settings)
    with suppress(OSError):
        if file.read_bytes() == content:  # It may have been written to meanwhile.
            write_bytes(entry, pickle.dumps(((hashlib.sha256(content).digest(), rules), len(content), reading)))
    return reading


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


_DAY = re.compile(r"(19|20)\d\d-\d\d-\d\d")
_NUMBER = re.compile(r"\d+(\.\d+)?")


def _with_new_lines(reading: FileBars, content: bytes, size_read: int, settings: Settings) -> FileBars | None:
    """Adds the lines after the first `size_read` bytes to `reading`, so that a daily update parses only new bars.

    Returns None unless the file has one symbol, commas, ISO dates in order and a plain number in every cell.
    """
    has_settings = settings.date_format or settings.decimal or settings.where
    if reading.notes or reading.excluded or len(reading.parts) != 1 or reading.parts[0].stamps or has_settings:
        return None
    (part,) = reading.parts
    header = [quoted(cell) for cell in content[: content.index(b"\n")].decode(settings.codec).rstrip("\r").split(",")]
    fields_alone = sorted(header) == sorted(part.sources[field] for field in ("date", *part.values))
    # Start at the last line that was read before: it must parse to the same values again.
    tail = content[content.rfind(b"\n", 0, size_read - 1) + 1 :]
    if not fields_alone or content[size_read - 1 : size_read] != b"\n" or tail.count(b"\n") > _MOST_NEW_LINES:
        return None
    try:
        rows = (line.decode("ascii").split(",") for line in tail.splitlines())
        cells = dict(zip(header, zip(*rows, strict=True), strict=True))
        days = _parse_strictly(cells[part.sources["date"]], _DAY, part.days.dtype)
        values = {field: _parse_strictly(cells[part.sources[field]], _NUMBER, np.dtype(float)) for field in part.values}
    except (ValueError, KeyError):
        return None
    as_before = days[0] == part.days[-1] and all(new[0] == part.values[field][-1] for field, new in values.items())
    if not as_before or (days[1:] <= days[:-1]).any():
        return None
    rows_now = len(part.days) + len(days) - 1
    longer_part = replace(
        part,
        days=np.append(part.days, days[1:]),
        codes=np.resize(part.codes, rows_now),
        values={field: np.append(part.values[field], new[1:]) for field, new in values.items()},
    )
    return FileBars([longer_part])


def _parse_strictly(cells: tuple[str, ...], form: re.Pattern[str], dtype: np.dtype) -> np.ndarray:
    if not all(map(form.fullmatch, cells)):
        raise ValueError("not a plain cell")
    return np.array(cells, dtype)
