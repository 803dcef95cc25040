"""A table stored as its differences from an earlier one, exactly.

A dividend or split rescales a symbol's whole history. So each changed column of a symbol is stored as one factor, and
what that leaves unexplained, counted in the last digit that the vendor gives. Those counts are tiny and compress well.
"""

import io
from collections.abc import Mapping

import numpy as np
import pandas as pd
from pandas.api.types import is_datetime64_any_dtype

from nextbar.data import spill

Delta = Mapping[str, np.ndarray]

# A grid turns prices into whole numbers. Grids 0 to 8 are that many decimal places.
_SINGLE, _DOUBLE = -1, -2
_GRIDS = (0, 2, 3, 4, _SINGLE, 5, 6, 7, 8, _DOUBLE)
_MISSING = np.iinfo(np.int64).min + 1


@np.errstate(all="ignore")
def difference(base: pd.DataFrame, table: pd.DataFrame) -> Delta:
    """What `rebuild` needs to turn `base` into `table`. Both must have the same columns, of the same types."""
    source = _sources(base, table)
    is_kept = source >= 0
    starts = np.flatnonzero((np.diff(source, prepend=-3) != is_kept) | (np.diff(is_kept, prepend=~is_kept[:1])))
    groups = _rows_by_symbol(table.get("symbol"), is_kept)
    changes, factors, residuals = [], [], [np.empty(0, np.int64)]
    for number, name in enumerate(_numbers(table) if is_kept.any() else ()):
        spill.release()
        old, new = base[name].to_numpy().take(source, mode="clip"), table[name].to_numpy()
        differs = (old != new) & ~(np.isnan(old) & np.isnan(new)) & is_kept
        for group, rows in enumerate(groups if differs.any() else ()):
            if differs[rows].any():
                grid, factor = _grid_of(new[rows]), _factor(old[rows], new[rows])
                changes.append((number, group, grid))
                factors.append(factor)
                residuals.append(_to_grid(new[rows], grid) - _to_grid(old[rows] * factor, grid))
    added = table[~is_kept].to_parquet(index=False, compression=None, store_schema=False, write_statistics=False)
    return {
        # Stretches of rows: where each starts in the base, or -1 for new rows, and how long it is.
        "stretches": np.array([source[starts], np.diff(starts, append=len(source))]),
        "added": np.frombuffer(added, np.uint8),
        "changes": np.array(changes, np.int64),
        "factors": np.array(factors),
        "residuals": _byte_planes(np.concatenate(residuals)),
    }


@np.errstate(all="ignore")
def rebuild(base: pd.DataFrame, delta: Delta) -> pd.DataFrame:
    """Builds a column at a time, so that a large table is never in memory twice."""
    added = pd.read_parquet(io.BytesIO(delta["added"].tobytes())).astype(base.dtypes.to_dict())
    firsts, lengths = delta["stretches"]
    is_kept = np.repeat(firsts >= 0, lengths)
    # Each row's position in the base followed by the added rows.
    source = np.repeat(firsts - (np.cumsum(lengths) - lengths), lengths) + np.arange(len(is_kept))
    source[~is_kept] = len(base) + np.arange(len(added))
    numbers, changes = _numbers(base), delta["changes"].reshape(-1, 3)
    columns = {
        name: spill.spilled_series(pd.concat([base[name], added[name]], ignore_index=True).take(source))
        for name in base.columns.drop(numbers)
    }
    groups = _rows_by_symbol(columns.get("symbol"), is_kept) if len(changes) else []
    ends = np.cumsum([len(groups[group]) for group in changes[:, 1]], dtype=int)
    residuals = np.split(_from_byte_planes(delta["residuals"]), ends[:-1])
    for number, name in enumerate(numbers):
        spill.release()
        values = np.concatenate([base[name], added[name]]).take(source)
        for at in np.flatnonzero(changes[:, 0] == number):
            rows, grid = groups[changes[at, 1]], changes[at, 2]
            values[rows] = _from_grid(_to_grid(values[rows] * delta["factors"][at], grid) + residuals[at], grid)
        columns[name] = pd.Series(spill.spilled(values), copy=False)
    return pd.DataFrame({name: columns[name] for name in base}, copy=False)


def _sources(base: pd.DataFrame, table: pd.DataFrame) -> np.ndarray:
    """For each row of `table`, the position of such a row in `base`, or -1."""
    keys, wanted, positions = pd.Index(_row_keys(base)), _row_keys(table), np.arange(len(base))
    if "date" in table and is_datetime64_any_dtype(table["date"]):
        # Most days only add later dates. Then no row needs looking up, which is most of the work on a large market.
        is_old = (table["date"] <= base["date"].max()).to_numpy()
        if np.array_equal(wanted[is_old], keys):
            return np.where(is_old, np.cumsum(is_old) - 1, -1)
    if not keys.is_unique:
        keys, positions = keys.drop_duplicates(), positions[~keys.duplicated()]
    return np.append(positions, -1)[keys.get_indexer(wanted)]


def _numbers(table: pd.DataFrame) -> list[str]:
    return [name for name, kind in table.dtypes.items() if kind == np.float64]


def _row_keys(table: pd.DataFrame) -> np.ndarray:
    """A row is the same row while its date, symbol and other text are."""
    others = table.drop(columns=_numbers(table))
    return pd.util.hash_pandas_object(others if others.shape[1] else table, index=False).to_numpy()


def _rows_by_symbol(symbols: pd.Series | None, is_kept: np.ndarray) -> list[np.ndarray]:
    """The positions of each symbol's kept rows. Stored deltas number the symbols by their first kept row."""
    if symbols is None:
        return [np.flatnonzero(is_kept)]
    codes = pd.factorize(symbols[is_kept])[0]
    order = np.argsort(codes, kind="stable")
    return np.split(np.flatnonzero(is_kept)[order], np.flatnonzero(np.diff(codes[order])) + 1)


def _factor(old: np.ndarray, new: np.ndarray) -> float:
    ratios = new / old
    ratios = ratios[np.isfinite(ratios)]
    return float(np.median(ratios)) if len(ratios) else 1.0


def _grid_of(values: np.ndarray) -> int:
    """The coarsest that loses nothing."""
    return next(one for one in _GRIDS if np.array_equal(_from_grid(_to_grid(values, one), one), values, equal_nan=True))


def _to_grid(values: np.ndarray, grid: int) -> np.ndarray:
    if grid == _DOUBLE:
        steps = values.view(np.int64)
    elif grid == _SINGLE:
        steps = values.astype(np.float32).view(np.int32).astype(np.int64)
    else:
        steps = np.rint(np.nan_to_num(values * 10.0**grid).clip(-1e18, 1e18)).astype(np.int64)
    return np.where(np.isnan(values), _MISSING, steps)


def _from_grid(steps: np.ndarray, grid: int) -> np.ndarray:
    if grid == _DOUBLE:
        values = steps.view(np.float64)
    elif grid == _SINGLE:
        values = steps.astype(np.int32).view(np.float32).astype(np.float64)
    else:
        values = steps / 10.0**grid
    return np.where(steps == _MISSING, np.nan, values)


def _byte_planes(numbers: np.ndarray) -> np.ndarray:
    """With the sign in the lowest bit, small numbers leave seven of their eight planes empty."""
    return ((numbers << 1) ^ (numbers >> 63)).astype("<i8").view(np.uint8).reshape(-1, 8).T.copy()


def _from_byte_planes(planes: np.ndarray) -> np.ndarray:
    folded = planes.T.copy().view("<u8").ravel()
    return (folded >> 1).astype(np.int64) ^ -(folded & 1).astype(np.int64)
