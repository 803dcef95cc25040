"""Is the best model's record skill or luck? docs/verdict.md gives the method and its measured error rates."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.stats import norm

from nextbar.features.labels import FEWEST_TRAILING_DATES, TRAILING_DATES

LEVEL, DRAWS = 0.05, 1999
FEWEST_DATES, FEWEST_BLOCKS = 100, 8
SUSPICIOUS_AUC = 0.56
_AUC_BINS, _AUC_DRAWS = 256, 999


@dataclass(frozen=True)
class Verdict:
    """`p_value` and `detectable_auc` are None when there is not enough data to judge."""

    skill: bool
    p_value: float | None
    detectable_auc: float | None
    sentence: str


@dataclass(frozen=True)
class MaxTest:
    statistics: pd.Series  # each column's mean over its standard error
    errors: pd.Series
    p_value: float | None
    critical: float


def block_length(horizon: int) -> int:
    return max(10, 4 * horizon)


def fewest_dates_to_judge(horizon: int) -> int:
    return max(FEWEST_DATES, FEWEST_BLOCKS * block_length(horizon))


def daily_evidence(rows: pd.DataFrame, scores: Mapping[str, np.ndarray]) -> tuple[pd.DataFrame, pd.Series]:
    """Dates × models: the mean of (score − the symbol's trailing mean) × (label − the trailing up rate).

    Also the size that each model's evidence would have if it were perfectly correlated with the labels.
    """
    day, dates = pd.factorize(rows["date"], sort=True)
    symbol, symbols = pd.factorize(rows["symbol"])
    surprise = (rows["label"] - rows["up_rate"]).to_numpy()
    evidence, scale = {}, {}
    for name, score in scores.items():
        grid = np.full((len(dates), len(symbols)), np.nan)
        grid[day, symbol] = score
        usual = pd.DataFrame(grid).rolling(TRAILING_DATES, min_periods=FEWEST_TRAILING_DATES).mean().to_numpy()
        # Rounded so that a constant score gives exactly no evidence, not studentised rounding noise.
        conviction = np.round(score - usual[day, symbol], 12)
        evidence[name] = pd.Series(conviction * surprise).groupby(day).mean()
        scale[name] = pd.Series(conviction).std() * pd.Series(surprise).std()
    return pd.DataFrame(evidence).set_axis(dates).dropna(), pd.Series(scale)


def max_test(evidence: pd.DataFrame, horizon: int, *, seed: int, at_most: pd.Series | None = None) -> MaxTest:
    """Is the largest column mean above zero? A circular block bootstrap of the largest t statistic.

    White's (2000) reality check, studentised within each draw as in Götze and Künsch (1996).
    `at_most` caps each column's statistic, which can only raise the p-value.
    """
    dates, block = len(evidence), block_length(horizon)
    if dates < fewest_dates_to_judge(horizon):
        errors = evidence.sem().fillna(0)
        return MaxTest((evidence.mean() / errors.where(errors > 0)).fillna(0), errors, None, np.nan)
    values = evidence.to_numpy()
    centred = values - values.mean(axis=0)
    totals = np.cumsum(np.vstack([np.zeros_like(centred[:1]), centred, centred[: block - 1]]), axis=0)
    block_means = (totals[block:] - totals[:-block]) / block
    errors = block_means.std(axis=0) * np.sqrt(block / dates)
    statistics = _ratio(values.mean(axis=0), errors)
    if at_most is not None:
        statistics = np.minimum(statistics, at_most[evidence.columns].to_numpy())
    starts = _block_starts(dates, block, DRAWS, seed)
    largest = np.full(DRAWS, -np.inf)
    for column in block_means.T:
        drawn = column[starts]
        largest = np.maximum(largest, _ratio(drawn.mean(axis=1), drawn.std(axis=1) / np.sqrt(starts.shape[1])))
    return MaxTest(
        pd.Series(statistics, evidence.columns),
        pd.Series(errors, evidence.columns),
        float((1 + (largest >= statistics.max()).sum()) / (1 + DRAWS)),
        float(np.quantile(largest, 1 - LEVEL)),
    )


def _ratio(means: np.ndarray, errors: np.ndarray) -> np.ndarray:
    return np.divide(means, errors, out=np.zeros_like(means), where=errors > 0)


def _block_starts(dates: int, block: int, draws: int, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).integers(dates, size=(draws, max(round(dates / block), 1)))


def auc_intervals(
    dates: pd.Series, labels: np.ndarray, probabilities: Mapping[str, np.ndarray], horizon: int, *, seed: int
) -> dict[str, tuple[float, float]]:
    """How far below and above each model's AUC its 95% interval reaches, from resampled blocks of dates."""
    day, days = pd.factorize(dates, sort=True)
    block = block_length(horizon)
    if len(days) < 4 * block:
        return dict.fromkeys(probabilities, (np.nan, np.nan))
    starts = _block_starts(len(days), block, _AUC_DRAWS, seed)
    # The first row weighs every date once: the sample itself.
    weights = np.ones((_AUC_DRAWS + 1, len(days)), dtype=np.float32)
    for draw, first in enumerate(starts, 1):
        weights[draw] = np.bincount((first[:, None] + np.arange(block)).ravel() % len(days), minlength=len(days))
    reach = {}
    for name, probability in probabilities.items():
        # Counts by date and score bin make a draw one matrix product, whatever the number of symbols.
        edges = np.quantile(probability[:: len(day) // 50_000 + 1], np.linspace(0, 1, _AUC_BINS + 1)[1:-1])
        cell = day * _AUC_BINS + edges.searchsorted(probability)
        downs, ups = (
            weights
            @ np.bincount(cell[labels == side], minlength=len(days) * _AUC_BINS).reshape(len(days), -1).astype("f")
            for side in (0, 1)
        )
        with np.errstate(invalid="ignore"):
            drawn = (ups * (downs.cumsum(axis=1) - downs / 2)).sum(axis=1) / (ups.sum(axis=1) * downs.sum(axis=1))
        low, high = np.nanquantile(drawn[1:] - drawn[0], [0.025, 0.975]) if np.isfinite(drawn[0]) else (np.nan, np.nan)
        reach[name] = (float(low), float(high))
    return reach


def skill_verdict(test: MaxTest, scale: pd.Series, selected: str, auc: float, dates: int, horizon: int) -> Verdict:
    if test.p_value is None:
        needed = fewest_dates_to_judge(horizon)
        sentence = f"Not enough data to judge: {dates:,} test dates count, and this horizon needs {needed:,}."
        return Verdict(False, None, None, sentence)
    # For normal scores, an AUC is Φ(√2 × their correlation with the label).
    error = (test.errors / scale.where(scale > 0)).median()
    detectable = float(norm.cdf(np.sqrt(2) * error * (test.critical + norm.ppf(0.8)))) if np.isfinite(error) else None
    skill, models = test.p_value < LEVEL, len(test.statistics)
    p_value = f"p = {test.p_value:.2g}" + (f", allowing for picking the best of {models}" if models > 1 else "")
    if skill:
        sentence = f"Skill found: {selected} (AUC {auc:.3f}) does better than luck would ({p_value})"
    else:
        sentence = (
            f"No skill found: the best model, {selected} (AUC {auc:.3f}), is within the range of luck ({p_value})"
        )
    sentence += f"; this much data could reveal an AUC as small as {detectable:.3f}." if detectable else "."
    if skill and auc > SUSPICIOUS_AUC:
        sentence += " An AUC this high on daily prices is more often a fault in the data than a find."
    return Verdict(skill, test.p_value, detectable, sentence)
