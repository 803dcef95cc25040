"""Which trials are the same try, and what each try contributes to the profit verdict."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import pandas as pd

from nextbar.backtest.results import Backtest, ProfitVerdict
from nextbar.study.trading import choice_in, costs_in
from nextbar.verdicts.profit import judge_profit


@dataclass(frozen=True)
class PastTrial:
    model: str  # its key
    settings: str  # their key
    period_sharpe: float | None

    @property
    def choice(self) -> tuple[str, str]:
        """Equal for trials that differ only in their costs, which are one try."""
        return self.model, choice_in(self.settings)


def judge_among_tries(
    backtest: Backtest,
    model: str,
    trials: Sequence[PastTrial],
    returns_of: Callable[[PastTrial], pd.Series | None],
    compared: Collection[str],
) -> ProfitVerdict:
    """`trials` are all so far, oldest first. Each of the `compared` models that none of them traded is a try too."""
    own = PastTrial(model, backtest.settings.key(), backtest.period_sharpe)
    # A repeat keeps its trial's place in the order, and brings its newer figure.
    latest = {(trial.model, trial.settings): trial for trial in (*trials, own)}.values()
    by_choice: dict[tuple[str, str], list[PastTrial]] = {}
    for trial in latest:
        by_choice.setdefault(trial.choice, []).append(trial)

    others = []
    for choice, alike in by_choice.items():
        # The first that was stored, so that a later check of costs changes no other try's verdict.
        stored = (found for trial in alike if choice != own.choice and (found := returns_of(trial)) is not None)
        if (returns := next(stored, None)) is not None:
            others.append(returns)
    # Sharpe ratios at other costs would spread the trials by their costs, and not by their luck.
    at_these_costs = [trial for trial in latest if costs_in(trial.settings) == costs_in(own.settings)]
    sharpes = {trial.choice: trial.period_sharpe for trial in reversed(at_these_costs)} | {
        own.choice: own.period_sharpe
    }
    return judge_profit(
        backtest,
        trials=len(by_choice) + len(set(compared) - {model for model, _ in by_choice}),
        trial_sharpes=list(sharpes.values()),
        other_returns=pd.concat(others, axis=1, ignore_index=True, sort=True) if others else None,
    )
