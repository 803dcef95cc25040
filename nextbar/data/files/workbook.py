"""Opens each sheet of an xlsx workbook."""

import re
import warnings
import zipfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from nextbar.data.files import limits
from nextbar.data.files.table import Body, Table, Wanted
from nextbar.errors import InputError

_REMEDY = "Save the prices as CSV or Parquet."


def open_workbook(path: Path) -> list[Table]:
    try:
        sheets = _sheets(path)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise.
        raise InputError(f"it is not a readable xlsx workbook ({error}). Save it again, with no password.") from None
    return [
        Table([[_text(cell) or "" for cell in row] for row in rows[: limits.HEAD_ROWS]], partial(_read, rows), name)
        for name, rows in sheets.items()
    ]


def _sheets(path: Path) -> dict[str, list[list[Any]]]:
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
    limits.require(size, limits.WORKBOOK_BYTES, "bytes in an unpacked workbook", _REMEDY)
    sheets: dict[str, list[list[Any]]] = {}
    cells = 0
    with path.open("rb") as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # About styles and extensions that it does not keep.
        for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False).worksheets:
            sheet.reset_dimensions()  # Some exporters state a wrong size, which would cut the sheet short.
            rows = sheets[sheet.title] = []
            for row in sheet.iter_rows():
                cells += len(row) + 1
                limits.require(cells, limits.WORKBOOK_CELLS, "cells in a workbook", _REMEDY)
                rows.append([_value(cell) for cell in row])
    return sheets


def _value(cell: Any) -> Any:
    # A ticker typed as 0700 is stored as 700 and shown with its zeros.
    if type(cell.value) is int and re.fullmatch("00+", cell.number_format or ""):
        return str(cell.value).zfill(len(cell.number_format))
    return cell.value


def _text(value: Any) -> str | None:
    return None if value is None else str(value)


def _read(rows: list[list[Any]], wanted: Wanted) -> Body:
    columns, stored = {}, {}
    for at in wanted.columns:
        cells = [row[at] if at < len(row) else None for row in rows[wanted.start :]]
        if at not in wanted.keys:
            # Numeric cells have no decimal mark to doubt.
            stored[at] = np.array([cell if type(cell) in (int, float) else np.nan for cell in cells], float)
            cells = [None if type(cell) in (int, float) else cell for cell in cells]
        columns[at] = pa.chunked_array([[_text(cell) for cell in cells]], pa.string())
    return Body(columns, lambda row: f"row {row + wanted.start + 1}", stored)
