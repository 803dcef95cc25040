"""Numbers as people write them: currency signs, grouped digits, either decimal mark, K and M."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nextbar.data.files.aliases import CURRENCIES
from nextbar.data.files.table import distinct, flags, is_text

_SAMPLE = 500
_NO_VALUE = r"^(|-+|[–—.?]|null|none|nil|nan|nat|<na>|n[./]?[ad]\.?|#n/a.*|#nv|#(div/0|value|ref|num|null)!|#name\?)$"
_CURRENCY = rf"(?:[a-z]{{0,2}}\p{{Sc}}|{CURRENCIES}|rs\.?|kr\.?|zł|円|元|원)"
_POWERS = {"k": 3, "tsd": 3, "m": 6, "mn": 6, "mio": 6, "b": 9, "bn": 9, "mrd": 9, "t": 12, "万": 4, "亿": 8, "億": 8}
_PARTS = (
    rf"^(?P<sign>[-+]?) ?(?:{_CURRENCY} ?)?(?P<inner>-?)(?P<digits>[.,]?\d(?:[\d.,'’ ]*[\d.,])?)"
    rf"(?:(?P<exponent>e[-+]?\d+)| ?(?P<suffix>{'|'.join(_POWERS)})\.?)?(?: ?{_CURRENCY})?$"
)
# Groups of two are India's lakhs and crores.
_DIGITS = {
    mark: rf"^(\d*|[1-9]\d{{0,2}}([{group}'’ ]\d{{2,3}})*[{group}'’ ]\d{{3}})([{mark}]\d*)?$"
    for mark, group in (".,", ",.")
}
_NUMBER_LIKE = re.compile(r"[-+−(]?(\D{0,3}[$€£¥₹₩] ?|[A-Z]{3} )?-?[.,]?\d[\d.,'’\s]*([eE][-+]?\d+)?\D{0,4}")


@dataclass(frozen=True)
class Numbers:
    values: np.ndarray
    unreadable: np.ndarray  # rows that hold something other than a number
    marked: np.ndarray  # rows that say that there is no value, as "null" and "#N/A" do


def looks_like_number(cell: str) -> bool:
    return len(cell) < 60 and _NUMBER_LIKE.fullmatch(cell.strip()) is not None


def read_numbers(column: pa.ChunkedArray, mark: str) -> Numbers:
    none = np.zeros(0, int)
    if not is_text(column):
        if pa.types.is_decimal(column.type):  # Arrow's own cast can miss the nearest float.
            column = column.cast(pa.string())
        elif pa.types.is_floating(column.type) or pa.types.is_integer(column.type) or pa.types.is_null(column.type):
            return Numbers(column.cast(pa.float64(), safe=False).to_numpy(), none, none)
        else:
            return Numbers(np.full(len(column), np.nan), np.flatnonzero(flags(column.is_valid())), none)
        mark = "."
    if mark == "." and (values := _plain(column)) is not None:
        return Numbers(values, none, np.flatnonzero(np.isnan(values) & flags(column.is_valid())))

    codes, cells = distinct(column)
    cells = _tidy(cells)
    parts = pc.extract_regex(cells, _PARTS)
    sign, inner, digits, exponent, suffix = parts.flatten()
    readable = pc.match_substring_regex(digits, _DIGITS[mark])
    digits = pc.replace_substring(pc.replace_substring_regex(digits, rf"[^\d{mark}]", ""), mark, ".")
    # A suffix becomes an exponent, so that 1.15M is exactly 1,150,000.
    powers = pa.array([f"e{power}" for power in _POWERS.values()])
    power = powers.take(pc.index_in(suffix, pa.array(list(_POWERS))))
    spelled = pc.binary_join_element_wise(digits, pc.coalesce(power, exponent), "")
    values = pc.if_else(readable, spelled, None).cast(pa.float64()).to_numpy(zero_copy_only=False)
    values = np.where(flags(pc.equal(sign, "-")) | flags(pc.equal(inner, "-")), -values, values)
    for word, value in (("inf", np.inf), ("-inf", -np.inf)):
        values[flags(pc.is_in(cells, pa.array([word, word + "inity"])))] = value
    absent = flags(pc.match_substring_regex(cells, _NO_VALUE))
    unreadable, marked = np.isnan(values) & ~absent, absent & flags(pc.not_equal(cells, ""))
    return Numbers(values[codes], np.flatnonzero(unreadable[codes]), np.flatnonzero(marked[codes]))


def in_digits(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """The column with 12.5% written as 12.5e-2, and true and false as 1 and 0. No price is written like these."""
    if pa.types.is_boolean(column.type):
        return column.cast(pa.int8())
    if not is_text(column) or _plain(column) is not None:
        return column
    codes, cells = distinct(column)
    for pattern, digits in ((r"(\d)\pZ?%(\)?\s*)$", r"\1e-2\2"), ("(?i)^true$", "1"), ("(?i)^false$", "0")):
        cells = pc.replace_substring_regex(cells, pattern, digits)
    return pa.chunked_array([cells.take(codes)])


def shown_mark(columns: list[pa.ChunkedArray]) -> str | None:
    """The decimal mark, if some cells can be read with only one of the two."""
    samples = [column.slice(0, _SAMPLE) for column in columns]
    # The usual case, quickly: nothing but plain numbers, of which one has a point that cannot group thousands.
    if all(_plain(cells) is not None for cells in samples) and any(
        flags(pc.match_substring_regex(cells, r"^\d+\.(\d\d?|\d{4,})$")).any() for cells in samples
    ):
        return "."
    for rows in (_SAMPLE, None):
        votes = dict.fromkeys(_DIGITS, 0)
        for column in columns:
            digits = _digits(column.slice(0, rows).unique())
            point, comma = (flags(pc.match_substring_regex(digits, _DIGITS[mark])) for mark in ".,")
            votes["."] += int((point & ~comma).sum())
            votes[","] += int((comma & ~point).sum())
            if max(votes.values()) >= _SAMPLE:
                break
        if any(votes.values()):
            return max(votes, key=lambda mark: votes[mark])
    return None


def first_doubtful(column: pa.ChunkedArray) -> int | None:
    """The first row, such as 1.234, whose value depends on which mark is the decimal one."""
    codes, cells = distinct(column)
    doubtful = flags(pc.match_substring_regex(_digits(cells), r"^[1-9]\d{0,2}[.,]\d{3}$"))
    return int(doubtful[codes].argmax()) if doubtful.any() else None


def all_match(column: pa.ChunkedArray, pattern: str) -> bool:
    """Whether the digits of every number in the column are written like this."""
    return pc.all(pc.match_substring_regex(_digits(column.unique()), pattern), min_count=0).as_py()


def _plain(column: pa.ChunkedArray) -> np.ndarray | None:
    try:
        column.slice(0, _SAMPLE).cast(pa.float64())  # A cast that fails is slow to do so.
        return column.cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        return None


def _tidy(cells: pa.Array) -> pa.Array:
    cells = pc.utf8_lower(pc.utf8_normalize(cells.cast(pa.string()).fill_null(""), "NFKC"))
    cells = pc.replace_substring(pc.utf8_trim(cells, ' \t\r\n"\u200b\u200e\u200f'), "−", "-")
    return pc.replace_substring_regex(cells, r"^\((.+)\)$|^([\d.,]+)-$", r"-\1\2")


def _digits(cells: pa.Array) -> pa.Array:
    return pc.struct_field(pc.extract_regex(_tidy(cells), _PARTS), "digits")
