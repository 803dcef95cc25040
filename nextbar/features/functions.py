"""Features that are a user's function, of one symbol's bars or of the whole panel."""

import re
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from nextbar.data.market import MarketData
from nextbar.errors import InputError
from nextbar.features.feature import Feature, FeatureInputs
from nextbar.study import user_code
from nextbar.study.user_code import watching_files

_PANEL_MARK = "_nextbar_panel"
_ONE_SYMBOL = "It gets one symbol's bars, indexed by date, and returns a Series or frame of numbers on those dates."
_PANEL = "It gets all bars, indexed by date and symbol, and returns a Series or frame of numbers on that index."


def panel_feature(function: Callable[[pd.DataFrame], Any]) -> Callable[[pd.DataFrame], Any]:
    """Mark a feature function as wanting every symbol at once.

    It is then called once, with the bars indexed by date and symbol and a `member` column, and returns a Series or
    a frame on that index.
    """
    marked = partial(function)
    setattr(marked, _PANEL_MARK, True)
    return marked


def function_feature(name: str, function: Callable[..., Any], code: user_code.UserCode | None = None) -> Feature:
    whole_panel = getattr(function, _PANEL_MARK, False)
    return Feature(
        name,
        name,
        partial(_of_the_panel if whole_panel else _of_each_symbol, name, function),
        across_symbols=whole_panel,
        function=function,
        code=code,
        setting=code.path if code else "",
    )


def wants_panel(feature: Feature) -> bool:
    return getattr(feature.function, _PANEL_MARK, False)


def users_view(data: MarketData) -> pd.DataFrame:
    """What users' functions see, row for row: adjusted prices, then their own columns as they were known."""
    frame = data.prices[["date", "open", "high", "low", "close", "volume", "symbol"]]
    spellings = [(column, {column.header, _snake_case(column.header)}) for column in data.columns]
    claims = Counter(name for _, names in spellings for name in names)
    added: dict[str, pd.Series] = {}
    for column, names in spellings:
        if table := column.table:
            names = {name for name in names if claims[name] == 1} | {column.name, _snake_case(column.name)}
            if len(table.columns) == 1 or column.header.lower() == "close":
                names.add(table.name)
        added |= dict.fromkeys(sorted(names.difference(frame.columns, added)), data.values(column))
    return pd.concat([frame, pd.DataFrame(added)], axis=1) if added else frame


def _snake_case(header: str) -> str:
    return re.sub(r"[^\w.]+", "_", header.strip().lower()).strip("_")


def _of_each_symbol(name: str, function: Callable[..., Any], inputs: FeatureInputs) -> dict[str, np.ndarray]:
    dated = users_view(inputs.data).set_index("date")
    columns: dict[str, np.ndarray] = {}
    for span in inputs.spans:
        bars = dated.iloc[span]
        failure = f"The feature function {name} failed on {bars['symbol'].iloc[0]}"
        for suffix, values in _call(name, function, bars, inputs, failure, _ONE_SYMBOL).items():
            if suffix not in columns:
                columns[suffix] = np.full(len(dated), np.nan, dtype=np.float32)
            columns[suffix][span] = values
    return columns


def _of_the_panel(name: str, function: Callable[..., Any], inputs: FeatureInputs) -> dict[str, np.ndarray]:
    order = np.argsort(inputs.day, kind="stable")
    panel = users_view(inputs.data).assign(member=inputs.data.members).take(order).set_index(["date", "symbol"])
    results = _call(name, function, panel, inputs, f"The feature function {name} failed", _PANEL)
    restore = np.argsort(order)
    return {suffix: inputs.when_known(values[restore]) for suffix, values in results.items()}


def _call(
    name: str, function: Callable[..., Any], bars: pd.DataFrame, inputs: FeatureInputs, failure: str, remedy: str
) -> dict[str, np.ndarray]:
    """The function's columns by suffix, row for row with `bars`."""
    try:
        with user_code.without_exit(), watching_files(inputs.files_read.setdefault(name, set())):
            result = function(bars.copy())
        table = _as_table(result, bars.index)
    except Exception as error:
        has = f" Its columns are {', '.join(bars.columns)}." if isinstance(error, KeyError | AttributeError) else ""
        raise InputError(f"{failure} ({type(error).__name__}: {error}). {remedy}{has}") from error
    return {f".{column}" if np.ndim(result) == 2 else "": values.to_numpy() for column, values in table.items()}


def _as_table(result: Any, index: pd.Index) -> pd.DataFrame:
    if isinstance(result, pd.Series | pd.DataFrame):
        if result.index.equals(index):
            return pd.DataFrame(result).astype(float)
        if result.index.nlevels != index.nlevels or not result.index.isin(index).all():
            raise ValueError("its result is not indexed by the bars' dates")
        return pd.DataFrame(result).reindex(index).astype(float)
    if np.ndim(result) == 0:
        raise TypeError(f"it returned {result!r}")
    return pd.DataFrame(result, index=index).astype(float)
