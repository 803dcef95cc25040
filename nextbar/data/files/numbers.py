"""Parses numbers with currency signs, grouped digits or suffixes such as K and M, and infers the decimal mark."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nextbar.data.files.names import CURRENCIES
from nextbar.data.files.settings import Settings
from nextbar.data.files.table import Body, Table, as_mask, distinct, is_text, matches, quoted
from nextbar.errors import InputError

_SAMPLE = 500
_NO_VALUE = r"^(|-+|[–—.?]|null|none|nil|nan|nat|<na>|n[./]?[ad]\.?|#n/a.*|#nv|#(div/0|value|ref|num|null)!|#name\?)$"
_CURRENCY = rf"(?:[a-z]{{0,2}}\p{{Sc}}|{CURRENCIES}|rs\.?|kr\.?|zł|円|元|원)"
_POWERS = {"k": 3, "tsd": 3, "m": 6, "mn": 6, "mio": 6, "b": 9, "bn": 9, "mrd": 9, "t": 12, "万": 4, "亿": 8, "億": 8}
_PARTS = (
    rf"^(?P<sign>[-+]?) ?(?:{_CURRENCY} ?)?(?P<inner>-?)(?P<digits>[.,]?\d(?:[\d.,'’ ]*[\d.,])?)"
    rf"(?:(?P<exponent>e[-+]?\d+)| ?(?P<suffix>{'|'.join(_POWERS)})\.?)?(?: ?{_CURRENCY})?$"
)
# For each decimal mark, the valid ways to group digits. Groups of two are India's lakhs and crores.
_DIGITS = {
    mark: rf"^(\d*|[1-9]\d{{0,2}}([{group}'’ ]\d{{2,3}})*[{group}'’ ]\d{{3}})([{mark}]\d*)?$"
    for mark, group in (".,", ",.")
}
_NUMBER_LIKE = re.compile(r"[-+−(]?(\D{0,3}[$€£¥₹₩] ?|[A-Z]{3} )?-?[.,]?\d[\d.,'’\s]*([eE][-+]?\d+)?\D{0,4}")
_UNGROUPED_THOUSANDS = r"^\d{4}"  # a number that begins with four digits in a row
_MARKS = {".": "point", ",": "comma"}


@dataclass(frozen=True)
class Numbers:
    values: np.ndarray
    unreadable: np.ndarray  # rows that hold something other than a number
    marked: np.ndarray  # rows with a marker of a missing value, such as "null" or "#N/A"


def looks_like_number(cell: str) -> bool:
    return len(cell) < 60 and _NUMBER_LIKE.fullmatch(cell.strip()) is not None


def is_blank(cell: str) -> bool:
    """Whether a cell is empty, or marks a missing value as -- and #N/A do."""
    return re.match(_NO_VALUE, cell.strip().lower()) is not None


def read_numbers(column: pa.ChunkedArray, mark: str) -> Numbers:
    """Parses a column with `mark` as the decimal mark. A cell that is not a number becomes NaN."""
    none = np.zeros(0, int)
    if not is_text(column):
        if pa.types.is_decimal(column.type):  # Arrow's own cast can miss the nearest float.
            column = column.cast(pa.string())
        elif pa.types.is_floating(column.type) or pa.types.is_integer(column.type) or pa.types.is_null(column.type):
            return Numbers(column.cast(pa.float64(), safe=False).to_numpy(), none, none)
        else:
            return Numbers(np.full(len(column), np.nan), np.flatnonzero(as_mask(column.is_valid())), none)
        mark = "."
    if mark == "." and (values := _cast_floats(column)) is not None:
        return Numbers(values, none, np.flatnonzero(np.isnan(values) & as_mask(column.is_valid())))

    codes, cells = distinct(column)
    cells = _normalize(cells)
    parts = pc.extract_regex(cells, _PARTS)
    sign, inner, digits, exponent, suffix = parts.flatten()
    is_readable = pc.match_substring_regex(digits, _DIGITS[mark])
    digits = pc.replace_substring(pc.replace_substring_regex(digits, rf"[^\d{mark}]", ""), mark, ".")
    # A suffix becomes an exponent, so that 1.15M is exactly 1,150,000.
    powers = pa.array([f"e{power}" for power in _POWERS.values()])
    power = powers.take(pc.index_in(suffix, pa.array(list(_POWERS))))
    spellings = pc.binary_join_element_wise(digits, pc.coalesce(power, exponent), "")
    values = pc.if_else(is_readable, spellings, None).cast(pa.float64()).to_numpy(zero_copy_only=False)
    values = np.where(as_mask(pc.equal(sign, "-")) | as_mask(pc.equal(inner, "-")), -values, values)
    for word, value in (("inf", np.inf), ("-inf", -np.inf)):
        values[as_mask(pc.is_in(cells, pa.array([word, word + "inity"])))] = value
    is_missing = matches(cells, _NO_VALUE)
    is_unreadable = np.isnan(values) & ~is_missing
    is_marker = is_missing & as_mask(pc.not_equal(cells, ""))
    return Numbers(values[codes], np.flatnonzero(is_unreadable[codes]), np.flatnonzero(is_marker[codes]))


def as_digits(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Rewrites 12.5% as 12.5e-2, and true and false as 1 and 0. This is for extra columns, never for prices."""
    if pa.types.is_boolean(column.type):
        return column.cast(pa.int8())
    if not is_text(column) or _cast_floats(column) is not None:
        return column
    codes, cells = distinct(column)
    for pattern, digits in ((r"(\d)\pZ?%(\)?\s*)$", r"\1e-2\2"), ("(?i)^true$", "1"), ("(?i)^false$", "0")):
        cells = pc.replace_substring_regex(cells, pattern, digits)
    return pa.chunked_array([cells.take(codes)])


def evident_mark(columns: list[pa.ChunkedArray]) -> str | None:
    """The decimal mark that most unambiguous cells, such as 1.5 or 1.234,50, have. None if there are no such cells."""
    samples = [column.slice(0, _SAMPLE) for column in columns]
    # The usual case, quickly: nothing but plain numbers, of which one has a point that cannot group thousands.
    all_plain = all(_cast_floats(cells) is not None for cells in samples)
    if all_plain and any(matches(cells, r"^\d+\.(\d\d?|\d{4,})$").any() for cells in samples):
        return "."
    for rows in (_SAMPLE, None):
        votes = dict.fromkeys(_DIGITS, 0)
        for column in columns:
            digits = _digits(column.slice(0, rows).unique())
            point, comma = (matches(digits, _DIGITS[mark]) for mark in ".,")
            votes["."] += int((point & ~comma).sum())
            votes[","] += int((comma & ~point).sum())
            if max(votes.values()) >= _SAMPLE:
                break
        if any(votes.values()):
            return max(votes, key=lambda mark: votes[mark])
    return None


def _first_ambiguous(column: pa.ChunkedArray) -> int | None:
    """The first row, such as 1.234, whose value depends on which mark is the decimal one."""
    codes, cells = distinct(column)
    is_ambiguous = matches(_digits(cells), r"^[1-9]\d{0,2}[.,]\d{3}$")
    return int(is_ambiguous[codes].argmax()) if is_ambiguous.any() else None


def _all_match(column: pa.ChunkedArray, pattern: str) -> bool:
    """Whether the digits and separators of every number in the column match `pattern`."""
    return pc.all(pc.match_substring_regex(_digits(column.unique()), pattern), min_count=0).as_py()


def _cast_floats(column: pa.ChunkedArray) -> np.ndarray | None:
    try:
        column.slice(0, _SAMPLE).cast(pa.float64())  # Try a sample first: a cast of the whole column fails slowly.
        return column.cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        return None


def _normalize(cells: pa.Array) -> pa.Array:
    cells = pc.utf8_lower(pc.utf8_normalize(cells.cast(pa.string()).fill_null(""), "NFKC"))
    cells = pc.replace_substring(pc.utf8_trim(cells, ' \t\r\n"\u200b\u200e\u200f'), "−", "-")
    return pc.replace_substring_regex(cells, r"^\((.+)\)$|^([\d.,]+)-$", r"-\1\2")


def _digits(cells: pa.Array) -> pa.Array:
    return pc.struct_field(pc.extract_regex(_normalize(cells), _PARTS), "digits")


def decimal_mark(table: Table, body: Body, columns: Iterable[int], settings: Settings, notes: list[str]) -> str | None:
    """The stated or inferred decimal mark of these columns. None if both marks give the same values."""
    if settings.decimal:
        return settings.decimal
    texts = {column: body.columns[column] for column in columns if is_text(body.columns[column])}
    if mark := evident_mark(list(texts.values())):
        return mark
    ambiguous_rows = {column: row for column, cells in texts.items() if (row := _first_ambiguous(cells)) is not None}
    if not ambiguous_rows:
        return None
    percents = [cell.strip()[:-1] for row in table.head for cell in row if cell.strip().endswith("%")]
    if mark := evident_mark([pa.chunked_array([percents], pa.string())]):
        return mark
    column, row = next(iter(ambiguous_rows.items()))
    cell = quoted(texts[column][row])
    # Prices all have decimals or none do. Whole and fractional numbers of shares are mixed.
    with_point = r"^[^,]*$" if settings.reads == "holdings" else r"\."
    have_points = all(_all_match(texts[cells], with_point) for cells in ambiguous_rows)
    if have_points and _rules_out_grouping(table.unquoted_separator, texts.values()):
        remedy = settings.remedy("decimal", "','")
        notes.append(f"took the point in {cell} for a decimal point. Does it group thousands? {remedy}")
        return "."
    raise InputError(
        f"{body.place(row)}: {cell} could have decimals or thousands, and no other number settles it. "
        + settings.remedy("decimal", "'.' or ','")
    )


def _rules_out_grouping(unquoted_separator: str | None, columns: Iterable[pa.ChunkedArray]) -> bool:
    """Whether the file cannot come from software that groups digits with points.

    Such software has decimal commas, so it puts numbers in quotes or separates them with something other than commas.
    And it groups every number, so it never writes 1234.
    """
    if unquoted_separator in ("\t", " ", "|"):
        return any(matches(_digits(column.unique()), _UNGROUPED_THOUSANDS).any() for column in columns)
    return unquoted_separator == ","


def numbers_at(body: Body, column: int, mark: str) -> Numbers:
    numbers = read_numbers(body.columns[column], mark)
    if column not in body.numeric_cells:
        return numbers
    values = np.where(np.isnan(body.numeric_cells[column]), numbers.values, body.numeric_cells[column])
    return Numbers(values, numbers.unreadable, numbers.marked)


def not_a_number(
    body: Body, name: str, column: int, row: int, mark: str, settings: Settings, hint: str = ""
) -> InputError:
    where = f"{body.place(row)}: {quoted(body.columns[column][row])} under {quoted(name)}"
    other = "," if mark == "." else "."
    if not read_numbers(body.columns[column].slice(row, 1), other).unreadable.size:
        return InputError(
            f"{where} does not fit a decimal {_MARKS[mark]}. Write all numbers alike, or state the mark. "
            + settings.remedy("decimal", f"'{other}'")
        )
    return InputError(f"{where} is not a number. {hint or 'Correct the cell or leave it empty.'}")
