"""Which rows are data. Every other row, and every cell that is not a number, ends in a note or an error."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nextbar.data.files.cells import not_a_date, not_a_number
from nextbar.data.files.dates import Dates
from nextbar.data.files.keys import Keys
from nextbar.data.files.numbers import Numbers
from nextbar.data.files.settings import Settings
from nextbar.data.files.table import Body, Layout, flags, quoted
from nextbar.errors import InputError, counted, some

_STILL_IN = r"(?i)^(|-+|n/?a|#n/a|nan|nat|null|none|present|current|.*\b9999\b.*|99991231)$"
_TOTAL = r"(?i)^(grand |account )?totals?:?$"
_REMARK = r"\pL.* |^[^\pL\d]+$"  # a sentence, or a rule of dashes


def undated_rows(
    body: Body, layout: Layout, dated: np.ndarray, numbers: dict[int, Numbers], settings: Settings
) -> list[str]:
    """Notes on units, repeated headers and footers. A price with no readable date is an error, unless in a footer."""
    rows = np.flatnonzero(~dated)
    if not len(rows):
        return []

    def holds(column: int, pattern: str) -> np.ndarray:
        cells = body.columns[column].take(rows)
        return flags(pc.match_substring_regex(cells.cast(pa.string()), pattern))

    priced = np.any([~np.isnan(numbers[fields["close"]].values[rows]) for fields in layout.series.values()], axis=0)
    last = np.flatnonzero(dated)[-1] if dated.any() and not settings.in_memory else len(dated)
    footer = (rows > last) & ~holds(layout.date, r"[\d#]")
    if (lost := rows[priced & ~footer]).size:
        raise not_a_date(body, layout.date, lost[0], "a price but no date", settings)
    written = rows[priced | np.any([holds(column, r"\S") for column in layout.used], axis=0)]
    if not len(written):
        return []
    cells = (body.columns[column][written[0]].as_py() for column in layout.used)
    example = quoted(next(filter(None, cells), ""))
    return [f"skipped {counted(len(written), 'row')} with no date, starting with {body.place(written[0])}: {example}."]


def priced_rows(
    body: Body,
    layout: Layout,
    dated: np.ndarray,
    numbers: dict[int, Numbers],
    mark: str,
    settings: Settings,
    notes: list[str],
) -> dict[str | None, np.ndarray]:
    """For each series, the rows that have a date and a close. All their cells are numbers or say that they are not."""
    kept, marked = {}, []
    for name, fields in layout.series.items():
        rows = dated & ~np.isnan(numbers[fields["close"]].values)
        for field, at in fields.items():
            unreadable = numbers[at].unreadable
            if (bad := unreadable[(dated if field == "close" else rows)[unreadable]]).size:
                raise not_a_number(body, layout.header[at], at, bad[0], mark, settings, _remedy(layout, settings))
            marked += [(row, at) for row in numbers[at].marked[rows[numbers[at].marked]]]
        kept[name] = rows
    lacking = {name: np.flatnonzero(dated & ~rows) for name, rows in kept.items() if (dated & ~rows).any()}
    if empty := [name for name, rows in kept.items() if not rows.any()]:
        if len(empty) == len(kept):
            raise InputError("no row has both a date and a close.")
        notes.append(f"left out {some(empty)}, with no close on any date.")
    if None in lacking:
        places = some(map(body.place, lacking[None][:3])) + (" and others" if len(lacking[None]) > 3 else "")
        notes.append(f"dropped {counted(len(lacking[None]), 'row')} with no close: {places}.")
    elif gaps := {name: len(rows) for name, rows in lacking.items() if name not in empty}:
        counts = some(f"{name} ({count:,})" for name, count in gaps.items())
        notes.append(f"dropped {counted(sum(gaps.values()), 'row')} with no close: {counts}.")
    if marked:
        row, at = min(marked)
        notes.append(
            f"read {counted(len(marked), 'cell')} as missing, such as {quoted(body.columns[at][row])} "
            f"under {quoted(layout.header[at])} in {body.place(row)}."
        )
    return {name: rows for name, rows in kept.items() if rows.any()}


def _remedy(layout: Layout, settings: Settings) -> str:
    if not layout.wide:
        return "Correct the cell or leave it empty."
    return (
        "No column is named as a close, so each was taken for one symbol's closes. "
        "Correct the cell, or name the close. " + settings.remedy("columns", "close=HEADER")
    )


def keyed_rows(body: Body, keys: Keys, dates: dict[str, Dates], settings: Settings, notes: list[str]) -> np.ndarray:
    """Flags the rows of a table that holds no bars. Units, repeated headers and footers are skipped with a note."""
    texts = {at: body.text(at) for at in body.columns}

    def holds(pattern: str, columns: Iterable[int] = texts) -> np.ndarray:
        """How many of each row's cells match."""
        return np.sum([flags(pc.match_substring_regex(texts[at], pattern)) for at in columns], axis=0)

    filled = holds(".")
    has_date = np.any([~np.isnat(found.days) for found in dates.values()], axis=0)
    kept = has_date | (holds(r"^\W?\d") > 0)
    if keys.symbol is not None:
        kept |= holds(".", [keys.symbol]) > 0
    kept &= ~np.all([flags(pc.equal(cells, keys.header[at])) for at, cells in texts.items()], axis=0)
    if not settings.in_memory:
        closing = ~kept | (~has_date & ((holds(_TOTAL) > 0) | ((filled == 1) & (holds(_REMARK) > 0))))
        kept &= ~np.logical_and.accumulate(closing[::-1])[::-1]
    for name, at in keys.dates.items():
        lost = kept & np.isnat(dates[name].days)
        if name == "last":
            lost &= holds(_STILL_IN, [at]) == 0
        if lost.any():
            raise not_a_date(body, at, int(lost.argmax()), f"no date under {quoted(keys.header[at])}", settings)
    if (skipped := np.flatnonzero(~kept & (filled > 0))).size:
        example = quoted(next(filter(None, (cells[skipped[0]].as_py() for cells in texts.values()))))
        notes.append(
            f"skipped {counted(len(skipped), 'row')} with no data, starting with {body.place(skipped[0])}: {example}."
        )
    return kept
