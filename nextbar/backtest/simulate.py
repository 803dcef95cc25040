"""`nextbar.simulate`: the simulator, for weights of the caller's own."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from nextbar.backtest.account import Book, Costs, Orders, trade
from nextbar.backtest.description import book_notes, delisting_notes
from nextbar.backtest.grid import PriceGrid
from nextbar.backtest.market import Market
from nextbar.data.actions import apply_actions
from nextbar.data.checks import bars_interval, without_fillers
from nextbar.data.checks.intraday import apply_by_session
from nextbar.data.currencies import Currencies, with_rates
from nextbar.data.files import as_bars
from nextbar.data.intraday import LONGEST_BAR, bar_lengths
from nextbar.data.loaded import CURRENCY, Extra
from nextbar.data.market import MarketData
from nextbar.data.prices import dates_of, series_starts
from nextbar.data.rates import currencies_in
from nextbar.data.remarks import Remarks
from nextbar.data.sources import load_rates
from nextbar.data.trading_hours import MINUTE
from nextbar.errors import InputError, some
from nextbar.study.parsing import validated
from nextbar.study.settings import Study
from nextbar.study.timeline import DAY, Timeline, after_long_gaps, has_sessions, interval_name, timeline_of

# Weights rounded to a few places can add up to a little over 1.
_FULLY_INVESTED = 1.001


@dataclass(frozen=True, eq=False)
class Simulation:
    """What `simulate` returns. Money is in units of the starting equity.

    Attributes:
        equity: The account's value at each close, starting at 1.0.
        returns: The return of each date, after costs. It is 0 on the first date.
        notes: Sentences on anything that affected the result, such as gaps in the bars, leverage or ruin.
    """

    equity: pd.Series = field(repr=False)
    returns: pd.Series = field(repr=False)
    notes: tuple[str, ...]
    _book: Book = field(repr=False)

    @cached_property
    def positions(self) -> pd.DataFrame:
        """Dates × symbols: the share of equity in each symbol at each close. Shorts are negative."""
        return pd.DataFrame(self._book.weights(), index=self.equity.index, columns=self._book.grid.symbols)

    @cached_property
    def trades(self) -> pd.DataFrame:
        """A row a trade: date, symbol, fill ("open" or "close"), price (adjusted), shares, value, cost."""
        return self._book.grid.timeline.zoned(self._book.trades())


def simulate(
    bars: pd.DataFrame,
    weights: pd.DataFrame,
    *,
    cost_bps: float = 0.0,
    borrow_bps: float = 0.0,
    delisting_return: float | str = 0.0,
    adjusted_for: str | None = None,
    currency: str | None = None,
    currencies: str | Mapping[str, str] | None = None,
    rates: Any = None,
) -> Simulation:
    """Trade your own target weights on past bars, at prices adjusted for splits and dividends.

    A weight is decided at its date's close and fills on the symbol's next bar: at the open, or at the close where
    there is no open to trade. It waits while a bar has no trade, or is locked at a price limit against it.

    Args:
        bars: Prices, with a row for each date and symbol, as `read_bars` returns them.
        weights: Dates × symbols. Each is a share of equity, negative for a short. 0 closes the position. NaN or an
            absent date is no order, and the shares are kept. For intraday bars, the dates are instants with a zone.
        cost_bps: Commission plus slippage per side, in basis points of the value traded.
        borrow_bps: The yearly fee on the value of short positions, in basis points.
        delisting_return: What a position earns after the last close of a symbol whose bars end early, such as -0.3.
            Or the name of a column of `bars` that holds it on that last bar.
        adjusted_for: What prices with no adjusted close already allow for: "nothing", "splits" or
            "splits_and_dividends". Default: worked out from the bars' `split` and `dividend` columns.
        currency: The account's currency. Default: prices are not converted.
        currencies: Each symbol's currency, such as `{"*.L": "GBp"}`. Default: the bars' `currency` column.
        rates: A frame or file of exchange rates, with dates and a column such as GBPUSD for each pair; or "yahoo".

    Returns:
        The equity, returns, positions and trades, with notes on anything that affected them.

    Raises:
        InputError: If the bars, the weights or a cost cannot be used. The message names the cause.
    """
    for name, rate in (("cost_bps", cost_bps), ("borrow_bps", borrow_bps)):
        if not isinstance(rate, Real) or not 0 <= float(rate) < math.inf:
            raise InputError(f"{name} is {rate!r}. It must be a finite number of basis points, 0 or more.")
    table = pd.DataFrame(rates) if isinstance(rates, pd.DataFrame | pd.Series) else None
    source = "frame" if table is not None else str(rates) if isinstance(rates, PathLike) else rates
    money = {"currency": currency, "currencies": currencies or {}, "rates": source}
    study = validated(Study, {"delisting_return": delisting_return, "adjusted_for": adjusted_for, **money})
    bars, notes = _as_bars_with_breaks(bars, study)
    timeline = _intraday_timeline(bars) if has_sessions(bars) else DAY
    weights = _as_weights(weights, timeline)
    data = _as_market(_traded(bars, weights.columns), study, table, timeline)
    notes += [*data.remarks.notes, *data.return_notes()]
    grid = Market(data, weights.columns, dates_of(bars)).grid
    decided, timing_notes = _on_calendar(weights, grid)
    orders, costs = Orders(grid.at_next_bar(decided)), Costs(cost_bps, borrow_bps)
    book = trade(grid, orders, costs)

    notes += timing_notes + book_notes(book)
    notes += delisting_notes(book, lambda other: trade(grid.with_delisting_return(other), orders, costs))
    invested = np.nansum(decided, axis=1).max()
    if invested > _FULLY_INVESTED:
        notes.append(f"Weights add up to as much as {invested:.3g} times equity. Borrowed cash was charged nothing.")
    account = timeline.zoned(pd.DataFrame({"equity": book.equity, "return": book.returns}, grid.dates))
    return Simulation(equity=account["equity"], returns=account["return"], notes=tuple(notes), _book=book)


def _intraday_timeline(bars: pd.DataFrame) -> Timeline:
    minutes = min(bar_lengths(bars).values(), default=LONGEST_BAR) // MINUTE
    return timeline_of(interval_name(f"{max(minutes, 1)}m")).measured_on(bars)


def _as_bars_with_breaks(frame: pd.DataFrame, study: Study) -> tuple[pd.DataFrame, list[str]]:
    loaded = as_bars(frame, extra=Extra(others=isinstance(study.delisting_return, str), either=(CURRENCY,)))
    bars, notes = without_fillers(loaded.bars)
    if "after_drop" in frame and frame["after_drop"].any():
        breaks = as_bars(frame[frame["after_drop"].eq(True)]).bars
        keys = ["date", "symbol"]
        bars = bars.assign(after_drop=bars.set_index(keys).index.isin(breaks.set_index(keys).index))
    after_gap = after_long_gaps(bars["date"], series_starts(bars[["symbol"]])) & DAY.is_new_listing(bars["date"])
    return bars.assign(after_gap=after_gap), [*loaded.notes, *notes]


def _as_market(bars: pd.DataFrame, study: Study, rates: pd.DataFrame | None, timeline: Timeline) -> MarketData:
    """The bars with their declared splits and dividends applied, and their rates to the account's currency."""
    actions = (apply_by_session if timeline.is_intraday else apply_actions)(bars, study.adjusted_for)
    if actions.doubt:
        raise InputError(actions.doubt)
    data = MarketData(
        bars.assign(**actions.columns),
        timeline=timeline,
        delisting_return=study.delisting_return,
        adjusted_for=study.adjusted_for,
        currencies=Currencies(currencies_in(bars, must_be_constant=bool(study.currency))),
    )
    data = load_rates(study, data, rates)
    currencies = data.currencies.with_settings(bars["symbol"].unique(), study.currency, study.currencies)
    spacing = timeline if timeline.is_intraday else bars_interval(bars)
    bars, notes = with_rates(data.bars, currencies, spacing) if study.currency else (data.bars, [])
    return replace(data, bars=bars, currencies=currencies).noting(Remarks((*actions.notes, *notes)))


def _as_weights(weights: pd.DataFrame, timeline: Timeline) -> pd.DataFrame:
    """Check the weights, and return them as floats with text symbols and sorted dates without a time zone."""
    shape = "a DataFrame with dates as its index and a column of numbers for each symbol"
    if not isinstance(weights, pd.DataFrame):
        raise InputError(f"weights is a {type(weights).__name__}. It must be {shape}.")
    if weights.empty:
        raise InputError(f"weights is empty. It must be {shape}.")
    if timeline.is_intraday and not (isinstance(weights.index, pd.DatetimeIndex) and weights.index.tz):
        raise InputError(
            "The bars are intraday, so the index of weights must be instants with a time zone: the closes at which "
            "they are decided, as in the `date` that nextbar.read_bars gives."
        )
    try:
        # As text, so that row numbers are not read as moments in 1970.
        dates = weights.index
        if not isinstance(dates, pd.DatetimeIndex):
            dates = pd.to_datetime(dates.map(str).str[:10], format="%Y-%m-%d")
        dates = (dates.tz_convert(None) if timeline.is_intraday else dates.tz_localize(None).normalize()).as_unit("ns")
    except ValueError:
        dates = None
    if dates is None or dates.hasnans:
        raise InputError(f"The index of weights ({some(weights.index, 3)}) must be dates, such as 2024-01-31.")
    try:
        values = weights.to_numpy(dtype=float, na_value=np.nan)
    except (TypeError, ValueError):
        others = weights.select_dtypes(exclude=["number", "bool"]).columns
        raise InputError(f"The weights for {some(others)} are not numbers. weights must be {shape}.") from None

    symbols = weights.columns.map(str)
    for repeated in (symbols[symbols.duplicated()], dates[dates.duplicated()].map(timeline.text)):
        if len(repeated):
            raise InputError(f"weights has {some(repeated)} more than once. Give one weight a date and symbol.")
    if np.isinf(values).any():
        infinite = symbols[np.isinf(values).any(axis=0)]
        raise InputError(f"Some weights for {some(infinite)} are infinite. Use 0 to sell, or NaN for no order.")
    return pd.DataFrame(values, index=dates, columns=symbols, copy=False).sort_index()


def _traded(bars: pd.DataFrame, symbols: pd.Index) -> pd.DataFrame:
    known = pd.Index(bars["symbol"][series_starts(bars[["symbol"]])])
    unknown = symbols.difference(known)
    if len(unknown):
        raise InputError(
            f"There are weights for {some(unknown)}, but no bars. Drop those columns or add their bars. "
            f"The bars hold: {some(known) or 'nothing'}."
        )
    return bars if len(known) == len(symbols) else bars[bars["symbol"].isin(symbols)].reset_index(drop=True)


def _on_calendar(weights: pd.DataFrame, grid: PriceGrid) -> tuple[np.ndarray, list[str]]:
    """The weights on the grid's dates. A weight dated on a closed day counts as decided at the close before it."""
    first, last = grid.dates[0], grid.dates[-1]
    span = f"the bars ({first:%Y-%m-%d} to {last:%Y-%m-%d})"
    outside = (weights.index < first) | (weights.index > last)
    if outside.all():
        raise InputError(
            f"The weights ({weights.index[0]:%Y-%m-%d} to {weights.index[-1]:%Y-%m-%d}) lie outside {span}. "
            "Date each weight by the close at which it is decided."
        )
    notes = []
    if outside.any():
        notes.append(
            f"Weights dated outside {span} were left out: {some(map(grid.timeline.text, weights.index[outside]))}."
        )
    weights = weights.loc[~outside, grid.symbols]
    rows = pd.Index(grid.dates.searchsorted(weights.index, side="right") - 1)
    latest = weights.set_axis(rows) if rows.is_unique else weights.groupby(rows).last()
    return latest.reindex(range(len(grid.dates))).to_numpy(), notes
