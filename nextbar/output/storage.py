"""Atomic writes, and safe forms of users' text."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd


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
        _as_text(table).to_csv(partial, index=False)


def csv_text(table: "pd.DataFrame") -> str:
    return _as_text(table).to_csv(index=False)


def _as_text(table: "pd.DataFrame") -> "pd.DataFrame":
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    formula = r"^(?=[=+\-@\t\r])"
    safe = table.copy()
    for column in safe.select_dtypes(["str", "category", "object"]):
        text = safe[column].astype("category")
        safe[column] = text.cat.rename_categories(text.cat.categories.map(str).str.replace(formula, "'", regex=True))
    safe.columns = safe.columns.map(str).str.replace(formula, "'", regex=True)
    return safe
