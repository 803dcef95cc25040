"""Opens DataFrames: a caller's own, and those in Parquet files."""

from functools import partial
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from nextbar.data.files import limits
from nextbar.data.files.aliases import field_of
from nextbar.data.files.days import looks_like_date
from nextbar.data.files.settings import Settings
from nextbar.data.files.table import Body, Table, Wanted
from nextbar.errors import InputError

_SAMPLE_ROWS = 5

# Where in its `attrs` a frame from `read_bars` keeps its symbols' time zones, which its plain dates have lost.
ZONES = "nextbar_timezones"


def zones_of(frame: pd.DataFrame) -> dict[str, str]:
    """By symbol, where no one zone covers the frame: as `read_bars` found them, or as each symbol's stamps say."""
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
            limits.require(file.metadata.num_rows, limits.ROWS, "rows")
            limits.require(file.metadata.num_rows * file.metadata.num_columns, limits.CELLS, "cells")
            frame = file.read().to_pandas(date_as_object=False, split_blocks=True, self_destruct=True)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"it is not a readable Parquet file ({error}). Write it again.") from None
    return open_frame(frame, settings)


def open_frame(frame: pd.DataFrame, settings: Settings) -> Table:
    """The frame as it would be written out: index levels first, under a row for each level of the header."""
    labels = [[str(label) for label in frame.columns.get_level_values(at)] for at in range(frame.columns.nlevels)]
    index = _index_columns(frame.index, labels[0] if len(labels) == 1 else [], settings)
    columns = [*index.values(), *(column for _, column in frame.items())]
    if len(labels) == 1:
        header = [[*index, *labels[0]]]
    else:
        header = [[str(name or "")] * len(index) + row for name, row in zip(frame.columns.names, labels, strict=True)]
    samples = [column.iloc[:_SAMPLE_ROWS].tolist() for column in columns]
    rows = [[str(cell) for cell in row] for row in zip(*samples, strict=True)]
    return Table(header + rows, partial(_read, columns), header_rows=len(header))


def _index_columns(index: pd.Index, labels: list[str], settings: Settings) -> dict[str, pd.Series]:
    """The levels of the index that hold the dates or the symbols, unless a column does, and any that is named."""
    taken = set(map(field_of, labels))
    stated = {str(name) for name in settings.columns.values()}
    columns: dict[str, pd.Series] = {}
    for at in range(index.nlevels):
        level = index.get_level_values(at)
        name = str(level.name or "")
        if name and name not in labels and (name in stated or settings.reads != "bars"):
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


def _read(columns: list[pd.Series], wanted: Wanted) -> Body:
    return Body({at: _arrow(columns[at]) for at in wanted.columns}, lambda row: f"row {row + 1}")


def _arrow(column: pd.Series) -> pa.ChunkedArray:
    if isinstance(column.dtype, pd.CategoricalDtype):
        categories = _arrow(pd.Series(column.cat.categories))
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
