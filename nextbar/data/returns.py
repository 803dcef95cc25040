"""Panels of returns. They are compounded into closes, so that the rest of nextbar can treat them as it does prices.

The returns leave the table as they are compounded. So a coming return is then a later close, which no feature can see.
"""

import numpy as np
import pandas as pd
from pandas.api.extensions import take

from nextbar.data import spill
from nextbar.data.checks import bars_interval
from nextbar.data.files import column_key
from nextbar.data.fills import HOLIDAY_DAYS, LEAST_LEFT
from nextbar.data.prices import AFTER_MISSING, IN_PANEL, series_starts
from nextbar.errors import InputError, counted, some
from nextbar.study.inputs import ReturnSettings
from nextbar.study.timeline import Timeline, elapsed_days

# How Ken French's library writes a missing return, and how CRSP does. CRSP's codes are possible values in percent.
_MISSING_IN_ANY_UNIT, _MISSING_FRACTIONS = (-99.99, -999.0), (-44.0, -55.0, -66.0, -77.0, -88.0, -99.0)
# Returns are in percent if over this share of them is below -1, which no fraction can be.
_IMPOSSIBLE_SHARE = 0.01
# They are fractions if the median size of a day's return is under this. Anything between is refused.
_LARGEST_USUAL_FRACTION = 0.05

WITHOUT_PRICES = (
    "The bars are returns with no prices, so whatever needs prices is left out: features of opens, highs, lows or "
    "volume, the style `size`, evidence by liquidity, and orders in shares."
)


def compound(
    rows: pd.DataFrame, settings: ReturnSettings, delisting_column: str | None = None
) -> tuple[pd.DataFrame, list[str]]:
    """Bars from `rows`, whose `close` holds returns, and notes. Both are sorted by symbol and date.

    Each symbol's close starts at 1. `AFTER_MISSING` marks a bar whose return from the bar before is unknown. Where a
    next return has no row to end on, a bar is added for it, on which `IN_PANEL` is False.
    """
    timeline = bars_interval(rows)
    periods, first_rows = _period_numbers(rows["date"], timeline), series_starts(rows[["symbol"]])
    steps = np.where(first_rows, -1, np.diff(periods, prepend=0))
    if (steps == 0).any():
        repeated = rows[steps == 0]
        raise InputError(
            f"{counted(len(repeated), 'row')} of {some(repeated['symbol'].unique(), 3)} repeat a {timeline.name}, "
            f"first on {repeated['date'].iloc[0]:%F}. Keep one return for each symbol and {timeline.name}."
        )
    follows = steps == 1
    if timeline.is_daily:  # Other symbols may have traded on this one's holiday.
        follows |= ~first_rows & (elapsed_days(rows["date"]) <= HOLIDAY_DAYS)

    divisor, notes = _unit_of(rows["close"].to_numpy(), settings, timeline)
    returns = _as_fractions(rows, "close", settings.column, divisor, notes)
    if delisting_column:
        header = _header_of(delisting_column, rows)
        delisting = _as_fractions(rows, header, header, divisor, notes)
        returns = np.where(np.isnan(delisting), returns, (1 + np.nan_to_num(returns)) * (1 + delisting) - 1)
        notes.append(f"Added {counted((~np.isnan(delisting)).sum(), 'delisting return')} to the returns of their rows.")
        rows = rows.drop(columns=header)

    if settings.period == "past":
        bars, returns = rows.assign(**{IN_PANEL: True}), np.where(follows, returns, np.nan)
    else:
        bars, returns = _with_ends_of_returns(rows, returns, follows, periods, timeline)
    first_bars = series_starts(bars[["symbol"]])
    growth = np.maximum(1 + np.nan_to_num(returns), LEAST_LEFT)
    close = pd.Series(growth).groupby(np.cumsum(first_bars)).cumprod()
    after_missing = np.isnan(returns) & ~first_bars
    if after_missing.any():
        notes.append(
            f"Returns are missing in {counted(after_missing.sum(), 'place')}, for "
            f"{some(bars['symbol'][after_missing].unique())}. No feature or label spans one, and a position earns "
            "nothing across it."
        )
    return bars.assign(close=close, **{AFTER_MISSING: after_missing}), notes


def _period_numbers(dates: pd.Series, timeline: Timeline) -> np.ndarray:
    """Numbers that rise by 1 from a period to the next: calendar months or weeks, or the panel's own days."""
    if timeline.is_daily:
        return pd.factorize(dates, sort=True)[0]
    keys = timeline.keys(dates)
    if timeline.name == "month":
        return keys.astype("datetime64[M]").astype(np.int64)
    return keys.astype("datetime64[D]").astype(np.int64) // 7


def _unit_of(values: np.ndarray, settings: ReturnSettings, timeline: Timeline) -> tuple[int, list[str]]:
    """What to divide the returns by, 100 for percent or 1 for fractions, and a note if they had to show it."""
    known = values[np.isfinite(values) & ~np.isin(values, _MISSING_IN_ANY_UNIT + _MISSING_FRACTIONS)]
    if not len(known):
        raise InputError(f"The column {settings.column} holds no returns. Name another in `returns`.")
    usual = np.median(np.abs(known))
    if len(known) > 20 and known.min() >= 0 and usual > 0.5:
        raise InputError(
            f"The column {settings.column} is never negative, and is usually about {usual:.3g}, so it holds prices or "
            "gross returns. Subtract 1 from gross returns, or leave `returns` out for prices."
        )
    if settings.unit:
        return 100 if settings.unit == "percent" else 1, []
    if (known < -1).mean() > _IMPOSSIBLE_SHARE:
        return 100, [f"Read {settings.column} as percent, since {(known < -1).mean():.0%} of its values are below -1."]
    if usual > _LARGEST_USUAL_FRACTION * np.sqrt(timeline.trading_days):
        raise InputError(
            f"A usual value of {settings.column} is {usual:.2g}, which could be {usual:.0%} or {usual:.2g}%. "
            f"Pass --returns {settings.column},{settings.period},percent (or fractions), or set `unit` in `returns`."
        )
    return 1, []


def _as_fractions(rows: pd.DataFrame, column: str, name: str, divisor: int, notes: list[str]) -> np.ndarray:
    values = rows[column].to_numpy(dtype=float)
    is_code = np.isin(values, _MISSING_IN_ANY_UNIT + _MISSING_FRACTIONS * (divisor == 1))
    if is_code.any():
        notes.append(
            f"Read {counted(is_code.sum(), 'value')} of {name} as missing: {some(np.unique(values[is_code]))}."
        )
    fractions = np.where(is_code, np.nan, values / divisor)
    if (impossible := (fractions < -1) | np.isinf(fractions)).any():
        row = rows.iloc[int(impossible.argmax())]
        raise InputError(
            f"{name} is {row[column]:g} for {row['symbol']} on {row['date']:%F}, and nothing can lose more than "
            f"{divisor}. Correct it or leave it empty. Give simple returns, not logarithms, and set their `unit`."
        )
    return fractions


def _header_of(name: str, rows: pd.DataFrame) -> str:
    for header in rows:
        if column_key(header) == column_key(name):
            return header
    raise InputError(f"There is no column {name!r} of delisting returns. Choose from: {some(rows.columns[3:], 20)}.")


def _with_ends_of_returns(
    rows: pd.DataFrame, next_returns: np.ndarray, follows: np.ndarray, periods: np.ndarray, timeline: Timeline
) -> tuple[pd.DataFrame, np.ndarray]:
    """The rows, with a bar added wherever a next return has no row to end on, and each bar's return from the last."""
    needs_end = ~np.roll(follows, -1) & ~np.isnan(next_returns)
    source = np.repeat(np.arange(len(rows)), 1 + needs_end)
    is_added = np.diff(source, prepend=-1) == 0
    returns = np.where(is_added | follows[source], np.roll(next_returns[source], 1), np.nan)

    dates, ending = rows["date"].to_numpy()[source], source[is_added]
    in_the_panel = rows["date"].groupby(periods).max().reindex(periods[ending] + 1).to_numpy()
    by_calendar = timeline.keys(dates[is_added]) + np.timedelta64(1, "D")
    by_calendar = np.busday_offset(by_calendar.astype("datetime64[D]"), 0, roll="forward")
    by_calendar = by_calendar if timeline.is_daily else timeline.last_weekdays(by_calendar)
    dates[is_added] = np.where(np.isnat(in_the_panel), by_calendar, in_the_panel)

    positions = np.where(is_added, -1, source)
    columns = {"date": dates, "symbol": rows["symbol"].array.take(source)}
    for name in rows.columns[2:]:
        values = rows[name].to_numpy() if rows[name].dtype == float else rows[name].array
        columns[name] = spill.spilled_series(pd.Series(take(values, positions, allow_fill=True), copy=False))
        spill.release(rows[name].to_numpy() if rows[name].dtype == float else None)
    return pd.DataFrame(columns | {IN_PANEL: ~is_added}, copy=False), returns
