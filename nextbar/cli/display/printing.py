"""Lines, tables and numbers for the terminal. Users' text is never read as markup."""

from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from nextbar.cli.terminal import printable

FINDINGS_SHOWN = 5


def _console() -> Console:
    console = Console(markup=False, highlight=False, emoji=False)
    return console if console.is_terminal else Console(markup=False, highlight=False, emoji=False, width=160)


def print_line(text: str = "", style: str = "") -> None:
    # Unwrapped, so that paths and links can be copied.
    _console().print(Text(printable(text), style), soft_wrap=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for position, title in enumerate(header):
        table.add_column(Text(printable(title)), justify="right" if position else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    _console().print(table)


def number(value: float | None, form: str = ".3f") -> str:
    return "-" if value is None else format(value, form)


def with_interval(values: dict[str, Any], name: str, form: str = ".3f") -> str:
    low, high = values.get(f"{name}_low"), values.get(f"{name}_high")
    return number(values[name], form) + ("" if low is None else f" ({low:{form}} to {high:{form}})")
