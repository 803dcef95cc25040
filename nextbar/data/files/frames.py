"""Opens a DataFrame, or a Parquet or Feather file, as a `Table`."""

from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from nextbar.data.files.date_spellings import looks_like_date
from nextbar.data.files.names import field_of
from nextbar.data.files.settings import Settings, check_limit
from nextbar.data.files.table import Body, Selection, Table
from nextbar.errors import InputError

_SAMPLE_ROWS = 5
# The key in `DataFrame.attrs` under which `read_bars` keeps each symbol's time zone, since its dates have none.
ZONES = "nextbar_timezones"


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
