"""What a report shows and says of a backtest."""

from nextbar.backtest.results import Backtest
from nextbar.report.chart import Chart
from nextbar.report.equity import equity_and_drawdown, exposures, rolling_sharpe
from nextbar.report.holdings import daily_book


def backtest_charts(backtest: Backtest) -> dict[str, Chart]:
    """By name. One that this backtest is too short for is left out."""
    benchmark = "Buy and hold"
    charts = {
        "equity": equity_and_drawdown(backtest.equity, benchmark),
        "rolling_sharpe": rolling_sharpe(backtest.equity, backtest.periods_per_year, benchmark),
        "exposures": exposures(daily_book(backtest)),
    }
    return {name: chart for name, chart in charts.items() if chart}


def describe_strategy(backtest: Backtest) -> str:
    """The rule that turns probabilities into positions."""
    settings = backtest.settings
    level = "the model's base rate" if settings.threshold is None else f"{settings.threshold:g}"
    return {
        "long_flat": f"Holds an equal part of each symbol whose probability is above {level}, and cash otherwise.",
        "long_short": f"Long more than {settings.band:g} above {level}, short as far below, and in cash between.",
        "top_bottom": f"Each bar, buys the {settings.top_k} with the highest probability and shorts the lowest.",
        "sized": f"Long above {level} and short below, in proportion to the distance.",
    }[settings.strategy]


def describe_book(backtest: Backtest) -> str:
    """What was really held, which overlapping signals can make far more than the rule suggests."""
    book = daily_book(backtest)
    invested = book[book["longs"] + book["shorts"] > 0]
    if invested.empty:
        return "It never held a position."
    usual, most = invested.mean(numeric_only=True), (book["longs"] + book["shorts"]).max()
    sides = [
        f"{usual[count]:,.{1 if usual[count] < 10 else 0}f} {side} ({abs(usual[side]):.0%} of equity)"
        for side, count in (("long", "longs"), ("short", "shorts"))
        if usual[count]
    ]
    text = f"Symbols held on average, while invested: {' and '.join(sides)}; at most {most:,} at once."
    if (idle := 1 - len(invested) / len(book)) >= 0.01:
        text += f" It was all in cash at {idle:.0%} of closes."
    if backtest.horizon > 1:
        text += f" A signal lasts {backtest.horizon} bars, so the book is made of overlapping tranches."
    return text
