"""Reads the columns that are not fields of a bar, such as a P/E or a sector, as numbers or as categories."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from nextbar.data import spill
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
    asked_names = {key(name): name for name in (*extra.numbers, *extra.categories, *extra.either)}
    reserved_keys = set(map(key, reserved))
    columns_by_key: dict[str, list[int]] = {}
    for column, header in headers.items():
        if is_named(header) and key(header) not in reserved_keys and (extra.others or key(header) in asked_names):
            columns_by_key.setdefault(key(header), []).append(column)
    extras = {}
    for name, columns in columns_by_key.items():
        columns = [column for column in columns if headers[column] == asked_names.get(name)] or columns
        if len(columns) == 1:
            extras[headers[columns[0]]] = columns[0]
            continue
        clash = f"columns {some(f'{column + 1} ({quoted(headers[column])})' for column in columns)}"
        if name in asked_names:
            raise InputError(f"{clash} could each be {asked_names[name]!r}. Rename all but one.")
        notes.append(f"left out {clash}, whose names cannot be told apart.")
    return extras


def read_extras(
    table: Table, body: Body, extras: dict[str, int], mark: str | None, settings: Settings, notes: list[str]
) -> pd.DataFrame:
    """Parses the `extras` columns. `body` has only rows of data, and `mark` is the decimal mark, if it is known."""
    numbers, categories = (set(map(key, names)) for names in (settings.extra.numbers, settings.extra.categories))
    digits = replace(body, columns={column: as_digits(body.columns[column]) for column in extras.values()})
    numeric_columns = [
        column
        for name, column in extras.items()
        if key(name) in numbers or (key(name) not in categories and _holds_numbers(digits, name, column, notes))
    ]
    texts = [digits.columns[column] for column in numeric_columns if is_text(digits.columns[column])]
    mark = mark or settings.decimal or evident_mark(texts)
    columns: dict[str, np.ndarray | pd.Series] = {}
    for name, column in extras.items():
        try:
            if column in numeric_columns:
                own_mark = mark or decimal_mark(table, digits, [column], settings, notes) or "."
                parsed_numbers = numbers_at(digits, column, own_mark)
                if parsed_numbers.unreadable.size:
                    raise not_a_number(body, name, column, parsed_numbers.unreadable[0], own_mark, settings)
                notes += [
                    f"read {counted(len(parsed_numbers.marked), 'cell')} under {quoted(name)} as missing, such as "
                    f"{quoted(body.columns[column][row])} in {body.place(row)}."
                    for row in parsed_numbers.marked[:1]
                ]
                columns[name] = spill.spilled(np.require(parsed_numbers.values, requirements=["O", "W"]))
        except InputError as error:
            # A column that nobody asked for as numbers must not stop the reading.
            if key(name) in numbers:
                raise
            notes.append(f"read {quoted(name)} as text, since {error}")
        if name not in columns:
            columns[name] = _categories(body.text(column), name, notes)
    return pd.DataFrame(columns, copy=False)


def _holds_numbers(body: Body, name: str, column: int, notes: list[str]) -> bool:
    with_point = numbers_at(body, column, ".")
    if not with_point.unreadable.size:
        return True
    with_comma = numbers_at(body, column, ",")
    words = np.intersect1d(with_point.unreadable, with_comma.unreadable)
    numbers = (~np.isnan(with_point.values) | ~np.isnan(with_comma.values)).sum()
    if words.size and numbers > _NUMERIC_SHARE * (numbers + words.size):
        notes.append(
            f"read {quoted(name)} as text, since {body.place(words[0])} has {quoted(body.columns[column][words[0]])} "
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
    for column_pieces in pieces.values():
        filled_pieces = [piece for piece in column_pieces if piece.notna().any()] or column_pieces[:1]
        if len({piece.dtype for piece in filled_pieces}) > 1:
            notes.append(f"Read {quoted(column_pieces[0].name)} as text, since only some tables have numbers in it.")
            filled_pieces = [piece.astype("str") for piece in filled_pieces]
        columns[column_pieces[0].name] = pd.concat(filled_pieces).reindex(pd.RangeIndex(starts[-1]))
    return pd.DataFrame(columns)
