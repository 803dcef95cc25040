"""Opens each sheet of an xlsx workbook as a `Table`."""

import re
import warnings
import zipfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from nextbar.data.files.settings import HEAD_ROWS, check_limit
from nextbar.data.files.table import Body, Selection, Table
from nextbar.errors import InputError

_WORKBOOK_REMEDY = "Save the prices as CSV or Parquet."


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
