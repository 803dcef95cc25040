"""Features that are a column of the user's data, and features that set another feature against its peers."""

import zlib
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from nextbar.errors import InputError
from nextbar.features.feature import Feature, FeatureInputs


def column_feature(column: str) -> Feature:
    name = f"column:{column}"
    return Feature(name, "columns", partial(_numbers, column), numbers=(column,), setting=name)


def category_feature(column: str) -> Feature:
    name = f"category:{column}"
    return Feature(name, "columns", partial(_codes, column), categories=(column,), is_category=True, setting=name)


def among_peers(how: str, feature: Feature, within: str | None) -> Feature:
    """`feature`'s rank among its peers, their mean, or its value net of that mean.

    Its peers are the date's members, or those in the same category of the column `within`.
    """
    if feature.is_category:
        raise InputError(f"{feature.name} has no order to {how} by. To work within it, write {how}(COLUMN):FEATURE.")
    prefix = f"{how}({within}):" if within else f"{how}:"
    return replace(
        feature,
        name=prefix + feature.name,
        setting=prefix + feature.key,
        compute=partial(_compared, how, feature, within),
        across_symbols=True,
        categories=feature.categories + ((within,) if within else ()),
    )


def _compared(
    how: str, feature: Feature, within: str | None, inputs: FeatureInputs
) -> np.ndarray | dict[str, np.ndarray]:
    together = inputs.simultaneous

    def compare(values: np.ndarray) -> np.ndarray:
        if how == "rank":
            return inputs.when_known(together.rank_by_date(values, within))
        mean = together.mean_by_date(values, within)
        return inputs.when_known(mean if how == "mean" else values - mean)

    computed = feature.compute(together)
    if isinstance(computed, Mapping):
        return {suffix: compare(column) for suffix, column in computed.items()}
    return compare(computed)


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
    """A code comes from a category's own text, so categories that appear later leave the earlier codes alone."""
    positions, categories = pd.factorize(inputs.data.column(name))
    # 24 bits: a float32 holds them exactly.
    return np.array([*(zlib.crc32(_spelling(one).encode()) >> 8 for one in categories), np.nan])[positions]


def _spelling(category: object) -> str:
    """Alike whether its column was read as text or as numbers: 010, 10.0 and 10 are one, and so are true and 1."""
    text = str(category).casefold()
    try:
        return f"{float({'true': '1', 'false': '0'}.get(text, text)):.15g}"
    except ValueError:
        return text
