"""A label that is a user's function of one symbol's bars, and the audit of when it says that each label ends."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from nextbar.data.market import MarketData
from nextbar.data.prices import fills_after
from nextbar.errors import InputError
from nextbar.features.feature import FeatureInputs
from nextbar.features.functions import users_view
from nextbar.features.moves import forward_moves
from nextbar.features.perturbations import other_futures
from nextbar.study import user_code
from nextbar.study.settings import Study

AUDITED_SYMBOLS, AUDITED_ENDS = 2, 10
_COLUMNS = ["label", "end", "weight"]
_CONTRACT = (
    "It gets one symbol's bars, indexed by date, and returns a frame on those dates with `label` (1, 0 or NaN) "
    "and, if you wish, `end` (the date of the last bar that decides it) and `weight`."
)


def from_function(
    name: str, function: Callable[..., Any], moves: pd.DataFrame, data: MarketData, study: Study
) -> pd.DataFrame:
    """`moves` with the function's label, end and weight. A label with an end of its own earns up to that close."""
    dated, prices = users_view(data).set_index("date"), data.prices
    label, weight, end = np.full(len(dated), np.nan), np.ones(len(dated)), moves["label_end"].to_numpy().copy()
    end_row = np.zeros(len(dated), np.intp)
    for span in FeatureInputs(data, None, {}).spans:
        bars = dated.iloc[span]
        given = _call(name, function, bars)
        if "end" in given:
            # A row that the function has no label for still needs a day on which that is settled.
            end[span] = given["end"].mask(given["end"].isna() & given["label"].isna(), end[span])
        _require_sense(name, given.assign(end=end[span]), bars)
        # An end between two bars is known at the later one, and one past the last bar is not known yet.
        positions = bars.index.searchsorted(end[span])
        end[span] = np.append(bars.index, np.datetime64("NaT"))[positions]
        end_row[span] = span.start + np.minimum(positions, len(bars) - 1)
        label[span], weight[span] = given["label"], given["weight"].fillna(1)
    known, to_own_end = ~np.isnat(end), prices["close"].to_numpy()[end_row] / fills_after(prices, 1).price
    return moves.assign(
        label=np.where(known, label, np.nan),
        label_end=end,
        forward_return=moves["forward_return"].where(moves["label_end"] == end, to_own_end - 1).where(known),
        weight=weight,
    )


def _call(name: str, function: Callable[..., Any], bars: pd.DataFrame) -> pd.DataFrame:
    try:
        with user_code.without_exit():
            result = function(bars.copy())
        given = result.to_frame("label") if isinstance(result, pd.Series) else result
        if not isinstance(given, pd.DataFrame):
            raise TypeError(f"it returned {result!r:.60}")
        if "label" not in given or not given.columns.isin(_COLUMNS).all():
            raise ValueError(f"its columns are {', '.join(map(str, given.columns))}")
        if not given.index.isin(bars.index).all():
            raise ValueError("its result is not indexed by the bars' dates")
        if "end" in given:
            if pd.api.types.is_numeric_dtype(given["end"].dropna()) and given["end"].notna().any():
                raise ValueError("its `end` holds numbers, not dates")
            given = given.assign(end=pd.to_datetime(given["end"]).astype("datetime64[ns]"))
        given = given.assign(weight=given.get("weight", 1.0)).astype({"label": float, "weight": float})
        return given.reindex(bars.index)
    except Exception as error:
        raise InputError(
            f"The label function {name} failed on {bars['symbol'].iloc[0]} ({type(error).__name__}: {error}). "
            + _CONTRACT
        ) from error


def _require_sense(name: str, given: pd.DataFrame, bars: pd.DataFrame) -> None:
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


def audit_label(name: str, function: Callable[..., Any], data: MarketData, study: Study) -> None:
    """Raise InputError if a label, its end or its weight changes when only the data after its stated end does."""
    rng = np.random.default_rng(study.seed)

    def labels(of: MarketData) -> pd.DataFrame:
        made = from_function(name, function, forward_moves(of, study.horizon), of, study)
        return made[["label", "label_end", "weight"]]

    for symbol in rng.permutation(data.bars["symbol"].unique().tolist())[:AUDITED_SYMBOLS]:
        one = data.only([symbol])
        original = labels(one).dropna()
        ends = original["label_end"].drop_duplicates()
        for cut in ends.sample(min(len(ends), AUDITED_ENDS), random_state=rng):
            ended = original[original["label_end"] <= cut]
            for other in other_futures(one, cut, rng):
                again = labels(other).loc[ended.index]
                same = (again == ended).assign(weight=np.isclose(again["weight"], ended["weight"]))
                if not same.all(axis=None):
                    row, column = same.all(axis=1).idxmin(), str(same.all().idxmin()).removeprefix("label_")
                    raise InputError(
                        f"Look-ahead in the label function {name}: for {symbol} on {one.bars['date'][row]:%F}, "
                        f"`{column}` changes with bars after its end, {ended['label_end'][row]:%F}. "
                        "Return as `end` the last bar that it depends on, and use no whole-sample statistic."
                    )
