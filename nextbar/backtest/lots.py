"""Lots: the multiples of shares in which a symbol trades, such as 100 in Tokyo or 0.0001 of a coin."""

import numpy as np

from nextbar.backtest.market import Market
from nextbar.errors import InputError

_SHARE_DECIMALS = 12  # so that 3 lots of 0.1 are 0.3 shares, and not 0.30000000000000004


def lot_sizes(market: Market, lot: float | str | None) -> np.ndarray:
    """The shares in a lot, as dates × symbols. A column's last value stands, and 1 is used until it has one."""
    return np.nan_to_num(_stated_lots(market, lot), nan=1.0)


def lot_notes(market: Market, lot: float | str | None, traded: np.ndarray, rows: slice) -> list[str]:
    """A note that names the symbols which are `traded` on `rows` with no value in the column of lots."""
    if not isinstance(lot, str) or not (missing := traded & np.isnan(_stated_lots(market, lot)[rows])).any():
        return []
    return [f"No value in the column {lot}, so traded in single shares: {market.grid.names(missing)}."]


def _stated_lots(market: Market, lot: float | str | None) -> np.ndarray:
    if not isinstance(lot, str):
        return np.broadcast_to(lot or 1.0, market.grid.has_bar.shape)
    lots = market.numbers("lot", lot)
    if lots.min() <= 0:
        raise InputError(f"lot={lot} has a value of {lots.min():g}. A lot is a positive number of shares, such as 100.")
    return market.carried_forward(lots.groupby(market.data.prices["series"]).ffill())


def whole_lots(amount: np.ndarray, lot: np.ndarray) -> np.ndarray:
    """Round towards zero to a multiple of `lot`. An amount that is short by a rounding error counts in full."""
    return np.trunc((amount / lot).round(6)) * lot + 0.0


def shares_in_lots(shares: np.ndarray, lot: np.ndarray) -> np.ndarray:
    """`whole_lots` for an order ticket: integers, unless some lot is a fraction."""
    rounded = whole_lots(shares, lot).round(_SHARE_DECIMALS)
    return rounded.astype(int) if (lot % 1 == 0).all() else rounded


def trade_in_lots(wanted: np.ndarray, held: np.ndarray, lot: np.ndarray) -> np.ndarray:
    """The trade to make in place of `wanted`, so that the position is rounded towards zero to whole lots.

    The simulated account reinvests dividends, so a position can be a little over its lots. That part is sold with
    the last lot.
    """
    target = whole_lots(held + wanted, lot)
    lots = ((target - held) / lot).round(6).round()  # Twice, so that no rounding error decides a half.
    return np.where(target == 0, -held, lots * lot)
