"""The one path from adjusted bars to features, for training and for forecasts."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from nextbar.errors import InputError, unknown
from nextbar.features.catalogue import FEATURES
from nextbar.features.context import CONTEXT, across_symbols, closes_differ
from nextbar.features.windows import LogBars
from nextbar.study import user_code
from nextbar.study.settings import Study

GROUPS = (*dict.fromkeys(feature.group for feature in FEATURES.values()), "market")
PRICE_COLUMNS = ["open", "high", "low", "close"]
# Bars of a series that get no prediction, because its volatility is not yet known.
WARM_UP = 21


@dataclass(frozen=True)
class Recipe:
    """Which features to compute. A registered model stores this."""

    built_in: tuple[str, ...]
    custom: tuple[str, ...] = ()
    lag_context: bool = False


@dataclass(frozen=True)
class FeatureMatrix:
    """float32 values, in order of date and then symbol, so that a span of dates is a slice."""

    values: np.ndarray
    names: tuple[str, ...]
    rows: np.ndarray  # the position of each row in the bars


def check_feature_settings(study: Study) -> None:
    for name in study.features:
        if user_code.is_import_path(name):
            user_code.load(name)
        elif name not in ("all", *GROUPS):
            raise InputError(unknown("feature group", name, ("all", *GROUPS)) + " Or name a function as file.py:name.")


def choose_recipe(bars: pd.DataFrame, study: Study, timezones: Mapping[str, str]) -> tuple[Recipe, list[str]]:
    """The study's features that these bars can support, and notes on the rest."""
    groups = GROUPS if "all" in study.features else [group for group in GROUPS if group in study.features]
    present = {column for column in ("open", "high", "low", "volume") if column in bars and (bars[column] > 0).any()}
    names = [name for name, one in FEATURES.items() if one.group in groups and present.issuperset(one.needs)]
    in_panel = "market" in groups and bars["symbol"].nunique() > 1
    used = {FEATURES[name].group for name in names} | ({"market"} if in_panel else set())
    notes = []
    if left_out := [group for group in groups if group not in used and (group != "market" or group in study.features)]:
        notes.append(f"Feature groups left out, as these bars cannot support them: {', '.join(left_out)}.")
    lagged = in_panel and (closes_differ(bars, timezones) if study.lag_context is None else study.lag_context)
    if lagged and study.lag_context is None:
        notes.append("The symbols seem to close at different hours, so cross-symbol features lag one bar.")
    custom = tuple(name for name in study.features if user_code.is_import_path(name))
    if not (used or custom):
        raise InputError(f"{notes[0]} No feature is left. Add the group `returns`, which needs only closes.")
    return Recipe((*names, *(CONTEXT if in_panel else ())), custom, lagged), notes


def compute_features(prices: pd.DataFrame, recipe: Recipe) -> FeatureMatrix:
    """Features of the bars that `prices.adjust` returned."""
    edges = np.append(np.flatnonzero(np.diff(prices["series"].to_numpy(), prepend=-1)), len(prices))
    spans = [slice(start, stop) for start, stop in pairwise(edges) if stop - start > WARM_UP]
    kept = np.concatenate([np.arange(0), *(np.arange(span.start + WARM_UP, span.stop) for span in spans)])
    rows = kept[np.argsort(prices["date"].to_numpy()[kept], kind="stable")]
    destination = np.empty(len(prices), dtype=np.intp)
    destination[rows] = np.arange(len(rows))

    custom = {name: column for path in recipe.custom for name, column in _custom_columns(path, prices, spans)}
    names = (*recipe.built_in, *custom)
    values = np.empty((len(rows), len(names)), dtype=np.float32)
    own = {index: name for index, name in enumerate(recipe.built_in) if name in FEATURES}
    inputs = {CONTEXT[name][1]: np.full(len(prices), np.nan) for name in recipe.built_in if name in CONTEXT}
    columns = [prices[column].to_numpy() for column in (*PRICE_COLUMNS, "volume")]

    with np.errstate(all="ignore"):
        for span in spans:
            opens, high, low, close, volume = (column[span] for column in columns)
            history = LogBars(np.log(opens), np.log(high), np.log(low), np.log(close), volume)
            block = np.empty((len(names), len(close)), dtype=np.float32)
            for index, name in own.items():
                block[index] = FEATURES[name].compute(history)
            values[destination[span][WARM_UP:]] = block.T[WARM_UP:]
            for name, column in inputs.items():
                # Not during the warm-up: whether a series outlives it is not known at the time.
                column[span][WARM_UP:] = FEATURES[name].compute(history)[WARM_UP:]
    for index, name in enumerate(names):
        if name in CONTEXT:
            statistic, source = CONTEXT[name]
            values[:, index] = across_symbols(statistic, inputs[source], prices, lagged=recipe.lag_context)[rows]
        elif name in custom:
            values[:, index] = custom[name][rows]
    return FeatureMatrix(values, names, rows)


def _custom_columns(path: str, prices: pd.DataFrame, spans: list[slice]) -> Iterator[tuple[str, np.ndarray]]:
    function, title = user_code.load(path), user_code.short_name(path)
    dated = prices.set_index("date")[[*PRICE_COLUMNS, "volume", "symbol"]]
    columns: dict[str, np.ndarray] = {}
    for span in spans:
        bars = dated.iloc[span]
        try:
            result = function(bars.copy())
            table = _as_table(result, bars.index)
        except Exception as error:
            raise InputError(
                f"The feature function {title} failed on {bars['symbol'].iloc[0]} ({type(error).__name__}: {error}). "
                "It gets one symbol's bars, indexed by date, and returns a Series or frame of numbers on those dates."
            ) from error
        for column, numbers in table.items():
            name = f"{title}.{column}" if np.ndim(result) == 2 else title
            if name not in columns:
                columns[name] = np.full(len(prices), np.nan, dtype=np.float32)
            columns[name][span] = numbers
    return iter(columns.items())


def _as_table(result: Any, dates: pd.Index) -> pd.DataFrame:
    if isinstance(result, pd.Series | pd.DataFrame):
        if not result.index.isin(dates).all():
            raise ValueError("its result is not indexed by the bars' dates")
        return pd.DataFrame(result).reindex(dates).astype(float)
    if np.ndim(result) == 0:
        raise TypeError(f"it returned {result!r}")
    return pd.DataFrame(result, index=dates).astype(float)
