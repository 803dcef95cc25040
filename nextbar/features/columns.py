"""The user's own columns as features: one by one, as numbers or categories, or all at once with `column:*`."""

import zlib
from collections.abc import Iterable
from functools import partial

import numpy as np
import pandas as pd

from nextbar.data.files import column_key
from nextbar.data.market import MarketData
from nextbar.errors import InputError, counted, some
from nextbar.features.feature import Feature, FeatureInputs
from nextbar.study.settings import Study

EVERY_COLUMN = "*"
# A column whose rank correlation with the outcome passes this is the outcome under another name.
SAME_AS_OUTCOME = 0.8
_SAMPLED_ROWS, _FEWEST_ROWS = 20_000, 50


def column_feature(column: str) -> Feature:
    name = f"column:{column}"
    return Feature(name, "columns", partial(_numbers, column), numbers=(column,), setting=name)


def category_feature(column: str) -> Feature:
    name = f"category:{column}"
    return Feature(name, "columns", partial(_codes, column), categories=(column,), is_category=True, setting=name)


def _numbers(name: str, inputs: FeatureInputs) -> np.ndarray:
    column = inputs.data.find(name)
    values = inputs.data.values(column)
    if not pd.api.types.is_numeric_dtype(values):
        origin = column.table.origin if column.table else inputs.data.origin
        words = values[pd.to_numeric(values, errors="coerce").isna()].dropna()
        example = f", such as {words.iloc[0]!r:.40}" if len(words) else ""
        raise InputError(
            f"{origin}: the column {column.header} holds text{example}. "
            f"Correct those cells or leave them empty; or, if they are categories, write category:{name}."
        )
    return values.to_numpy(float)


def _codes(name: str, inputs: FeatureInputs) -> np.ndarray:
    """A number for each category: a hash of its text, so that new categories do not change the codes of old ones."""
    positions, categories = pd.factorize(inputs.data.column(name))
    # 24 bits: a float32 holds them exactly.
    return np.array([*(zlib.crc32(_spelling(one).encode()) >> 8 for one in categories), np.nan])[positions]


def _spelling(category: object) -> str:
    """One spelling of a category, whether it was read as text or a number: 010 and 10.0 are 10, and true is 1."""
    text = str(category).casefold()
    try:
        return f"{float({'true': '1', 'false': '0'}.get(text, text)):.15g}"
    except ValueError:
        return text


def refuse_outcomes(features: Iterable[Feature], study: Study) -> None:
    """Raise InputError if a feature names the study's column of returns or of labels."""
    named = {column_key(name) for feature in features for name in (*feature.numbers, *feature.categories)} - {""}
    if study.label_column and column_key(study.label_column) in named:
        raise InputError(f"The column {study.label_column} is the label, so it cannot be a feature. Leave it out.")
    if study.returns and column_key(study.returns.column) in named:
        raise InputError(
            f"The column {study.returns.column} holds the returns that are to be predicted, so it cannot be a feature. "
            "For the return up to each close, use the feature return_1."
        )


def copies_of_the_outcome(names: Iterable[str], data: MarketData, labels: pd.Series) -> list[str]:
    """Those of the numeric columns that are nearly the coming bar's return, or nearly the label."""
    rows = np.sort(np.random.default_rng(0).permutation(len(data.bars))[:_SAMPLED_ROWS])
    close, series = data.prices["close"], data.prices["series"]
    coming = (close.shift(-1) / close).where(series.shift(-1) == series)

    def is_copy(name: str) -> bool:
        values = data.column(name).take(rows)
        data.release_memory()
        pairs = (pd.DataFrame({"own": values, "outcome": outcome.take(rows)}) for outcome in (coming, labels))
        return any(abs(pair.corr("spearman", min_periods=_FEWEST_ROWS).iloc[0, 1]) > SAME_AS_OUTCOME for pair in pairs)

    return list(filter(is_copy, names))


def every_column(data: MarketData, labels: pd.Series) -> tuple[list[str], list[str]]:
    """The names of the columns that `column:*` stands for, and notes. `labels` are row for row with the bars."""
    delisting = data.find(str(data.delisting_return)) if np.ndim(data.delisting_returns) else None
    numeric = [
        column.name
        for column in data.columns
        if column != delisting and pd.api.types.is_numeric_dtype(data.values(column))
    ]
    copies = copies_of_the_outcome(numeric, data, labels)
    names = [name for name in numeric if name not in copies]
    notes = [f"`column:*` leaves out {some(copies)}, which hold the coming return or the label."] if copies else []
    if not names:
        raise InputError(
            " ".join([*notes, f"`column:*` finds no numeric column of your own in {data.origin}. Add one, or a table."])
        )
    return names, [f"`column:*` stands for {counted(len(names), 'column')}: {some(names, 10)}.", *notes]
