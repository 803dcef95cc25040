"""Finds the header among a table's first rows, and what each column holds."""

import re
from dataclasses import replace
from statistics import median

from nextbar.data.files import limits
from nextbar.data.files.aliases import HEADERLESS, field_of, key
from nextbar.data.files.blocks import block_layouts, find_blocks
from nextbar.data.files.columns import flat_layout, match_fields, value_fields
from nextbar.data.files.numbers import looks_like_number
from nextbar.data.files.rows import Row, date_cell, extent, is_dated
from nextbar.data.files.settings import Settings
from nextbar.data.files.stacked import stacked_layout
from nextbar.data.files.table import Layout, NoTable, Table, quoted
from nextbar.errors import InputError, counted


def find_layouts(table: Table, settings: Settings) -> list[Layout]:
    """One layout, unless tables stand side by side."""
    rows = table.first_rows()
    layouts = _declared(rows, table.header_rows, settings) if table.header_rows else _searched(rows, settings)
    limits.require(sum(len(layout.series) for layout in layouts), limits.SYMBOLS, "symbols")
    return layouts


def _declared(rows: list[Row], header_rows: int, settings: Settings) -> list[Layout]:
    sample = next((row for row in rows[header_rows:] if date_cell(row, settings) is not None), [])
    if header_rows == 1:
        if not settings.in_memory and (blocks := find_blocks(rows[0], rows[1:], settings)):
            return block_layouts(rows[0], 1, blocks, settings)
        return [flat_layout(rows[0], 1, sample, settings)]
    for at in range(2) if header_rows == 2 else ():
        if found := stacked_layout(rows[:2], at, sample, settings):
            return [found[1]]
    raise InputError("columns with several levels need dates in the index, one level of fields and one of symbols.")


def _searched(rows: list[Row], settings: Settings) -> list[Layout]:
    if not any(map(any, rows)):
        raise NoTable("it is empty. Export or download it again.")
    dated = [is_dated(row, settings) for row in rows]
    at = _header_row(rows, dated, settings)
    if at is None:
        top = dated.index(True)
        layouts = [_headerless(rows[top], top, settings)]
    elif blocks := find_blocks(rows[at], rows[at + 1 :], settings):
        top, layouts = at, block_layouts(rows[at], at + 1, blocks, settings)
    else:
        sample = next((row for row, is_bar in zip(rows[at:], dated[at:], strict=True) if is_bar), [])
        stacked = stacked_layout(rows, at, sample, settings)
        top, layout = stacked or (at, flat_layout(rows[at], at + 1, sample, settings))
        layouts = [layout]
    return [replace(layout, notes=(*title_notes(rows[:top]), *layout.notes)) for layout in layouts]


def title_notes(above: list[Row]) -> list[str]:
    titles = [next(filter(None, row)) for row in above if any(row)]
    return [f"skipped {counted(len(titles), 'row')} above the table, starting with {quoted(t)}." for t in titles[:1]]


def _header_row(rows: list[Row], dated: list[bool], settings: Settings) -> int | None:
    """The row that names the most fields, or else the last row of names above the bars. None if there is neither."""
    bars = [row for row, is_bar in zip(rows, dated, strict=True) if is_bar]
    least = max(2, median(map(extent, bars)) / 2) if bars else 2
    others = (at for at, is_bar in enumerate(dated) if not is_bar)
    names = [at for at in others if extent(rows[at]) >= least and date_cell(rows[at], settings) is None]
    stated = {key(str(header)): field for field, header in settings.columns.items() if key(str(header))}

    def score(at: int) -> tuple[bool, int, int]:
        # Beside numbers, a lone letter is a code and not the name of a field.
        shortest = 2 if any(map(looks_like_number, rows[at])) else 1
        cells = {cell for cell in rows[at] if len(cell) >= shortest and not cell.isdigit()}
        fields = {stated.get(key(cell)) or field_of(cell) for cell in cells} - {None}
        return "close" in fields, len(fields), sum(map(bool, rows[at]))

    best = max(names, key=score, default=None)
    if best is not None and score(best)[1] and (score(best)[1] > 1 or not bars or any(dated[best:])):
        return best
    if not bars:
        raise NoTable(
            f"no table of dates and prices starts in its first {limits.HEAD_ROWS} rows. It begins "
            f"{quoted(' '.join(next(filter(any, rows))).strip())}. If it holds prices, name its columns. "
            + settings.remedy("columns", "date=HEADER --column close=HEADER")
        )
    first = dated.index(True)
    return max((at for at in names if at < first), key=lambda at: (sum(map(bool, rows[at])), at), default=None)


def _headerless(row: Row, start: int, settings: Settings) -> Layout:
    header = [f"column {at + 1}" for at in range(extent(row))]
    cells = "|".join(row[: len(header)])
    known = [(name, order) for name, (shape, order) in HEADERLESS.items() if re.fullmatch(shape, cells)]
    fields = {field: at for at, field in enumerate(known[0][1]) if field} if known else {}
    notes: tuple[str, ...] = ()
    if "close" in settings.columns:
        fields = match_fields([""] * len(header), settings)
        fields.setdefault("date", date_cell(row, settings) or 0)
    elif known:
        notes = (f"it has no header, and was read as {known[0][0]}: {', '.join(fields)}.",)
    if "close" not in fields:
        raise InputError(
            "it has no header, and its layout is not a known one. Add a header, or give the columns by number. "
            + settings.remedy("columns", "date=1 --column close=5")
        )
    return Layout(start, header, fields["date"], fields.get("symbol"), {None: value_fields(fields)}, notes)
