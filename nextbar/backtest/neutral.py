"""What the setting `neutral` names, and how scores and weights are made neutral to numbers such as size.

`neutral` is `beta`, a column of categories, `styles`, or one numeric column, style or feature.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from nextbar.backtest.market import Market
from nextbar.errors import InputError, some
from nextbar.features.audit import audit_features
from nextbar.features.feature_set import FeatureSet, column_feature
from nextbar.features.style_regression import centred, date_blocks, regressors, residuals
from nextbar.features.styles import StyleValues, compute_styles, styles_named
from nextbar.study import user_code
from nextbar.study.parsing import keyword
from nextbar.study.trading import BETA, BacktestSettings, names_the_styles

MOST_CATEGORIES = 500
_CAP_ROUNDS = 10


@dataclass(frozen=True, eq=False)
class Neutral:
    """At most one of `column` and `styles` is set. Neither is for `beta`, or without the setting."""

    column: str | None = None  # of categories
    styles: StyleValues | None = None
    notes: tuple[str, ...] = ()

    @property
    def names(self) -> str:
        return some((term.name for term in self.styles.terms), 10) if self.styles else ""


# A sweep asks for the same setting once a trial, and styles are slow to compute.
_resolved: WeakKeyDictionary[Market, dict[str, Neutral]] = WeakKeyDictionary()


def neutral_to(market: Market, settings: BacktestSettings) -> Neutral:
    if settings.neutral is None or settings.neutral == BETA:
        return Neutral()
    known = _resolved.setdefault(market, {})
    if settings.neutral not in known:
        known[settings.neutral] = _resolve(market, settings.neutral)
    return known[settings.neutral]


def _resolve(market: Market, name: str) -> Neutral:
    """A column of the data comes before a style or a feature of the same name."""
    data, prefix = market.data, user_code.COLUMN_PREFIX.match(name)
    if any(column.header == name for column in data.columns):
        return _of_column(market, name)
    if names_the_styles(name):
        return _of_styles(market, market.styles, name)
    if prefix and prefix["kind"].lower() == "category":
        return Neutral(name[prefix.end() :].strip())
    no_column = ""
    if not prefix and not user_code.PEERS_PREFIX.match(name):
        try:
            data.find(name)
        except InputError as error:
            no_column = f"{error} "
        else:
            return _of_column(market, name)
    try:
        # Commands run in other folders than the user's, and a study's `styles` know where their files are.
        if ".py:" in name:
            raise InputError("To use your own function, list it in the study's `styles`, and give its name there.")
        features = styles_named([keyword(name)], data.timeline, market.styles.features)
    except InputError as error:
        raise InputError(f"neutral={name} cannot be used. {no_column}{error}") from None
    return _of_styles(market, replace(market.styles, features=features), name)


def _of_column(market: Market, name: str) -> Neutral:
    """Text is categories. So are numbers that several symbols share, such as the codes of sectors."""
    values = market.data.column(name)
    if not pd.api.types.is_numeric_dtype(values) or pd.api.types.is_bool_dtype(values) or values.isna().all():
        return Neutral(name)
    by_symbol = values.groupby(market.data.bars["symbol"], observed=True).first().dropna()
    are_codes = (values.dropna() % 1 == 0).all() or values.nunique() < len(by_symbol)
    if are_codes and values.nunique() <= MOST_CATEGORIES and by_symbol.duplicated().any():
        note = f"neutral={name} takes each of its numbers as a category. If they are amounts, write column:{name}."
        return Neutral(name, notes=(note,))
    return _of_styles(market, replace(market.styles, features=(column_feature(name),)), name)


def _of_styles(market: Market, styles: FeatureSet, name: str) -> Neutral:
    if functions := tuple(style for style in styles.features if style.function):
        audit_features(market.data, replace(styles, features=functions), seed=0)
    values = market.style_values if styles is market.styles else compute_styles(styles, market.data, with_sectors=False)
    named = slice(values.named)
    values = replace(values, terms=values.terms[named], columns=values.columns[named], has_sectors=False)
    if not values.terms:
        why = f"it names nothing but {values.left_out}" if values.left_out else "the study has no styles"
        raise InputError(f"neutral={name} cannot be used: {why}. Name another, or set neutral to none.")
    notes = (f"The book is not neutral to {values.left_out}.",) if values.left_out else ()
    return Neutral(styles=values, notes=notes)


def symbols_needed(styles: StyleValues) -> int:
    """With fewer, the only neutral book is an empty one. Besides the regressors, longs must equal shorts."""
    return sum(term.regressors + (not term.categories) for term in styles.terms) + 2


def _columns(market: Market, styles: StyleValues, present: np.ndarray) -> Iterator[tuple[slice, list[np.ndarray]]]:
    """For each block of dates, the attribution's regressors and each numeric style's own values."""
    rows = market.style_rows(styles)
    for block in date_blocks(len(present), present.shape[1], (*styles.terms, *styles.terms)):
        if (here := present[block]).any():
            grids = styles.at(rows[block])
            columns = regressors(styles.terms, grids, here)
            for term, grid in zip(styles.terms, grids, strict=True):
                if not term.categories:
                    values = centred(np.where(np.isinf(grid), np.nan, grid), here)
                    columns.append(values / np.maximum(np.abs(values).max(axis=1, keepdims=True), 1e-300))
            yield block, columns


def without_styles(market: Market, styles: StyleValues, values: np.ndarray, present: np.ndarray) -> np.ndarray:
    """The residuals of each date's regression of `values` on the styles, over the `present` cells. Others are 0."""
    left = np.zeros(values.shape)
    for block, columns in _columns(market, styles, present):
        left[block] = residuals(columns, centred(values[block], present[block]))
    return left.round(12)


def capped_without_styles(
    market: Market, styles: StyleValues, weights: np.ndarray, present: np.ndarray, cap: float
) -> np.ndarray:
    """Cap neutral weights and keep them neutral: clip and regress in turn, then shrink a book that is still over."""
    capped = np.zeros(weights.shape)
    for block, columns in _columns(market, styles, present):
        own = weights[block]
        for _ in range(_CAP_ROUNDS):
            own = residuals(columns, centred(np.clip(own, -cap, cap), present[block]))
        capped[block] = own * cap / np.maximum(np.abs(own).max(axis=1, keepdims=True), cap)
    return capped
