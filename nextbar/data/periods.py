"""Figures by a table's own periods, as they were known at each bar: trailing sums, earlier periods and growth.

Each publication, whether of a new period or of a restatement, works a figure out anew from the rows published so far.
Figures per share are first put on one basis of shares, so that a sum or a ratio to the price is right across a split.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd

from nextbar.data.files import column_key
from nextbar.data.tables import SideTable, sortable
from nextbar.errors import InputError, unknown
from nextbar.study.inputs import PERIOD_DAYS, Step, parse_derived
from nextbar.study.timeline import Timeline

# A row is for an earlier period if its date is within this share of a period of where that one should end.
# Fiscal quarters of 12, 12, 12 and 16 weeks stay inside it.
_LEEWAY = 0.25


def table_values(
    table: SideTable, header: str, bars: pd.DataFrame, timeline: Timeline, positions: np.ndarray
) -> pd.Series:
    """One of the table's own or derived columns at each bar. `positions` are those of `table.positions`."""
    settings = table.settings
    per_share = [_numeric_column(table, name, "per_share") for name in settings.per_share]
    if clash := [name for name in settings.derived if column_key(name) in map(column_key, table.columns)]:
        raise InputError(f"The table {table.name} already has a column {clash[0]}. In `derived`, use another name.")
    steps: Sequence[Step] = ()
    if header in settings.derived:
        steps, name = parse_derived(settings.derived[header])
        header = _numeric_column(table, name, "derived")
    values = table.rows[header]
    if header in per_share:
        _require_splits(table, bars)
        values = values * _shares(bars, table.rows["symbol"], table.rows[table.dated_by])
    if steps:
        publications = _derive(table, values.to_numpy(float), steps)
        # The table's own row says whether its figures have expired.
        values = publications.rows["value"]
        positions = np.where(positions < 0, -1, publications.positions(bars, timeline))
    values = values.reindex(positions).set_axis(bars.index)
    if header in per_share and all(step.kind != "growth" for step in steps):
        return values / _shares(bars, bars["symbol"], bars["date"])
    return values


def _numeric_column(table: SideTable, name: str, setting: str) -> str:
    headers = {column_key(header): header for header in table.columns}
    header = name if name in table.columns else headers.get(column_key(name))
    if header is None:
        raise InputError(f"In `{setting}` of the table {table.name}: {unknown('column', name, table.columns)}")
    if not pd.api.types.is_numeric_dtype(table.rows[header]):
        raise InputError(f"{table.origin}: the column {header} holds text, and `{setting}` needs numbers. Correct it.")
    return header


def _require_splits(table: SideTable, bars: pd.DataFrame) -> None:
    if not (table.dated_by and "symbol" in table.rows):
        raise InputError(f"`per_share` needs rows by symbol and date, which {table.origin} lacks. Leave it out.")
    if "split" not in bars:
        raise InputError(
            f"`per_share` restates the table {table.name} for splits, and the bars have no `split` column. "
            "Add one, with 0 on days that have none, or leave `per_share` out."
        )


def _shares(bars: pd.DataFrame, symbols: pd.Series, dates: pd.Series) -> np.ndarray:
    """The shares that one share from before the symbol's first bar has become by each of `dates`."""
    splits = bars.loc[bars["split"] > 0, ["symbol", "date", "split"]]
    if splits.empty:
        return np.ones(len(dates))
    split_codes, names = pd.factorize(splits["symbol"].to_numpy())
    codes = pd.Index(names).get_indexer(symbols)
    happened = sortable(split_codes, splits["date"].to_numpy("datetime64[D]"))
    latest = happened.searchsorted(sortable(codes, dates.to_numpy("datetime64[D]")), "right") - 1
    so_far = splits["split"].groupby(split_codes).cumprod().to_numpy()
    return np.where((latest >= 0) & (split_codes[latest] == codes), so_far[latest], 1.0)


def _derive(table: SideTable, values: np.ndarray, steps: Sequence[Step]) -> SideTable:
    """A table with the figure's `value` as of each publication. Its `date` is the oldest period that it uses."""
    rows, settings = table.rows, table.settings
    if "date" not in rows:
        raise InputError(
            f"`derived` needs the date of each row's period, and {table.origin} has none. "
            "Name that column, as in `columns: {date: HEADER}`."
        )
    assert settings.period is not None
    length = PERIOD_DAYS[settings.period]
    codes = pd.factorize(rows["symbol"])[0] if "symbol" in rows else np.zeros(len(rows), np.int64)
    periods, published = (rows[key].to_numpy("datetime64[D]") for key in ("date", table.dated_by))
    by_period = np.lexsort((published, periods, codes))
    by_publication = np.lexsort((periods, published, codes))
    period_keys = sortable(codes, periods)
    # After each publication: the symbol's newest period so far. The keys rise with the symbol, so none carries over.
    newest = np.maximum.accumulate(period_keys[by_publication])
    known_on, sorted_keys = published[by_publication], period_keys[by_period]

    @cache
    def earlier(back: int) -> np.ndarray:
        """After each publication, the latest version of the period that lies `back` periods before the newest."""
        wanted, leeway = newest - round(back * length), int(_LEEWAY * length) if back else 0
        first, stop = sorted_keys.searchsorted(wanted - leeway), sorted_keys.searchsorted(wanted + leeway, "right")
        found = np.full(len(newest), np.nan)
        for version in range((stop - first).max(initial=0)):
            row = by_period[np.minimum(first + version, len(rows) - 1)]
            found = np.where((first + version < stop) & (published[row] <= known_on), values[row], found)
        return found

    def figure(steps: Sequence[Step], back: int) -> np.ndarray:
        if not steps:
            return earlier(back)
        (kind, count), inner = steps[0], steps[1:]
        if kind == "sum":
            return np.asarray(sum(figure(inner, back + ago) for ago in range(count)))
        before = figure(inner, back + count)
        if kind == "prior":
            return before
        return (figure(inner, back) - before) / np.where(before == 0, np.nan, np.abs(before))

    reach = sum(step.periods - (step.kind == "sum") for step in steps)
    oldest = periods[by_publication] + (newest - period_keys[by_publication] - round(reach * length))
    derived = pd.DataFrame({"date": oldest, "published": known_on, "value": figure(steps, 0)})
    if "symbol" in rows:
        derived["symbol"] = rows["symbol"].array[by_publication]
    return replace(table, rows=derived, settings=settings.model_copy(update={"max_age": None}))
