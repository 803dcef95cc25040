"""Charts of a backtest over time, beside its benchmark."""

import numpy as np
import pandas as pd

from nextbar.backtest.results import Backtest
from nextbar.report.chart import BLUE, GREY, INK, ORANGE, Axis, Bars, Chart, Line, Lines, days

MOST_POINTS = 8000  # in one line: every close of 30 years of daily bars
# Past this ratio of highest to lowest equity, a linear scale hides the early years.
_LOG_RATIO = 8
# With more points than this, exposures that change at every bar would draw as a solid block.
_MOST_EXPOSURES = 200
MOST_SECTORS = 20


def backtest_charts(backtest: Backtest) -> dict[str, Chart]:
    """The backtest's charts by name, leaving out any that would be empty."""
    benchmark = backtest.benchmark_name[0].upper() + backtest.benchmark_name[1:]
    x = Axis(unit="instant" if backtest.timeline.is_intraday else "date")
    charts = {
        "equity": equity_and_drawdown(backtest.equity, benchmark, x),
        "rolling_sharpe": rolling_sharpe(backtest.equity, backtest.periods_per_year, benchmark, x),
        "exposures": exposures(backtest.equity.iloc[1:], x),
        "sectors": sector_bets(backtest.by_sector) if len(backtest.by_sector) and len(backtest.positions) else None,
        "capacity": capacity(backtest.capacity) if len(backtest.capacity) else None,
    }
    return {name: chart for name, chart in charts.items() if chart}


def monthly_returns(equity: pd.DataFrame) -> pd.DataFrame:
    """A row a year, with a column for each month from 1 to 12 and one for the "year". NaN outside the backtest."""
    traded = equity.iloc[1:]
    growth, dates = 1 + traded["return"], traded["date"].dt
    table = growth.groupby([dates.year.rename("year"), dates.month]).prod().unstack().reindex(columns=range(1, 13))
    return table.assign(year=table.prod(axis=1)) - 1


def thinned(curves: pd.DataFrame) -> pd.DataFrame:
    """At most `MOST_POINTS` rows: the ends, and each column's high and low in each stretch. No crash is lost."""
    if len(curves) <= MOST_POINTS:
        return curves
    stretches = (MOST_POINTS - 2) // (2 * curves.shape[1])
    values, stretch = curves.reset_index(drop=True), np.arange(len(curves)) * stretches // len(curves)
    lows, highs = values.fillna(np.inf).groupby(stretch).idxmin(), values.fillna(-np.inf).groupby(stretch).idxmax()
    return curves.iloc[np.unique([0, len(curves) - 1, *np.ravel(lows), *np.ravel(highs)])]


def equity_and_drawdown(equity: pd.DataFrame, benchmark: str, x: Axis) -> Chart:
    drawn = thinned(equity.set_index("date")[["benchmark_equity", "equity", "benchmark_drawdown", "drawdown"]])
    curves, drawdowns = drawn.iloc[:, :2], drawn.iloc[:, 2:]
    lowest, highest = curves.to_numpy().min(), curves.to_numpy().max()
    in_logs = bool(lowest > 0 and highest > _LOG_RATIO * lowest)
    panels = [
        Lines(x, Axis(log=in_logs), _rivals(curves, benchmark, 1.3), "Equity, log scale" if in_logs else "Equity"),
        Lines(x, Axis(unit="percent"), _rivals(drawdowns, benchmark, 0.9), "Drawdown", height=1.2),
    ]
    caption = "What 1 became after costs, and how far it stood below its peak."
    if len(drawn) < len(equity):
        caption += f" Of {len(equity):,} closes, {len(drawn):,} are drawn: the high and low of each short stretch."
    return Chart("Equity and drawdown", caption, panels)


def rolling_sharpes(equity: pd.DataFrame, periods_per_year: int) -> pd.DataFrame:
    """Sharpe ratios over the year to each date: mean / std of returns above cash, times sqrt(periods_per_year).

    They are NaN in the first year, and where the returns do not vary.
    """
    window = (
        equity[["benchmark_return", "return"]].sub(equity["cash_return"], axis=0).iloc[1:].rolling(periods_per_year)
    )
    spread = window.std()
    return (window.mean() / spread.where(spread > 1e-9) * np.sqrt(periods_per_year)).reindex(equity.index)


def rolling_sharpe(equity: pd.DataFrame, periods_per_year: int, benchmark: str, x: Axis) -> Chart | None:
    """Return None if the strategy has less than a year to show."""
    sharpes = rolling_sharpes(equity, periods_per_year).set_index(equity["date"])
    if (ours := sharpes["return"].dropna()).size < 2:
        return None
    caption = (
        f"Return for the risk taken, over the year to each date. The strategy's was above zero {(ours > 0).mean():.0%} "
        "of the time. Luck alone moves a one-year figure by about 1."
    )
    lines = [line for line in _rivals(thinned(sharpes), benchmark, 1.2) if not np.isnan(line.y).all()]
    return Chart("Rolling Sharpe ratio", caption, [Lines(x, Axis(), lines, height=1.8, guide="zero")])


def exposures(equity: pd.DataFrame, x: Axis) -> Chart:
    book = equity[["date", "long", "short", "net", "names_long", "names_short"]]
    shown, caption = book, "What the strategy held at each close."
    for period, word in (("D", "day"), ("W", "week"), ("M", "month")):
        if len(shown) > _MOST_EXPOSURES:
            shown = book.groupby(book["date"].dt.to_period(period)).mean()
            caption = f"What the strategy held at a close, on average in each {word}."
    x = x if shown is book else Axis(unit="date")
    when = days(shown["date"])
    sides = [("Long", BLUE, shown["long"], shown["names_long"])]
    if book["names_short"].any():
        sides = [("Net", INK, shown["net"], None), ("Short", ORANGE, -shown["short"], shown["names_short"]), *sides]
    weights = [Line.of(name, when, weight, colour, width=1.2) for name, colour, weight, _ in sides]
    counts = [Line.of(name, when, count, colour, width=1.2) for name, colour, _, count in sides if count is not None]
    panels = [
        Lines(x, Axis(unit="percent"), weights, "Share of equity", height=1.6, guide="zero"),
        Lines(x, Axis(unit="count"), counts, "Symbols held", height=1.0, guide="zero"),
    ]
    return Chart("Exposures", caption, panels)


def sector_bets(table: pd.DataFrame) -> Chart:
    largest = table.loc[table["bet"].abs().nlargest(MOST_SECTORS).index].sort_values("bet", ascending=False)
    caption = (
        "The mean net weight in each sector, less what the same net exposure would put there if it were spread equally "
        "over the symbols."
    )
    if len(largest) < len(table):
        caption += f" These are the {len(largest)} largest bets of {len(table):,}."
    bets, x = largest.set_index("sector")["bet"], Axis("Share of equity", "percent")
    return Chart("Sector bets", caption, [Bars.of(bets, x, ".1%", counts=(largest["symbols"], "symbol"))])


def capacity(table: pd.DataFrame) -> Chart:
    x = Axis("Starting capital", "money", log=True)
    sharpes, invested = (Line.of("", table["capital"], table[name], dot=4.5) for name in ("sharpe", "exposure"))
    panels = [
        Lines(x, Axis(), [sharpes], "Sharpe ratio", height=1.6, guide="zero"),
        Lines(x, Axis(unit="percent"), [invested], "Equity invested", height=1.6, guide="zero"),
    ]
    caption = "A larger account moves prices more, and can fill less of its orders."
    return Chart("Sharpe ratio against capital", caption, panels, abreast=True)


def _rivals(curves: pd.DataFrame, benchmark: str, width: float) -> list[Line]:
    """`curves` are indexed by date, and have the benchmark's column and then the strategy's."""
    when, looks = days(curves.index), ((benchmark, GREY), ("Strategy", BLUE))
    return [
        Line.of(name, when, column, colour, width=width)
        for column, (name, colour) in zip(curves.to_numpy().T, looks, strict=True)
    ]
