"""Tables with a column of closes for each symbol. No header says so, and any sign against it is a refusal."""

import re
from itertools import combinations

import numpy as np

from nextbar.data.files.aliases import MEASURES, key
from nextbar.data.files.numbers import Numbers, looks_like_number
from nextbar.data.files.rows import Row
from nextbar.data.files.settings import Settings
from nextbar.data.files.table import Layout, Series, quoted
from nextbar.errors import InputError, some

# A price can fall below zero for a day, as oil's did. Returns are below it about half the time.
_NEGATIVE_SHARE = 0.1


def stated_closes(header: Row, settings: Settings) -> list[int] | None:
    """The columns that a pattern such as close="* Equity" picks, or None if there is no pattern."""
    stated = str(settings.columns.get("close", ""))
    if "*" not in stated or (key(stated) and key(stated) in map(key, header)):  # Yahoo heads a column Close*.
        return None
    pattern = re.compile(".*".join(map(re.escape, re.split(r"\*+", stated))), re.IGNORECASE)
    return [at for at, cell in enumerate(header) if pattern.fullmatch(cell)]


def wide_layout(header: Row, start: int, date: int, names: dict[int, str], sample: Row, settings: Settings) -> Layout:
    """`names` are the headers that may be symbols."""
    if (picked := stated_closes(header, settings)) is not None:
        if not (chosen := {at: names[at] for at in picked if at in names}):
            raise InputError(
                f"no header fits {settings.columns['close']!r}. Correct --column (`columns`): "
                f"the file has {some(names.values(), 15)}."
            )
        return Layout(start, header, date, None, _series(chosen))
    if sample and sum(name == name.upper() for name in names.values()) > 1:
        # Among tickers, a column of words under a word is someone's remarks.
        names = {
            at: name
            for at, name in names.items()
            if name == name.upper() or not sample[at] or looks_like_number(sample[at])
        }
    refuse_measures(list(names.values()), settings)
    notes = [f"no column is named as a close, so each was read as one symbol's closes: {some(names.values())}."]
    if unused := [header[at] or at + 1 for at, cell in enumerate(sample) if cell and at != date and at not in names]:
        notes.append(f"left out columns that are not one symbol's prices: {some(unused)}.")
    return Layout(start, header, date, None, _series(names), tuple(notes), wide=True)


def _series(names: dict[int, str]) -> Series:
    series: Series = {}
    for at, name in names.items():
        if series.setdefault(name, {"close": at})["close"] != at:
            raise InputError(f"two columns are headed {quoted(name)}. Remove or rename one.")
    return series


def refuse_measures(names: list[str], settings: Settings) -> None:
    """A yield or a return must not pass for a symbol."""
    endings: dict[str, str] = {}
    for name in names:
        words = re.split(r"[ _]+", name.replace("/", ""))
        ticker = name.isupper() and len(name) <= 4
        # After "KO US Equity", "KO Implied Move" is about the same symbol.
        again = words[0].isupper() and endings.setdefault(words[0], words[-1]) != words[-1] and not name.isupper()
        if again or "%" in name or (not ticker and MEASURES.intersection(map(key, words))):
            others = {other.split()[-1] for other in names if " " in other and other != name}
            ending = next((word for word in ("Equity", "Index", "Curncy", "Comdty") if word in others), None)
            raise _in_doubt(f"{quoted(name)} does not sound like one", settings, f"* {ending}" if ending else "*.US")


def refuse_other_values(layout: Layout, numbers: dict[int, Numbers], days: np.ndarray, settings: Settings) -> None:
    """What the cells show: a long table, returns, or one symbol's prices under names that are not known."""
    days = days[~np.isnat(days)]
    if len(numbers) > 1 and 2 * len(np.unique(days)) <= len(days):
        raise _in_doubt("its dates repeat, as when each symbol has rows of its own", settings)
    for at, column in numbers.items():
        if (column.values < 0).sum() > max(1, _NEGATIVE_SHARE * (~np.isnan(column.values)).sum()):
            raise _in_doubt(f"{quoted(layout.header[at])} is often negative", settings)
    if len(numbers) > 12 or all(name == name.upper() for name in map(str, layout.series)):
        return
    for four in combinations(numbers, 4):
        prices = np.array([numbers[at].values[:200] for at in four])
        prices = prices[:, ~np.isnan(prices).any(axis=0)]
        if prices.shape[1] < 2:
            continue
        highs, lows = (prices == prices.max(axis=0)).all(axis=1), (prices == prices.min(axis=0)).all(axis=1)
        if highs.any() and lows.any() and np.median(prices.max(axis=0)) < 1.1 * np.median(prices.min(axis=0)):
            raise InputError(
                f"{some(layout.header[at] for at in four)} look like one symbol's open, high, low and close, under "
                "names that are not known. " + settings.remedy("columns", "close=HEADER --column open=HEADER")
            )


def _in_doubt(sign: str, settings: Settings, pattern: str = "*.US") -> InputError:
    return InputError(
        f"no column is named as a close. Each could be one symbol's closes, but {sign}. Name the close, or pick the "
        "columns of closes by a pattern, in which * is any text. "
        + settings.remedy("columns", f"close=HEADER, 'close={pattern}' or, for all of them, 'close=*'")
    )
