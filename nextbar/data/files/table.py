"""What every kind of file is opened into."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nextbar.errors import InputError

# Value columns by field, under the symbol that heads them, if any.
Series = dict[str | None, dict[str, int]]


class NoTable(InputError):
    """There is nothing here that looks like the table, as on a workbook's sheet of notes."""


@dataclass(frozen=True)
class Wanted:
    """The part of a table to read. Columns count from 0."""

    start: int  # the first row below the header
    header: list[str]
    keys: list[int]  # the columns of dates and symbols
    values: list[int]
    date: int | None
    first_value: int  # a row that ends before this column has no values, and was not cut short

    @property
    def columns(self) -> list[int]:
        return sorted({*self.keys, *self.values})


@dataclass(frozen=True)
class Layout:
    """Where things are in a table of prices. Columns count from 0."""

    start: int  # the first row below the header
    header: list[str]
    date: int
    symbol: int | None
    series: Series
    notes: tuple[str, ...] = ()
    wide: bool = False
    own: dict[str | None, dict[int, str]] = field(default_factory=dict)  # names under a row of symbols, by symbol

    @property
    def keys(self) -> list[int]:
        return [self.date] if self.symbol is None else [self.date, self.symbol]

    @property
    def values(self) -> list[int]:
        return sorted({column for fields in self.series.values() for column in fields.values()})

    @property
    def used(self) -> list[int]:
        return sorted({*self.keys, *self.values})

    def spare(self) -> dict[str | None, dict[int, str]]:
        """For each series, the names of the columns that hold no field."""
        used = set(self.used)
        if self.own:
            return {name: {at: own[at] for at in own if at not in used} for name, own in self.own.items()}
        shared = {at: name for at, name in enumerate(self.header) if at not in used}
        return dict.fromkeys(self.series, shared)


@dataclass(frozen=True)
class Body:
    """The wanted columns of the rows below the header. Empty cells are null."""

    columns: dict[int, pa.ChunkedArray]
    place: Callable[[int], str]  # names a row as the user sees it, such as "line 7"
    stored: dict[int, np.ndarray] = field(default_factory=dict)  # a workbook's numeric cells, NaN elsewhere
    notes: tuple[str, ...] = ()

    def only(self, rows: np.ndarray, columns: Collection[int]) -> "Body":
        """These columns of the rows that are flagged."""
        kept, place = np.flatnonzero(rows), self.place
        return Body(
            {at: self.columns[at].filter(rows) for at in columns},
            lambda row: place(int(kept[row])),
            {at: self.stored[at][rows] for at in columns if at in self.stored},
        )

    def text(self, at: int) -> pa.ChunkedArray:
        """A column's cells as text with no spaces around it. An empty cell is the empty text."""
        cells = self.columns[at].cast(pa.string())
        if at in self.stored:
            cells = pc.coalesce(cells, pa.array(self.stored[at], from_pandas=True).cast(pa.string()))
        return pc.utf8_trim_whitespace(cells.fill_null(""))


@dataclass(frozen=True)
class Table:
    head: list[list[str]]  # the first rows, as text
    read: Callable[[Wanted], Body]
    sheet: str | None = None
    header_rows: int | None = None  # where the format says, as Parquet does
    bare_separator: str | None = None  # of a text file whose numbers are not in quotes

    def first_rows(self) -> list[list[str]]:
        """The head, trimmed and of one width."""
        width = max(map(len, self.head), default=0)
        return [[cell.strip() for cell in row] + [""] * (width - len(row)) for row in self.head]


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
