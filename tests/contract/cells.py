"""The combinations that every entry must handle: each thing to predict, on each kind of bars.

A new label or preset joins by itself. It must then work on every kind of bars, unless a rule in `Cell` says why not.
"""

from dataclasses import dataclass
from functools import cache
from itertools import cycle

import numpy as np

from nextbar.data.simulated import simulate_market
from nextbar.features.labels import LABELS
from nextbar.study.settings import PRESETS
from tests.contract.own_label import rises_in_two_bars

SYMBOLS, DAYS, MONTHS = 6, 560, 200
FUNCTION = "function"
TARGETS = [*LABELS, FUNCTION, *PRESETS]
KINDS = ["monthly", "closes_only", "no_volume", "one_symbol", "full"]


@cache
def _market(days):
    return simulate_market(SYMBOLS, days, edge="linear", strength=0.3, seed=7).bars


def bars_of(kind):
    if kind == "monthly":
        daily = _market(21 * MONTHS)
        how = {"date": "last", "open": "first", "high": "max", "low": "min", "close": "last", "volume": "sum"}
        months = daily.groupby(["symbol", daily["date"].dt.to_period("M").rename("month")], observed=True).agg(how)
        months = months.reset_index().drop(columns="month")
        return months[months["date"] < months["date"].max()]  # The last month is unfinished.
    bars = _market(DAYS)
    return {
        "full": bars,
        "closes_only": bars[["date", "symbol", "close"]],
        "no_volume": bars.drop(columns="volume"),
        "one_symbol": bars[bars["symbol"] == bars["symbol"].iloc[0]],
    }[kind].copy()


@dataclass(frozen=True)
class Cell:
    target: str
    kind: str

    def __str__(self):
        return f"{self.target}-{self.kind}"

    @property
    def settings(self):
        """As `evaluate` takes them."""
        chosen = rises_in_two_bars if self.target == FUNCTION else self.target
        interval = "month" if self.kind == "monthly" else "day"
        quick = {"models": ["logistic"], "tune": False, "folds": 1}
        return {"preset" if self.target in PRESETS else "label": chosen, "interval": interval, **quick}

    @property
    def _label(self):
        """None for the function."""
        return LABELS.get(PRESETS.get(self.target, {}).get("label", self.target))

    @property
    def ranks_symbols(self):
        return self._label is not None and self._label.question == "selection"

    @property
    def refusal_to_train(self):
        """A pattern for the message that must refuse this cell, or None if the cell must work."""
        return "compares symbols, and there is one" if self.ranks_symbols and self.kind == "one_symbol" else None

    @property
    def refusal_to_trade(self):
        return None if self._label is None or self._label.directional else "does not say which way a price goes"


CELLS = [Cell(target, kind) for target in TARGETS for kind in KINDS]


def covering_cells():
    """Each target, on the next kind of bars in turn on which it can be trained."""
    kinds, chosen = cycle(KINDS), []
    for target in TARGETS:
        chosen.append(next(cell for kind in kinds if not (cell := Cell(target, kind)).refusal_to_train))
    assert {cell.kind for cell in chosen} == set(KINDS)
    return chosen


def assert_probabilities(values):
    values = np.asarray(values, dtype=float)
    assert len(values) and ((values >= 0) & (values <= 1)).all()
