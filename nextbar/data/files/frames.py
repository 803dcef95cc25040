"""Opens DataFrames: a caller's own, and those in Parquet files."""

from functools import partial
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from nextbar.data.files import limits
from nextbar.data.files.aliases import field_of
from nextbar.data.files.bars import read_table
from nextbar.data.files.days import looks_like_date
from nextbar.data.files.header import find_layout
from nextbar.data.files.merging import merge
from nextbar.data.files.settings import Settings
from nextbar.data.files.table import Body, Layout, Table
from nextbar.data.loaded import Loaded
from nextbar.errors import InputError

UNNAMED = "SYMBOL"

_SAMPLE_ROWS = 5


def as_bars(frame: pd.DataFrame) -> Loaded:
    """A caller's frame in the form that `Loaded.bars` promises. The frame itself is left as it is."""
    if not isinstance(frame, pd.DataFrame):
        hint = " Read a file with nextbar.read_bars(path)." if isinstance(frame, str | Path) else ""
        raise InputError(f"Bars must be a pandas DataFrame with date and close, not {type(frame).__name__}.{hint}")
    table, settings = _open_frame(frame), Settings(decimal=".", in_memory=True)
    try:
        if not len(frame):
            return _no_bars(find_layout(table, settings))
        part = read_table(table, UNNAMED, settings)
        return merge([part], [f"Bars: {note}" for note in part.notes])
    except InputError as error:
        raise InputError(f"Bars: {error}") from None


def _no_bars(layout: Layout) -> Loaded:
    values = dict.fromkeys(next(iter(layout.series.values())), "float64")
    types = {"date": "datetime64[ns]", "symbol": "str", **values}
    return Loaded(pd.DataFrame(columns=list(types)).astype(types))


def open_parquet(path: Path) -> Table:
    try:
        with path.open("rb") as source:
            file = pq.ParquetFile(source)
            limits.require(file.metadata.num_rows, limits.ROWS, "rows")
            limits.require(file.metadata.num_rows * file.metadata.num_columns, limits.CELLS, "cells")
            frame = file.read().to_pandas(date_as_object=False, split_blocks=True, self_destruct=True)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"it is not a readable Parquet file ({error}). Write it again.") from None
    return _open_frame(frame)


def _open_frame(frame: pd.DataFrame) -> Table:
    """The frame as it would be written out: index levels first, under a row for each level of the header."""
    labels = [[str(label) for label in frame.columns.get_level_values(at)] for at in range(frame.columns.nlevels)]
    taken = set(map(field_of, labels[0])) if len(labels) == 1 else set()
    index = _index_columns(frame.index, taken)
    columns = [*index.values(), *(column for _, column in frame.items())]
    if len(labels) == 1:
        header = [[*index, *labels[0]]]
    else:
        header = [[str(name or "")] * len(index) + row for name, row in zip(frame.columns.names, labels, strict=True)]
    samples = [column.iloc[:_SAMPLE_ROWS].tolist() for column in columns]
    rows = [[str(cell) for cell in row] for row in zip(*samples, strict=True)]
    return Table(header + rows, partial(_read, columns), header_rows=len(header))


def _index_columns(index: pd.Index, taken: set[str | None]) -> dict[str, pd.Series]:
    """The levels of the index that hold the dates or the symbols, unless a column does."""
    columns: dict[str, pd.Series] = {}
    for at in range(index.nlevels):
        level = index.get_level_values(at)
        field = field_of(str(level.name or ""))
        if field not in ("date", "symbol"):
            if level.dtype.kind == "M" or any(looks_like_date(str(label), None, False) for label in level[:1]):
                field = "date"
            elif index.nlevels == 2 and level.dtype.kind == "O":
                field = "symbol"
            else:
                continue
        if field not in taken:
            columns.setdefault(field, pd.Series(level))
    return columns


def _read(columns: list[pd.Series], layout: Layout) -> Body:
    return Body({at: _arrow(columns[at]) for at in layout.used}, lambda row: f"row {row + 1}")


def _arrow(column: pd.Series) -> pa.ChunkedArray:
    if isinstance(column.dtype, pd.CategoricalDtype):
        categories = _arrow(pd.Series(column.cat.categories))
        codes = column.cat.codes.to_numpy()
        return categories.take(pa.array(codes, mask=codes < 0))
    if isinstance(column.dtype, pd.SparseDtype):
        column = column.sparse.to_dense()
    # As text, stamps of several zones each keep their own date. Arrow would move them all to one zone.
    if column.dtype == object or isinstance(column.dtype, pd.PeriodDtype) or column.dtype.kind == "c":
        column = column.astype("str")
    array = pa.array(column)
    return array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array])
