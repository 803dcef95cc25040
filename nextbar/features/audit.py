"""The look-ahead audit: a feature at a date must not change when later bars do."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from nextbar.errors import InputError, some
from nextbar.features.matrix import PRICE_COLUMNS, WARM_UP, FeatureMatrix, Recipe, compute_features
from nextbar.features.prices import adjust

AUDITED_SYMBOLS, AUDITED_DATES = 6, 5


def audit_features(bars: pd.DataFrame, recipe: Recipe, *, seed: int) -> list[str]:
    """Raise InputError naming every feature that leaks. Return warnings about features that use price levels."""
    rng = np.random.default_rng(seed)
    counts = bars["symbol"].value_counts().sort_index()
    symbols = rng.permutation(counts.index[counts > WARM_UP + 1].to_numpy())[:AUDITED_SYMBOLS]
    sample = bars[bars["symbol"].isin(symbols)].reset_index(drop=True)

    def features(of: pd.DataFrame) -> pd.DataFrame:
        prices = adjust(of)
        return _table(compute_features(prices, recipe), prices)

    original = features(sample)
    leaks: dict[str, pd.Timestamp] = {}
    dates = original.index.get_level_values("date").unique()[:-1]
    # One date from each stretch of history, skipping the start, where long windows are still empty.
    for stretch in np.array_split(np.arange(len(dates) // 4, len(dates)), AUDITED_DATES):
        cut = dates[rng.choice(stretch)]
        for altered in _futures(sample, cut, rng):
            for name in _changed(original.loc[:cut], features(altered)):
                leaks.setdefault(name, cut)
    if leaks:
        first, cut = next(iter(leaks.items()))
        raise InputError(
            f"Look-ahead in {some(leaks)}: {first} changes on or before {cut:%Y-%m-%d} when only later bars change. "
            "Use trailing windows alone: no negative shift, centred window, back-fill or whole-sample statistic."
        )
    rebased = sample.assign(adj_close=sample.get("adj_close", sample["close"]) * 0.5)
    levels = _changed(original, features(rebased), tolerance=1e-3) if recipe.custom else []
    return [
        f"{name} depends on the price level, which later splits and dividends rewrite. Make it a ratio."
        for name in levels
        if name not in recipe.built_in
    ]


def _table(matrix: FeatureMatrix, prices: pd.DataFrame) -> pd.DataFrame:
    index = pd.MultiIndex.from_frame(prices[["date", "symbol"]].take(matrix.rows))
    return pd.DataFrame(matrix.values, index=index, columns=matrix.names).sort_index()


def _futures(bars: pd.DataFrame, cut: pd.Timestamp, rng: np.random.Generator) -> Iterator[pd.DataFrame]:
    """The same past with no future, and with a different one."""
    later = (bars["date"] > cut).to_numpy()
    yield bars[~later]
    factor = np.where(later, np.exp(rng.normal(0, 0.5, len(bars))), 1)
    yield bars.assign(
        **{column: bars[column] * factor for column in (*PRICE_COLUMNS, "adj_close", "volume") if column in bars}
    )


def _changed(before: pd.DataFrame, after: pd.DataFrame, tolerance: float = 1e-6) -> list[str]:
    aligned = after.reindex(index=before.index, columns=before.columns).to_numpy()
    same = np.isclose(before.to_numpy(), aligned, rtol=tolerance, atol=tolerance * 1e-3, equal_nan=True)
    return before.columns[~same.all(axis=0)].tolist()
