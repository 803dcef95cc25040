"""What every kind of file is opened into."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from nextbar.errors import InputError

# Value columns by field, under the symbol that heads them, if any.
Series = dict[str | None, dict[str, int]]


class NoTable(InputError):
    """There is nothing here that looks like prices, as on a workbook's sheet of notes."""


@dataclass(frozen=True)
class Layout:
    """Where things are in a table. Columns count from 0."""

    start: int  # the first row below the header
    header: list[str]
    date: int
    symbol: int | None
    series: Series
    notes: tuple[str, ...] = ()
    wide: bool = False

    @property
    def values(self) -> list[int]:
        return sorted({column for fields in self.series.values() for column in fields.values()})

    @property
    def used(self) -> list[int]:
        return sorted({self.date, *self.values} | ({self.symbol} if self.symbol is not None else set()))


@dataclass(frozen=True)
class Body:
    """The used columns of the rows below the header. Empty cells are null."""

    columns: dict[int, pa.ChunkedArray]
    place: Callable[[int], str]  # names a row as the user sees it, such as "line 7"
    stored: dict[int, np.ndarray] = field(default_factory=dict)  # a workbook's numeric cells, NaN elsewhere


@dataclass(frozen=True)
class Table:
    head: list[list[str]]  # the first rows, as text
    read: Callable[[Layout], Body]
    sheet: str | None = None
    header_rows: int | None = None  # where the format says, as Parquet does
    bare_separator: str | None = None  # of a text file whose numbers are not in quotes


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def quoted(cell: object) -> str:
    text = "" if cell is None else str(cell)
    return repr(text if len(text) <= 60 else text[:60] + "...")


def distinct(column: pa.ChunkedArray) -> tuple[np.ndarray, pa.Array]:
    """Each row's position among the column's distinct cells, and those cells, null included."""
    encoded = column.dictionary_encode(null_encoding="encode")
    if not encoded.num_chunks:
        return np.zeros(0, np.int32), pa.array([], column.type)
    return np.concatenate([chunk.indices.to_numpy() for chunk in encoded.chunks]), encoded.chunks[-1].dictionary


def flags(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    return column.fill_null(False).to_numpy(zero_copy_only=False)


def is_text(column: pa.Array | pa.ChunkedArray) -> bool:
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)
