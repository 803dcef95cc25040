"""Prints lines, tables and numbers. Users' text is never read as markup or as terminal control codes."""

import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

Result = dict[str, Any]  # a command's JSON object
FINDINGS_SHOWN = 5
_BAR_WIDTH = 24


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


def progress_bar(done: int, total: int) -> str:
    filled = _BAR_WIDTH * done // max(total, 1)
    return f"[{'#' * filled:.<{_BAR_WIDTH}}]"


class TimeLeft:
    """Estimates the end of a counted step from its pace since its first count."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._step, self._first, self._started = clock, ("", 0), 0, 0.0

    def after(self, what: str, done: int, total: int) -> str:
        """Words such as `, about 3 min left`, or none while there is no pace to go by."""
        if (what, total) != self._step or done <= self._first:
            self._step, self._first, self._started = (what, total), done, self._clock()
        if (elapsed := self._clock() - self._started) < 1 or done in (self._first, total):
            return ""
        left = elapsed * (total - done) / (done - self._first)
        return f", about {left / 60:.0f} min left" if left >= 90 else f", about {max(left, 1):.0f} s left"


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
