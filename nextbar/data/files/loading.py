"""Reads bars from a frame, or from files, going on past those that cannot be read."""

import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pyarrow as pa

from nextbar.data.files import limits
from nextbar.data.files.aliases import key
from nextbar.data.files.bars import read_table
from nextbar.data.files.batches import read_each, summarised
from nextbar.data.files.frames import ZONES, open_frame, zones_of
from nextbar.data.files.header import find_layouts
from nextbar.data.files.merging import merge
from nextbar.data.files.opening import labelled
from nextbar.data.files.paths import expand
from nextbar.data.files.reading import Reading, notes_of
from nextbar.data.files.settings import FIELDS, Settings
from nextbar.data.files.table import Layout
from nextbar.data.loaded import ALL_EXTRA, NO_EXTRA, Extra, Loaded
from nextbar.errors import DataWarning, InputError, some
from nextbar.output import capacity

UNNAMED = "SYMBOL"

_MOST_CAUSES = 5
_BYTES_A_BAR = 150  # at the peak, while the files' bars are merged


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
