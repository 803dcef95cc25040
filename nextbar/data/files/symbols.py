"""Symbols, from cells and from file names. They are always text: NA is a bank and 0700 is not 700."""

import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import unquote

from nextbar.errors import some

_INVISIBLE = re.compile(r"[\x00\u200b\u200e\u200f\ufeff]")


def clean_symbol(cell: str | None) -> str:
    return " ".join(_INVISIBLE.sub("", unicodedata.normalize("NFKC", cell or "")).split()).strip('"')


def symbol_of(path: Path) -> str:
    """The file's name without its extension, or the value of a partition folder such as symbol=KO."""
    for folder in path.parent.parts[::-1]:
        if found := re.fullmatch(r"(?:symbol|ticker)=(.+)", folder, re.IGNORECASE):
            return clean_symbol(unquote(found[1]))
    name = re.sub(r"\.(csv|tsv|tab|txt|dat|prn|xls[xm]?|parquet|pq)$", "", path.name, flags=re.IGNORECASE)
    # Browsers save ^GSPC as %5EGSPC. Bytes that the locale could not decode would break every later step.
    return clean_symbol(unquote(name.encode(errors="surrogateescape").decode(errors="replace"))) or path.name


def lookalike_notes(symbols: Iterable[str], what: str = "Symbols") -> list[str]:
    spellings: dict[str, list[str]] = {}
    for symbol in symbols:
        spellings.setdefault(symbol.casefold().rstrip("."), []).append(symbol)
    alike = [" and ".join(group) for group in spellings.values() if len(group) > 1]
    note = f"{what} that differ only in letter case or a final period were kept apart: {some(alike)}."
    return [note] if alike else []
