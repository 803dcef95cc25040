"""Reads the columns that are not fields of a bar, such as a P/E or a sector, as numbers or as categories."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from nextbar.data.files.names import clean_symbol, is_named, key, lookalike_notes
from nextbar.data.files.numbers import as_digits, decimal_mark, evident_mark, not_a_number, numbers_at
from nextbar.data.files.settings import Settings
from nextbar.data.files.table import Body, Table, distinct, is_text, quoted
from nextbar.data.loaded import Extra
from nextbar.errors import InputError, counted, some

# NA and None are left as they are: one may be North America, and the other a rating.
_NO_CATEGORY = re.compile(r"|-|n/a|#n/a.*|nan|nat|null|<na>", re.IGNORECASE)
# A text column gets a note if more than this share of it is numbers. A few names, such as 3M, parse as numbers.
_NUMERIC_SHARE = 0.05


def choose_extras(headers: dict[int, str], extra: Extra, reserved: Iterable[str], notes: list[str]) -> dict[str, int]:
    """The extra columns to read, as {header: column}. Reserved names, and headers that clash, are left out."""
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
    """Parses the `chosen` columns. `body` has only rows of data, and `mark` is the decimal mark, if it is known."""
    numbers, categories = (set(map(key, names)) for names in (settings.extra.numbers, settings.extra.categories))
    digits = replace(body, columns={at: as_digits(body.columns[at]) for at in chosen.values()})
    numeric = [
        at
        for name, at in chosen.items()
        if key(name) in numbers or (key(name) not in categories and _holds_numbers(digits, name, at, notes))
    ]
    texts = [digits.columns[at] for at in numeric if is_text(digits.columns[at])]
    mark = mark or settings.decimal or evident_mark(texts)
    columns: dict[str, np.ndarray | pd.Series] = {}
    for name, at in chosen.items():
        try:
            if at in numeric:
                own_mark = mark or decimal_mark(table, digits, [at], settings, notes) or "."
                found = numbers_at(digits, at, own_mark)
                if found.unreadable.size:
                    raise not_a_number(body, name, at, found.unreadable[0], own_mark, settings)
                notes += [
                    f"read {counted(len(found.marked), 'cell')} under {quoted(name)} as missing, such as "
                    f"{quoted(body.columns[at][row])} in {body.place(row)}."
                    for row in found.marked[:1]
                ]
                columns[name] = found.values
        except InputError as error:
            # A column that nobody asked for as numbers must not stop the reading.
            if key(name) in numbers:
                raise
            notes.append(f"read {quoted(name)} as text, since {error}")
        if name not in columns:
            columns[name] = _categories(body.text(at), name, notes)
    return pd.DataFrame(columns)


def _holds_numbers(body: Body, name: str, at: int, notes: list[str]) -> bool:
    with_point = numbers_at(body, at, ".")
    if not with_point.unreadable.size:
        return True
    with_comma = numbers_at(body, at, ",")
    words = np.intersect1d(with_point.unreadable, with_comma.unreadable)
    numbers = (~np.isnan(with_point.values) | ~np.isnan(with_comma.values)).sum()
    if words.size and numbers > _NUMERIC_SHARE * (numbers + words.size):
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


def concat_tables(frames: Sequence[pd.DataFrame], lengths: Collection[int], notes: list[str]) -> pd.DataFrame:
    """Concatenates tables, matching headers whatever their case and punctuation. An absent column is missing values."""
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
