"""The look-ahead audit: a feature at a date must not change when later bars do."""

import numpy as np
import pandas as pd

from nextbar.data.prices import adjust
from nextbar.errors import InputError, some
from nextbar.features.matrix import PRICE_COLUMNS, WARM_UP, Recipe, compute_features

AUDITED_SYMBOLS, AUDITED_DATES = 6, 5
MONTH, CLOSER_DATES = 31, 20


def audit_features(bars: pd.DataFrame, recipe: Recipe, *, seed: int) -> list[str]:
    """Raise InputError naming every feature that leaks. Return warnings about features that use price levels."""
    rng = np.random.default_rng(seed)
    counts = bars["symbol"].value_counts().sort_index()
    symbols = rng.permutation(counts.index[counts > WARM_UP + 1].to_numpy())[:AUDITED_SYMBOLS]
    sample = bars[bars["symbol"].isin(symbols)].reset_index(drop=True)

    original = _features(sample, recipe)
    leaks: dict[str, pd.Timestamp] = {}
    dates = _dates(original)
    # Not cut near the start, where an honest function may need more bars than would be left.
    for cut in _spread(dates[len(dates) // 4 :], AUDITED_DATES, rng):
        for altered in (sample[sample["date"] <= cut], _scrambled(sample, cut, rng)):
            leaks = dict.fromkeys(_changed(original.loc[:cut], _features(altered, recipe)), cut) | leaks
    if recipe.custom:
        leaks = _closer_look(bars[bars["symbol"] == counts.idxmax()], Recipe((), recipe.custom), rng) | leaks
    if leaks:
        first, cut = next(iter(leaks.items()))
        raise InputError(
            f"Look-ahead in {some(leaks)}: {first} changes on or before {cut:%Y-%m-%d} when only later bars change. "
            "Use trailing windows alone: no negative shift, centred window, back-fill or whole-sample statistic."
        )
    rebased = sample.assign(adj_close=sample.get("adj_close", sample["close"]) * 0.5)
    levels = _changed(original, _features(rebased, recipe), tolerance=1e-3) if recipe.custom else []
    return [
        f"{name} depends on the price level, which later splits and dividends rewrite. Make it a ratio."
        for name in levels
        if name not in recipe.built_in
    ]


def _closer_look(bars: pd.DataFrame, recipe: Recipe, rng: np.random.Generator) -> dict[str, pd.Timestamp]:
    """A user's function may leak on few dates: try the first, a whole month of them, and many more."""
    original = _features(bars, recipe)
    dates, leaks = _dates(original), dict[str, pd.Timestamp]()
    for cut in (dates[0], *dates[len(dates) // 2 :][:MONTH], *_spread(dates, CLOSER_DATES, rng)):
        leaks |= dict.fromkeys(_changed(original.loc[:cut], _features(_scrambled(bars, cut, rng), recipe)), cut)
    return leaks


def _features(bars: pd.DataFrame, recipe: Recipe) -> pd.DataFrame:
    prices = adjust(bars)
    matrix = compute_features(prices, recipe)
    index = pd.MultiIndex.from_frame(prices[["date", "symbol"]].take(matrix.rows))
    return pd.DataFrame(matrix.values, index=index, columns=matrix.names).sort_index()


def _dates(features: pd.DataFrame) -> pd.Index:
    """Those that have a future."""
    return features.index.get_level_values("date").unique()[:-1]


def _spread(dates: pd.Index, count: int, rng: np.random.Generator) -> list[pd.Timestamp]:
    """One date from each of `count` stretches."""
    return [dates[rng.choice(stretch)] for stretch in np.array_split(np.arange(len(dates)), count) if len(stretch)]


def _scrambled(bars: pd.DataFrame, cut: pd.Timestamp, rng: np.random.Generator) -> pd.DataFrame:
    """The same past with a different future."""
    later = (bars["date"] > cut).to_numpy()
    factor = np.where(later, np.exp(rng.normal(0, 0.5, len(bars))), 1)
    return bars.assign(
        **{column: bars[column] * factor for column in (*PRICE_COLUMNS, "adj_close", "volume") if column in bars}
    )


def _changed(before: pd.DataFrame, after: pd.DataFrame, tolerance: float = 1e-6) -> list[str]:
    aligned = after.reindex(index=before.index, columns=before.columns).to_numpy()
    same = np.isclose(before.to_numpy(), aligned, rtol=tolerance, atol=tolerance * 1e-3, equal_nan=True)
    return before.columns[~same.all(axis=0)].tolist()
