"""Adds a file's new lines to its earlier reading, so that a day costs about its new bars."""

import hashlib
import os
import pickle
import re
import warnings
from collections import Counter
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from nextbar.data.files import limits
from nextbar.data.files.aliases import key
from nextbar.data.files.bars import Part, merge, read_table
from nextbar.data.files.cells import clean_symbol, symbol_of
from nextbar.data.files.formats import ZONES, open_file, open_frame, zones_of
from nextbar.data.files.layouts import find_layouts
from nextbar.data.files.paths import expand, labelled
from nextbar.data.files.settings import FIELDS, Settings
from nextbar.data.files.table import Layout, NoTable, Table, quoted
from nextbar.data.loaded import ALL_EXTRA, NO_EXTRA, Exclusion, Extra, Loaded
from nextbar.errors import DataWarning, InputError, some
from nextbar.output import capacity, progress
from nextbar.output.storage import write_bytes

UNNAMED = "SYMBOL"

_MOST_CAUSES = 5
_BYTES_A_BAR = 150  # at the peak, while the files' bars are merged
# Fewer files are read in about the time that it takes to start the processes.
MANY = 200
_MOST_WORKERS = 8
_MOST_ALIKE = 5
MOST_LINES = 60


def read_bars(
    path: str | Path | Sequence[str | Path],
    *,
    columns: Mapping[str, str] | None = None,
    date_format: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    extra: Sequence[str] | str | None = None,
) -> pd.DataFrame:
    """Daily bars from a CSV, TSV, text, xlsx or Parquet file, a folder, a glob, or a list of these.

    The frame has `date`, `symbol`, `close`, and what the files have of `open`, `high`, `low`, `adj_close`, `volume`,
    `dividend` and `split`, as written, sorted by symbol and date. Whatever was dropped, left out or assumed is
    issued as a `DataWarning`. Bad or ambiguous input raises `InputError`.

    Args:
        columns: our names to the file's headers, such as `{"close": "Last"}`, where the layout is not a known one.
        date_format: strftime codes, such as `"%d/%m/%Y"`.
        decimal: the decimal mark, `"."` or `","`.
        encoding: of text files that are not UTF-8, such as `"shift_jis"`.
        extra: further columns to keep, such as `["pe", "sector"]`, or `"all"`. One that holds only numbers comes as
            floats, and any other as text.
    """
    paths = path if isinstance(path, Sequence) and not isinstance(path, str) else [path]
    names = [] if extra in (None, "all") else [extra] if isinstance(extra, str) else extra
    if not isinstance(names, Sequence) or not all(isinstance(name, str) for name in names):
        raise InputError(f"extra must be a list of headers, like ['pe'], or 'all', not {extra!r}.")
    wanted = ALL_EXTRA if extra == "all" else Extra(either=tuple(names))
    loaded = load_files(
        paths, columns=columns, date_format=date_format, decimal=decimal, encoding=encoding, extra=wanted
    )
    bars = _named_as_asked(loaded, names)
    if loaded.timezones:
        bars.attrs[ZONES] = loaded.timezones
    for message in (*loaded.notes, *(f"Left out {each.symbol}. {each.reason}" for each in loaded.excluded)):
        warnings.warn(message, DataWarning, stacklevel=2)
    return bars


def _named_as_asked(loaded: Loaded, names: Sequence[str]) -> pd.DataFrame:
    found = {key(column): column for column in loaded.bars}
    if lacking := [name for name in names if key(name) not in found]:
        raise InputError(
            f"There is no column {lacking[0]!r} to keep. Correct `extra`: the columns are "
            f"{some([*loaded.bars, *loaded.unused], 30)}."
        )
    return loaded.bars.rename(columns={found[key(name)]: name for name in names if found[key(name)] not in FIELDS})


def as_bars(
    frame: pd.DataFrame,
    *,
    columns: Mapping[str, str] | None = None,
    date_format: str | None = None,
    decimal: str | None = None,
    extra: Extra = NO_EXTRA,
) -> Loaded:
    """A caller's frame in the form that `Loaded.bars` promises. The frame itself is left as it is."""
    if not isinstance(frame, pd.DataFrame):
        hint = " Read a file with nextbar.read_bars(path)." if isinstance(frame, str | Path) else ""
        raise InputError(f"Bars must be a pandas DataFrame with date and close, not {type(frame).__name__}.{hint}")
    settings = Settings(columns or {}, date_format, decimal or ".", extra=extra, in_memory=True)
    settings = replace(settings, columns=_still_to_apply(settings.columns, frame))
    table = open_frame(frame, settings)
    try:
        if not len(frame):
            return _no_bars(find_layouts(table, settings)[0])
        parts = read_table(table, UNNAMED, "Bars", settings)
        loaded = merge(parts, summarised(notes_of(parts)))
        return replace(loaded, timezones=loaded.timezones or zones_of(frame))
    except InputError as error:
        raise InputError(f"Bars: {error}") from None


def _still_to_apply(columns: Mapping[str, str], frame: pd.DataFrame) -> dict[str, str]:
    """A frame from `read_bars` has our names already, and may come with the settings that it was read with."""
    labels = {key(str(label)) for label in (*frame.columns, *frame.index.names)}
    return {
        ours: header
        for ours, header in columns.items()
        if ours not in frame.columns or (key(str(header)) in labels if header else ours != "symbol")
    }


def _no_bars(layout: Layout) -> Loaded:
    values = dict.fromkeys(next(iter(layout.series.values())), "float64")
    types = {"date": "datetime64[ns]", "symbol": "str", **values}
    return Loaded(pd.DataFrame(columns=list(types)).astype(types))


def load_files(
    paths: Sequence[str | Path],
    *,
    columns: Mapping[str, str] | None = None,
    date_format: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    extra: Extra = NO_EXTRA,
    cache: Path | None = None,
) -> Loaded:
    """Like `read_bars`, but returns the notes and exclusions with the bars.

    Of many files, those that have not changed since they were last read are taken from the folder `cache`.
    """
    settings = Settings(columns or {}, date_format, decimal, encoding, extra)
    files, notes = expand(paths)
    whole, rows = Reading(), 0
    with closing(read_each(labelled(files), settings, cache)) as readings:
        for reading in readings:
            whole.parts += reading.parts
            whole.notes += reading.notes
            whole.excluded += reading.excluded
            rows += sum(len(part.days) for part in reading.parts)
            with _together():
                limits.require(rows, limits.ROWS, "rows")
            capacity.require_memory(rows * _BYTES_A_BAR, f"Reading {rows:,} bars or more", "Give fewer files.")
    if not whole.parts:
        causes = [each.reason for each in whole.excluded]
        count = [f"None of the {len(causes):,} tables could be read."] if len(causes) > 1 else []
        raise InputError("\n".join(count + causes[:_MOST_CAUSES]))
    notes += summarised(whole.notes)
    unnamed = Counter(part.symbols[0] for part in whole.parts if not part.named)
    if joined := [symbol for symbol, count in unnamed.items() if count > 1]:
        notes.append(f"Files or sheets of the same name were joined into one symbol: {some(joined)}.")
    # A symbol that other files supply is not excluded, only short of this file's bars.
    supplied = {symbol for part in whole.parts for symbol in part.symbols}
    notes += [f"Left out {each.reason}" for each in whole.excluded if each.symbol in supplied]
    excluded = [each for each in whole.excluded if each.symbol not in supplied]
    pa.default_memory_pool().release_unused()  # The text of a large file, which Arrow would keep for reuse.
    with _together():
        return merge(whole.parts, notes, excluded)


@contextmanager
def _together() -> Iterator[None]:
    try:
        yield
    except limits.PastLimit as error:
        raise InputError(f"Together the files are {error}") from None


@dataclass
class Reading:
    parts: list[Part] = field(default_factory=list)
    notes: list[tuple[str, str]] = field(default_factory=list)  # each after the label of its file or sheet
    excluded: list[Exclusion] = field(default_factory=list)


def read_file(file: Path, label: str, settings: Settings) -> Reading:
    symbol = symbol_of(file)
    try:
        tables = open_file(file, settings)
        if len(tables) != 1:
            return _read_sheets(tables, symbol, label, settings)
        parts = read_table(tables[0], symbol, label, settings)
    except limits.PastLimit as error:
        raise InputError(f"{label}: {error}") from None
    except InputError as error:
        return Reading(excluded=[Exclusion(symbol, f"{label}: {error}")])
    except OSError as error:
        return Reading(excluded=[Exclusion(symbol, f"{label}: it cannot be opened: {error.strerror}.")])
    return Reading(parts, notes_of(parts))


def notes_of(parts: list[Part]) -> list[tuple[str, str]]:
    return list(dict.fromkeys((part.label, note) for part in parts for note in part.notes))


def _read_sheets(sheets: list[Table], symbol: str, label: str, settings: Settings) -> Reading:
    parts, skipped, failed = [], [], []
    for sheet in sheets:
        name = clean_symbol(sheet.sheet)
        where = f"{label}, sheet {name}"
        try:
            parts += read_table(sheet, name, where, settings)
        except limits.PastLimit:
            raise
        except NoTable:
            skipped += [name] if any(map(any, sheet.head)) else []
        except InputError as error:
            failed.append(Exclusion(name, f"{where}: {error}"))
    if not parts and not failed:
        raise InputError(
            "no sheet has a table of dates and prices. "
            + settings.remedy("columns", "date=HEADER --column close=HEADER")
        )
    notes = notes_of(parts)
    if skipped:
        notes.append((label, f"skipped sheets with no table of prices: {some(skipped)}."))
    if len(parts) == 1 and not failed and not parts[0].named:
        parts = [replace(parts[0], symbols=[symbol])]
    elif by_sheet := [part.symbols[0] for part in parts if not part.named]:
        notes.append((label, f"took the sheets' names for symbols: {some(by_sheet)}."))
    return Reading(parts, notes, failed)


def read_each(labels: dict[Path, str], settings: Settings, cache: Path | None) -> Generator[Reading, None, None]:
    """Each file's reading, in order."""
    if len(labels) < MANY:
        yield from (read_file(file, label, settings) for file, label in labels.items())
        return
    # Much of the work is Python's, so threads would not help. Unlike the standard pool, loky's needs no main guard.
    from joblib.externals import loky

    code = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))
    read = partial(_remembered, cache=cache, code=code.hexdigest()) if cache else read_file
    pool = loky.ProcessPoolExecutor(min(loky.cpu_count(), _MOST_WORKERS))
    try:
        readings = pool.map(partial(read, settings=settings), labels, labels.values(), chunksize=10)
        for done, reading in enumerate(readings, 1):
            progress.count("Read", done, len(labels))
            yield reading
    finally:
        pool.shutdown(kill_workers=True)


def _remembered(file: Path, label: str, settings: Settings, cache: Path, code: str) -> Reading:
    """A file has one entry, which holds while the bytes that it read, the settings and the reader stay the same."""
    entry = cache / hashlib.sha256(os.fsencode(file.absolute())).hexdigest()[:32]
    try:
        content, rules = file.read_bytes(), (label, repr(settings), code)
    except OSError:
        return read_file(file, label, settings)
    with suppress(Exception):  # Whatever is wrong with an entry, the file itself is still there.
        stamp, size, reading = pickle.loads(entry.read_bytes())
        begins_the_same = stamp == (hashlib.sha256(content[:size]).digest(), rules)
        if begins_the_same and size == len(content):
            return reading
        if begins_the_same and (longer := with_appended(reading, content, size, settings)):
            return longer
    reading = read_file(file, label, settings)
    with suppress(OSError):
        if file.read_bytes() == content:  # It may have been written to meanwhile.
            write_bytes(entry, pickle.dumps(((hashlib.sha256(content).digest(), rules), len(content), reading)))
    return reading


def summarised(notes: list[tuple[str, str]]) -> list[str]:
    """Each note after its file's label. A kind of note that many files have is given once, with a count."""
    kinds: dict[tuple[str, ...], list[tuple[str, str]]] = {}
    for label, note in notes:
        # A note's first three plain words tell its kind.
        kinds.setdefault(tuple(re.findall(r"(?<!\S)([a-z]+?)s?\b", note)[:3]), []).append((label, note))
    told = []
    for alike in kinds.values():
        others = list(dict.fromkeys(label for label, _ in alike))[1:]
        if len(others) < _MOST_ALIKE:
            told += [f"{label}: {note}" for label, note in alike]
        else:
            told.append(f"{alike[0][0]}: {alike[0][1]} {len(others):,} more have a note like this: {some(others, 3)}.")
    return told


_DAY, _NUMBER = re.compile(r"(19|20)\d\d-\d\d-\d\d"), re.compile(r"\d+(\.\d+)?")


def with_appended(reading: Reading, content: bytes, size_read: int, settings: Settings) -> Reading | None:
    """`reading` is of the first `size_read` bytes. None unless it and the new lines leave nothing to work out.

    That is one symbol's prices under a header, with commas, ISO dates in order, and a plain number in every cell.
    """
    if reading.notes or reading.excluded or len(reading.parts) != 1 or settings.date_format or settings.decimal:
        return None
    (part,) = reading.parts
    header = [quoted(cell) for cell in content[: content.index(b"\n")].decode(settings.codec).rstrip("\r").split(",")]
    fields_alone = sorted(header) == sorted(part.sources[field] for field in ("date", *part.values))
    # From the last line that was read, which must come out as it did then.
    tail = content[content.rfind(b"\n", 0, size_read - 1) + 1 :]
    if not fields_alone or content[size_read - 1 : size_read] != b"\n" or tail.count(b"\n") > MOST_LINES:
        return None
    try:
        rows = (line.decode("ascii").split(",") for line in tail.splitlines())
        cells = dict(zip(header, zip(*rows, strict=True), strict=True))
        days = _parsed(cells[part.sources["date"]], _DAY, part.days.dtype)
        values = {field: _parsed(cells[part.sources[field]], _NUMBER, np.dtype(float)) for field in part.values}
    except (ValueError, KeyError):
        return None
    as_before = days[0] == part.days[-1] and all(new[0] == part.values[field][-1] for field, new in values.items())
    if not as_before or (days[1:] <= days[:-1]).any():
        return None
    rows_now = len(part.days) + len(days) - 1
    longer = replace(
        part,
        days=np.append(part.days, days[1:]),
        codes=np.resize(part.codes, rows_now),
        values={field: np.append(part.values[field], new[1:]) for field, new in values.items()},
    )
    return Reading([longer])


def _parsed(cells: tuple[str, ...], form: re.Pattern[str], dtype: np.dtype) -> np.ndarray:
    if not all(map(form.fullmatch, cells)):
        raise ValueError("not a plain cell")
    return np.array(cells, dtype)
