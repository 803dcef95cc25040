"""Gathers from a run what it takes to say where its edge lies: its scores, later returns, styles and liquidity."""

from dataclasses import replace

import numpy as np
import pandas as pd

from nextbar.data import spill
from nextbar.data.fills import round_trips
from nextbar.data.market import MarketData
from nextbar.features.feature import FeatureInputs
from nextbar.features.styles import median_value_traded
from nextbar.features.survivorship import Survivors
from nextbar.models.fitting import tested_scores
from nextbar.train.prepare import TrainingData
from nextbar.verdicts.attribution import attribution_table, measure_styles, p_value_beyond, styles_sentence
from nextbar.verdicts.bootstrap import LEVEL
from nextbar.verdicts.comparison import Comparison
from nextbar.verdicts.factors import FactorAnalysis, analyse_factors
from nextbar.verdicts.liquidity import LiquidityEvidence, evidence_by_liquidity
from nextbar.verdicts.outcomes import Outcomes
from nextbar.verdicts.wording import with_caution

LIQUIDITY_DAYS = 21


def factor_analysis(ready: TrainingData, comparison: Comparison) -> FactorAnalysis | None:
    """Of every model's out-of-sample scores. None for a timing study, whose scores are not meant to rank symbols."""
    if ready.plan.label.question != "selection":
        return None
    data, rows = ready.data, comparison.rows[["date", "forward_return"]]
    in_bars = ready.dataset.matrix.rows[-len(rows) :]
    if (category := _category(ready)) is not None:
        rows = rows.assign(category=category.to_numpy()[in_bars])
    if (data.prices["volume"] > 0).any():
        rows = rows.assign(liquidity=_value_traded(data)[in_bars])

    def returns_between(first: int, last: int) -> np.ndarray:
        trips = round_trips(data.prices, 1 + first, 1 + last, timeline=data.timeline)
        return np.concatenate([part.growth - 1 for part in trips])[in_bars]

    scores = spill.OneAtATime(comparison.fits, lambda name: tested_scores(comparison.fits[name]))
    return analyse_factors(rows, scores, returns_between, data.timeline.block_length, ready.plan.study.horizon)


def _category(ready: TrainingData) -> pd.Series | None:
    """The first that a feature reads, or else the first column of text."""
    if named := ready.plan.features.categories:
        return ready.data.column(next(iter(named)))
    columns = map(ready.data.values, ready.data.columns)
    return next((values for values in columns if values.dtype.kind == "O"), None)


def _value_traded(data: MarketData) -> np.ndarray:
    return median_value_traded(LIQUIDITY_DAYS, FeatureInputs(data, None, {}))


def liquidity_evidence(
    data: MarketData,
    in_bars: np.ndarray,
    outcomes: Outcomes,
    scores: np.ndarray,
    survivors: Survivors | None,
    seed: int,
) -> LiquidityEvidence:
    """Of one model's scores on the bars at positions `in_bars`, with the verdict's own allowance for survivors."""
    if survivors and outcomes.directional:
        scores = survivors.without_favoured(scores)
    value_traded = _value_traded(data)[in_bars]
    spill.release()
    return evidence_by_liquidity(outcomes, scores.astype(float, copy=False), value_traded, seed=seed)


def with_attribution(ready: TrainingData, comparison: Comparison) -> Comparison:
    """Attribute each model's rank IC to styles, and add to the verdict what styles and liquidity say of it."""
    verdict, styles, rows = comparison.verdict, ready.styles, comparison.rows
    sentence = with_caution(verdict.sentence, comparison.liquidity.caution if verdict.skill else "")
    if styles and styles.terms:
        scores = {name: spill.spilled(tested_scores(fits)) for name, fits in comparison.fits.items()}
        columns = [column[-len(rows) :] for column in styles.columns]
        evidence = measure_styles(rows, scores, styles.terms, columns, styles.named)
        spill.release()
        block, fewest_dates = (comparison.evidence.attrs[name] for name in ("block", "fewest_dates"))
        tables = {name: attribution_table(evidence, name, block) for name in scores}
        comparison = replace(comparison, attributions=tables)
        if styles.named:
            selected, beyond, board = comparison.selected, evidence.beyond.mean(), comparison.leaderboard
            p_value = p_value_beyond(evidence, selected, block, fewest_dates, ready.plan.study.seed)
            if verdict.skill and p_value is not None and p_value >= LEVEL:
                sentence = with_caution(sentence, "No skill is shown beyond known styles.")
            sentence += f" {styles_sentence(tables[selected], beyond[selected], p_value, verdict.skill)}".rstrip()
            verdict = replace(verdict, p_value_beyond_styles=p_value)
            comparison = replace(comparison, leaderboard=board.assign(rank_ic_beyond_styles=board["name"].map(beyond)))
    return replace(comparison, verdict=replace(verdict, sentence=sentence))
