"""Where an order fills, and whether it can. Labels, factor analysis, backtests and orders share this one rule.

`tradable_prices` marks each bar, using no later bar except to see that a listing has ended. `fills_on` reads the marks.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from nextbar.data import spill
from nextbar.data.prices import (
    UNCHANGED,
    adjust,
    converted_prices,
    dates_of,
    series_starts,
    session_starts,
    whole_series,
)
from nextbar.errors import InputError, some
from nextbar.output.threads import map_in_threads
from nextbar.study.timeline import DAY, SESSION_CLOSE, Timeline, elapsed_days, has_sessions

Fill = Literal["auto", "open", "close", "same_close"]
# With `same_close`, each bar counts as opening at the close before it. This column of the prices holds that close.
LAST_CLOSE = "last_close"

# A column of the bars that is True for an index whose symbol does not begin with ^. Stored bars keep it.
OF_AN_INDEX = "of_an_index"
# What stops an order at an open or a close.
FREE, LIMIT_UP, LIMIT_DOWN, NO_VOLUME = 0, 1, 2, 3

STALE_WINDOW, STALE_MIN_BARS, STALE_SHARE = 40, 10, 0.8
# An open is next to the last close when it is within this share of a usual day's move, or within the least spread.
NEAR_MOVE, NEAR_PRICE, NEAR_SHARE = 0.1, 0.0002, 0.9
_CALENDAR_DAYS_A_SESSION, _LARGEST_MOVE = 1.4, 0.5
# Within a session, an open is the trade after the last close, and often on the same side of the spread. A fill there
# would earn the bounce between bid and ask. So it is stale if just this share of the latest opens are near that close.
SESSION_WINDOW, SESSION_NEAR_SHARE = 250, 1 / 3

LOOKBACK = 750  # bars: the window of the gap test, and the longest that a price limit is remembered
# The S&P 500's gaps have a correlation of 0.2 to 0.5 with its sessions, and a large stock's rarely pass 0.15.
GAP_CORRELATION, GAP_T_STATISTIC = 0.18, 4.0
_LARGEST_SCALED_MOVE = 1.5

SMALLEST_LIMIT = 0.018  # India's narrowest band of 2%, less rounding to the tick
LIMIT_TOLERANCE = 0.1  # a move within this share of the limit is at the limit
THIN_SHARE = 0.01  # a symbol with more one-priced quiet bars than this, per bar with a range, is thin and not locked

HOLIDAY_DAYS = 7  # A symbol whose daily bars end this near to the last date may only be on holiday.
LEAST_LEFT = 1e-6  # of a delisted price, so that a total loss still has a logarithm


def mark_indices(bars: pd.DataFrame, indices: Collection[str]) -> pd.DataFrame:
    """The bars, with the column `OF_AN_INDEX` if some of `indices` cannot be told by their symbols."""
    unmarked = [symbol for symbol in indices if not symbol.startswith("^")]
    return bars.assign(**{OF_AN_INDEX: bars["symbol"].isin(unmarked)}) if unmarked else bars


def is_index(bars: pd.DataFrame) -> np.ndarray:
    first = np.flatnonzero(series_starts(bars[["symbol"]]))
    named = bars["symbol"].iloc[first].astype("str").str.startswith("^").to_numpy(dtype=bool)
    marked = bars[OF_AN_INDEX].eq(True).to_numpy(dtype=bool) if OF_AN_INDEX in bars else False
    return np.repeat(named, np.diff(first, append=len(bars))) | marked


def listing_starts(bars: pd.DataFrame) -> np.ndarray:
    """True on a symbol's first bar, and on the first bar of each later listing under that symbol."""
    return series_starts(bars.filter(["symbol", "after_gap"]))


def checked_delisting_returns(name: str, column: pd.Series) -> np.ndarray:
    """The values of the column that `delisting_return` names. Raises InputError unless they can be returns."""
    given = column.dropna()
    wrong = given[(given < -1) | np.isinf(given)] if pd.api.types.is_numeric_dtype(column) else given
    if len(wrong):
        raise InputError(
            f"delisting_return={name} holds {some(wrong.unique(), 3)}. Each value must be a fraction of the last "
            "close, from -1 up, such as -0.3. Correct the column, and leave a cell empty where the return is unknown."
        )
    return column.to_numpy(dtype=float, na_value=np.nan)


def tradable_prices(
    bars: pd.DataFrame,
    fill: Fill = "auto",
    *,
    delisting_return: float | np.ndarray = 0.0,
    timeline: Timeline = DAY,
    last_date: pd.Timestamp | None = None,
) -> pd.DataFrame:
    """The frame of `adjust`, in the account's currency, with these columns too:

    - `fill_at_open`: whether an order decided at this bar's close fills at the next open, not the next close.
    - `open_block`, `close_block`: FREE, or what stops orders at that price.
    - `delisting_return`: on a listing's last bar, what a position earns after that close. NaN on every other bar.
    - `LAST_CLOSE`, with `same_close` only: it stands in for the open, and `open_block` is then that close's block.

    `delisting_return` is one number or one for each bar. `last_date` is the market's, if it has other symbols too.
    """
    prices, listings = adjust(bars), listing_starts(bars)
    at_open = np.isfinite(prices["open"].to_numpy()) & (fill != "close")
    if fill == "auto":
        at_open &= ~stale_opens(bars, prices) & ~is_index(bars)
    starts, (open_block, close_block) = series_starts(bars), np.empty((2, len(bars)), np.int8)
    for part in whole_series(listings):
        open_block[part], close_block[part] = _blocks(prices.iloc[part], starts[part], listings[part])

    ends, dates = np.flatnonzero(np.roll(listings, -1)), prices["date"]
    is_recent = dates.iloc[ends] >= (last_date or dates.max()) - timeline.holiday(HOLIDAY_DAYS)
    ends = ends[~(is_recent.to_numpy() & np.roll(series_starts(bars[["symbol"]]), -1)[ends])]
    after_last_close = spill.empty((len(bars),), float)
    after_last_close[:] = np.nan
    after_last_close[ends] = np.nan_to_num(np.broadcast_to(delisting_return, len(bars))[ends])
    spill.release()
    columns = {**prices, **converted_prices(prices, bars)}
    if fill == "same_close":
        columns[LAST_CLOSE] = spill.spilled(np.where(starts, np.nan, np.roll(columns["close"], 1)))
        at_open, open_block = np.ones(len(bars), bool), np.roll(close_block, 1)
    marks = {"fill_at_open": at_open, "open_block": open_block, "close_block": close_block}
    return pd.DataFrame({**columns, **marks, "delisting_return": after_last_close}, copy=False)


def stale_opens(bars: pd.DataFrame, prices: pd.DataFrame) -> np.ndarray:
    """For each bar, whether the opens up to then were wholly or partly the close before. `prices` are adjusted.

    Such an open is a price that the features have already seen, so nobody could have traded at it.
    """
    if "open" not in bars or bars.empty:
        return np.zeros(len(bars), bool)
    opens, close = (bars[name].to_numpy(dtype=float) for name in ("open", "close"))
    dates, starts, listings = prices["date"].to_numpy(), series_starts(bars), listing_starts(bars)
    in_session = ~session_starts(bars) if has_sessions(bars) else np.zeros(len(bars), bool)

    def of_part(part: slice) -> np.ndarray:
        repeats = _repeat_the_close(opens[part], close[part], dates[part], starts[part], in_session[part])
        return repeats | _fail_the_gap_test(prices.iloc[part], starts[part], listings[part])

    return np.concatenate(list(map_in_threads(of_part, whole_series(listings), rows=len(bars)))) & np.isfinite(opens)


class _Window:
    """Sums and means over each bar and the bars before it, at most `length` in all, and none before a start."""

    def __init__(self, starts: np.ndarray, length: int) -> None:
        row = np.arange(len(starts))
        self.starts, self.count = starts, np.minimum(row - _latest(starts), length)
        self.before = row - self.count

    def sum(self, values: np.ndarray) -> np.ndarray:
        """A start's own value is left out, since it compares two symbols' bars. NaN counts as 0."""
        totals = np.cumsum(np.where(self.starts | ~np.isfinite(values), 0, values))
        return totals - totals[self.before]

    def mean(self, values: np.ndarray) -> np.ndarray:
        return self.sum(values) / np.maximum(self.count, 1)


def _latest(happened: np.ndarray) -> np.ndarray:
    """For each row, the latest row so far in which `happened` is true, or -1."""
    return np.maximum.accumulate(np.where(happened, np.arange(len(happened)), -1))


def _repeat_the_close(
    opens: np.ndarray, close: np.ndarray, dates: np.ndarray, starts: np.ndarray, in_session: np.ndarray
) -> np.ndarray:
    """Whether the recent opens equal the close before them, or are very near it, as in a market that never shuts."""
    recent = _Window(starts, STALE_WINDOW)
    with np.errstate(divide="ignore", invalid="ignore"):
        gap, move = np.abs(opens / np.roll(close, 1) - 1), np.abs(close / np.roll(close, 1) - 1)
    # A weekly bar's open also follows one night, so its move is scaled down to a day's.
    sessions = recent.mean(elapsed_days(dates)) / _CALENDAR_DAYS_A_SESSION
    # Capped, so that one wild print cannot make every gap look small.
    usual = recent.mean(np.minimum(move, _LARGEST_MOVE)) / np.sqrt(np.maximum(sessions, 1))
    near = gap <= np.maximum(NEAR_MOVE * usual, NEAR_PRICE)
    stale = (recent.mean(gap <= UNCHANGED) >= STALE_SHARE) | (recent.mean(near) >= NEAR_SHARE)
    stale &= recent.count >= STALE_MIN_BARS
    if in_session.any():
        longer = _Window(starts, SESSION_WINDOW)
        stale |= longer.sum(near & in_session) > SESSION_NEAR_SHARE * longer.sum(in_session)
    return stale


def _fail_the_gap_test(prices: pd.DataFrame, starts: np.ndarray, listings: np.ndarray) -> np.ndarray:
    """Whether sessions go on in the direction of their gaps, as when an index opens before all of its stocks have.

    x is the gap from the last close to the open, and y the return from there to the close. Each is divided by its
    recent mean size and clipped. The correlation is Σxy / √(Σx² Σy²), and its t statistic is Σxy / √Σ(xy)².
    """
    opens, close = prices["open"].to_numpy(), prices["close"].to_numpy()
    recent, window = _Window(listings, STALE_WINDOW), _Window(listings, LOOKBACK)
    with np.errstate(divide="ignore", invalid="ignore"):
        gap, session = np.where(starts, np.nan, opens / np.roll(close, 1) - 1), close / opens - 1
        # Rounding in the adjustment is no move.
        moves = (np.where(np.abs(move) <= UNCHANGED, 0, move) for move in (gap, session))
        x, y = (
            np.clip(move / recent.mean(np.abs(move)), -_LARGEST_SCALED_MOVE, _LARGEST_SCALED_MOVE) for move in moves
        )
        products = window.sum(x * y)
        is_large = products > GAP_CORRELATION * np.sqrt(window.sum(x**2) * window.sum(y**2))
        return is_large & (products > GAP_T_STATISTIC * np.sqrt(window.sum((x * y) ** 2)))


def _blocks(prices: pd.DataFrame, starts: np.ndarray, listings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What stops orders at each bar's open, and at its close.

    A bar is locked if it has one price, `SMALLEST_LIMIT` or more from the last close, and the symbol's other bars have
    ranges. The size of that move is then taken for the symbol's limit, until a larger move disproves it. A later open
    or close at the limit is locked too: going by whether the rest of the bar stayed there would use hindsight.
    """
    opens, high, low, close, volume = (prices[name].to_numpy() for name in ("open", "high", "low", "close", "volume"))
    has_range = high > low * (1 + UNCHANGED)
    if has_range.all():
        return np.full(len(close), FREE), np.full(len(close), FREE)
    # A bar with a range did trade, so its volume of 0 only means that none was reported.
    no_volume = (volume == 0) & ~has_range & (_latest(volume > 0) >= _latest(listings))

    last_close = np.where(starts, np.nan, np.roll(close, 1))
    move, one_price = close / last_close - 1, np.isfinite(high + low) & ~has_range & (volume != 0)
    is_large, window = np.abs(move) >= SMALLEST_LIMIT, _Window(listings, LOOKBACK)
    # A window leaves out a listing's first bar, which may be the only one with a range before a streak.
    ranges = window.sum(has_range) + has_range[window.before]
    locked = one_price & is_large & (window.sum(one_price & ~is_large) < THIN_SHARE * ranges)

    last_locked = np.concatenate([[-1], _latest(locked)[:-1]])
    limit = np.abs(move[last_locked])
    disproved = np.abs(move) > limit * (1 + LIMIT_TOLERANCE)
    last_disproved = np.concatenate([[-1], _latest(disproved & ~locked)[:-1]])
    limit = np.where(last_locked > np.maximum(last_disproved, window.before), limit, np.nan)

    def block(change: np.ndarray) -> np.ndarray:
        at_limit = np.abs(np.abs(change) - limit) <= LIMIT_TOLERANCE * limit
        side = np.where(np.where(locked, move, change) > 0, LIMIT_UP, LIMIT_DOWN)
        return np.select([no_volume, locked | at_limit], [NO_VOLUME, side], FREE)

    return block(opens / last_close - 1), block(move)


@dataclass(frozen=True)
class Fills:
    """Where each of some orders fills. The price is NaN for an order that has no bar to fill on."""

    row: np.ndarray  # the position of the bar
    at_open: np.ndarray  # at that bar's open, or else at its close
    price: np.ndarray  # adjusted
    block: np.ndarray  # FREE, or what stops orders there


def can_fill(block: np.ndarray, bought: np.ndarray) -> np.ndarray:
    """Whether each purchase, or sale if negative, can fill. Nobody sells at limit up, so nobody can buy there."""
    return (block == FREE) | (block == np.where(bought > 0, LIMIT_DOWN, LIMIT_UP))


def fills_on(prices: pd.DataFrame, row: Any, wants_open: np.ndarray) -> Fills:
    """The price on the bars at positions `row`, and who can trade at it: the open if wanted and there, else the close.

    `prices` are those of `tradable_prices`. `row` is an array, or a slice.
    """
    names = (LAST_CLOSE if LAST_CLOSE in prices else "open", "close", "open_block", "close_block")
    opens, closes, open_block, close_block = (prices[name].to_numpy()[row] for name in names)
    at_open = wants_open & ~np.isnan(opens)
    return Fills(row, at_open, np.where(at_open, opens, closes), np.where(at_open, open_block, close_block))


def fills_from(prices: pd.DataFrame, due: np.ndarray, wants_open: np.ndarray, decided: np.ndarray) -> Fills:
    """The first fills, from the rows `due` on, at which both a buyer and a seller can trade.

    A fill must lie in the same unbroken series as the bar on which it was `decided`.
    """
    series = prices["series"].to_numpy()
    last, row = len(series) - 1, due.copy()
    fills = fills_on(prices, np.minimum(row, last), wants_open)
    if len(waits := np.flatnonzero(fills.block != FREE)):
        for at_open in np.unique(wants_open[waits]):
            free = np.flatnonzero(fills_on(prices, slice(None), at_open).block == FREE)
            these = waits[wants_open[waits] == at_open]
            row[these] = np.append(free, last + 1)[free.searchsorted(row[these])]
        for name, values in vars(fills_on(prices, np.minimum(row[waits], last), wants_open[waits])).items():
            getattr(fills, name)[waits] = values
    fills.price[(row > last) | (series[fills.row] != series[decided])] = np.nan
    return fills


def _closing_rows(prices: pd.DataFrame) -> np.ndarray:
    """For each intraday bar, the position of the bar that ends at its session's close. Far off, if there is none."""
    starts, far_off = session_starts(prices), 2 * len(prices)
    rows = np.where(prices["date"] >= prices[SESSION_CLOSE], np.arange(len(prices)), far_off)
    return np.minimum.reduceat(rows, np.flatnonzero(starts))[np.cumsum(starts) - 1]


@dataclass(frozen=True)
class RoundTrips:
    """Positions that are opened and later closed, at prices that a long and a short could both have had."""

    entry_row: np.ndarray  # the position of the bar
    entry_price: np.ndarray  # NaN where no position was opened
    growth: np.ndarray  # exit price / entry price. NaN if no position was opened, or its exit is not yet known
    end: np.ndarray  # the date on which the outcome became known, or NaT


def round_trips(prices: pd.DataFrame, first: int, last: int, timeline: Timeline = DAY) -> Iterator[RoundTrips]:
    """Positions held from `first` to `last` bars after each bar's close, for a few whole series at a time.

    An order waits while its bar cannot be traded. An entry that is still waiting when the exit is due is cancelled.
    A position that is held at a delisting ends at the last close × (1 + the delisting return).
    Unless the timeline allows `overnight`, it ends on its session's closing bar at the latest, or has no outcome.
    """
    series = prices["series"].to_numpy()
    calendar = dates_of(prices).to_numpy() if prices["delisting_return"].notna().any() else np.empty(0)

    def of_part(part: slice) -> RoundTrips:
        trips = _round_trips(prices.iloc[part], first, last, timeline, calendar)
        return replace(trips, entry_row=trips.entry_row + part.start)

    starts = np.append(True, series[1:] != series[:-1])[: len(series)]
    return map_in_threads(of_part, whole_series(starts) or [slice(0, 0)], rows=len(series))


def _round_trips(prices: pd.DataFrame, first: int, last: int, timeline: Timeline, calendar: np.ndarray) -> RoundTrips:
    """`calendar` has the dates of the whole market."""
    series, dates, close = (prices[name].to_numpy() for name in ("series", "date", "close"))
    decided = np.arange(len(series))
    wants_open, due = prices["fill_at_open"].to_numpy(), decided + last
    if not timeline.overnight:
        due = np.maximum(np.minimum(due, _closing_rows(prices) + (LAST_CLOSE in prices)), decided + first)
    entry, leaving = (fills_from(prices, row, wants_open, decided) for row in (decided + first, due))
    growth = leaving.price / entry.price
    same_close = LAST_CLOSE in prices
    end = np.where(np.isnan(leaving.price), np.datetime64("NaT", "ns"), dates[leaving.row - same_close])

    last_bars = np.flatnonzero(np.diff(series, append=-1))
    unusual = np.flatnonzero(np.isnan(growth) | (entry.row >= due))
    last_bar = last_bars[last_bars.searchsorted(unusual)]
    is_opened = ~np.isnan(entry.price[unusual]) & (entry.row[unusual] < due[unusual])
    cancelled = unusual[~is_opened & (due[unusual] <= last_bar)]
    entry.price[cancelled], growth[cancelled], end[cancelled] = np.nan, np.nan, dates[due[cancelled]]

    left = np.maximum(1 + prices["delisting_return"].to_numpy()[last_bar], LEAST_LEFT)
    if same_close:
        # An exit at the last close needs no later bar, unless a delisting return follows it.
        is_free = prices["close_block"].to_numpy()[last_bar] == FREE
        closed = is_opened & (due[unusual] == last_bar + 1) & is_free & (np.isnan(left) | (left == 1))
        growth[unusual[closed]] = close[last_bar[closed]] / entry.price[unusual[closed]]
        end[unusual[closed]] = dates[last_bar[closed]]
        is_opened &= ~closed
    if (is_delisted := is_opened & ~np.isnan(left)).any():
        delisted, last_bar = unusual[is_delisted], last_bar[is_delisted]
        growth[delisted] = close[last_bar] * left[is_delisted] / entry.price[delisted]
        # Until a holiday's length has passed, nobody can tell that the bars have ended.
        end[delisted] = calendar[calendar.searchsorted(dates[last_bar] + timeline.holiday(HOLIDAY_DAYS), "right")]
    if not timeline.overnight:
        too_late = end > prices[SESSION_CLOSE].to_numpy()
        entry.price[too_late], growth[too_late] = np.nan, np.nan
    return RoundTrips(entry.row, entry.price, growth, end)
