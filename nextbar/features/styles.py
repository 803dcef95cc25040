"""Styles: traits of a symbol that are known to move returns, such as its size. Results are attributed to them.

A study's `styles` are the five defined here, or any features. No model sees them, so they change no prediction.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from nextbar.data import spill
from nextbar.data.files import column_key
from nextbar.data.market import MarketData
from nextbar.data.prices import value_traded
from nextbar.errors import InputError, some
from nextbar.features.catalogue import catalogue
from nextbar.features.columns import category_feature
from nextbar.features.cross_section import SPANS
from nextbar.features.feature import Feature, FeatureInputs
from nextbar.features.feature_set import FeatureSet, NamedFeatures
from nextbar.features.ranking import date_starts
from nextbar.features.style_regression import REST, Term
from nextbar.features.windows import moving
from nextbar.study.parsing import keyword
from nextbar.study.settings import DEFAULT_STYLES, Study
from nextbar.study.timeline import Timeline

SIZE, SECTORS, MARKET = "size", "sectors", "market"
SIZE_DAYS = 63
# Each style and each category adds a column to a regression on every date.
MOST_STYLES, MOST_CATEGORIES = 30, 80


def median_value_traded(days: int, inputs: FeatureInputs) -> np.ndarray:
    """The median of close × volume over about `days` trading days. NaN until a symbol has reported any volume."""
    window = inputs.data.timeline.bars(days)

    def median(volume: np.ndarray, value: np.ndarray) -> np.ndarray:
        usual = moving("median", value, window, least=1)
        return np.where(np.logical_or.accumulate(volume > 0), usual, np.nan)

    return inputs.by_span(median, inputs.data.prices["volume"].to_numpy(), value_traded(inputs.data.bars))


def _built_in(timeline: Timeline) -> dict[str, Feature]:
    features, usual = catalogue(timeline), SPANS[timeline.windows].usual
    earlier_years = features["earlier_years"]
    styles = [
        Feature(SIZE, "styles", _size, ("volume",), timeline.bars(SIZE_DAYS)),
        features["beta"],
        replace(features[f"volatility_{usual}"], name="volatility"),
        features["momentum"],
        replace(earlier_years, name="long_reversal", compute=partial(_negated, "earlier_years")),
    ]
    return {style.name: style for style in styles}


def _size(inputs: FeatureInputs) -> np.ndarray:
    return np.log1p(median_value_traded(SIZE_DAYS, inputs))


def _negated(feature: str, inputs: FeatureInputs) -> np.ndarray:
    return -inputs.feature(feature)


def styles_named(
    settings: Iterable[str],
    timeline: Timeline,
    features: Iterable[Feature] = (),
    sources: Mapping[str, bytes] | None = None,
) -> tuple[Feature, ...]:
    """Each setting is a built-in style, the name of one of `features`, or anything that a study's `features` takes."""
    known = {keyword(feature.name): feature for feature in features} | _built_in(timeline)
    found: list[Feature] = []
    for name in settings:
        try:
            found += [known[name]] if name in known else FeatureSet.of([name], timeline, sources=sources).features
        except InputError as error:
            raise InputError(f"A style is one of {', '.join(DEFAULT_STYLES)}, or a feature. {error}") from None
    if len(found) > MOST_STYLES:
        raise InputError(f"That names {len(found):,} features as styles, and the limit is {MOST_STYLES}. Name fewer.")
    return tuple(found)


def styles_of(
    study: Study,
    features: Iterable[Feature] = (),
    named: NamedFeatures | None = None,
    sources: Mapping[str, bytes] | None = None,
    timeline: Timeline | None = None,
) -> FeatureSet:
    """The study's styles and then a notebook's `named` ones, for bars of `timeline` or else of the study's length."""
    timeline, features = timeline or study.timeline, tuple(features)
    styles = styles_named(study.styles, timeline, features, sources)
    for name, given in (named or {}).items():
        if isinstance(given, str) and len(found := styles_named([given], timeline, features, sources)) == 1:
            styles += (replace(found[0], name=name),)
        else:
            styles += FeatureSet.of((), timeline, named={name: given}, sources=sources).features
    for name in {style.name for style in styles} & {MARKET, SECTORS, REST}:
        raise InputError(f"A style cannot be named {name}, which is another row of the attribution. Rename it.")
    return FeatureSet(tuple({style.name: style for style in styles}.values()), study.lag_context, study.styles)


@dataclass(frozen=True, eq=False)
class StyleValues:
    """The styles that the data can give, and its sectors. Rows are in order of date and then symbol."""

    terms: tuple[Term, ...]
    columns: tuple[np.ndarray, ...]  # one for each term. A category is numbered from 0, and NaN where it is missing
    rows: np.ndarray  # the position of each row in the bars
    left_out: str  # the styles that the data cannot give, each with the reason
    has_sectors: bool = False  # whether the last term is a column of sectors, which the study did not name as a style

    @property
    def named(self) -> int:
        """How many of the first terms are the study's styles."""
        return len(self.terms) - self.has_sectors

    @property
    def notes(self) -> tuple[str, ...]:
        return (f"Styles left out of the attribution: {self.left_out}.",) if self.left_out else ()

    def at(self, places: np.ndarray) -> list[np.ndarray]:
        """Each term's values at these places in `rows`, in the same shape. NaN where a place is -1."""
        return [np.where(places >= 0, column[places], np.nan).astype(float) for column in self.columns]


def compute_styles(styles: FeatureSet, data: MarketData, *, with_sectors: bool = True) -> StyleValues:
    """Each style's value for every bar that can get a prediction. A style that ranks no symbols is left out."""
    sectors = _sectors(styles, data) if with_sectors else ()
    if not (styles.features or sectors):
        return StyleValues((), (), np.empty(0, int), "")
    matrix = replace(styles, features=(*styles.features, *sectors)).compute(data)
    first_rows = date_starts(data.prices["date"].to_numpy()[matrix.rows])
    terms, columns, left_out = [], [], {}
    for name, feature, values in zip(matrix.names, matrix.sources, spill.columns_of(matrix.values), strict=True):
        categories = 0
        if feature.is_category:
            codes, names = pd.factorize(values)
            values, categories = spill.spilled(np.where(codes < 0, np.nan, codes).astype(np.float32)), len(names)
        if categories > MOST_CATEGORIES:
            left_out[name] = f"it has {categories:,} categories, and the limit is {MOST_CATEGORIES}"
        elif not (np.fmax.reduceat(values, first_rows) > np.fmin.reduceat(values, first_rows)).any():
            left_out[name] = _why_no_ranking(feature, values, data)
        else:
            terms.append(Term(name, powers=3 if name == SIZE else 1, categories=categories))
            columns.append(values)
    reasons = some((f"{name} ({why})" for name, why in left_out.items()), 10)
    has_sectors = bool(sectors) and SECTORS not in left_out
    return StyleValues(tuple(terms), tuple(columns), matrix.rows, reasons, has_sectors)


def _sectors(styles: FeatureSet, data: MarketData) -> tuple[Feature, ...]:
    """The first column whose name ends in sector, or else in industry. None if a style already reads it."""
    taken = [data.find(name) for style in styles.features if style.is_category for name in style.categories]
    for word in ("sector", "industry"):
        for column in data.columns:
            if column_key(column.header).removesuffix("name").removesuffix("code").endswith(word):
                return () if column in taken else (replace(category_feature(column.name), name=SECTORS),)
    return ()


def _why_no_ranking(feature: Feature, values: np.ndarray, data: MarketData) -> str:
    if not np.isnan(values).all():
        return "it is the same for all symbols"
    if lacking := [field for field in feature.needs if not (data.prices[field] > 0).any()]:
        return f"the bars have no {lacking[0]}"
    return "the history is too short" if feature.lookback else "it has no values"
