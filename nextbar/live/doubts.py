"""The symbols that get no order, because their last price or their lack of a forecast may be a fault in the data."""

import numpy as np
import pandas as pd

from nextbar.backtest.market import Market
from nextbar.data.checks.prices import LARGE_MOVE, POSSIBLE_SPLIT
from nextbar.data.market import MarketData
from nextbar.live.scoring import open_gaps


def doubtful_symbols(traded: Market, priced: Market) -> dict[str, str]:
    """By symbol, why it gets no order. `priced` has the latest prices: daily ones, if the `traded` bars are longer."""
    # Where several reasons apply, the later one is nearer to the cause.
    return _restarted(traded) | _without_last_bar(priced) | _suspect_prices(priced.data)


def _restarted(market: Market) -> dict[str, str]:
    """Members that have no forecast, because an error in their bars restarted their history a short while ago."""
    grid = market.grid
    bars_since = grid.has_bar[::-1].cumsum(axis=0)[::-1]
    restarts = grid.after_drop & (bars_since <= grid.timeline.warm_up) & market.members[-1]
    return {
        grid.symbols[column]: (
            f"An error in the bars restarts the history on {grid.timeline.text(grid.dates[row])}, so there is no "
            f"forecast for {grid.timeline.warm_up} bars. A backtest holds nothing meanwhile. "
            "`nextbar check` shows the error."
        )
        for row, column in zip(*np.nonzero(restarts), strict=True)
    }


def _without_last_bar(market: Market) -> dict[str, str]:
    """Symbols whose bars have ended, or are late. A symbol that keeps holidays of its own may just be on one."""
    grid, bars = market.grid, market.data.bars
    last_dates = pd.Series(bars["date"].to_numpy()[market.latest_bars[-1]], grid.symbols)
    gaps = open_gaps(market.data, bars[["date", "symbol"]], None)
    is_late = gaps.groupby("symbol")["date"].max().reindex(grid.symbols) > last_dates
    return {
        symbol: (
            f"The bars end on {grid.timeline.text(day)}. If they are late, run `nextbar daily` again. "
            "After a change of ticker, give the holding under the new one."
        )
        for symbol, day in last_dates[is_late | grid.delisted[-1]].items()
    }


def _suspect_prices(data: MarketData) -> dict[str, str]:
    """Symbols whose last bar failed a check, or moved so far that only the next bar can tell it from a bad tick."""
    findings, keys = data.remarks.findings, data.timeline.keys
    findings = findings[
        (findings["severity"] == "error") | findings["check"].isin([LARGE_MOVE.name, POSSIBLE_SPLIT.name])
    ]
    last_dates = data.bars.groupby("symbol", observed=True)["date"].max().reindex(findings["symbol"])
    on_last_bar = findings[keys(findings["date"]) >= keys(last_dates)]
    return {
        symbol: (
            f"The bar of {data.timeline.text(day)} may be wrong. {message} "
            "Correct it and run `nextbar daily`, or wait for the next."
        )
        for symbol, day, message in on_last_bar[["symbol", "date", "message"]].itertuples(index=False)
    }
