"""What strategies and costs read, as dates × symbols: measures of the market, and a model's predictions.

No row uses anything later than its own close, except a label's `Exits`.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from pandas.api.indexers import BaseIndexer

from nextbar.backtest.grid import PriceGrid, latest_row, lay_out
from nextbar.data.market import MarketData
from nextbar.data.prices import converted_close, later_splits, series_starts, session_starts, value_traded, whole_series
from nextbar.errors import InputError, some
from nextbar.features.feature_set import FeatureSet
from nextbar.features.styles import StyleValues, compute_styles, styles_named
from nextbar.output.threads import map_in_threads
from nextbar.study.settings import DEFAULT_STYLES

# Trailing windows, in trading days.
VOLUME_DAYS, VOLATILITY_DAYS, BETA_DAYS, SPREAD_DAYS = 21, 63, 252, 252
# On the day, nobody can tell a delisting from a holiday. Past this many days with no bar, a symbol loses its place.
LONGEST_HOLIDAY_DAYS = 10
EXIT_COLUMNS = ("exit_date", "exit_price", "short_exit_price")
TRADED_COLUMNS = ("date", "symbol", "probability", "up_rate", *EXIT_COLUMNS)
_Mean = Callable[[np.ndarray], np.ndarray]


class Market:
    """The traded symbols' prices, volatility, beta and volume. A date with no bar repeats the last bar's value.

    Each measure is worked out on first use, so a plain backtest pays for none of them.
    """

    def __init__(
        self,
        data: MarketData,
        symbols: Collection[str],
        dates: pd.DatetimeIndex | None = None,
        *,
        styles: FeatureSet | None = None,
    ) -> None:
        self.data, self.styles = data, styles or FeatureSet(styles_named(DEFAULT_STYLES, data.timeline))
        self._chosen = data.bars["symbol"].isin(symbols).to_numpy()
        if not self._chosen.any():
            raise InputError("No symbol has both bars and out-of-sample predictions, so there is nothing to trade.")
        self.grid: PriceGrid = lay_out(data, self._chosen, dates)

    @cached_property
    def latest_bars(self) -> np.ndarray:
        """For each date and symbol, the position in the bars of the symbol's latest one, or -1."""
        first_bars = np.flatnonzero(series_starts(self.data.bars[["symbol"]]) & self._chosen)
        bars_so_far = self.grid.bars_so_far
        return np.where(bars_so_far > 0, bars_so_far + (first_bars - 1).astype(np.int32), -1)

    def carried_forward(self, values: np.ndarray | pd.Series) -> np.ndarray:
        """Turn one number for each row of the bars into dates × symbols, filled forward over dates with no bar."""
        return np.append(np.asarray(values, dtype=float), np.nan)[self.latest_bars]

    @cached_property
    def members(self) -> np.ndarray:
        return ~self.grid.not_yet_listed if self.data.members.all() else self.carried_forward(self.data.members) == 1

    @cached_property
    def style_values(self) -> StyleValues:
        return compute_styles(self.styles, self.data)

    def style_rows(self, styles: StyleValues) -> np.ndarray:
        """For each date and symbol, the place of its latest bar in the styles' rows, or -1."""
        places = np.full(len(self._chosen) + 1, -1, np.int32)
        places[styles.rows] = np.arange(len(styles.rows))
        return places[self.latest_bars]

    def numbers(self, setting: str, column: str) -> pd.Series:
        """The numeric column that a setting names, with one value for each row of the bars."""
        values = self._column(setting, column)
        if not pd.api.types.is_numeric_dtype(values) or np.isinf(values).any():
            held = some(values.dropna().unique(), 3)
            raise InputError(f"{setting}={column} needs a column of finite numbers, and it holds {held}. Name another.")
        return values.astype(float)

    def categories(self, column: str) -> np.ndarray:
        """A number for each category of a column, and 0 where a symbol has none."""
        codes, _ = pd.factorize(self._column("neutral", column))
        return np.nan_to_num(self.carried_forward(codes + 1)).astype(np.int32)

    def _column(self, setting: str, column: str) -> pd.Series:
        try:
            values = self.data.column(column)
        except InputError as error:
            raise InputError(f"{setting}={column} cannot be used. {error}") from None
        if values[self._chosen].isna().all():
            raise InputError(f"{setting}={column} names a column with no value for the traded symbols. Name another.")
        return values

    @cached_property
    def volatility(self) -> np.ndarray:
        """The standard deviation of one bar's return. NaN until there are enough bars."""

        def deviation(mean: _Mean, returns: np.ndarray) -> np.ndarray:
            return np.sqrt(np.maximum(mean(returns**2) - mean(returns) ** 2, 0))

        return self._trailing(deviation, VOLATILITY_DAYS, self._returns)

    @cached_property
    def beta(self) -> np.ndarray:
        """cov(symbol, market) / var(market), where the market is the members' mean return. 1 with too few bars."""
        returns, day = self._returns, self.data.dates.get_indexer(self.data.bars["date"])
        counted = self.data.members & ~np.isnan(returns)
        sums, counts = (np.bincount(day, weights) for weights in (np.where(counted, returns, 0), counted))
        by_date = sums / np.where(counts > 0, counts, np.nan)

        def slope(mean: _Mean, own: np.ndarray, days: np.ndarray) -> np.ndarray:
            common = by_date[days] + 0 * own  # NaN where either is missing
            x, y, xx, xy = map(mean, (common, own + 0 * common, common**2, common * own))
            return (xy - x * y) / np.where(xx - x**2 > 1e-12, xx - x**2, np.nan)

        return np.nan_to_num(self._trailing(slope, BETA_DAYS, returns, day), copy=False, nan=1.0)

    @cached_property
    def usual_value_traded(self) -> np.ndarray:
        """The trailing mean of volume × close, in the account's currency. NaN where no volume is reported."""
        usual = self._trailing(lambda mean, value: mean(value), VOLUME_DAYS, value_traded(self.data.bars), fewest=1)
        return np.where(usual > 0, usual, np.nan)

    @cached_property
    def value_traded(self) -> np.ndarray:
        """The bar's own volume at its fill price. NaN where no volume is reported."""
        volume = self.data.bars.get("volume", self.data.prices["volume"]).to_numpy(dtype=float)
        adjusted_shares = np.where(volume > 0, volume, np.nan) * self._closes / self.data.prices["close"]
        return self.carried_forward(adjusted_shares) * self.grid.fill_price

    @cached_property
    def estimated_spread(self) -> np.ndarray:
        """The bid-ask spread as a share of the price, from closes, highs and lows (Abdi and Ranaldo, 2017).

        spread² = 4 × mean((c - m) × (c - next bar's m)), where c is the log close and m = (log high + log low) / 2.
        """
        prices = self.data.prices
        middle = np.log(prices["high"] * prices["low"]) / 2
        if middle.isna().all():
            raise InputError("spread=estimate needs highs and lows, and the bars have none. Name a column of spreads.")
        close = np.log(prices["close"]).shift().mask(self._starts)
        # A night's gap would drown the spread of two short bars.
        close = close.mask(session_starts(prices)) if self.data.timeline.is_intraday else close
        products = (4 * (close - middle.shift()) * (close - middle)).to_numpy()
        return self._trailing(lambda mean, own: np.sqrt(np.maximum(mean(own), 0)), SPREAD_DAYS, products)

    @cached_property
    def unadjusted_close(self) -> np.ndarray:
        """The source's close, in the account's currency."""
        return self.carried_forward(self._closes)

    @cached_property
    def close_as_traded(self) -> np.ndarray:
        """What one share cost on the day: `unadjusted_close`, with later splits undone."""
        return self.carried_forward(self._closes * later_splits(self.data.bars))

    @property
    def _closes(self) -> np.ndarray:
        if not self.data.has_prices:
            raise InputError(
                "Shares cannot be counted, since the study has returns and no prices. Use its forecasts and weights, "
                "or give it prices."
            )
        return converted_close(self.data.bars)

    @property
    def _returns(self) -> np.ndarray:
        close = self.data.prices["close"].to_numpy()
        return np.where(self._starts, np.nan, close / np.roll(close, 1) - 1)

    @cached_property
    def _starts(self) -> np.ndarray:
        return series_starts(self.data.bars)

    def _trailing(
        self, formula: Callable[..., np.ndarray], days: int, *arrays: np.ndarray, fewest: int | None = None
    ) -> np.ndarray:
        """A formula of trailing means, as dates × symbols. It gets a `_Mean`, and some whole series of each array.

        The mean is over about `days` trading days of a symbol's own bars. A window never spans a break.
        """
        window, starts = self.data.timeline.bars(days, least=12), self._starts

        def of_part(part: slice) -> np.ndarray:
            def mean(values: np.ndarray) -> np.ndarray:
                within = _WithinSeries(window_size=window, starts=starts[part])
                return pd.Series(values).rolling(within, min_periods=fewest or min(window // 2, 20)).mean().to_numpy()

            return formula(mean, *(array[part] for array in arrays))

        return self.carried_forward(np.concatenate([*map_in_threads(of_part, whole_series(starts), rows=len(starts))]))


class _WithinSeries(BaseIndexer):
    """Trailing windows that reach back no further than `starts`. Far quicker than a rolling `groupby`."""

    def get_window_bounds(
        self,
        num_values: int = 0,
        min_periods: object = None,
        center: object = None,
        closed: object = None,
        step: object = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        rows = np.arange(num_values)
        return np.maximum(rows + 1 - self.window_size, np.maximum.accumulate(rows * self.starts)), rows + 1


def or_median(values: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Replace each NaN with that date's median over the symbols in `among`, if the date has one."""
    return np.where(np.isnan(values), date_median(values, among), values)


def date_median(values: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Each date's median over the symbols in `among`, as a column."""
    return pd.DataFrame(np.where(among, values, np.nan)).median(axis=1).to_numpy()[:, None]


@dataclass(frozen=True, eq=False)
class Exits:
    """Where a prediction's label left its position early, at a barrier. NaN for one that ran its whole horizon."""

    row: np.ndarray
    price: np.ndarray  # adjusted
    short_price: np.ndarray | None = None  # where a bar touched both barriers, each side leaves at its worse one


@dataclass(frozen=True, eq=False)
class Signals:
    """One model's predictions. On a symbol's holidays, the prediction of its last bar is repeated."""

    probability: np.ndarray
    up_rate: np.ndarray  # the share of ups in the model's training rows, which is the default threshold
    predicted: np.ndarray  # the members' bars that have a prediction
    admitted: np.ndarray  # members, from their first prediction since they joined or were listed
    eligible: np.ndarray  # admitted symbols with a recent bar, which seem to be still listed
    exits: Exits | None


def lay_signals(market: Market, predictions: pd.DataFrame) -> Signals:
    """Lay out predictions, which have date, symbol, probability and up_rate, and maybe the `EXIT_COLUMNS`."""
    grid = market.grid
    predictions = predictions.dropna(subset="probability")
    if predictions.empty:
        raise InputError("There are no out-of-sample predictions to trade. Train on more history.")
    codes, symbols = pd.factorize(predictions["symbol"])
    column = grid.symbols.get_indexer(symbols.astype("str"))[codes]
    row = grid.dates.get_indexer(predictions["date"])
    without_bar = (row < 0) | (column < 0) | ~grid.has_bar[row, column]
    if without_bar.any():
        raise InputError(
            f"Some predictions for {some(predictions['symbol'][without_bar].unique())} have no bar. "
            "Backtest on the bars that the model was tested on."
        )
    predicted = np.zeros_like(grid.has_bar)
    predicted[row, column] = True
    if predicted.sum() < len(predictions):
        raise InputError("Some dates and symbols have more than one prediction. Backtest one model's rows at a time.")
    predicted &= market.members
    if not predicted.any():
        raise InputError("No prediction is for a member of the universe, so there is nothing to trade.")

    admitted = market.members & (latest_row(predicted) >= np.maximum(latest_row(~market.members | grid.after_gap), 0))
    holiday = grid.timeline.at_least_a_bar(LONGEST_HOLIDAY_DAYS)
    last_bar = latest_row(grid.has_bar)
    eligible = admitted & (last_bar >= grid.dates.searchsorted(grid.dates - holiday)[:, None])
    on_holiday = np.nonzero(eligible & ~grid.has_bar)
    last_bars = last_bar[on_holiday], on_holiday[1]

    def carried_forward(values: np.ndarray | pd.Series) -> np.ndarray:
        laid = np.full(predicted.shape, np.nan)
        laid[row, column] = np.asarray(values, dtype=float)
        laid[on_holiday] = laid[last_bars]
        np.copyto(laid, np.nan, where=~eligible)
        return laid

    exits = None
    if "exit_date" in predictions and predictions["exit_date"].notna().any():
        exit_row = grid.dates.get_indexer(predictions["exit_date"])
        prices = (carried_forward(predictions[name]) for name in EXIT_COLUMNS[1:] if name in predictions)
        exits = Exits(carried_forward(np.where(exit_row < 0, np.nan, exit_row)), *prices)
    probability, up_rate = carried_forward(predictions["probability"]), carried_forward(predictions["up_rate"])
    return Signals(probability, up_rate, predicted, admitted, eligible, exits)
