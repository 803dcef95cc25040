"""A backtest's equity and drawdown against its benchmark."""

import numpy as np
import pandas as pd
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.ticker import LogLocator

from nextbar.report.sheet import BLUE, GREY, WIDTH, Scale, Sheet, percent

# Past this ratio of highest to lowest equity, a linear scale hides the early years.
_LOG_RATIO = 8


def equity_and_drawdown(equity: pd.DataFrame) -> bytes:
    curves = equity[["benchmark_equity", "equity"]].to_numpy()
    drawdowns = equity[["benchmark_drawdown", "drawdown"]].to_numpy()
    if in_logs := curves.min() > 0 and curves.max() > _LOG_RATIO * curves.min():
        ticks = LogLocator(subs=(1, 2, 5) if curves.max() < 500 * curves.min() else (1,), numticks=9)
        marks = ticks.tick_values(curves.min(), curves.max())
        curves = np.log(curves)
        span = Scale.over(curves)
        y = Scale(span.low, span.high, {np.log(at): f"{at:g}" for at in marks if span.low <= np.log(at) <= span.high})
    else:
        y = Scale.over(curves)
    sheet = Sheet(
        "Equity and drawdown",
        "What 1 became after costs, and how far it stood below its peak.",
        4.4,
        key=[("Strategy", BLUE), ("Buy and hold", GREY)],
    )
    days = date2num(equity["date"].to_numpy())
    x = _dates(equity["date"].iloc[0], equity["date"].iloc[-1])
    unlabelled = Scale(x.low, x.high, dict.fromkeys(x.ticks, ""))
    above = sheet.panel((0.7, 1.85, WIDTH - 0.3, 4.1), unlabelled, y, "Equity, log scale" if in_logs else "Equity")
    below = sheet.panel(
        (0.7, 0.35, WIDTH - 0.3, 1.45), x, Scale.over([-0.01, 0, drawdowns.min()], show=percent), "Drawdown"
    )
    for column, colour in enumerate((GREY, BLUE)):
        above.plot(days, curves[:, column], color=colour, lw=1.3)
        below.plot(days, drawdowns[:, column], color=colour, lw=0.9)
    return sheet.png()


def _dates(first: pd.Timestamp, last: pd.Timestamp) -> Scale:
    last = max(last, first + pd.Timedelta(days=5))  # or the ticks would be hours
    low, high = date2num([first, last])
    locator = AutoDateLocator(minticks=3, maxticks=9)
    ticks = [at for at in locator.tick_values(first.tz_localize("UTC"), last.tz_localize("UTC")) if low <= at <= high]
    return Scale(low, high, dict(zip(ticks, ConciseDateFormatter(locator).format_ticks(ticks), strict=True)))
