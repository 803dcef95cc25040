"""Bars laid out as dates × symbols, and the rule for when an order fills."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from nextbar.data.prices import adjust, series_starts
from nextbar.errors import InputError, some

DAYS_A_YEAR = 365.25
# A symbol whose bars end this near to the last date may only be on holiday.
_DELISTED_AFTER = pd.Timedelta(days=7)


@dataclass(frozen=True, eq=False)
class PriceGrid:
    """Every array is dates × symbols."""

    dates: pd.DatetimeIndex
    symbols: pd.Index
    has_bar: np.ndarray
    at_open: np.ndarray  # an order that fills on this bar does so at its open, not its close
    fill_price: np.ndarray  # adjusted; NaN where there is no bar
    overnight: np.ndarray  # growth of a position from the last close to the open; 1 where the open cannot be traded
    session: np.ndarray  # growth from there to the close
    after_drop: np.ndarray
    not_yet_listed: np.ndarray
    delisted: np.ndarray  # from the date after a symbol's last bar onwards

    @property
    def listed(self) -> np.ndarray:
        return ~self.not_yet_listed & ~self.delisted

    def between(self, first: int, last: int) -> "PriceGrid":
        """The rows from `first` to `last`, both included."""
        rows = slice(first, last + 1)
        return PriceGrid(**{name: value if name == "symbols" else value[rows] for name, value in vars(self).items()})

    def at_next_bar(self, decided: np.ndarray) -> np.ndarray:
        """Move each order to its symbol's next bar. NaN is no order, and a later order replaces one still waiting."""
        orders = np.full(decided.shape, np.nan)
        waiting = np.full(len(self.symbols), np.nan)
        given = ~np.isnan(decided)
        for row, has_bar in enumerate(self.has_bar):
            np.copyto(orders[row], waiting, where=has_bar)
            np.copyto(waiting, decided[row], where=has_bar | given[row])
        return orders

    def periods_per_year(self, first: int, last: int) -> int:
        """Dates a year between two rows. A shorter stretch is widened to a year, so that its weekends do not count."""
        first = min(first, int(self.dates.searchsorted(self.dates[last] - pd.Timedelta(weeks=52))))
        return max(round((last - first) * DAYS_A_YEAR / (self.dates[last] - self.dates[first]).days), 1)


def lay_out(bars: pd.DataFrame, dates: pd.DatetimeIndex) -> PriceGrid:
    """Lay bars, sorted by symbol and date, on `dates`, which must hold all of theirs."""
    _refuse_impossible_prices(bars)
    prices = adjust(bars)
    listing = series_starts(bars[["symbol"]])
    column, symbols = np.cumsum(listing) - 1, bars["symbol"][listing]
    row = dates.get_indexer(prices["date"])
    repeated = ~listing & (np.diff(row, prepend=-1) == 0)
    if repeated.any():
        raise InputError(f"More than one bar for {_places(bars[repeated])}. Keep one bar for each symbol and date.")

    opens, close = prices["open"].to_numpy(), prices["close"].to_numpy()
    starts = series_starts(bars)
    # The bar before decides where an order fills. A symbol's first bar has none, so it decides for itself.
    at_open = (listing | np.roll(prices["fill_at_open"].to_numpy(), 1)) & ~np.isnan(opens)
    fill_price = np.where(at_open, opens, close)
    # No return spans a break: a position comes out of it at the value with which it went in.
    last_close = np.where(starts, fill_price, np.roll(close, 1))
    opening = np.where(at_open, opens, last_close)

    cells = row * len(symbols) + column

    def grid(values: np.ndarray | bool, empty: float | bool) -> np.ndarray:
        laid = np.full(len(dates) * len(symbols), empty)
        laid[cells] = values
        return laid.reshape(len(dates), len(symbols))

    every_row, last_row = np.arange(len(dates))[:, None], row[np.roll(listing, -1)]
    return PriceGrid(
        dates=dates,
        symbols=pd.Index(symbols, dtype="str", name="symbol"),
        has_bar=grid(True, False),
        at_open=grid(at_open, False),
        fill_price=grid(fill_price, np.nan),
        overnight=grid(opening / last_close, 1.0),
        session=grid(close / opening, 1.0),
        after_drop=grid(starts & ~listing, False),
        not_yet_listed=every_row < row[listing],
        delisted=(every_row > last_row) & (dates[-1] - dates[last_row] > _DELISTED_AFTER),
    )


def calendar(bars: pd.DataFrame) -> pd.DatetimeIndex:
    """Every date on which some symbol has a bar."""
    return pd.DatetimeIndex(bars["date"].unique(), name="date").as_unit("ns").sort_values()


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
    return some(bars["symbol"].astype("str") + " on " + bars["date"].dt.strftime("%Y-%m-%d"))
