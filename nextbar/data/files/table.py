"""The types that pass between the reader's steps (`Table`, `Layout`, `Body`), and helpers for their cells."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nextbar.errors import InputError, counted

# {symbol: {field: column}}. The only symbol is None where the header names no symbols.
Series = dict[str | None, dict[str, int]]
Row = list[str]


class NoTableError(InputError):
    """No table was found, as on a workbook's sheet of notes. Such a sheet is skipped."""


@dataclass(frozen=True)
class Selection:
    """The rows and columns to read from a `Table`. Columns count from 0."""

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
    """Which column of a price table holds which field. Columns count from 0."""

    start: int  # the first row below the header
    header: list[str]
    date: int
    symbol: int | None
    series: Series
    notes: tuple[str, ...] = ()
    wide: bool = False  # whether each column was assumed, without being told, to be one symbol's closes
    symbol_headers: dict[str | None, dict[int, str]] = field(default_factory=dict)  # from a two-row header

    @property
    def keys(self) -> list[int]:
        return [self.date] if self.symbol is None else [self.date, self.symbol]

    @property
    def values(self) -> list[int]:
        return sorted({column for fields in self.series.values() for column in fields.values()})

    @property
    def used(self) -> list[int]:
        return sorted({*self.keys, *self.values})

    def other_headers(self) -> dict[str | None, dict[int, str]]:
        """For each symbol in `series`, the headers of the columns that hold no field, by column number."""
        used = set(self.used)
        if self.symbol_headers:
            return {
                name: {column: headers[column] for column in headers if column not in used}
                for name, headers in self.symbol_headers.items()
            }
        shared_headers = {column: name for column, name in enumerate(self.header) if column not in used}
        return dict.fromkeys(self.series, shared_headers)


@dataclass(frozen=True)
class Body:
    """The selected columns of the rows below the header, by column number. Empty cells are null."""

    columns: dict[int, pa.ChunkedArray]
    place: Callable[[int], str]  # where a row is in the file, such as "line 7"
    numeric_cells: dict[int, np.ndarray] = field(default_factory=dict)  # a workbook's numeric cells, NaN elsewhere
    notes: tuple[str, ...] = ()

    def only(self, rows: np.ndarray, columns: Collection[int]) -> "Body":
        """A copy with only `columns`, and only the rows where the mask `rows` is true."""
        kept_rows = np.flatnonzero(rows)
        place = self.place
        return Body(
            {column: self.columns[column].filter(rows) for column in columns},
            lambda row: place(int(kept_rows[row])),
            {column: self.numeric_cells[column][rows] for column in columns if column in self.numeric_cells},
        )

    def text(self, column: int) -> pa.ChunkedArray:
        """A column's cells as trimmed text, with "" for an empty cell."""
        cells = self.columns[column].cast(pa.string())
        if column in self.numeric_cells:
            cells = pc.coalesce(cells, pa.array(self.numeric_cells[column], from_pandas=True).cast(pa.string()))
        return pc.utf8_trim_whitespace(cells.fill_null(""))


@dataclass(frozen=True)
class Table:
    """An opened file, sheet or DataFrame. Its first rows show the layout, and `read` then loads the rest."""

    head: list[list[str]]  # the first rows, as text
    read: Callable[[Selection], Body]
    sheet: str | None = None
    header_rows: int | None = None  # known only for a DataFrame or a Parquet file
    unquoted_separator: str | None = None  # a text file's separator, if its cells are not in quotes
    lines: Callable[[], list[Row]] | None = None  # loads every row of a small text file, each with its own length

    def first_rows(self) -> list[list[str]]:
        """`head`, with its cells trimmed and its rows padded to the same width."""
        width = max(map(len, self.head), default=0)
        return [[cell.strip() for cell in row] + [""] * (width - len(row)) for row in self.head]


def quoted(cell: object) -> str:
    text = "" if cell is None else str(cell)
    return repr(text if len(text) <= 60 else text[:60] + "...")


def distinct(column: pa.ChunkedArray) -> tuple[np.ndarray, pa.Array]:
    """Like `pandas.factorize`: a code for each row, and the distinct cells (null included) that they index."""
    encoded = column.dictionary_encode(null_encoding="encode")
    if not encoded.num_chunks:
        return np.zeros(0, np.int32), pa.array([], column.type)
    return np.concatenate([chunk.indices.to_numpy() for chunk in encoded.chunks]), encoded.chunks[-1].dictionary


def as_mask(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    return column.fill_null(False).to_numpy(zero_copy_only=False)


def matches(cells: pa.Array | pa.ChunkedArray, pattern: str) -> np.ndarray:
    return as_mask(pc.match_substring_regex(cells, pattern))


def is_text(column: pa.Array | pa.ChunkedArray) -> bool:
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)


def row_width(row: Row) -> int:
    """The number of cells up to the last that is not empty."""
    return next((width for width in range(len(row), 0, -1) if row[width - 1].strip()), 0)


def title_notes(above: list[Row]) -> list[str]:
    titles = [next(filter(None, row)) for row in above if any(row)]
    return [f"skipped {counted(len(titles), 'row')} above the table, starting with {quoted(t)}." for t in titles[:1]]
