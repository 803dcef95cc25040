"""`result.backtest(...)`: the steps of the backtest flow, from Python and with no server."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import pandas as pd

from nextbar.backtest.results import ProfitVerdict, Sweep
from nextbar.errors import DataWarning
from nextbar.research.record import ResearchRecord
from nextbar.research.sweep import chosen_models, plan_trials, statistics_of, trade, trading_settings
from nextbar.research.tries import record_trials, record_try
from nextbar.study.sweeps import as_list
from nextbar.study.trading import BacktestSettings
from nextbar.train.fit import TrainingResult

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

    @property
    def attribution(self) -> pd.DataFrame:
        """The mean yearly return over cash, split into the market, a row a style and the rest."""
        return self._swept.backtest.attribution.table

    @property
    def factor_loadings(self) -> pd.DataFrame | None:
        """A row for each of the `factor_returns`, and last the alpha a year. None without that setting."""
        return self._swept.backtest.attribution.loadings

    def plot(self, name: str = "equity") -> "Figure":
        """A matplotlib figure. The error for an unknown name lists the known ones."""
        from nextbar.report.figures import plot_backtest

        return plot_backtest(self._swept.backtest, name)

    def _repr_html_(self) -> str:
        from nextbar.report.html import backtest_view

        return backtest_view(self._swept.backtest, self.verdict)


class Backtester:
    """Trades the predictions of one evaluation, and adds each trial to the research record that holds its run."""

    def __init__(self, result: TrainingResult, record: ResearchRecord | None, run_id: str) -> None:
        # A result that was pickled may be far from its workspace. It then counts in memory, as one with none does.
        if record is None or run_id not in {run.run_id for run in record.runs()}:
            record_try(record := ResearchRecord(), result, run_id, "evaluate")
        self.result, self.record, self.run = result, record, record.find(run_id)

    def __call__(self, predictions: pd.DataFrame, model: Any, given: Mapping[str, Any]) -> Traded:
        ready, given = self.result.ready, dict(given)
        asked = as_list(given.pop("sweep_models", None)) or as_list(model)
        models = chosen_models(asked, list(predictions["model"].unique()), self.result.comparison.selected)
        trials = plan_trials(models, trading_settings(ready.plan.label, given))
        by_model = {name: predictions[predictions["model"] == name] for name in models}
        swept = trade(ready.data, by_model, trials, ready.plan.study.horizon, ready.plan.styles)
        verdict, best = record_trials(self.record, self.run, trials, swept), swept.backtest
        for note in best.notes:
            warnings.warn(note, DataWarning, stacklevel=4)
        frames = ("equity", "positions", "trades", "by_year", "by_symbol", "capacity")
        return Traded(
            model=trials[swept.best].model,
            sharpe=best.strategy.sharpe,
            verdict=verdict,
            settings=best.settings,
            statistics=statistics_of(best),
            sweep=swept.table,
            overfitting_probability=swept.overfitting_probability,
            notes=(*best.notes, *best.attribution.notes),
            _swept=swept,
            **{frame: best.timeline.zoned(getattr(best, frame)) for frame in frames},
        )
