"""The most that the reader takes on."""

from nextbar.errors import InputError
from nextbar.study.settings import MOST_SYMBOLS

FILE_BYTES = 8_000_000_000
LINE_CHARACTERS = 4_000_000
WORKBOOK_BYTES = 1_000_000_000
WORKBOOK_CELLS = 30_000_000
CELLS = 1_000_000_000
ROWS = 50_000_000
SYMBOLS = MOST_SYMBOLS
FILES = 50_000
HEAD_ROWS = 100


class PastLimit(InputError):
    """More input than a stated limit allows."""


def require(count: int, limit: int, what: str, remedy: str = "Keep only the symbols and dates that you need.") -> None:
    if count > limit:
        raise PastLimit(f"past the limit of {limit:,} {what}. {remedy}")
