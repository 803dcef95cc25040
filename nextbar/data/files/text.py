"""Opens CSV, TSV and other separated text."""

import csv
import re
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from nextbar.data.files import limits
from nextbar.data.files.days import looks_like_date
from nextbar.data.files.numbers import looks_like_number
from nextbar.data.files.rows import extent, is_dated
from nextbar.data.files.settings import Settings
from nextbar.data.files.table import Body, Table, Wanted, flags, quoted
from nextbar.errors import InputError

_SEPARATORS = "\t;|, "


def open_text(path: Path, settings: Settings) -> Table:
    lines = _first_lines(path, settings)
    # The first stands for all those that occur nowhere, and so leave one column.
    text = "".join(lines)
    candidates = [one for one in _SEPARATORS if one in text or one == _SEPARATORS[0]]
    marks = [one for one in candidates if one != " " and one in text]
    # Nothing can fit better than the only mark there is, if it parts cells.
    is_plain = len(marks) == 1 and len(_split(lines[-1][:400], marks[0])) > 1
    separator = marks[0] if is_plain else max(candidates, key=lambda candidate: _fit(lines, candidate, settings))
    head = [_split(line, separator) for line in lines]
    bare = not any('"' in line for line in lines[len(lines) // 2 :])
    return Table(head, partial(_read, path, separator, head, settings), bare_separator=separator if bare else None)


def _first_lines(path: Path, settings: Settings) -> list[str]:
    lines: list[str] = []
    try:
        with path.open(encoding=settings.codec) as file:
            while len(lines) < limits.HEAD_ROWS and (line := file.readline(limits.LINE_CHARACTERS + 1)):
                limits.require(len(line), limits.LINE_CHARACTERS, "characters in a line", "Put each bar on a line.")
                lines.append(line.rstrip("\n"))
    except UnicodeError:
        raise _undecodable(settings) from None
    return lines


def _undecodable(settings: Settings) -> InputError:
    remedy = settings.remedy("encoding", "cp1252, shift_jis, utf-16 or the like")
    cause = f"it is not {settings.encoding or 'UTF-8'} text. Save it as CSV UTF-8, xlsx or Parquet"
    return InputError(f"{cause}, or state its encoding. {remedy}" if remedy else f"{cause}.")


def _split(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:  # One enormous cell, as under the wrong separator.
        return [line]


def _fit(lines: list[str], separator: str, settings: Settings) -> tuple[bool, int, int]:
    """How well a separator explains the lines: by the bars that it uncovers, then by rows of one width."""
    rows = [_split(line[:400], separator) for line in lines]
    # A space also parts a date from its time, and a number from its currency.
    whole = [row for row in rows if separator != " " or not re.search(r"[\t;|]|,.*,|\d:\d.*,", "".join(row))]
    widths = Counter(len(row) for row in whole if len(row) > 1)
    bars = sum(is_dated(row, settings) for row in whole[-20:])
    return bool(widths) and separator != " ", bars, max(widths.values(), default=0)


def _read(path: Path, separator: str, head: list[list[str]], settings: Settings, wanted: Wanted) -> Body:
    _refuse_too_many_lines(path)
    named = max(extent(wanted.header), wanted.columns[-1] + 1)
    widths = Counter(len(row) for row in head[wanted.start :] if len(row) >= named)
    width = widths.most_common(1)[0][0] if widths else named
    # Cells under no header are read too: they show that a row has slipped sideways.
    spare = range(named, width)
    columns = sorted({*wanted.columns, wanted.first_value, *spare, width - 1})
    table, ragged = _parse(path, separator, wanted.start, width, columns, settings)
    lines = np.arange(table.num_rows + len(ragged)) + wanted.start + 1

    def misaligned(line: int, count: int) -> InputError:
        cause = "Put quotes around values that hold the separator" if count > named else "It may have been cut short"
        return InputError(f"line {line} has {count} cells where the header has {named}. {cause}: correct the line.")

    if ragged:
        rows = {line: _split(text, separator) for line, text in ragged.items()}
        for line, row in rows.items():
            # A row that ends before its close, as Yahoo's dividend rows do, is dropped like any row with no close.
            if (
                _is_data(row, wanted, settings)
                and len(row) > wanted.first_value
                and not len(row) >= named >= extent(row)
            ):
                raise misaligned(line, len(row))
        patch = pa.table(
            {str(at): [row[at] or None if at < len(row) else None for row in rows.values()] for at in columns},
            table.schema,
        )
        regular = np.delete(lines, np.array(list(rows)) - lines[0])
        table = pa.concat_tables([table, patch]).take(np.argsort(np.append(regular, list(rows)), kind="stable"))
    notes = []
    for at in spare:
        filled = _has_digits(table[str(at)])
        if not filled.any():
            continue
        if at >= len(head[wanted.start - 1] if wanted.start else []):
            raise misaligned(lines[filled.argmax()], width)
        # The header has an empty cell for it. A spreadsheet pads the header of a slipped row too, but few rows slip.
        if not filled[_has_digits(table[str(wanted.first_value)])].all():
            raise InputError(
                f"line {lines[filled.argmax()]} has a number in column {at + 1}, which has no header. If the row has "
                "slipped sideways, correct it. If not, give the column a header."
            )
        notes.append(f"left out column {at + 1}, which has no header.")
    last = table[str(width - 1)]
    swallowed = flags(pc.match_substring_regex(last, rf"[\r\n](.*[{separator}]){{{min(width - 1, 3)}}}"))
    if swallowed.any():
        at = int(swallowed.argmax())
        raise InputError(f"line {lines[at]} opens a quote that it never closes: {quoted(last[at])}. Remove it.")
    cells = {at: table[str(at)] for at in wanted.columns}
    return Body(cells, lambda row: f"line {row + wanted.start + 1}", notes=tuple(notes))


def _has_digits(column: pa.ChunkedArray) -> np.ndarray:
    return flags(pc.match_substring_regex(column, r"^\s*-?\d"))


def _is_data(row: list[str], wanted: Wanted, settings: Settings) -> bool:
    """Tells a row of the table from a remark."""
    if wanted.date is None:
        return len(row) > 1
    date = row[wanted.date] if wanted.date < len(row) else ""
    return looks_like_date(date, settings.date_format, True) or looks_like_number(date)


def _parse(
    path: Path, separator: str, skip: int, width: int, columns: list[int], settings: Settings
) -> tuple[pa.Table, dict[int, str]]:
    """The columns as text, and by line number the rows that have another width."""
    ragged: dict[int, str] = {}

    def set_aside(row: arrow_csv.InvalidRow) -> str:
        ragged[row.number] = row.text
        return "skip"

    names = [str(at) for at in columns]
    schema = pa.schema(dict.fromkeys(names, pa.string()))
    try:
        with path.open("rb") as file:
            table = arrow_csv.read_csv(
                file,
                # Arrow numbers the rows that it sets aside only when it reads on one thread.
                arrow_csv.ReadOptions(
                    use_threads=False,
                    block_size=min(4 * limits.LINE_CHARACTERS, 4 * path.stat().st_size),
                    encoding=settings.codec,
                    skip_rows=skip,
                    column_names=[str(at) for at in range(width)],
                ),
                arrow_csv.ParseOptions(
                    delimiter=separator,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=set_aside,
                ),
                arrow_csv.ConvertOptions(
                    column_types=schema, include_columns=names, null_values=[""], strings_can_be_null=True
                ),
            )
    except UnicodeError:
        raise _undecodable(settings) from None
    except pa.ArrowInvalid as error:
        raise InputError(f"it cannot be read as CSV ({str(error)[:200]}). Export it again.") from None
    return table, ragged


def _refuse_too_many_lines(path: Path) -> None:
    if path.stat().st_size <= limits.ROWS:
        return
    feeds = returns = 0
    with path.open("rb") as file:
        while block := file.read(1 << 22):
            feeds += block.count(b"\n")
            returns += 0 if feeds else block.count(b"\r")
            limits.require(max(feeds, returns) - 1, limits.ROWS, "rows")
