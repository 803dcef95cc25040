"""The strategy `custom`: calls the user's function from scores to weights, once for each date that decides.

Each call gets new objects that end on its date, so the function cannot reach a later value through them.
"""

from collections.abc import Callable, Mapping
from functools import cached_property
from inspect import Parameter, signature
from typing import Any

import numpy as np
import pandas as pd

from nextbar.backtest.leverage import PastReturns
from nextbar.backtest.market import Market
from nextbar.errors import InputError, some
from nextbar.study.trading import Optimiser
from nextbar.study.user_code import watching_files, without_exit

RETURNS_DAYS = 252
INPUTS = ("date", "previous", "returns", "columns")  # what a function may ask for by name, after its scores
_RETURN_RULE = "Return a Series or a dict of weights by symbol, or an array in the order of the scores."


def optimised_weights(
    market: Market, scores: np.ndarray, due: np.ndarray, optimiser: Optimiser, notes: list[str]
) -> np.ndarray:
    """The function's weights on each `due` date that has scores, and 0 elsewhere."""
    inputs, asked = _Inputs(market), _asked_for(optimiser)
    weights, opened = np.zeros(scores.shape), set[str]()
    previous = np.zeros(scores.shape[1])
    for row in np.flatnonzero(due).tolist():
        if (scored := np.flatnonzero(~np.isnan(scores[row]))).size:
            symbols, day = market.grid.symbols[scored], market.grid.timeline.text(market.grid.dates[row])
            given = inputs.on(row, scored, previous, asked)
            try:
                with without_exit(), watching_files(opened):
                    returned = optimiser.function(pd.Series(scores[row, scored], symbols, name="score"), **given)
            except Exception as error:
                cause = f"{type(error).__name__}: {error}"
                raise InputError(f"The optimiser {optimiser.name} failed on {day} ({cause}). Correct it.") from error
            weights[row, scored] = _checked(returned, symbols, f"On {day}, the optimiser {optimiser.name} returned")
        previous = weights[row]
    if opened:
        notes.append(
            f"The optimiser {optimiser.name} read {some(sorted(opened))}, which may hold later dates than its own. "
            "Add that data to the study as a table, and take it from `columns`."
        )
    return weights


class _Inputs:
    """Builds the `INPUTS` of one date. Nothing is worked out unless the function asks for it."""

    def __init__(self, market: Market) -> None:
        self.market = market

    def on(self, row: int, scored: np.ndarray, previous: np.ndarray, asked: list[str]) -> dict[str, Any]:
        dates, symbols = self._dates, self.market.grid.symbols[scored]
        builders: dict[str, Callable[[], Any]] = {
            "date": lambda: dates[row],
            "previous": lambda: pd.Series(previous[scored], symbols, name="weight"),
            "returns": lambda: pd.DataFrame(
                self._past.up_to(row, scored), dates[self._past.rows(row)].copy(deep=True), symbols
            ),
            "columns": lambda: self._columns.take(self._bar_numbers[row, scored].astype(int)).set_axis(symbols),
        }
        return {name: builders[name]() for name in asked}

    @cached_property
    def _dates(self) -> pd.DatetimeIndex:
        grid = self.market.grid
        return grid.dates.tz_localize("UTC") if grid.timeline.is_intraday else grid.dates

    @cached_property
    def _past(self) -> PastReturns:
        return PastReturns(self.market.grid, RETURNS_DAYS)

    @cached_property
    def _columns(self) -> pd.DataFrame:
        data = self.market.data
        # A delisting return is earned after its bar's close.
        later = [data.find(data.delisting_return).name] if isinstance(data.delisting_return, str) else []
        known = {column.name: data.values(column) for column in data.columns if column.name not in later}
        return pd.DataFrame(known, index=data.bars.index)

    @cached_property
    def _bar_numbers(self) -> np.ndarray:
        return self.market.carried_forward(np.arange(len(self.market.data.bars)))


def _asked_for(optimiser: Optimiser) -> list[str]:
    """The `INPUTS` that the function names after its first parameter."""
    try:
        parameters = list(signature(optimiser.function).parameters.values())[1:]
    except ValueError:  # Some functions written in C have no signature.
        return []
    for one in parameters:
        is_required = one.default is Parameter.empty and one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)
        if is_required and one.name not in INPUTS:
            raise InputError(
                f"The optimiser {optimiser.name} takes {one.name!r}, which nextbar cannot give it. "
                f"After its scores, it may take any of: {', '.join(INPUTS)}."
            )
    return [one.name for one in parameters if one.name in INPUTS]


def _checked(returned: Any, symbols: pd.Index, subject: str) -> np.ndarray:
    """The returned weights in the order of `symbols`. A symbol that is left out has none."""
    by_symbol = isinstance(returned, pd.Series | Mapping)
    try:
        weights = pd.Series(returned, dtype=float) if by_symbol else pd.Series(np.asarray(returned, float), symbols)
    except (TypeError, ValueError):
        weights = None
    if weights is None or not (by_symbol or np.ndim(returned) == 1):
        raise InputError(f"{subject} a {type(returned).__name__} that is not one number a symbol. {_RETURN_RULE}")
    faults = {
        "a weight for what has no score": ~weights.index.isin(symbols) & (weights != 0),
        "more than one weight for": weights.index.duplicated(),
        "a weight that is NaN or infinite for": ~np.isfinite(weights),
    }
    for fault, where in faults.items():
        if where.any():
            raise InputError(f"{subject} {fault}: {some(weights.index[where])}. {_RETURN_RULE} Use 0 to hold none.")
    return weights.reindex(symbols, fill_value=0.0).to_numpy()
