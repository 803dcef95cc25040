"""Matches the symbols of a table or a member list with those of the bars."""

import re
from collections import Counter

import pandas as pd

from nextbar.errors import some


def respell(symbols: pd.Series, in_bars: pd.Index, origin: str) -> tuple[pd.Series, list[str]]:
    """`symbols` as the bars spell them, where they differ only as BRK.B and BRK-B do, and a note if any did."""
    given = set(symbols.unique())
    unclaimed, unmatched = [name for name in in_bars if name not in given], sorted(given.difference(in_bars))
    alike = Counter(map(_plain, (*unclaimed, *unmatched)))
    spellings = {_plain(name): name for name in unclaimed}
    # Exactly one on each side: two candidates would be a guess.
    changes = {name: spellings[key] for name in unmatched if (key := _plain(name)) in spellings and alike[key] == 2}
    notes = []
    if changes:
        pairs = some(f"{theirs} as {ours}" for theirs, ours in changes.items())
        notes.append(f"{origin}: read {pairs}, as the bars spell it.")
    lookalikes, left = {_plain(name): name for name in in_bars}, [name for name in unmatched if name not in changes]
    if near := [f"{name} is not {lookalikes[key]}" for name in left if (key := _plain(name)) in lookalikes]:
        notes.append(f"{origin}: {some(near)}, so those rows are not used. If they are the same, spell them alike.")
    return symbols.replace(changes) if changes else symbols, notes


def _plain(symbol: str) -> str:
    return re.sub(r"[-./ _]", "-", symbol.upper())
