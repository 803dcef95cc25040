"""Lists and simulates the trials of a backtest, for both the backtest flow and `result.backtest`."""

from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import pandas as pd

from nextbar.backtest.results import Backtest, Sweep
from nextbar.backtest.runner import sweep
from nextbar.data.market import MarketData
from nextbar.errors import InputError, unknown
from nextbar.features.feature_set import FeatureSet
from nextbar.features.labels import Label
from nextbar.output.progress import say
from nextbar.study.sweeps import MOST_TRIALS, study_settings, too_many_trials
from nextbar.study.trading import BacktestSettings


@dataclass(frozen=True)
class Trial:
    """A model with backtest settings."""

    model: str
    settings: BacktestSettings

    @property
    def label(self) -> str:
        return f"{self.model} {self.settings.key()}"


def trading_settings(label: Label, given: Mapping[str, Any]) -> list[BacktestSettings]:
    """Every combination of the `given` settings. Those not given come from the study's `trading` block."""
    label.require_direction()
    return study_settings(label.study, given)


def chosen_models(asked: list[str], known: Collection[str], selected: str) -> list[str]:
    wanted = sorted(known) if asked == ["all"] else asked or [selected]
    for model in wanted:
        if model not in known:
            raise InputError(unknown("model", str(model), sorted(known)))
    return wanted


def plan_trials(models: Collection[str], settings: list[BacktestSettings]) -> dict[str, Trial]:
    """Each model with each of the settings, by the trial's label."""
    trials = {trial.label: trial for model in models for one in settings if (trial := Trial(model, one))}
    if len(trials) > MOST_TRIALS:
        raise InputError(too_many_trials(len(trials)))
    return trials


def trade(
    data: MarketData,
    predictions: Mapping[str, pd.DataFrame],
    trials: Mapping[str, Trial],
    horizon: int,
    styles: FeatureSet | None = None,
) -> Sweep:
    say(f"Simulating {len(trials)} trials" if len(trials) > 1 else f"Simulating {next(iter(trials))}")
    return sweep(
        data,
        {label: (predictions[one.model], one.settings) for label, one in trials.items()},
        horizon=horizon,
        styles=styles,
    )


def statistics_of(backtest: Backtest) -> dict[str, dict[str, float | None]]:
    return {side: asdict(getattr(backtest, side)) for side in ("strategy", "benchmark", "day_late")}
