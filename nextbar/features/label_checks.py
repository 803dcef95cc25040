"""Whether a label makes sense on this data."""

import numpy as np
import pandas as pd

from nextbar.data.market import MarketData
from nextbar.errors import InputError
from nextbar.features.label_functions import audit_label
from nextbar.features.labels import Label

FEWEST_SYMBOLS, FEW_SYMBOLS = 5, 30
RARE = 0.01


def check_label(label: Label, keys: pd.DataFrame, data: MarketData) -> list[str]:
    """Raise InputError for a label that cannot serve. Return notes on one that can. `keys` are the dataset's."""
    ended = keys[keys["label_end"].notna()]
    if not len(ended):
        return []
    if label.function:
        audit_label(label.name, label.function, data, label.study)
        return _within_the_horizon(label, ended)
    if label.question == "selection":
        return _enough_symbols(label, ended)
    if label.name == "triple_barrier":
        return _barriers_in_reach(label.study.barrier, ended)
    if label.name == "large_move":
        _require_some_large_moves(ended)
    return []


def _within_the_horizon(label: Label, keys: pd.DataFrame) -> list[str]:
    dates = np.unique(keys[["date", "label_end"]].to_numpy())
    usual = int(np.quantile(dates.searchsorted(keys["label_end"]) - dates.searchsorted(keys["date"]), 0.9))
    if usual <= label.study.horizon + 1:
        return []
    return [
        f"Labels from {label.name} often last {usual} bars, and the horizon is {label.study.horizon}. "
        f"Set `horizon: {usual}`, since the AUC's interval, the live record and backtests go by it."
    ]


def _enough_symbols(label: Label, keys: pd.DataFrame) -> list[str]:
    usual, study = int(keys.groupby("date").size().median()), label.study
    # Plain beats_median has always served two symbols.
    what = "top_vs_bottom" if label.name == "top_vs_bottom" else study.preset and f"The preset {study.preset}"
    if what and usual < FEWEST_SYMBOLS:
        raise InputError(
            f"{what} ranks symbols against each other, and a usual date has only {usual}. It needs {FEWEST_SYMBOLS} "
            f"symbols, and works best with {FEW_SYMBOLS} or more. Add symbols, or time these with the label direction."
        )
    if usual >= FEW_SYMBOLS:
        return []
    return [f"A usual date has only {usual} symbols to choose among, so only a large edge can show."]


def _barriers_in_reach(barrier: float, keys: pd.DataFrame) -> list[str]:
    touched = keys["exit_date"].notna().mean()
    if not RARE <= touched <= 1 - RARE:
        fault, remedy = ("never", "Lower") if touched < RARE else ("always", "Raise")
        raise InputError(
            f"Barriers at {barrier:g} volatilities are nearly {fault} touched: {touched:.1%} of positions reach one. "
            f"{remedy} `barrier`; near 1, about half do."
        )
    both = (keys["exit_price"] < keys["short_exit_price"]).mean()
    return [
        f"{touched:.0%} of positions reach a barrier before their time is up. {both:.1%} touch both in one bar: "
        "those have no label, and a backtest takes them as lost."
    ]


def _require_some_large_moves(keys: pd.DataFrame) -> None:
    if not RARE <= (large := keys["label"].mean()) <= 1 - RARE:
        suggested = np.nanquantile(keys["forward_return"].abs(), 0.75)
        raise InputError(
            f"{large:.1%} of the moves count as large, so there is little to tell apart. "
            f"Set `large_move`, as a fraction: at {suggested:.2g}, a quarter would."
        )
