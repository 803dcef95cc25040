"""Warnings about the user's own data, which the audit cannot see inside."""

import numpy as np
import pandas as pd

from nextbar.data.market import MarketData
from nextbar.errors import some
from nextbar.features.audit import price_level_warning
from nextbar.features.dataset import Dataset

# Honest signals reach about 0.05 against a coming return.
SUSPICIOUS_CORRELATION, STANDARD_ERRORS = 0.25, 5
BARS_AHEAD, SAMPLED_ROWS = 5, 50_000


def foresight_warnings(dataset: Dataset, data: MarketData, *, seed: int) -> list[str]:
    """Of each column, or function's result, that seems to know a later return, is a price, or came from a file."""
    matrix = dataset.matrix
    warnings = [
        f"{name} reads {some(sorted(files))} for itself, so the audit cannot tell when those values were known. "
        "Declare the file under `tables`, with a `lag` or a publication date."
        for name, files in matrix.files_read.items()
        if files
    ]
    own = [at for at, one in enumerate(matrix.sources) if (one.function or one.numbers) and not one.is_category]
    if not own:
        return warnings
    sampled = np.sort(np.random.default_rng(seed).permutation(len(matrix.rows))[:SAMPLED_ROWS])
    by_series = np.log(data.prices["close"]).groupby(data.prices["series"])
    returns = {"the return that it is to predict": dataset.keys["forward_return"].to_numpy()[sampled]}
    for ahead in range(1, BARS_AHEAD + 1):
        step = by_series.shift(-ahead) - by_series.shift(1 - ahead)
        returns[f"the return {ahead} bar{'s' * (ahead > 1)} later"] = step.to_numpy()[matrix.rows[sampled]]
    dates = dataset.keys["date"].to_numpy()[sampled]

    for at in own:
        name, values = matrix.names[at], pd.Series(matrix.values[:, at])
        # A level hides a leak that its changes show: tomorrow's VIX is much like today's.
        changes = values.groupby(dataset.keys["symbol"], observed=True).diff().replace(0, np.nan)
        strongest, said = 0.0, ""
        for what, signal in (("it has", values), ("its changes have", changes)):
            for when, outcome in returns.items():
                correlation = _clear_correlation(signal.to_numpy()[sampled], outcome, dates)
                if abs(correlation) > max(strongest, SUSPICIOUS_CORRELATION):
                    strongest, said = abs(correlation), f"{what} a rank correlation of {correlation:.2f} with {when}"
        if said:
            warnings.append(
                f"{name} seems to know the future: {said}, where honest signals stay under 0.1. "
                "Check when its values were really known, and put it in a table with that `lag` or publication date."
            )
        if (feature := matrix.sources[at]).numbers and _is_a_price(data.column(feature.numbers[0]), data):
            warnings.append(price_level_warning(name))
    return warnings


def _clear_correlation(signal: np.ndarray, outcome: np.ndarray, dates: np.ndarray) -> float:
    """Spearman's, or 0 if luck could give it. Symbols move together, so the error goes by the number of dates."""
    known = np.isfinite(signal) & np.isfinite(outcome)
    ranks = [pd.Series(values[known]).rank() for values in (signal, outcome)]
    if not all(one.std() > 0 for one in ranks):
        return 0.0
    correlation = float(np.corrcoef(ranks)[0, 1])
    return correlation if abs(correlation) * np.sqrt(len(np.unique(dates[known]))) > STANDARD_ERRORS else 0.0


def _is_a_price(values: pd.Series, data: MarketData) -> bool:
    """Whether it stays near the close, or the adjusted close, as a VWAP or a moving average does."""
    logs = np.log(values.where(values > 0))
    for close in (np.log(data.bars["close"]), np.log(data.prices["close"])):
        gap = logs - close
        if gap.abs().median() < 0.3 and gap.std() < 0.6 * close.std():
            return True
    return False
