"""Atomic file writes, and CSV files that are safe to open in a spreadsheet."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

_ROWS_AT_ONCE = 100_000


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a path to write to. It becomes `path` only if the block ends without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with atomic(path) as partial:
        partial.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_csv(path: Path, table: "pd.DataFrame") -> None:
    with atomic(path) as partial:
        _escape_formulas(table).to_csv(partial, index=False)


def write_long_csv(path: Path, table: "pd.DataFrame") -> None:
    """`write_csv` for millions of rows of dates, categories and numbers. Arrow is ten times as fast as pandas."""
    import pyarrow as pa
    import pyarrow.csv

    from nextbar.output.threads import map_in_threads

    def shortest(kind: pa.DataType) -> pa.DataType:
        """A date with no zone is a day. One with a zone is an instant."""
        if not pa.types.is_timestamp(kind):
            return kind
        return pa.timestamp("s", kind.tz) if kind.tz else pa.date32()

    safe = _escape_formulas(table)
    # Arrow quotes all text or none.
    texts = (safe[column].cat.categories for column in safe.select_dtypes("category"))
    quoting = "needed" if any(text.str.contains('[",\r\n]').any() for text in texts) else "none"
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style=quoting)

    def lines_from(start: int) -> pa.Buffer:
        part = pa.Table.from_pandas(safe[start : start + _ROWS_AT_ONCE], preserve_index=False)
        lines = pa.BufferOutputStream()
        fields = [one.with_type(shortest(one.type)) for one in part.schema]
        pyarrow.csv.write_csv(part.cast(pa.schema(fields)), lines, options)
        return lines.getvalue()

    with atomic(path) as partial, partial.open("wb") as file:
        file.write(csv_text(table[:0]).encode())
        file.writelines(map_in_threads(lines_from, range(0, len(safe), _ROWS_AT_ONCE), rows=len(safe)))


def csv_text(table: "pd.DataFrame") -> str:
    return _escape_formulas(table).to_csv(index=False)


def _escape_formulas(table: "pd.DataFrame") -> "pd.DataFrame":
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    formula = r"^(?=[=+\-@\t\r])"
    safe = table.copy(deep=False)
    for column in safe.select_dtypes(["str", "category", "object"]):
        text = safe[column].astype("category")
        safe[column] = text.cat.rename_categories(text.cat.categories.map(str).str.replace(formula, "'", regex=True))
    safe.columns = safe.columns.map(str).str.replace(formula, "'", regex=True)
    return safe
