"""Charts of a backtest through time, beside its benchmark."""

from dataclasses import replace

import numpy as np
import pandas as pd

from nextbar.report.chart import BLUE, GREY, INK, ORANGE, Chart, Line, Panel
from nextbar.report.scales import Scale, days, percent

# Past this ratio of highest to lowest equity, a linear scale hides the early years.
_LOG_RATIO = 8
# With more, a book that changes every day would be drawn as a solid block.
_MOST_CLOSES = 130


def equity_and_drawdown(equity: pd.DataFrame, benchmark: str) -> Chart:
    curves = equity[["benchmark_equity", "equity"]].to_numpy()
    drawdowns = equity[["benchmark_drawdown", "drawdown"]].to_numpy()
    in_logs = curves.min() > 0 and curves.max() > _LOG_RATIO * curves.min()
    x, y = _dates(equity), Scale.ratios(curves) if in_logs else Scale.over(curves)
    depth = Scale.over([-0.01, 0, drawdowns.min()], show=percent)
    panels = [
        Panel(x, y, _both(equity, curves, 1.3), heading="Equity, log scale" if in_logs else "Equity"),
        Panel(x, depth, _both(equity, drawdowns, 0.9), heading="Drawdown", height=1.2),
    ]
    caption = "What 1 became after costs, and how far it stood below its peak."
    return Chart("Equity and drawdown", caption, panels, [("Strategy", BLUE), (benchmark, GREY)])


def rolling_sharpes(equity: pd.DataFrame, periods_per_year: int) -> pd.DataFrame:
    """The benchmark's and the strategy's over the year to each date. NaN before that, and while in cash."""
    window = equity[["benchmark_return", "return"]].iloc[1:].rolling(periods_per_year)
    spread = window.std()
    return (window.mean() / spread.where(spread > 1e-9) * np.sqrt(periods_per_year)).reindex(equity.index)


def rolling_sharpe(equity: pd.DataFrame, periods_per_year: int, benchmark: str) -> Chart | None:
    """None if the strategy has no whole year to show."""
    sharpes = rolling_sharpes(equity, periods_per_year)
    if (ours := sharpes["return"].dropna()).size < 2:
        return None
    x = _dates(equity)
    lines = [Line.level(x, 0), *_both(equity, sharpes.to_numpy(), 1.2)]
    caption = (
        f"Return for the risk taken, over the year to each date. The strategy's was above zero {(ours > 0).mean():.0%} "
        "of the time. Luck alone moves a one-year figure by about 1."
    )
    panel = Panel(x, Scale.over([0, *sharpes.to_numpy().ravel()]), lines, height=1.8)
    return Chart("Rolling Sharpe ratio", caption, [panel], [("Strategy", BLUE), (benchmark, GREY)])


def exposures(book: pd.DataFrame) -> Chart:
    """`book` is from `holdings.daily_book`."""
    x, caption = _dates(book), "What the strategy held at each close."
    if len(book) > _MOST_CLOSES:
        book = book.groupby(book["date"].dt.to_period("M")).mean()
        caption = "What the strategy held at the close, on average in each month."
    when = days(book["date"])
    sides = [("Long", BLUE, book["long"], book["longs"])]
    if book["shorts"].any():
        sides += [("Short", ORANGE, book["short"], book["shorts"]), ("Net", INK, book["long"] + book["short"], None)]
    weights = [Line.of(when, weight, colour, width=1.2) for _, colour, weight, _ in sides]
    counts = [Line.of(when, count, colour, width=1.2) for _, colour, _, count in sides if count is not None]
    y = Scale.over([0, 0.01, book["long"].max(), book["short"].min()], show=percent)
    held = Scale.over([0, 1, book["longs"].max(), book["shorts"].max()])
    held = replace(held, ticks={at: text for at, text in held.ticks.items() if at.is_integer()})
    panels = [
        Panel(x, y, weights, heading="Share of equity", height=1.6),
        Panel(x, held, counts, heading="Symbols held", height=1.0),
    ]
    return Chart("Exposures", caption, panels, [side[:2] for side in sides])


def _dates(table: pd.DataFrame) -> Scale:
    return Scale.dates(table["date"].iloc[0], table["date"].iloc[-1])


def _both(equity: pd.DataFrame, values: np.ndarray, width: float) -> list[Line]:
    """`values` has the benchmark's column, then the strategy's."""
    when = days(equity["date"])
    return [Line.of(when, column, colour, width=width) for column, colour in zip(values.T, (GREY, BLUE), strict=True)]
