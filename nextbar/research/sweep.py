"""Which models and settings a backtest tries. The flow and the notebook both ask here."""

from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import pandas as pd

from nextbar.backtest.results import Backtest, Sweep
from nextbar.backtest.runner import sweep
from nextbar.data.market import MarketData
from nextbar.errors import InputError, unknown
from nextbar.features.labels import Label
from nextbar.output.progress import say
from nextbar.study.sweeps import MOST_TRIALS, study_settings, too_many_trials
from nextbar.study.trading import BacktestSettings
from nextbar.verdicts.profit import TrialRecord


@dataclass(frozen=True)
class Trial:
    model: str
    settings: BacktestSettings

    @property
    def label(self) -> str:
        return f"{self.model} {self.settings.key()}"


def trading_settings(label: Label, given: Mapping[str, Any]) -> list[BacktestSettings]:
    """Every combination of the `given` settings, over the `trading` block of the label's study."""
    label.require_direction()
    return study_settings(label.study, given)


def chosen_models(asked: list[str], known: Collection[str], selected: str) -> list[str]:
    wanted = sorted(known) if asked == ["all"] else asked or [selected]
    for model in wanted:
        if model not in known:
            raise InputError(unknown("model", str(model), sorted(known)))
    return wanted


def plan_trials(models: Collection[str], settings: list[BacktestSettings]) -> dict[str, Trial]:
    """By label."""
    attempts = {attempt.label: attempt for model in models for one in settings if (attempt := Trial(model, one))}
    if len(attempts) > MOST_TRIALS:
        raise InputError(too_many_trials(len(attempts)))
    return attempts


def trade(
    data: MarketData, predictions: Mapping[str, pd.DataFrame], attempts: Mapping[str, Trial], horizon: int
) -> Sweep:
    say(f"Simulating {len(attempts)} trials" if len(attempts) > 1 else f"Simulating {next(iter(attempts))}")
    trials = {label: (predictions[one.model], one.settings) for label, one in attempts.items()}
    return sweep(data, trials, horizon=horizon)


def trial_records(swept: Sweep, attempts: Mapping[str, Trial], model_keys: Mapping[str, str]) -> dict[str, TrialRecord]:
    """By label."""
    return {
        label: TrialRecord(model_keys[attempts[label].model], settings, None if pd.isna(sharpe) else sharpe)
        for label, settings, sharpe in swept.table[["trial", "settings", "period_sharpe"]].itertuples(index=False)
    }


def sides(backtest: Backtest) -> dict[str, dict[str, float | None]]:
    return {side: asdict(getattr(backtest, side)) for side in ("strategy", "benchmark", "day_late")}
