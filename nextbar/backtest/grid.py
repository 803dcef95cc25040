"""Bars laid out as dates × symbols, and the rule for when an order fills."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from nextbar.data.fills import FREE, NO_VOLUME, can_fill, fills_on, listing_starts, tradable_prices
from nextbar.data.market import MarketData
from nextbar.data.prices import dates_of, rows_where, series_starts
from nextbar.errors import InputError, some
from nextbar.output.threads import map_in_threads
from nextbar.study.timeline import DAY, SESSION_CLOSE, Timeline, after_long_gaps, has_sessions, sessions_by_date

_CELLS_AT_ONCE = 100_000
_MANY_SYMBOLS = 200  # From here on, a call for each date is quicker than NumPy's pass down each column.


@dataclass(frozen=True, eq=False)
class PriceGrid:
    """The prices at which positions fill and grow. Every array is dates × symbols."""

    dates: pd.DatetimeIndex
    days: pd.DatetimeIndex  # each date's session if the bars are intraday, and otherwise the date itself
    symbols: pd.Index
    timeline: Timeline
    has_bar: np.ndarray
    tradable: np.ndarray  # the bars on which something traded
    block: np.ndarray  # FREE, or what stops orders at the fill price
    at_open: np.ndarray  # an order that fills on this bar does so at its open, not its close
    fill_price: np.ndarray  # adjusted; NaN where there is no bar
    # The growth of a position from the last close to the open, or to its payment where it is `cashed_out`.
    overnight: np.ndarray  # 1 where the open cannot be traded
    session: np.ndarray  # growth from there to the close
    after_drop: np.ndarray  # the first bar after bars that the data checks dropped
    after_gap: np.ndarray  # the first bar of a new listing, after a gap of over a year
    after_halt: np.ndarray  # the first bar after a shorter long gap
    not_yet_listed: np.ndarray
    delisted: np.ndarray  # from the date after a listing's last bar, until a new listing
    cashed_out: np.ndarray  # the date after a listing's last bar, on which a position has become cash
    session_close: np.ndarray | None = None  # for intraday bars: of the symbol's latest bar, and NaT before its first
    same_close: bool = False  # an "open" is the close before it, at which its orders were decided

    @property
    def listed(self) -> np.ndarray:
        return ~self.not_yet_listed & ~self.delisted

    @property
    def bars_so_far(self) -> np.ndarray:
        """The count of each symbol's bars up to and including each date."""
        return _accumulate(np.add, self.has_bar.astype(np.int32))

    @property
    def close(self) -> np.ndarray:
        """The adjusted close, or NaN where there is no bar."""
        return np.where(self.at_open, self.fill_price * self.session, self.fill_price)

    @property
    def closed_days(self) -> pd.DatetimeIndex:
        """For each date, the latest of `days` whose session has closed, or the day before the first."""
        if self.session_close is None:
            return self.days
        days, dates = self.days.to_numpy(), self.dates.to_numpy()
        earlier = np.append(days[0] - DAY.length.to_timedelta64(), days)[days.searchsorted(days)]
        closed = np.where(dates >= np.fmax.reduce(self.session_close, axis=1), days, earlier)
        return pd.DatetimeIndex(np.maximum.accumulate(closed))

    @property
    def too_late_to_hold(self) -> np.ndarray:
        """The closes whose orders would fill on the session's closing bar, or after it."""
        assert self.session_close is not None
        fills = self.dates if self.same_close else self.dates + self.timeline.length
        return fills.to_numpy()[:, None] >= self.session_close

    @property
    def must_be_flat(self) -> np.ndarray:
        """With flat nights, the bars whose fill leaves no position: a session's closing bar, and the next's first."""
        assert self.session_close is not None
        opening = self.session_close != np.roll(self.session_close, 1, axis=0)
        closing = (self.dates.to_numpy()[:, None] >= self.session_close) & (not self.same_close)
        return self.tradable & (opening | closing)

    @property
    def locked(self) -> np.ndarray:
        """The bars that are locked at a price limit, so that only buyers or only sellers can trade."""
        return self.tradable & (self.block != FREE)

    def can_fill(self, day: int, bought: np.ndarray) -> np.ndarray:
        """By symbol, whether no limit stops this purchase, or this sale if it is negative."""
        return can_fill(self.block[day], bought)

    def with_delisting_return(self, delisting_return: float) -> "PriceGrid":
        return replace(self, overnight=np.where(self.cashed_out, 1 + delisting_return, self.overnight))

    def names(self, where: np.ndarray) -> str:
        """The symbols for which `where` is true on any date, listed for a message."""
        return some(self.symbols[where.any(axis=0)])

    def between(self, first: int, last: int) -> "PriceGrid":
        """The rows from `first` to `last`, both included."""
        dated: dict[str, Any] = {
            name: value for name, value in vars(self).items() if isinstance(value, np.ndarray | pd.DatetimeIndex)
        }
        return replace(self, **{name: value[first : last + 1] for name, value in dated.items()})

    def at_next_bar(self, decided: np.ndarray) -> np.ndarray:
        """Move each order to its symbol's next tradable bar.

        NaN is no order. A later order replaces one that is still waiting, and a delisting cancels it.
        """
        orders = np.full(decided.shape, np.nan)
        waiting = np.full(len(self.symbols), np.nan)
        given, delistings = ~np.isnan(decided), set(np.flatnonzero(self.cashed_out.any(axis=1)))
        for row, tradable in enumerate(self.tradable):
            if row in delistings:
                waiting[self.cashed_out[row]] = np.nan
            np.copyto(orders[row], waiting, where=tradable)
            np.copyto(waiting, decided[row], where=tradable | given[row])
        return orders


def lay_out(data: MarketData, chosen: np.ndarray, dates: pd.DatetimeIndex | None = None) -> PriceGrid:
    """Lay the `chosen` bars, which are all those of some symbols, on their own dates or on `dates`, which hold them."""
    bars, fill, timeline = rows_where(data.bars, chosen), data.fill, data.timeline
    _refuse_impossible_prices(bars)
    if dates is None:
        dates = data.dates if chosen.all() else dates_of(bars)
    if dates[-1] == data.dates[-1] and chosen.mean() > 0.5:
        prices = rows_where(data.prices, chosen)
    else:
        at_delisting = np.broadcast_to(data.delisting_returns, len(chosen))[chosen]
        prices = tradable_prices(bars, fill, delisting_return=at_delisting, timeline=timeline, last_date=dates[-1])
    first_bar = series_starts(bars[["symbol"]])
    column, symbols = np.cumsum(first_bar) - 1, bars["symbol"][first_bar]
    row = dates.get_indexer(prices["date"])
    repeated = ~first_bar & (np.diff(row, prepend=-1) == 0)
    if repeated.any():
        raise InputError(f"More than one bar for {_places(bars[repeated])}. Keep one bar for each symbol and date.")

    close = prices["close"].to_numpy()
    starts, listing = series_starts(bars), listing_starts(bars)
    # The bar before decides where an order fills. A listing's first bar has none, so it decides for itself.
    decides = prices["fill_at_open"].to_numpy()
    wants_open = np.where(listing, decides, np.roll(decides, 1))
    if fill == "same_close":
        # An order that was decided on a date without a bar cannot go back to the close before.
        wants_open &= np.diff(row, prepend=-1) == 1
    fills = fills_on(prices, slice(None), wants_open)
    at_open, fill_price = fills.at_open, fills.price
    # No return spans a break: a position comes out of it at the value with which it went in.
    last_close = np.where(starts, fill_price, np.roll(close, 1))
    opening = np.where(at_open, fill_price, last_close)

    cells = row * len(symbols) + column

    def grid(values: np.ndarray | bool, empty: float | bool | np.generic) -> np.ndarray:
        laid = np.full(len(dates) * len(symbols), empty)
        if np.any(values != empty):
            laid[cells] = values
        return (data.backed_by_file(laid) if laid.dtype == float else laid).reshape(len(dates), len(symbols))

    has_bar, block = grid(True, False), grid(fills.block, np.int8(FREE))
    overnight, cashed_out = grid(opening / last_close, 1.0), np.zeros_like(has_bar)
    ends = prices["delisting_return"].dropna()
    after_end = row[ends.index] + 1, column[ends.index]
    overnight[after_end], cashed_out[after_end] = 1 + ends.to_numpy(), True
    days, session_close = dates, None
    if has_sessions(bars):
        days = pd.DatetimeIndex(sessions_by_date(prices).reindex(dates).ffill().bfill())
        session_close = np.fmax.accumulate(grid(prices[SESSION_CLOSE].to_numpy(), np.datetime64("NaT", "ns")))
    return PriceGrid(
        dates=dates,
        days=days,
        session_close=session_close,
        symbols=pd.Index(symbols, dtype="str", name="symbol"),
        timeline=timeline,
        has_bar=has_bar,
        tradable=has_bar & (block != NO_VOLUME),
        block=block,
        at_open=grid(at_open, False),
        fill_price=grid(fill_price, np.nan),
        overnight=overnight,
        session=grid(close / opening, 1.0),
        after_drop=grid(starts & ~listing, False),
        after_gap=grid(listing & ~first_bar, False),
        after_halt=grid(after_long_gaps(prices["date"], first_bar) & ~listing, False),
        not_yet_listed=np.arange(len(dates))[:, None] < row[first_bar],
        delisted=latest_row(cashed_out) > latest_row(has_bar) if len(ends) else cashed_out,
        cashed_out=cashed_out,
        same_close=fill == "same_close",
    )


def by_dates(formula: Callable[..., np.ndarray], *grids: np.ndarray) -> np.ndarray:
    """`formula(*grids)`, where each date's row needs no other. A few dates at a time fit the processor's cache."""
    result, step = np.empty(grids[0].shape), max(_CELLS_AT_ONCE // grids[0].shape[1], 1)

    def write(first: int) -> None:
        result[first : first + step] = formula(*(grid[first : first + step] for grid in grids))

    list(map_in_threads(write, range(0, len(result), step), rows=result.size))
    return result


def latest_row(happened: np.ndarray) -> np.ndarray:
    """For each date and symbol, the latest row so far in which `happened` is true, or -1 if there is none."""
    return _accumulate(np.maximum, np.where(happened, np.arange(len(happened), dtype=np.int32)[:, None], -1))


def _accumulate(operation: np.ufunc, grid: np.ndarray) -> np.ndarray:
    """Accumulate over the dates, overwriting `grid`."""
    if grid.shape[1] < _MANY_SYMBOLS:
        return operation.accumulate(grid, axis=0, out=grid)
    for before, row in pairwise(grid):
        operation(before, row, out=row)
    return grid


def _refuse_impossible_prices(bars: pd.DataFrame) -> None:
    for name in bars.columns.intersection(["open", "close", "adj_close"]):
        values = bars[name].to_numpy(dtype=float)
        impossible = (values <= 0) | np.isinf(values)
        if impossible.any():
            raise InputError(
                f"The {name} is not a positive, finite price for {_places(bars[impossible])}. "
                "Correct or remove those bars: nextbar.check_bars lists them."
            )


def _places(bars: pd.DataFrame) -> str:
    return some(bars["symbol"].astype("str") + " on " + bars["date"].astype("str"))
