"""A table's columns as numbers, symbols and days, and the errors for cells that are none of these."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from nextbar.data.files import limits
from nextbar.data.files.dates import DAY, LATE, MAYBE_LATE, weekday_signs
from nextbar.data.files.numbers import Numbers, all_match, first_doubtful, read_numbers, shown_mark
from nextbar.data.files.settings import Settings
from nextbar.data.files.symbols import clean_symbol
from nextbar.data.files.table import Body, Table, distinct, is_text, quoted
from nextbar.errors import InputError, counted, some

_MARKS = {".": "point", ",": "comma"}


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
