"""Prints lines, tables and numbers. Users' text is never read as markup or as terminal control codes."""

from collections.abc import Iterable, Sequence
from typing import Any

Result = dict[str, Any]  # a command's JSON object
FINDINGS_SHOWN = 5


def printable(text: str) -> str:
    """Replace control characters with spaces, so that text from a user's file cannot control the terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


def _print(content: object, **options: Any) -> None:
    from rich.console import Console

    width = None if Console().is_terminal else 160
    Console(markup=False, highlight=False, emoji=False, width=width).print(content, **options)


def print_line(text: str = "", style: str = "") -> None:
    # Unwrapped, so that paths and links can be copied.
    _print(printable(text), style=style, soft_wrap=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich import box
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for position, title in enumerate(header):
        table.add_column(printable(title), justify="right" if position else "left", overflow="fold")
    for row in rows:
        table.add_row(*(printable(str(cell)) for cell in row))
    _print(table)


def number(value: float | None, form: str = ".3f") -> str:
    return "-" if value is None else format(value, form)


def print_attribution(rows: Sequence[dict[str, Any]], field: str, title: str, form: str) -> None:
    """A result's `attribution`, if it has one. `field` holds each row's part of the whole."""
    if rows:
        cells = [(row["style"], number(row["exposure"], "z.2f"), with_interval(row, field, form)) for row in rows]
        whole = number(sum(row[field] for row in rows), form)
        print_table(["Source", "Exposure", f"{title} (95% interval)"], [*cells, ("all", "", whole)])


def with_interval(values: dict[str, Any], name: str, form: str = ".3f") -> str:
    """Format `values[name]` with its interval, if it has one: `0.512 (0.503 to 0.521)`."""
    low, high = (values.get(f"{name}_{end}", values.get(end)) for end in ("low", "high"))
    return number(values[name], form) + ("" if low is None else f" ({low:{form}} to {high:{form}})")
