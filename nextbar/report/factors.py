"""Charts of one model's factor analysis."""

import pandas as pd

from nextbar.report.chart import BLUE, GREY, ORANGE, Chart, Line, Panel, bars, columns
from nextbar.report.scales import Scale, percent
from nextbar.verdicts.factors import ALONE, HELD, MOST_CATEGORIES

_WHISKERS = "Lines are 95% intervals."


def factor_charts(model: str, tables: dict[str, pd.DataFrame]) -> dict[str, Chart]:
    """`tables` are from `FactorAnalysis.tables`."""
    if "rank_ic" not in tables:
        return {}
    charts = {"rank_ic": _by_year(model, tables["rank_ic"].iloc[0], tables["by_year"])}
    if "by_quantile" in tables:
        charts["quantile_returns"] = _by_quantile(model, tables["by_quantile"])
    charts["decay"] = _decay(model, tables["decay"])
    if "by_category" in tables:
        table = tables["by_category"].sort_values("rank_ic", ascending=False, kind="stable")
        which = (
            f"each of the {MOST_CATEGORIES} largest categories" if len(table) == MOST_CATEGORIES else "each category"
        )
        caption = f"Ranking only within {which}. {_WHISKERS}"
        charts["ic_by_category"] = Chart(f"Rank IC by category: {model}", caption, [_bars(table, "category")])
    if "by_liquidity" in tables:
        caption = f"By value traded in the past month. An edge in the least traded costs most to use. {_WHISKERS}"
        panel = _bars(tables["by_liquidity"], "liquidity")
        charts["ic_by_liquidity"] = Chart(f"Rank IC by liquidity: {model}", caption, [panel])
    return charts


def _by_year(model: str, overall: pd.Series, years: pd.DataFrame) -> Chart:
    interval = f" (95% interval {overall['low']:z.4f} to {overall['high']:z.4f})" if pd.notna(overall["low"]) else ""
    caption = (
        f"The correlation of a date's scores with its returns, by rank, is {overall['rank_ic']:z.4f} on average"
        f"{interval}, and above zero in {(years['rank_ic'] > 0).sum()} of {len(years)} years."
    )
    panel = columns(years.set_index("year")["rank_ic"].to_dict(), "By year", lows=years["low"], highs=years["high"])
    return Chart(f"Rank IC: {model}", caption, [panel])


def _by_quantile(model: str, table: pd.DataFrame) -> Chart:
    caption = f"Each date's symbols in equal groups by score, and what they went on to make before costs. {_WHISKERS}"
    panel = columns(
        table.set_index("quantile")["excess_return"].to_dict(),
        "Return over the horizon, above the date's mean",
        "From the lowest scores to the highest",
        lows=table["low"],
        highs=table["high"],
        show=percent,
    )
    return Chart(f"Returns by quantile: {model}", caption, [panel])


def _decay(model: str, table: pd.DataFrame) -> Chart:
    x = Scale(0.3, table["bars"].max() + 0.7, {at: str(at) for at in table["bars"].tolist()}, "Bars after entry")
    lines, key = [Line.of([x.low, x.high], [0, 0], GREY, width=1)], []
    for kind, colour in ((HELD, ORANGE), (ALONE, BLUE)):
        part = table[table["returns"] == kind]
        lines += [Line.of(part["bars"], part[edge], colour, width=0.7, opacity=0.4) for edge in ("low", "high")]
        lines.append(Line.of(part["bars"], part["rank_ic"], colour, width=1.8, dot=4))
        key.append((kind.capitalize(), colour))
    y = Scale.over([0, *table[["rank_ic", "low", "high"]].to_numpy().ravel()])
    caption = "How long the scores rank returns. A slow decay allows slow trading. Faint lines are 95% intervals."
    return Chart(f"Decay: {model}", caption, [Panel(x, y, lines, heading="Rank IC", height=2.0)], key)


def _bars(table: pd.DataFrame, by: str) -> Panel:
    return bars(table.set_index(by)["rank_ic"].to_dict(), "Rank IC", lows=table["low"], highs=table["high"])
