"""Opens CSV and similar text as a `Table`: finds the separator, and refuses rows whose cells have slipped."""

import csv
import re
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv

from nextbar.data.files.date_spellings import looks_like_date
from nextbar.data.files.dates import is_dated
from nextbar.data.files.numbers import looks_like_number
from nextbar.data.files.settings import HEAD_ROWS, LIMITS, Settings, check_limit
from nextbar.data.files.table import Body, Selection, Table, matches, quoted, row_width
from nextbar.errors import InputError

_STARTS_WITH_DIGIT = r"^\s*-?\d"
_SEPARATORS = "\t;|, "


def open_text(path: Path, settings: Settings) -> Table:
    """Opens CSV or similar text. The separator is the one that fits the first lines best."""
    lines = _first_lines(path, settings)
    _refuse_fixed_width(lines)
    text = "".join(lines)
    # Tab is always a candidate, so that a file with no separator is read as one column.
    candidates = [one for one in _SEPARATORS if one in text or one == _SEPARATORS[0]]
    separators = [one for one in candidates if one != " " and one in text]
    # If only one separator occurs, and it splits the last line, there is no need to score the candidates.
    is_evident = len(separators) == 1 and len(_split(lines[-1][:400], separators[0])) > 1
    separator = separators[0] if is_evident else max(candidates, key=lambda one: _separator_score(lines, one, settings))
    head = [_split(line, separator) for line in lines]
    unquoted_separator = None if any('"' in line for line in lines[len(lines) // 2 :]) else separator
    read_body = partial(_text_body, path, separator, head, settings)
    return Table(
        head, read_body, unquoted_separator=unquoted_separator, lines=partial(_text_rows, path, separator, settings)
    )


def _refuse_fixed_width(lines: list[str]) -> None:
    """Refuses lines of one length whose numbers run together, as in B3's COTAHIST."""
    records = [line for line in lines if re.search(r"\d{25}", line)]
    if 2 * len(records) > len(lines) and len(set(map(len, records))) == 1 and not re.search(r"[\t;|,]", records[0]):
        raise InputError(
            "its fields have no separator, and fixed-width files are not read. "
            "Convert it to CSV, as with pandas.read_fwf and the widths that its vendor gives."
        )


def _text_rows(path: Path, separator: str, settings: Settings) -> list[list[str]]:
    rows: list[list[str]] = []
    try:
        with path.open(encoding=settings.codec, newline="") as file:
            for row in csv.reader(file, delimiter=separator, skipinitialspace=True, strict=True):
                rows.append(row)
                check_limit(len(rows), "rows of holdings", "Export only the positions.")
    except UnicodeError:
        raise _encoding_error(settings) from None
    except csv.Error as error:
        raise InputError(f"line {len(rows) + 1} cannot be read as CSV ({error}). Check its quotes.") from None
    return rows


def _first_lines(path: Path, settings: Settings) -> list[str]:
    lines: list[str] = []
    try:
        with path.open(encoding=settings.codec) as file:
            while len(lines) < HEAD_ROWS and (line := file.readline(LIMITS["characters in a line"] + 1)):
                check_limit(len(line), "characters in a line", "Put each bar on a line.")
                lines.append(line.rstrip("\n"))
    except UnicodeError:
        raise _encoding_error(settings) from None
    return lines


def _encoding_error(settings: Settings) -> InputError:
    remedy = settings.remedy("encoding", "cp1252, shift_jis, utf-16 or the like")
    cause = f"it is not {settings.encoding or 'UTF-8'} text. Save it as CSV UTF-8, xlsx or Parquet"
    return InputError(f"{cause}, or state its encoding. {remedy}")


def _split(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:  # One enormous cell, as under the wrong separator.
        return [line]


def _separator_score(lines: list[str], separator: str, settings: Settings) -> tuple[bool, int, int]:
    """Scores a separator: whether it splits lines and is no space, then rows of bars, then rows of equal width."""
    rows = [_split(line[:400], separator) for line in lines]
    # A space also separates a date from its time, and a number from its currency.
    whole_rows = [row for row in rows if separator != " " or not re.search(r"[\t;|]|,.*,|\d:\d.*,", "".join(row))]
    widths = Counter(len(row) for row in whole_rows if len(row) > 1)
    bars = sum(is_dated(row, settings) for row in whole_rows[-20:])
    return bool(widths) and separator != " ", bars, max(widths.values(), default=0)


def _text_body(path: Path, separator: str, head: list[list[str]], settings: Settings, selection: Selection) -> Body:
    """Reads the selected columns. A row whose cells have slipped out of their columns is an error."""
    _refuse_too_many_lines(path)
    header_width = max(row_width(selection.header), selection.columns[-1] + 1)
    widths = Counter(len(row) for row in head[selection.start :] if len(row) >= header_width)
    width = widths.most_common(1)[0][0] if widths else header_width
    # Cells under no header are read too: they show that a row has slipped sideways.
    unheaded_columns = range(header_width, width)
    columns = sorted({*selection.columns, selection.first_value, *unheaded_columns, width - 1})
    table, ragged_lines = _read_csv(path, separator, selection.start, width, columns, settings)
    lines = np.arange(table.num_rows + len(ragged_lines)) + selection.start + 1

    def misaligned(line: int, count: int) -> InputError:
        cause = (
            "Put quotes around values that hold the separator" if count > header_width else "It may have been cut short"
        )
        return InputError(
            f"line {line} has {count} cells where the header has {header_width}. {cause}: correct the line."
        )

    if ragged_lines:
        rows = {line: _split(text, separator) for line, text in ragged_lines.items()}
        for line, row in rows.items():
            # A row that ends before its close, as Yahoo's dividend rows do, is dropped like any row with no close.
            is_padded = len(row) >= header_width >= row_width(row)
            if _is_data(row, selection, settings) and len(row) > selection.first_value and not is_padded:
                raise misaligned(line, len(row))
        patch = pa.table(
            {
                str(column): [row[column] or None if column < len(row) else None for row in rows.values()]
                for column in columns
            },
            table.schema,
        )
        regular_lines = np.delete(lines, np.array(list(rows)) - lines[0])
        table = pa.concat_tables([table, patch]).take(np.argsort(np.append(regular_lines, list(rows)), kind="stable"))
    notes = []
    for column in unheaded_columns:
        has_number = matches(table[str(column)], _STARTS_WITH_DIGIT)
        if not has_number.any():
            continue
        if column >= len(head[selection.start - 1] if selection.start else []):
            raise misaligned(lines[has_number.argmax()], width)
        # The column's header is empty. If every row fills it, it is a real column. If only some do, those slipped.
        if not has_number[matches(table[str(selection.first_value)], _STARTS_WITH_DIGIT)].all():
            raise InputError(
                f"line {lines[has_number.argmax()]} has a number in column {column + 1}, which has no header. "
                "If the row has slipped sideways, correct it. If not, give the column a header."
            )
        notes.append(f"left out column {column + 1}, which has no header.")
    last = table[str(width - 1)]
    swallowed = matches(last, rf"[\r\n](.*[{separator}]){{{min(width - 1, 3)}}}")
    if swallowed.any():
        column = int(swallowed.argmax())
        raise InputError(f"line {lines[column]} opens a quote that it never closes: {quoted(last[column])}. Remove it.")
    cells = {column: table[str(column)] for column in selection.columns}
    return Body(cells, lambda row: f"line {row + selection.start + 1}", notes=tuple(notes))


def _is_data(row: list[str], selection: Selection, settings: Settings) -> bool:
    """Whether a row is data, as opposed to a remark such as a footer."""
    if selection.date is None:
        return len(row) > 1
    date = row[selection.date] if selection.date < len(row) else ""
    return looks_like_date(date, settings.date_format, True) or looks_like_number(date)


def _read_csv(
    path: Path, separator: str, skip: int, width: int, columns: list[int], settings: Settings
) -> tuple[pa.Table, dict[int, str]]:
    """The columns as text, and the text of each row that does not have `width` cells, by line number."""
    ragged_lines: dict[int, str] = {}

    def set_aside(row: arrow_csv.InvalidRow) -> str:
        ragged_lines[row.number] = row.text
        return "skip"

    names = [str(column) for column in columns]
    schema = pa.schema(dict.fromkeys(names, pa.string()))
    try:
        with path.open("rb") as file:
            table = arrow_csv.read_csv(
                file,
                # Arrow numbers the rows that it sets aside only when it reads on one thread.
                arrow_csv.ReadOptions(
                    use_threads=False,
                    block_size=min(4 * LIMITS["characters in a line"], 4 * path.stat().st_size),
                    encoding=settings.codec,
                    skip_rows=skip,
                    column_names=[str(column) for column in range(width)],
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
        raise _encoding_error(settings) from None
    except pa.ArrowInvalid as error:
        raise InputError(f"it cannot be read as CSV ({str(error)[:200]}). Export it again.") from None
    return table, ragged_lines


def _refuse_too_many_lines(path: Path) -> None:
    """Counts the lines before any is parsed, so that a file past the limit is refused quickly."""
    # A line takes at least one byte, so a file with no more bytes than the limit on rows cannot pass that limit.
    if path.stat().st_size <= LIMITS["rows"]:
        return
    newlines = carriage_returns = 0
    with path.open("rb") as file:
        while block := file.read(1 << 22):
            newlines += block.count(b"\n")
            if not newlines:  # Excel on a Mac may end lines with a carriage return alone.
                carriage_returns += block.count(b"\r")
            check_limit(max(newlines, carriage_returns) - 1, "rows")
