"""Matches the symbols of a holdings file to a study's, and says what was read."""

import re
from dataclasses import dataclass
from typing import Any

import pandas as pd

from nextbar.data.files.names import CURRENCIES
from nextbar.data.loaded import SideRows
from nextbar.data.sources import respell
from nextbar.errors import InputError, some
from nextbar.output.formats import records

# What Yahoo adds to a broker's ticker: an exchange, as in 0700.HK, or a coin's currency. A, B and C are share classes.
_SUFFIX = re.compile(rf"(\.(?![ABC]$)[A-Z]{{1,3}}|-({CURRENCIES}))$", re.IGNORECASE)


@dataclass(frozen=True)
class Holdings:
    """What the user holds, by the study's spelling of each symbol."""

    shares: dict[str, float]
    rows: list[dict[str, Any]]  # symbol, as_written, shares and in_study, in the file's order
    notes: tuple[str, ...]


def match_holdings(read: SideRows, in_study: pd.Index) -> Holdings:
    """Refuses a file that has positions and none in the study, since the whole book would be bought again."""
    written, shares = read.rows["symbol"], read.rows["shares"]
    symbols, notes = respell(written, in_study, read.origin)
    if completed := _with_suffixes(symbols, in_study, read.origin):
        pairs = some((f"{short} as {full}" for short, full in completed.items()), 20)
        notes.append(f"{read.origin}: read {pairs}. If these are other listings, remove them from the file.")
        symbols = symbols.map(lambda symbol: completed.get(symbol, symbol))
    known, is_held = symbols.isin(in_study), shares != 0
    if is_held.any() and not (known & is_held).any():
        refusal = (
            f"{read.origin}: none of its symbols ({some(written[is_held])}) is in the study ({some(in_study)}), "
            "so the orders would buy the whole book. Spell them as the study does or, if you hold none of the "
            "study's symbols, leave out --holdings."
        )
        raise InputError(" ".join([refusal, *read.notes, *notes]))
    rows = pd.DataFrame({"symbol": symbols, "as_written": written, "shares": shares, "in_study": known})
    return Holdings(dict(zip(symbols, shares, strict=True)), records(rows), (*read.notes, *notes))


def _with_suffixes(held: pd.Series, in_study: pd.Index, origin: str) -> dict[str, str]:
    """For each held ticker that lacks only a suffix or leading zeros, the study's symbol."""
    listings: dict[str, list[str]] = {}
    for symbol in in_study:
        listings.setdefault(_bare(_SUFFIX.sub("", symbol)), []).append(symbol)
    completed, taken = {}, set(held)
    for ticker in held[~held.isin(in_study)]:
        if len(found := listings.get(_bare(ticker), [])) > 1:
            raise InputError(f"{origin}: {ticker} could be {' or '.join(found)}. Write the one that you hold.")
        if found and found[0] not in taken:
            completed[ticker] = found[0]
            taken.add(found[0])
    return completed


def _bare(ticker: str) -> str:
    return re.sub(r"[-./ _]", "-", ticker.upper()).lstrip("0")
