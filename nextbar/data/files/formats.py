"""Opens text, xlsx, Parquet and Feather files and DataFrames as a `Table`, before any cell is parsed."""

import bz2
import csv
import gzip
import lzma
import os
import re
import tempfile
import warnings
import weakref
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv as arrow_csv
import pyarrow.parquet as pq

from nextbar.data.files.date_spellings import looks_like_date
from nextbar.data.files.dates import is_dated
from nextbar.data.files.names import field_of
from nextbar.data.files.numbers import looks_like_number
from nextbar.data.files.paths import FEATHER, PACKED, PARQUET, TEXT, WORKBOOK
from nextbar.data.files.settings import HEAD_ROWS, LIMITS, Settings, check_limit
from nextbar.data.files.table import Body, Selection, Table, matches, quoted, row_width
from nextbar.data.spill import spill_folder
from nextbar.errors import InputError, counted

_UNSUPPORTED = {
    **dict.fromkeys((".xls", ".xlsb", ".ods", ".numbers", ".json", ".html", ".pdf"), "Save it as xlsx or CSV."),
    **dict.fromkeys((".7z", ".rar", ".tar", ".tgz"), "Unpack it first."),
}
_STARTS_WITH_DIGIT = r"^\s*-?\d"
_SEPARATORS = "\t;|, "
_WORKBOOK_REMEDY = "Save the prices as CSV or Parquet."
_SAMPLE_ROWS = 5
# The key in `DataFrame.attrs` under which `read_bars` keeps each symbol's time zone, since its dates have none.
ZONES = "nextbar_timezones"


def open_file(file: Path, settings: Settings) -> list[Table]:
    """A table for each sheet of a workbook, and one for any other file."""
    suffix = file.suffix.lower()
    size = file.stat().st_size
    if suffix in PACKED and (inner := Path(file.stem).suffix.lower()) in (*_UNSUPPORTED, *WORKBOOK, *PARQUET, *FEATHER):
        raise InputError(f"{inner}{suffix} files are not read. {_UNSUPPORTED.get(inner, 'Unpack it first.')}")
    if suffix in _UNSUPPORTED:
        raise InputError(f"{suffix} files are not read. {_UNSUPPORTED[suffix]}")
    if not size:
        raise InputError("it is empty. Export or download it again.")
    check_limit(size, "bytes in a file")
    if suffix in WORKBOOK:
        return open_workbook(file)
    if suffix in PACKED:
        return [open_packed(file, settings)]
    if suffix in FEATHER:
        return [open_feather(file, settings)]
    return [open_parquet(file, settings) if suffix in PARQUET else open_text(file, settings)]


def open_packed(path: Path, settings: Settings) -> Table:
    """Opens compressed text through an unpacked copy, which is deleted with the table."""
    descriptor, name = tempfile.mkstemp(dir=spill_folder())
    try:
        with os.fdopen(descriptor, "wb") as copy:
            for block in _unpacked(path):
                check_limit(copy.tell() + len(block), "bytes in a file")
                copy.write(block)
            if not copy.tell():
                raise InputError("it is empty. Export or download it again.")
        table = open_text(Path(name), settings)
    except BaseException:
        Path(name).unlink()
        raise
    weakref.finalize(table.read, Path(name).unlink, missing_ok=True)
    return table


def _unpacked(path: Path) -> Iterator[bytes]:
    openers: dict[str, Callable[[Path], Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
    openers |= {".zip": _only_text_in, ".zst": partial(pa.input_stream, compression="zstd")}
    try:
        with openers[path.suffix.lower()](path) as packed:
            while block := packed.read(1 << 22):
                yield block
    except (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise InputError(f"it cannot be unpacked ({error}). Download it again.") from None


def _only_text_in(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        # A Mac adds a hidden twin of each file.
        names = [name for name in archive.namelist() if name.lower().endswith(TEXT) and "/._" not in f"/{name}"]
        if len(names) != 1:
            raise InputError(f"it holds {counted(len(names), 'text file')}, and not one. Unpack it first.")
        check_limit(archive.getinfo(names[0]).file_size, "bytes in a file")
        return archive.open(names[0])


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


def open_workbook(path: Path) -> list[Table]:
    try:
        sheets = _sheets(path)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise.
        raise InputError(f"it is not a readable xlsx workbook ({error}). Save it again, with no password.") from None
    heads = {
        name: [[_cell_text(cell) or "" for cell in row] for row in rows[:HEAD_ROWS]] for name, rows in sheets.items()
    }
    return [Table(heads[name], partial(_xlsx_body, rows), name) for name, rows in sheets.items()]


def _sheets(path: Path) -> dict[str, list[list[Any]]]:
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
    check_limit(size, "bytes in an unpacked workbook", _WORKBOOK_REMEDY)
    sheets: dict[str, list[list[Any]]] = {}
    cells = 0
    with path.open("rb") as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # About styles and extensions that it does not keep.
        for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False).worksheets:
            sheet.reset_dimensions()  # Some exporters state a wrong size, which would cut the sheet short.
            rows = sheets[sheet.title] = []
            for row in sheet.iter_rows():
                cells += len(row) + 1
                check_limit(cells, "cells in a workbook", _WORKBOOK_REMEDY)
                rows.append([_cell_value(cell) for cell in row])
    return sheets


def _cell_value(cell: Any) -> Any:
    # A ticker typed as 0700 is stored as 700 and shown with its zeros.
    if type(cell.value) is int and re.fullmatch("00+", cell.number_format or ""):
        return str(cell.value).zfill(len(cell.number_format))
    return cell.value


def _cell_text(value: Any) -> str | None:
    return None if value is None else str(value)


def _xlsx_body(rows: list[list[Any]], selection: Selection) -> Body:
    columns = {}
    numeric_cells = {}
    for column in selection.columns:
        cells = [row[column] if column < len(row) else None for row in rows[selection.start :]]
        if column not in selection.keys:
            # Numeric cells are kept as numbers, so that no decimal mark has to be inferred for them.
            numeric_cells[column] = np.array([cell if type(cell) in (int, float) else np.nan for cell in cells], float)
            cells = [None if type(cell) in (int, float) else cell for cell in cells]
        columns[column] = pa.chunked_array([[_cell_text(cell) for cell in cells]], pa.string())
    return Body(columns, lambda row: f"row {row + selection.start + 1}", numeric_cells)


def zones_of(frame: pd.DataFrame) -> dict[str, str]:
    """Each symbol's time zone, from the `attrs` that `read_bars` set or from the symbol's own timestamps."""
    zones = dict(frame.attrs.get(ZONES, {}))
    columns = {field_of(str(label)): column for label, column in frame.items()}
    dates = columns.get("date", frame.index.get_level_values(0))
    if "symbol" in columns and dates.dtype == object:
        firsts = ~columns["symbol"].duplicated().to_numpy()
        stamps = zip(columns["symbol"][firsts], dates[firsts], strict=True)
        zones |= {str(symbol): zone for symbol, stamp in stamps if "/" in (zone := str(getattr(stamp, "tzinfo", "")))}
    return zones


def open_parquet(path: Path, settings: Settings) -> Table:
    try:
        with path.open("rb") as source:
            file = pq.ParquetFile(source)
            check_limit(file.metadata.num_rows, "rows")
            check_limit(file.metadata.num_rows * file.metadata.num_columns, "cells")
            frame = file.read().to_pandas(date_as_object=False, split_blocks=True, self_destruct=True)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"it is not a readable Parquet file ({error}). Write it again.") from None
    return open_frame(frame, settings)


def open_feather(path: Path, settings: Settings) -> Table:
    try:
        with path.open("rb") as source:
            file, batches, rows = pa.ipc.open_file(source), [], 0
            for number in range(file.num_record_batches):
                batches.append(file.get_batch(number))
                rows += len(batches[-1])
                check_limit(rows, "rows")
                check_limit(rows * len(file.schema), "cells")
            frame = pa.Table.from_batches(batches, file.schema).to_pandas(date_as_object=False, split_blocks=True)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"it is not a readable Feather file ({error}). Write it again.") from None
    return open_frame(frame, settings)


def open_frame(frame: pd.DataFrame, settings: Settings) -> Table:
    """Opens a DataFrame laid out like its CSV: the index first, and a header row for each level of columns."""
    labels = [
        [str(label) for label in frame.columns.get_level_values(position)] for position in range(frame.columns.nlevels)
    ]
    index = _index_columns(frame.index, labels[0] if len(labels) == 1 else [], settings)
    columns = [*index.values(), *(column for _, column in frame.items())]
    if len(labels) == 1:
        header = [[*index, *labels[0]]]
    else:
        header = [[str(name or "")] * len(index) + row for name, row in zip(frame.columns.names, labels, strict=True)]
    samples = [column.iloc[:_SAMPLE_ROWS].tolist() for column in columns]
    rows = [[str(cell) for cell in row] for row in zip(*samples, strict=True)]

    def read(selection: Selection) -> Body:
        return Body(
            {position: _to_arrow(columns[position]) for position in selection.columns}, lambda row: f"row {row + 1}"
        )

    return Table(header + rows, read, header_rows=len(header))


def _index_columns(index: pd.Index, labels: list[str], settings: Settings) -> dict[str, pd.Series]:
    """The index levels to treat as columns: dates and symbols that no column holds, and levels that are asked for."""
    taken = set(map(field_of, labels))
    stated_headers = {str(name) for name in settings.columns.values()}
    columns: dict[str, pd.Series] = {}
    for position in range(index.nlevels):
        level = index.get_level_values(position)
        name = str(level.name or "")
        if name and name not in labels and (name in stated_headers or settings.reads != "bars"):
            columns[name] = pd.Series(level)
            continue
        field = field_of(name)
        if field not in ("date", "symbol"):
            if level.dtype.kind == "M" or any(looks_like_date(str(label), None, False) for label in level[:1]):
                field = "date"
            elif level.dtype.kind == "O" and (index.nlevels == 2 or settings.reads != "bars"):
                field = "symbol"
            else:
                continue
        if field not in taken:
            columns.setdefault(field, pd.Series(level))
    return columns


def _to_arrow(column: pd.Series) -> pa.ChunkedArray:
    if isinstance(column.dtype, pd.CategoricalDtype):
        categories = _to_arrow(pd.Series(column.cat.categories))
        codes = column.cat.codes.to_numpy()
        return categories.take(pa.array(codes, mask=codes < 0))
    if isinstance(column.dtype, pd.SparseDtype):
        column = column.sparse.to_dense()
    # As text, stamps of several zones each keep their own date. Arrow would move them all to one zone.
    if isinstance(column.dtype, pd.PeriodDtype) or column.dtype == object:
        column = column.astype("str")
    elif column.dtype.kind in "cmOSV" and not isinstance(column.dtype, pd.StringDtype):  # Intervals, lists and such.
        column = column.astype(object).astype("str")
    array = pa.array(column)
    return array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array])
