"""Reads each of a batch of price files: in parallel or on a cluster, and from a cache until the file changes."""

import hashlib
import os
import pickle
import re
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from nextbar.data.files.bars import TableBars, read_table
from nextbar.data.files.formats import open_file
from nextbar.data.files.names import clean_symbol
from nextbar.data.files.paths import symbol_of
from nextbar.data.files.settings import LimitError, Settings
from nextbar.data.files.table import NoTableError, Table, quoted
from nextbar.data.loaded import Exclusion
from nextbar.errors import InputError, some
from nextbar.output import progress
from nextbar.output.storage import write_bytes

# Fewer files are read in about the time that it takes to start the processes.
MANY_FILES = 200
_MOST_WORKERS = 8
_MOST_NEW_LINES = 60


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


def expected_rows(labels: dict[Path, str], settings: Settings) -> int:
    """Estimates the bars in many files from their size, and the bars for each byte of a few typical ones."""
    sizes = {file: file.stat().st_size for file in labels if file.is_file()}
    by_size = sorted(sizes, key=sizes.__getitem__)
    sampled = [by_size[len(by_size) * fifth // 5] for fifth in range(1, 5)] if sizes else []
    rows = sum(len(part.days) for file in sampled for part in read_file(file, labels[file], settings).parts)
    return rows * sum(sizes.values()) // max(sum(sizes[file] for file in sampled), 1)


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


def read_elsewhere(labels: dict[Path, str], settings: Settings, mapper: Mapper) -> Generator[FileBars, None, None]:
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
