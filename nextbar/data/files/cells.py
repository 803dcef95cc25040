"""A table's columns as numbers, symbols and days, and the errors for cells that are none of these."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa

from nextbar.data.files import limits
from nextbar.data.files.aliases import is_named, key
from nextbar.data.files.dates import DAY, LATE, MAYBE_LATE, looks_like_date, weekday_signs
from nextbar.data.files.numbers import (
    Numbers,
    all_match,
    first_doubtful,
    in_digits,
    looks_like_number,
    read_numbers,
    shown_mark,
)
from nextbar.data.files.settings import Settings
from nextbar.data.files.table import Body, Table, distinct, is_text, quoted
from nextbar.data.loaded import Extra
from nextbar.errors import InputError, counted, some

_INVISIBLE = re.compile(r"[\x00\u200b\u200e\u200f\ufeff]")
Row = list[str]
_MARKS = {".": "point", ",": "comma"}
# NA and None are left as they are: one may be North America, and the other a rating.
_NO_CATEGORY = re.compile(r"|-|n/a|#n/a.*|nan|nat|null|<na>", re.IGNORECASE)
# Among names, a few such as 3M read as numbers.
_FEW = 0.05


def clean_symbol(cell: str | None) -> str:
    return " ".join(_INVISIBLE.sub("", unicodedata.normalize("NFKC", cell or "")).split()).strip('"')


def symbol_of(path: Path) -> str:
    """The file's name without its extension, or the value of a partition folder such as symbol=KO."""
    for folder in path.parent.parts[::-1]:
        if found := re.fullmatch(r"(?:symbol|ticker)=(.+)", folder, re.IGNORECASE):
            return clean_symbol(unquote(found[1]))
    name = re.sub(r"\.(csv|tsv|tab|txt|dat|prn|xls[xm]?|parquet|pq)$", "", path.name, flags=re.IGNORECASE)
    # Browsers save ^GSPC as %5EGSPC. Bytes that the locale could not decode would break every later step.
    return clean_symbol(unquote(name.encode(errors="surrogateescape").decode(errors="replace"))) or path.name


def lookalike_notes(symbols: Iterable[str], what: str = "Symbols") -> list[str]:
    spellings: dict[str, list[str]] = {}
    for symbol in symbols:
        spellings.setdefault(symbol.casefold().rstrip("."), []).append(symbol)
    alike = [" and ".join(group) for group in spellings.values() if len(group) > 1]
    note = f"{what} that differ only in letter case or a final period were kept apart: {some(alike)}."
    return [note] if alike else []


def is_dated(row: Row, settings: Settings) -> bool:
    """Whether a row has a date and, beside it, a number."""
    date = date_cell(row, settings)
    return date is not None and any(looks_like_number(cell) for at, cell in enumerate(row) if at != date)


def extent(row: Row) -> int:
    """The number of cells up to the last that is not empty."""
    return next((at for at in range(len(row), 0, -1) if row[at - 1].strip()), 0)


def date_cell(row: Row, settings: Settings) -> int | None:
    # A date written as a bare number is believed only in the first column: elsewhere it may be a volume.
    return next((at for at, cell in enumerate(row) if looks_like_date(cell, settings.date_format, at == 0)), None)


def date_columns(rows: list[Row], settings: Settings) -> list[int]:
    """The columns whose first cells are mostly dates."""

    def is_date(cell: str) -> bool:
        # A number of eight digits may be 20240313, but a longer one is as likely to be a company's value as a time.
        return looks_like_date(cell, settings.date_format, bare_numbers=len(cell) == 8)

    columns = [
        list(islice((cell for cell in column if any(map(str.isdigit, cell))), 5)) for column in zip(*rows, strict=True)
    ]
    return [at for at, cells in enumerate(columns) if 2 * sum(map(is_date, cells)) > len(cells)]


def decimal_mark(table: Table, body: Body, columns: Iterable[int], settings: Settings, notes: list[str]) -> str | None:
    """The decimal mark of these columns, or None if it makes no difference to them."""
    if settings.decimal:
        return settings.decimal
    texts = {at: body.columns[at] for at in columns if is_text(body.columns[at])}
    if mark := shown_mark(list(texts.values())):
        return mark
    doubts = {at: row for at, column in texts.items() if (row := first_doubtful(column)) is not None}
    if not doubts:
        return None
    percents = [cell.strip()[:-1] for row in table.head for cell in row if cell.strip().endswith("%")]
    if mark := shown_mark([pa.chunked_array([percents], pa.string())]):
        return mark
    at, row = next(iter(doubts.items()))
    cell = quoted(texts[at][row])
    # Software that groups digits with points also quotes its numbers or uses semicolons, and groups all of them.
    ungrouped = any(not all_match(column, r"^\d{0,3}(\D|$)") for column in texts.values())
    plain = table.bare_separator == "," or (table.bare_separator in ("\t", " ", "|") and ungrouped)
    if plain and all(all_match(texts[column], r"\.") for column in doubts):
        remedy = settings.remedy("decimal", "','")
        notes.append(f"took the point in {cell} for a decimal point. Does it group thousands? {remedy}")
        return "."
    raise InputError(
        f"{body.place(row)}: {cell} could have decimals or thousands, and no other number settles it. "
        + settings.remedy("decimal", "'.' or ','")
    )


def numbers_at(body: Body, at: int, mark: str) -> Numbers:
    numbers = read_numbers(body.columns[at], mark)
    if at not in body.stored:
        return numbers
    values = np.where(np.isnan(body.stored[at]), numbers.values, body.stored[at])
    return Numbers(values, numbers.unreadable, numbers.marked)


def symbols_at(body: Body, at: int, rows: np.ndarray) -> tuple[np.ndarray, list[str]]:
    codes, cells = distinct(body.columns[at])
    limits.require(len(cells), limits.SYMBOLS, "symbols")
    names = [clean_symbol(cell) for cell in cells.cast(pa.string()).to_pylist()]
    if (nameless := rows & np.array([not name for name in names], bool)[codes]).any():
        raise InputError(f"{body.place(int(nameless.argmax()))} has no symbol. Fill it in or remove the row.")
    return codes[rows], names


def exchange_days(
    days: np.ndarray, late: np.ndarray, codes: np.ndarray, symbols: list[str], notes: list[str]
) -> np.ndarray:
    """The days, moved on by one where late stamps fall on Sundays instead of Fridays."""
    if not late.any():
        return days

    def named(rows: np.ndarray) -> str:
        return some(symbols[at] for at in np.unique(codes[rows]))

    moved, unsure = weekday_signs(days, late == LATE, codes)
    unsure |= weekday_signs(days, late == MAYBE_LATE, codes)[0]
    if moved.any():
        notes.append(
            f"dated {counted(moved.sum(), 'bar')} of {named(moved)} one day after their stamps, which fall from Sunday "
            "to Thursday, when the exchange's next day begins. If that is wrong, write plain dates instead."
        )
    if unsure.any():
        notes.append(
            f"the bars of {named(unsure)} are stamped late in the day, and keep the date of the stamp. "
            "If the exchange is by then on the next day, write plain dates instead."
        )
    return days + moved * DAY


def not_a_number(body: Body, header: str, at: int, row: int, mark: str, settings: Settings, remedy: str) -> InputError:
    where = f"{body.place(row)}: {quoted(body.columns[at][row])} under {quoted(header)}"
    other = "," if mark == "." else "."
    if not read_numbers(body.columns[at].slice(row, 1), other).unreadable.size:
        return InputError(
            f"{where} does not fit a decimal {_MARKS[mark]}. Write all numbers alike, or state the mark. "
            + settings.remedy("decimal", f"'{other}'")
        )
    return InputError(f"{where} is not a number. {remedy}")


def not_a_date(body: Body, at: int, row: int, lack: str, settings: Settings) -> InputError:
    """`lack` says what a row with an empty cell has, as in "a price but no date"."""
    cell = body.columns[at][row].as_py()
    if cell is None:
        return InputError(f"{body.place(row)} has {lack}. Fill in the date or remove the row.")
    form = f" in the form {settings.date_format!r}" if settings.date_format else ""
    example = "'%y%m%d' or '%d%m%y'" if re.fullmatch(r"\d{6}", str(cell)) else "'%d/%m/%Y' or the like"
    return InputError(
        f"{body.place(row)}: {quoted(cell)} is not a date{form}. Correct it, or state how dates are written. "
        + settings.remedy("date_format", example)
    )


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
