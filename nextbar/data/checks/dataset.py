"""The second gate: the features and labels that the models will see."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from nextbar.data.checks.panel import counted
from nextbar.data.checks.suite import Check, Measured, as_findings, validate

FEATURE_RANGE = Check("feature_range", "error", 1e9, "a feature's largest magnitude")
EMPTY_FEATURE = Check("empty_feature", "warning", 0, "1 for a feature with no value")
CONSTANT_FEATURE = Check("constant_feature", "warning", 0, "1 for a feature with one value")
DUPLICATE_KEY = Check("duplicate_key", "error", 0, "a symbol's rows that repeat a date")
BAD_LABEL = Check("bad_label", "error", 0, "a symbol's labels that are neither 0 nor 1")
SHORT_HISTORY = Check("too_little_history", "error", 0, "the labelled dates still needed")
ONE_CLASS = Check("one_class", "error", 0, "1 if every label is the same")
IMBALANCE = Check("imbalance", "warning", 0.8, "the larger class's share of the labels")


def check_dataset(
    features: np.ndarray, names: Sequence[str], keys: pd.DataFrame, *, min_dates: int, docs: Path | None = None
) -> pd.DataFrame:
    """Findings on `features` (rows x `names`) and their `keys` (date, symbol, label).

    Data Docs go to `docs / "dataset"`.
    """
    measurements = [*_features(features, names), *_keys(keys), *_labels(keys, min_dates)]
    return as_findings(validate("dataset", measurements, docs))


def _overall(check: Check, values: Sequence[float] | np.ndarray, message: Callable[[int], str]) -> Measured:
    cases = len(values)
    return Measured(
        check, np.full(cases, "", object), np.full(cases, "NaT", "datetime64[ns]"), np.asarray(values, float), message
    )


def _features(features: np.ndarray, names: Sequence[str]) -> list[Measured]:
    # These reductions pass over NaN without copying the matrix.
    lowest, highest = (extreme.reduce(features, axis=0, initial=np.nan) for extreme in (np.fmin, np.fmax))
    largest = np.fmax(np.abs(lowest), np.abs(highest))
    return [
        _overall(
            FEATURE_RANGE,
            largest,
            lambda at: (
                f"The feature {names[at]} reaches a magnitude of {largest[at]:g}, above the limit of "
                f"{FEATURE_RANGE.limit:g}. Look for a corrupt price or volume, or leave out the feature's group."
            ),
        ),
        _overall(
            EMPTY_FEATURE,
            np.isnan(largest) & (len(features) > 0),
            lambda at: f"The feature {names[at]} is missing on every row, so it adds nothing.",
        ),
        _overall(
            CONSTANT_FEATURE,
            (lowest == highest) & (len(features) > 1),
            lambda at: f"The feature {names[at]} is always {lowest[at]:g}, so it adds nothing.",
        ),
    ]


def _keys(keys: pd.DataFrame) -> list[Measured]:
    def by_symbol(check: Check, flagged: pd.Series, problem: str) -> Measured:
        found = keys[flagged].groupby("symbol", observed=True)["date"].agg(["min", "size"])
        counts = found["size"].to_numpy()
        return Measured(
            check,
            found.index.to_numpy(object),
            found["min"].to_numpy("datetime64[ns]"),
            counts,
            lambda at: f"{counted(counts[at], 'row')} with {problem}",
        )

    label = keys["label"]
    return [
        by_symbol(DUPLICATE_KEY, keys.duplicated(["symbol", "date"]), "a repeated date. Keep one bar a day."),
        by_symbol(BAD_LABEL, label.notna() & (label != 0) & (label != 1), "a label that is not 0, 1 or missing."),
    ]


def _labels(keys: pd.DataFrame, min_dates: int) -> list[Measured]:
    dates = keys["date"][keys["label"].notna()].nunique()
    ups, downs = int((keys["label"] == 1).sum()), int((keys["label"] == 0).sum())
    share = max(ups, downs) / (ups + downs) if ups + downs else np.nan
    commoner = "up" if ups > downs else "down"
    return [
        _overall(
            SHORT_HISTORY,
            [max(min_dates - dates, 0)],
            lambda _: (
                f"Too little history: {counted(dates, 'date')} with a label, and this study needs {min_dates:,}. "
                "Use a longer history (an earlier --start), fewer --folds, a shorter --horizon or less dead band."
            ),
        ),
        _overall(
            ONE_CLASS,
            [share == 1],
            lambda _: (
                f"Every label is {commoner}, so there is only one class to learn. "
                "Use a longer history, a shorter --horizon or a narrower dead band."
            ),
        ),
        _overall(
            IMBALANCE,
            [share if share < 1 else np.nan],
            lambda _: f"{share:.0%} of the labels are {commoner}, so accuracy will flatter. Go by the AUC.",
        ),
    ]
