"""Columns that hold no field, such as a P/E or a sector."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from nextbar.data.files.aliases import is_named, key
from nextbar.data.files.cells import decimal_mark, not_a_number, numbers_at
from nextbar.data.files.numbers import Numbers, in_digits, shown_mark
from nextbar.data.files.settings import Settings
from nextbar.data.files.symbols import clean_symbol, lookalike_notes
from nextbar.data.files.table import Body, Table, distinct, is_text, quoted
from nextbar.data.loaded import Extra
from nextbar.errors import InputError, counted, some

# NA and None are left as they are: one may be North America, and the other a rating.
_NO_CATEGORY = re.compile(r"|-|n/a|#n/a.*|nan|nat|null|<na>", re.IGNORECASE)
# Among names, a few such as 3M read as numbers.
_FEW = 0.05


def choose(headers: dict[int, str], extra: Extra, reserved: Iterable[str], notes: list[str]) -> dict[str, int]:
    """The columns to read, by header. No two have the same key, and none has that of a reserved name."""
    asked = {key(name): name for name in (*extra.numbers, *extra.categories, *extra.either)}
    barred = set(map(key, reserved))
    alike: dict[str, list[int]] = {}
    for at, header in headers.items():
        if is_named(header) and key(header) not in barred and (extra.others or key(header) in asked):
            alike.setdefault(key(header), []).append(at)
    chosen = {}
    for name, columns in alike.items():
        columns = [at for at in columns if headers[at] == asked.get(name)] or columns
        if len(columns) == 1:
            chosen[headers[columns[0]]] = columns[0]
            continue
        clash = f"columns {some(f'{at + 1} ({quoted(headers[at])})' for at in columns)}"
        if name in asked:
            raise InputError(f"{clash} could each be {asked[name]!r}. Rename all but one.")
        notes.append(f"left out {clash}, whose names cannot be told apart.")
    return chosen


def read_extras(
    table: Table, body: Body, chosen: dict[str, int], mark: str | None, settings: Settings, notes: list[str]
) -> pd.DataFrame:
    """The chosen columns of a body that has only rows of data. `mark` is the decimal mark, if it is known."""
    numbers, categories = (set(map(key, names)) for names in (settings.extra.numbers, settings.extra.categories))
    digits = replace(body, columns={at: in_digits(body.columns[at]) for at in chosen.values()})
    numeric = [
        at
        for name, at in chosen.items()
        if key(name) in numbers or (key(name) not in categories and _holds_numbers(digits, name, at, notes))
    ]
    mark = mark or settings.decimal or shown_mark([digits.columns[at] for at in numeric if is_text(digits.columns[at])])
    columns: dict[str, np.ndarray | pd.Series] = {}
    for name, at in chosen.items():
        try:
            if at in numeric:
                own_mark = mark or decimal_mark(table, digits, [at], settings, notes) or "."
                columns[name] = _numbers(body, numbers_at(digits, at, own_mark), name, at, own_mark, settings, notes)
        except InputError as error:
            # A column that nobody asked for as numbers must not stop the reading.
            if key(name) in numbers:
                raise
            notes.append(f"read {quoted(name)} as text, since {error}")
        if name not in columns:
            columns[name] = _categories(body.text(at), name, notes)
    return pd.DataFrame(columns)


def _numbers(
    body: Body, found: Numbers, name: str, at: int, mark: str, settings: Settings, notes: list[str]
) -> np.ndarray:
    if found.unreadable.size:
        raise not_a_number(body, name, at, found.unreadable[0], mark, settings, "Correct the cell or leave it empty.")
    if found.marked.size:
        row = found.marked[0]
        notes.append(
            f"read {counted(len(found.marked), 'cell')} under {quoted(name)} as missing, such as "
            f"{quoted(body.columns[at][row])} in {body.place(row)}."
        )
    return found.values


def _holds_numbers(body: Body, name: str, at: int, notes: list[str]) -> bool:
    with_point = numbers_at(body, at, ".")
    if not with_point.unreadable.size:
        return True
    with_comma = numbers_at(body, at, ",")
    words = np.intersect1d(with_point.unreadable, with_comma.unreadable)
    numbers = (~np.isnan(with_point.values) | ~np.isnan(with_comma.values)).sum()
    if words.size and numbers > _FEW * (numbers + words.size):
        notes.append(
            f"read {quoted(name)} as text, since {body.place(words[0])} has {quoted(body.columns[at][words[0]])} "
            "among its numbers."
        )
    return not words.size


def _categories(column: pa.ChunkedArray, name: str, notes: list[str]) -> pd.Series:
    codes, cells = distinct(column)
    names = [None if _NO_CATEGORY.fullmatch(cell) else cell for cell in map(clean_symbol, cells.to_pylist())]
    notes += lookalike_notes(dict.fromkeys(filter(None, names)), f"values of {quoted(name)}")
    return pd.Series(pd.array(names, dtype="str").take(codes))


def stack(frames: Sequence[pd.DataFrame], lengths: Collection[int], notes: list[str]) -> pd.DataFrame:
    """Several tables' columns end to end, each under its first spelling. A table that lacks one has it missing."""
    if len(frames) == 1:
        return frames[0]
    starts = np.cumsum([0, *lengths])
    pieces: dict[str, list[pd.Series]] = {}
    for frame, start in zip(frames, starts, strict=False):
        for name, column in frame.items():
            pieces.setdefault(key(str(name)), []).append(column.set_axis(pd.RangeIndex(start, start + len(column))))
    columns = {}
    for same in pieces.values():
        filled = [piece for piece in same if piece.notna().any()] or same[:1]
        if len({piece.dtype for piece in filled}) > 1:
            notes.append(f"Read {quoted(same[0].name)} as text, since only some tables have numbers in it.")
            filled = [piece.astype("str") for piece in filled]
        columns[same[0].name] = pd.concat(filled).reindex(pd.RangeIndex(starts[-1]))
    return pd.DataFrame(columns)
