"""Calls users' feature and label functions, and checks what they return."""

import re
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from nextbar.data.fills import fills_from
from nextbar.data.market import MarketData
from nextbar.errors import InputError
from nextbar.features.feature import Feature, FeatureInputs
from nextbar.study import user_code
from nextbar.study.settings import Study
from nextbar.study.timeline import SESSION, SESSION_CLOSE, without_zone
from nextbar.study.user_code import watching_files

_PANEL_MARK = "_nextbar_panel"
_ONE_SYMBOL = "It gets one symbol's bars, indexed by date, and returns a Series or frame of numbers on those dates."
_PANEL = "It gets all bars, indexed by date and symbol, and returns a Series or frame of numbers on that index."

_LABEL_COLUMNS = ["label", "end", "weight"]
_LABEL_CONTRACT = (
    "It gets one symbol's bars, indexed by date, and returns a frame on those dates with `label` (1, 0 or NaN) "
    "and, if you wish, `end` (the date of the last bar that decides it) and `weight`."
)


def panel_feature(function: Callable[[pd.DataFrame], Any]) -> Callable[[pd.DataFrame], Any]:
    """Mark a feature function to be called once with every symbol, instead of once for each symbol.

    Args:
        function: Takes the adjusted bars, indexed by date and symbol, with a `member` column that is True while a
            symbol is in the universe. Returns a Series, or a frame of several features, on that index.

    Returns:
        The marked function, to name among a study's features.

    Example:
        >>> @panel_feature
        ... def return_rank(bars):
        ...     return bars["close"].groupby("symbol").pct_change(21).groupby("date").rank(pct=True)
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
    """The frame that users' functions get: adjusted prices, and the users' own columns as known on each date."""
    frame = data.prices.filter(["date", "open", "high", "low", "close", "volume", "symbol", SESSION, SESSION_CLOSE])
    frame = data.timeline.zoned(frame)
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


def from_function(
    name: str, function: Callable[..., Any], moves: pd.DataFrame, data: MarketData, study: Study
) -> pd.DataFrame:
    """Add the function's label, end and weight to `moves`. Where it sets an end, the return runs to that close."""
    dated, prices = users_view(data).set_index("date"), data.prices
    label, weight, end = np.full(len(dated), np.nan), np.ones(len(dated)), moves["label_end"].to_numpy().copy()
    end_row = np.zeros(len(dated), np.intp)
    for span in FeatureInputs(data, None, {}).spans:
        bars = dated.iloc[span]
        given = _call_label(name, function, bars)
        given, bars = without_zone(given).tz_localize(None), bars.tz_localize(None)
        if "end" in given:
            # A row with no label and no end keeps the default end, so that it does not stay pending for ever.
            end[span] = given["end"].mask(given["end"].isna() & given["label"].isna(), end[span])
        _require_valid_labels(name, given.assign(end=end[span]), bars)
        # An end between two bars is known at the later one, and one past the last bar is not known yet.
        positions = bars.index.searchsorted(end[span])
        end[span] = np.append(bars.index, np.datetime64("NaT"))[positions]
        end_row[span] = span.start + np.minimum(positions, len(bars) - 1)
        label[span], weight[span] = given["label"], given["weight"].fillna(1)
    row, known = np.arange(len(dated)), ~np.isnat(end)
    entry = fills_from(prices, row + 1, prices["fill_at_open"].to_numpy(), row)
    leaving = fills_from(prices, end_row, np.zeros(len(row), bool), row)
    to_own_end = np.where(entry.row <= end_row, leaving.price / entry.price, np.nan)
    if getattr(function, "directional", False):
        # The function judges a position that was opened on the next bar, and there none could be.
        label[entry.row > row + 1] = np.nan
    if not data.timeline.overnight:
        label[end > prices[SESSION_CLOSE].to_numpy()] = np.nan
    return moves.assign(
        label=np.where(known, label, np.nan),
        label_end=end,
        forward_return=moves["forward_return"].where(moves["label_end"] == end, to_own_end - 1).where(known),
        weight=weight,
    )


def _call_label(name: str, function: Callable[..., Any], bars: pd.DataFrame) -> pd.DataFrame:
    try:
        with user_code.without_exit():
            result = function(bars.copy())
        given = result.to_frame("label") if isinstance(result, pd.Series) else result
        if not isinstance(given, pd.DataFrame):
            raise TypeError(f"it returned {result!r:.60}")
        if "label" not in given or not given.columns.isin(_LABEL_COLUMNS).all():
            raise ValueError(f"its columns are {', '.join(map(str, given.columns))}")
        if not given.index.isin(bars.index).all():
            raise ValueError("its result is not indexed by the bars' dates")
        if "end" in given:
            if pd.api.types.is_numeric_dtype(given["end"].dropna()) and given["end"].notna().any():
                raise ValueError("its `end` holds numbers, not dates")
            given = given.assign(end=pd.to_datetime(given["end"]).dt.as_unit("ns"))
        given = given.assign(weight=given.get("weight", 1.0)).astype({"label": float, "weight": float})
        return given.reindex(bars.index)
    except Exception as error:
        raise InputError(
            f"The label function {name} failed on {bars['symbol'].iloc[0]} ({type(error).__name__}: {error}). "
            + _LABEL_CONTRACT
        ) from error


def _require_valid_labels(name: str, given: pd.DataFrame, bars: pd.DataFrame) -> None:
    labelled = given.dropna(subset="label")
    usable = labelled["weight"].between(0, np.inf, "left")
    faults = {
        "the label {label:g}. Use 1 and 0, and NaN where there is none.": ~labelled["label"].isin([0, 1]),
        "the weight {weight:g}. A weight is a finite number, 0 or more.": ~usable,
        "a label that ends on {end:%F}, before it starts. Use a later bar's date.": labelled["end"] <= labelled.index,
    }
    for fault, rows in faults.items():
        if rows.any():
            day = rows.idxmax()
            where = f"{bars['symbol'].iloc[0]} on {day:%F}"
            raise InputError(f"The label function {name} gives {where} {fault.format(**labelled.loc[day])}")
