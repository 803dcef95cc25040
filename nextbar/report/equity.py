"""Charts of a backtest over time, beside its benchmark."""

from dataclasses import replace

import numpy as np
import pandas as pd

from nextbar.backtest.results import Backtest
from nextbar.report.chart import BLUE, GREY, INK, ORANGE, Chart, Line, Panel, Scale, days, percent

# Past this ratio of highest to lowest equity, a linear scale hides the early years.
_LOG_RATIO = 8
# Beyond this many bars, exposures are averaged by month: daily changes would draw as a solid block.
_MOST_CLOSES = 130


def backtest_charts(backtest: Backtest) -> dict[str, Chart]:
    """The backtest's charts by name, leaving out any that would be empty."""
    benchmark = backtest.benchmark_name[0].upper() + backtest.benchmark_name[1:]
    charts = {
        "equity": equity_and_drawdown(backtest.equity, benchmark),
        "rolling_sharpe": rolling_sharpe(backtest.equity, backtest.periods_per_year, benchmark),
        "exposures": exposures(backtest.equity.iloc[1:]),
        "capacity": capacity(backtest.capacity) if len(backtest.capacity) else None,
    }
    return {name: chart for name, chart in charts.items() if chart}


def monthly_returns(equity: pd.DataFrame) -> pd.DataFrame:
    """A row a year, with a column for each month from 1 to 12 and one for the "year". NaN outside the backtest."""
    traded = equity.iloc[1:]
    growth, dates = 1 + traded["return"], traded["date"].dt
    table = growth.groupby([dates.year.rename("year"), dates.month]).prod().unstack().reindex(columns=range(1, 13))
    return table.assign(year=table.prod(axis=1)) - 1


def equity_and_drawdown(equity: pd.DataFrame, benchmark: str) -> Chart:
    curves = equity[["benchmark_equity", "equity"]].to_numpy()
    drawdowns = equity[["benchmark_drawdown", "drawdown"]].to_numpy()
    in_logs = curves.min() > 0 and curves.max() > _LOG_RATIO * curves.min()
    x, y = _dates(equity), Scale.ratios(curves) if in_logs else Scale.over(curves)
    depth = Scale.over([-0.01, 0, drawdowns.min()], show=percent)
    panels = [
        Panel(x, y, _benchmark_and_strategy(equity, curves, 1.3), heading="Equity, log scale" if in_logs else "Equity"),
        Panel(x, depth, _benchmark_and_strategy(equity, drawdowns, 0.9), heading="Drawdown", height=1.2),
    ]
    caption = "What 1 became after costs, and how far it stood below its peak."
    return Chart("Equity and drawdown", caption, panels, [("Strategy", BLUE), (benchmark, GREY)])


def rolling_sharpes(equity: pd.DataFrame, periods_per_year: int) -> pd.DataFrame:
    """Sharpe ratios over the year to each date: mean / std of returns above cash, times sqrt(periods_per_year).

    They are NaN in the first year, and where the returns do not vary.
    """
    window = (
        equity[["benchmark_return", "return"]].sub(equity["cash_return"], axis=0).iloc[1:].rolling(periods_per_year)
    )
    spread = window.std()
    return (window.mean() / spread.where(spread > 1e-9) * np.sqrt(periods_per_year)).reindex(equity.index)


def rolling_sharpe(equity: pd.DataFrame, periods_per_year: int, benchmark: str) -> Chart | None:
    """Return None if the strategy has less than a year to show."""
    sharpes = rolling_sharpes(equity, periods_per_year)
    if (ours := sharpes["return"].dropna()).size < 2:
        return None
    x = _dates(equity)
    lines = [Line.level(x, 0), *_benchmark_and_strategy(equity, sharpes.to_numpy(), 1.2)]
    caption = (
        f"Return for the risk taken, over the year to each date. The strategy's was above zero {(ours > 0).mean():.0%} "
        "of the time. Luck alone moves a one-year figure by about 1."
    )
    panel = Panel(x, Scale.over([0, *sharpes.to_numpy().ravel()]), lines, height=1.8)
    key = [("Strategy", BLUE), (benchmark, GREY)] if sharpes["benchmark_return"].notna().any() else []
    return Chart("Rolling Sharpe ratio", caption, [panel], key)


def exposures(book: pd.DataFrame) -> Chart:
    x, caption = _dates(book), "What the strategy held at each close."
    if len(book) > _MOST_CLOSES:
        book = book.groupby(book["date"].dt.to_period("M")).mean()
        caption = "What the strategy held at the close, on average in each month."
    when = days(book["date"])
    sides = [("Long", BLUE, book["long"], book["names_long"])]
    if book["names_short"].any():
        sides += [("Short", ORANGE, -book["short"], book["names_short"]), ("Net", INK, book["net"], None)]
    weights = [Line.of(when, weight, colour, width=1.2) for _, colour, weight, _ in sides]
    counts = [Line.of(when, count, colour, width=1.2) for _, colour, _, count in sides if count is not None]
    y = Scale.over([0, 0.01, book["long"].max(), -book["short"].max()], show=percent)
    held = Scale.over([0, 1, book["names_long"].max(), book["names_short"].max()])
    held = replace(held, ticks={at: text for at, text in held.ticks.items() if at.is_integer()})
    panels = [
        Panel(x, y, weights, heading="Share of equity", height=1.6),
        Panel(x, held, counts, heading="Symbols held", height=1.0),
    ]
    return Chart("Exposures", caption, panels, [side[:2] for side in sides])


def capacity(table: pd.DataFrame) -> Chart:
    x = Scale.ratios(table["capital"], "Starting capital", show=_money)
    sharpes = Line.of(table["capital"], table["sharpe"], dot=4.5)
    invested = Line.of(table["capital"], table["exposure"], dot=4.5)
    panels = [
        Panel(x, Scale.over([0, *sharpes.y]), [Line.level(x, 0), sharpes], heading="Sharpe ratio", height=1.6),
        Panel(x, Scale.over([0, *invested.y], show=percent), [invested], heading="Equity invested", height=1.6),
    ]
    caption = "A larger account moves prices more, and can fill less of its orders."
    return Chart("Sharpe ratio against capital", caption, panels, abreast=True)


def _money(amount: float) -> str:
    power = int(np.clip(np.log10(amount) // 3, 0, 4))
    return f"{amount / 1000**power:g}{('', 'k', 'M', 'B', 'T')[power]}"


def _dates(table: pd.DataFrame) -> Scale:
    return Scale.dates(table["date"].iloc[0], table["date"].iloc[-1])


def _benchmark_and_strategy(equity: pd.DataFrame, values: np.ndarray, width: float) -> list[Line]:
    """`values` has the benchmark's column, then the strategy's."""
    when = days(equity["date"])
    return [Line.of(when, column, colour, width=width) for column, colour in zip(values.T, (GREY, BLUE), strict=True)]
