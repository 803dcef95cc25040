"""`result.backtest(...)`: the backtest flow's stages from Python, with no server."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import pandas as pd

from nextbar.backtest.results import ProfitVerdict, Sweep
from nextbar.errors import DataWarning
from nextbar.research.sweep import chosen_models, plan_trials, sides, trade, trading_settings, trial_records
from nextbar.study.sweeps import as_list
from nextbar.study.trading import BacktestSettings
from nextbar.train.fit import TrainingResult
from nextbar.verdicts.profit import TrialRecord, judge_among_tries

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False)
class Traded:
    """A backtest, or the best of a sweep. docs/python.md lists the columns of each frame."""

    model: str
    sharpe: float | None
    verdict: ProfitVerdict
    settings: BacktestSettings = field(repr=False)
    statistics: dict[str, dict[str, float | None]] = field(repr=False)  # of strategy, benchmark and day_late
    equity: pd.DataFrame = field(repr=False)
    positions: pd.DataFrame = field(repr=False)
    trades: pd.DataFrame = field(repr=False)
    by_year: pd.DataFrame = field(repr=False)
    by_symbol: pd.DataFrame = field(repr=False)
    capacity: pd.DataFrame = field(repr=False)
    sweep: pd.DataFrame = field(repr=False)
    overfitting_probability: float | None = field(repr=False)
    notes: tuple[str, ...] = field(repr=False)
    _swept: Sweep = field(repr=False)

    def plot(self, name: str = "equity") -> "Figure":
        """A matplotlib figure. An unknown name's error lists the others."""
        from nextbar.report.figures import plot_backtest

        return plot_backtest(self._swept.backtest, name)

    def _repr_html_(self) -> str:
        from nextbar.report.html import backtest_view

        return backtest_view(self._swept.backtest, self.verdict)


@dataclass(eq=False)
class Backtester:
    """Trades one evaluation's predictions, and remembers every trial so that each verdict allows for them all."""

    result: TrainingResult
    predictions: pd.DataFrame
    _returns: dict[TrialRecord, pd.Series] = field(default_factory=dict)

    def __call__(self, model: Any, given: Mapping[str, Any]) -> Traded:
        ready, comparison, given = self.result.ready, self.result.comparison, dict(given)
        study, known = ready.plan.study, list(self.predictions["model"].unique())
        asked = as_list(given.pop("sweep_models", None)) or as_list(model)
        models = chosen_models(asked, known, comparison.selected)
        attempts = plan_trials(models, trading_settings(ready.plan.label, given))
        predictions = {name: self.predictions[self.predictions["model"] == name] for name in models}
        swept = trade(ready.data, predictions, attempts, study.horizon)

        # Within one result, a model's name is its key.
        for label, trial in trial_records(swept, attempts, {name: name for name in known}).items():
            self._returns[trial] = swept.returns[label]
        best, name = swept.backtest, attempts[swept.best].model
        verdict = judge_among_tries(best, name, list(self._returns), self._returns.get, comparison.fits)
        for note in best.notes:
            warnings.warn(note, DataWarning, stacklevel=4)
        frames = ("equity", "positions", "trades", "by_year", "by_symbol", "capacity")
        return Traded(
            model=name,
            sharpe=best.strategy.sharpe,
            verdict=verdict,
            settings=best.settings,
            statistics=sides(best),
            sweep=swept.table,
            overfitting_probability=swept.overfitting_probability,
            notes=best.notes,
            _swept=swept,
            **{frame: getattr(best, frame) for frame in frames},
        )
