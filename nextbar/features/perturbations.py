"""The same past with other futures, for the look-ahead audit."""

from dataclasses import replace

import numpy as np
import pandas as pd

from nextbar.data.market import MarketData

_SPREAD = 0.5  # of the logarithms of the factors: far beyond any real move


def other_futures(data: MarketData, cut: pd.Timestamp, rng: np.random.Generator) -> list[MarketData]:
    """Two versions of `data` in which every input after `cut` is rewritten.

    They mirror each other, so a function that reads only the sign of a later move differs in at least one.
    """
    seed = rng.integers(2**32)
    return [_rewritten(data, cut, np.random.default_rng(seed), direction) for direction in (1, -1)]


def _rewritten(data: MarketData, cut: pd.Timestamp, rng: np.random.Generator, direction: int) -> MarketData:
    bars, later = data.bars, (data.bars["date"] > cut).to_numpy()

    def factor() -> np.ndarray:
        return np.where(later, np.exp(direction * rng.normal(0, _SPREAD, len(bars))), 1)

    # Each price has its own factor: one for the whole bar would leave ratios such as close over open as they were.
    changed = {name: bars[name] * factor() for name in ("open", "close", "volume") if name in bars}
    if "adj_close" in bars:
        changed["adj_close"] = bars["adj_close"] * (changed["close"] / bars["close"]) * factor() ** 0.1
    body = (changed["close"], changed.get("open", changed["close"]))
    for name, edge, outwards in (("high", np.fmax(*body), 1), ("low", np.fmin(*body), -1)):
        if name in bars:
            changed[name] = bars[name].mask(later, edge * np.exp(outwards * np.abs(np.log(factor()))))
    changed |= {
        column.header: _scrambled(bars[column.header], later, rng, direction)
        for column in data.columns
        if not column.table
    }

    tables = []
    for table in data.tables:
        rows = table.rows
        if table.dated_by:
            after = (rows[table.dated_by] > cut).to_numpy()
            rows = rows.assign(**{name: _scrambled(rows[name], after, rng, direction) for name in table.columns})
        tables.append(replace(table, rows=rows))
    universe = data.universe and data.universe.as_of(cut)
    return replace(data, bars=bars.assign(**changed), tables=tuple(tables), universe=universe)


def _scrambled(values: pd.Series, later: np.ndarray, rng: np.random.Generator, direction: int) -> pd.Series:
    if not pd.api.types.is_numeric_dtype(values):
        return values.mask(later, values.to_numpy()[rng.permutation(len(values))])
    size = np.nan_to_num(values.abs().mean()) or 1.0
    return values.mask(later, values.fillna(0) + direction * rng.normal(0, 10 * size, len(values)))
