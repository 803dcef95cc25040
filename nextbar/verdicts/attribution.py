"""How much of a model's rank IC comes from known styles, and whether the rest is more than luck."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from nextbar.features.ranking import date_starts
from nextbar.features.style_regression import REST, Term, date_blocks, regressors, scaled_ranks, split, sums_of_products
from nextbar.output.threads import map_in_threads
from nextbar.verdicts.bootstrap import LEVEL, max_test, mean_intervals
from nextbar.verdicts.cross_sections import CrossSections


@dataclass(frozen=True, eq=False)
class StyleEvidence:
    """Each model's daily rank IC, taken apart. Every frame has a row a date."""

    beyond: pd.DataFrame  # a column a model: the correlation of the regression's residual with the returns' ranks
    parts: dict[str, pd.DataFrame]  # by model, a column a style and one for the rest. They sum to the rank IC
    exposures: dict[str, pd.DataFrame]  # likewise: the spread of that part of the ranks, over the spread of the whole


def measure_styles(
    rows: pd.DataFrame,
    scores: Mapping[str, np.ndarray],
    terms: Sequence[Term],
    styles: Sequence[np.ndarray],
    named: int,
) -> StyleEvidence:
    """Within each date, regress the ranks of each model's scores on the ranks of `styles`, which have a value a row.

    `rows` has date and forward_return, in order of date. Only rows with a return count. `beyond` is measured against
    the first `named` terms alone, so that it does not depend on whether the data happens to hold sectors.
    """
    returns, scores = rows["forward_return"].to_numpy(), {model: scores[model] for model in scores}

    def measure(part: tuple[slice, CrossSections]) -> tuple[np.ndarray, np.ndarray, pd.Index]:
        block, sections = part
        outcome = sections.grid(returns[block])
        present = ~np.isnan(outcome)
        x = regressors(terms, [sections.grid(style[block]) for style in styles], present)
        y = [scaled_ranks(sections.grid(own[block]), present) for own in scores.values()]
        return sums_of_products([*x, *y, scaled_ranks(outcome, present)]), present.sum(axis=1), sections.dates

    measured = map_in_threads(measure, _blocks(rows["date"], terms), rows=len(rows))
    products, symbols, dates = map(np.concatenate, zip(*measured, strict=True))
    ranked = products[:, -1, -1] > 0
    products, counts, index = products[ranked], symbols[ranked], dates[ranked]
    names, spread_of_returns = [*(term.name for term in terms), REST], np.sqrt(products[:, -1, [-1]])

    beyond, parts, exposures = {}, {}, {}
    for column, model in enumerate(scores, -1 - len(scores)):
        spread = np.sqrt(products[:, column, [column]])
        whole = split(products, counts, terms, column, -1)
        alone = whole if named == len(terms) else split(products, counts, terms[:named], column, -1)
        beyond[model] = _over(alone.payoffs[:, -1], alone.lengths[:, -1] * spread_of_returns[:, 0])
        parts[model] = pd.DataFrame(_over(whole.payoffs, spread * spread_of_returns), index, names)
        exposures[model] = pd.DataFrame(_over(whole.lengths, spread), index, names)
    return StyleEvidence(pd.DataFrame(beyond, index), parts, exposures)


def _blocks(dates: pd.Series, terms: Sequence[Term]) -> Iterator[tuple[slice, CrossSections]]:
    edges = np.append(date_starts(dates.to_numpy()), len(dates))
    for part in date_blocks(len(edges) - 1, int(np.diff(edges).max()), terms):
        block = slice(edges[part.start], edges[part.stop])
        yield block, CrossSections(dates.iloc[block])


def _over(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """0 where there is nothing to rank, as in the rank IC. Rounded, so that no test mistakes rounding for evidence."""
    return np.divide(above, below, out=np.zeros_like(above), where=below > 0).round(12)


def attribution_table(evidence: StyleEvidence, model: str, block: int) -> pd.DataFrame:
    """style, exposure, rank_ic (its part of the model's), low, high (a 95% interval) and share (of the whole)."""
    table = mean_intervals(evidence.parts[model], block).rename(columns={"mean": "rank_ic"})
    table.insert(0, "exposure", evidence.exposures[model].mean())
    table["share"] = table["rank_ic"] / (table["rank_ic"].sum() or np.nan)
    return table.drop(columns="dates").rename_axis("style").reset_index()


def p_value_beyond(evidence: StyleEvidence, model: str, block: int, fewest_dates: int, seed: int) -> float | None:
    """The chance that luck gives any of the models a rank IC beyond styles with as large a t statistic as `model`'s."""
    p_value = max_test(evidence.beyond, block, seed=seed, fewest_dates=fewest_dates).p_values[model]
    return None if np.isnan(p_value) else float(p_value)


def styles_sentence(table: pd.DataFrame, beyond: float, p_value: float | None, skill: bool) -> str:
    """A sentence for the verdict, from an `attribution_table` and the rank IC beyond styles."""
    if p_value is None:
        return ""
    parts, whole = table.set_index("style"), table["rank_ic"].sum()
    figures = f"Without known styles, the rank IC goes from {whole:z.4f} to {beyond:z.4f} (p = {p_value:.2g})"
    if not skill:
        return f"{figures}."
    largest = parts["rank_ic"].iloc[:-1].idxmax()
    matters = parts.loc[largest, "low"] > 0
    if p_value >= LEVEL:
        return f"{figures}, which luck could explain" + (f": the largest part is {largest}." if matters else ".")
    if not parts["low"].iloc[-1] > 0 and parts["rank_ic"].iloc[-1] < parts.loc[largest, "rank_ic"] and matters:
        return f"{figures}, but more of it comes from {largest} than from anything else."
    return f"{figures}, which is more than luck."
