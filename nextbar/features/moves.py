"""The returns that could have been traded, which every label is made from."""

import numpy as np
import pandas as pd

from nextbar.data.market import MarketData
from nextbar.data.prices import UNCHANGED, fills_after
from nextbar.features.windows import change, realised
from nextbar.study.settings import Study


def forward_moves(data: MarketData, horizon: int) -> pd.DataFrame:
    """What a position that is decided at each bar's close goes on to earn. None reaches past its unbroken series.

    - `forward_return`: from the next bar's fill to the fill `horizon` bars later, on the date `label_end`.
    - `volatility`: the trailing volatility of a return over `horizon` bars.
    - `weight`: how much the row counts in fitting.
    """
    prices = data.prices
    entry, leaving = fills_after(prices, 1), fills_after(prices, 1 + horizon)
    series = np.split(np.log(prices["close"].to_numpy()), np.flatnonzero(np.diff(prices["series"].to_numpy())) + 1)
    volatility = np.concatenate([realised(change(close, 1), data.timeline.warm_up) for close in series])
    return pd.DataFrame(
        {
            "label_end": pd.Series(prices["date"].to_numpy()[leaving.row]).where(~np.isnan(leaving.price)),
            "forward_return": leaving.price / entry.price - 1,
            "volatility": volatility * np.sqrt(horizon),
            "weight": 1.0,
        }
    )


def sign_of(move: pd.Series, dead_band: float) -> pd.Series:
    return (move > 0).astype(float).where(move.abs() > max(dead_band, UNCHANGED))


def triple_barrier(moves: pd.DataFrame, data: MarketData, study: Study) -> pd.DataFrame:
    """The barriers lie `study.barrier` volatilities above and below the fill. The label is the sign of the return.

    Where a barrier is touched, `label_end` and `forward_return` are those of the exit, and the exit_ columns are set.
    A bar that touches both does not tell which came first: it has no label, and each side is taken to have lost.
    """
    prices = data.prices
    dates, entry = prices["date"].to_numpy(), fills_after(prices, 1).price
    following = ~np.isnan(entry)
    # Equal in money, not in logarithms, so that a fair price is as likely to reach either.
    width = study.barrier * moves["volatility"].to_numpy() * entry
    upper, lower = entry + width, entry - width

    exit_row, long_exit, short_exit = _first_touches(prices, following, upper, lower, study.horizon)
    touched = exit_row >= 0
    at_barrier = (long_exit + short_exit) / 2 / entry - 1
    move = moves["forward_return"].mask(touched, at_barrier)
    exit_date = pd.Series(dates[exit_row]).where(touched)
    return moves.assign(
        label=sign_of(move, study.dead_band).where(~np.isnan(width)),
        label_end=moves["label_end"].mask(touched, exit_date),
        forward_return=move,
        exit_date=exit_date,
        exit_price=long_exit,
        short_exit_price=short_exit,
    )


def _first_touches(
    prices: pd.DataFrame, following: np.ndarray, upper: np.ndarray, lower: np.ndarray, horizon: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each bar's position: the row of its first touch (-1 for none), and where a long and a short would leave."""
    opens, close, at_open = (prices[name].to_numpy() for name in ("open", "close", "fill_at_open"))
    high, low = np.fmax(prices["high"].to_numpy(), close), np.fmin(prices["low"].to_numpy(), close)
    exit_row, (long_exit, short_exit) = np.full(len(close), -1), np.full((2, len(close)), np.nan)
    held = np.flatnonzero(~np.isnan(upper))
    for ahead in range(1, horizon + 2):
        held = held[following[held + ahead - 1]]
        # From an open, a position lives through its first bar and not its last. From a close, it is the other way.
        rows = held[at_open[held]] if ahead == 1 else held[~at_open[held]] if ahead > horizon else held
        bar, top, bottom = rows + ahead, upper[rows], lower[rows]
        opening = np.where(at_open[rows], opens[bar], np.nan)
        gapped, above, below = (opening >= top) | (opening <= bottom), high[bar] >= top, low[bar] <= bottom
        # A barrier that the whole bar lies beyond was never traded.
        gain, loss = np.where(low[bar] <= top, top, close[bar]), np.where(high[bar] >= bottom, bottom, close[bar])
        ends = gapped | above | below
        exit_row[rows[ends]] = bar[ends]
        long_exit[rows[ends]] = np.select([gapped, below], [opening, loss], gain)[ends]
        short_exit[rows[ends]] = np.select([gapped, above], [opening, gain], loss)[ends]
        held = held[exit_row[held] < 0]
    return exit_row, long_exit, short_exit
