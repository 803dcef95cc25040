"""What a backtest's report works out beyond its results: the costs in all, the largest positions, and the trials."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import unquote

import pandas as pd

from nextbar.backtest.results import Backtest, ProfitVerdict
from nextbar.errors import counted
from nextbar.output.formats import records
from nextbar.study.trading import choice_in

LARGEST = 10  # positions shown on each side


@dataclass(frozen=True)
class CostTotals:
    """Amounts are in units of the starting equity, and rates in basis points a side."""

    trading: float
    borrowing: float
    beyond_commission_bps: float  # what trades paid on average in spread and price impact
    break_even_bps: float | None  # with that added, so that it compares with what trades paid

    @classmethod
    def of(cls, backtest: Backtest) -> Self:
        trading = float(backtest.trades["cost"].sum())
        borrowing = round(float(backtest.by_symbol["costs"].sum()) - trading, 9)
        beyond = max(round((backtest.paid_bps or 0) - backtest.settings.cost_bps, 6), 0)
        break_even = None if backtest.break_even_bps is None else backtest.break_even_bps + beyond
        return cls(trading, borrowing, beyond, break_even)


def largest_holdings(backtest: Backtest) -> dict[str, list[dict[str, Any]]]:
    """The largest longs and shorts, at the last close and on average. Rows have the `last` and `mean` weight."""
    positions = backtest.positions
    weights = pd.DataFrame(
        {
            "mean": positions.groupby("symbol", observed=True)["weight"].sum() / (len(backtest.equity) - 1),
            "last": positions[positions["date"] == backtest.end].set_index("symbol")["weight"],
        }
    )
    table = weights.fillna(0).rename_axis("symbol").reset_index()
    tables = {
        f"{side} {when}": table[sign * table[column] > 0].sort_values(column, key=abs, ascending=False, kind="stable")
        for column, when in (("last", "at the last close"), ("mean", "on average"))
        for sign, side in ((1, "longs"), (-1, "shorts"))
    }
    return {name: records(rows.head(LARGEST)) for name, rows in tables.items() if len(rows)}


def differences(sweep: pd.DataFrame) -> tuple[str, list[str]]:
    """The model and settings that all of a sweep's trials share, and for each trial the rest of its own."""
    parts = [[model, *map(unquote, key.split())] for model, key in _models_and_keys(sweep)]
    shared = [part for part in parts[0] if all(part in others for others in parts)]
    # A key leaves out some settings that are at their default.
    own = [_listed([part for part in one if part not in shared]) or "the defaults" for one in parts]
    return _listed(shared), own


def how_trials_count(sweep: pd.DataFrame, verdict: ProfitVerdict) -> str:
    """Why the verdict counts another number of trials than the backtest ran. Empty if the two are the same."""
    own = len({(model, choice_in(key)) for model, key in _models_and_keys(sweep)})
    if own == len(sweep) == verdict.trials:
        return ""
    parts = ["this backtest" if len(sweep) == 1 else f"{own:,} from this sweep"]
    if own < len(sweep):
        parts[0] += f" (of its {len(sweep):,} rows, those that differ only in costs count once)"
    if (earlier := verdict.trials - own - verdict.untraded) > 0:
        parts.append(f"{earlier:,} from earlier backtests on these symbols and dates")
    if verdict.untraded:
        parts.append(f"{counted(verdict.untraded, 'model')} compared on the same dates but never traded")
    listed = parts[0] if len(parts) == 1 else f"{', '.join(parts[:-1])}, and {parts[-1]}"
    return f"The verdict counts {counted(verdict.trials, 'trial')}: {listed}."


def _models_and_keys(sweep: pd.DataFrame) -> list[tuple[str, str]]:
    """A trial's label is its model and then the key of its settings."""
    return [
        (label.removesuffix(key).strip(), key) for label, key in zip(sweep["trial"], sweep["settings"], strict=True)
    ]


def _listed(parts: Sequence[str]) -> str:
    return ", ".join(filter(None, parts))
