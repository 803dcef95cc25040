"""The profit verdict: did the strategy beat its benchmark, beyond what luck and repeated tries explain?"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from scipy import stats

from nextbar.backtest.performance import NO_VARIATION, deflated_sharpe, period_sharpe
from nextbar.backtest.results import SAME_CLOSE, Backtest, ProfitVerdict
from nextbar.data.simulated import on_simulated_prices
from nextbar.errors import InputError
from nextbar.study.trading import CASH, choice_in, costs_in
from nextbar.verdicts.bootstrap import DRAWS, max_test
from nextbar.verdicts.wording import STATISTICS, with_caution

# One-sided, so that a single try passes about when its 95% interval lies above zero.
PROFIT_LEVEL = 0.025
# Two tries that share less than this fraction of their dates count as independent, however alike their returns.
_SAME_DATES = 0.9
# A smaller lead in Sharpe ratio is rounding error: the strategy is the benchmark.
_ROUNDING = 1e-9


def judge_profit(
    backtest: Backtest,
    *,
    trials: int,
    trial_sharpes: Sequence[float | None],
    other_returns: pd.DataFrame | None = None,
    seed: int = 0,
) -> ProfitVerdict:
    """Test a backtest against its benchmark, allowing for `trials` distinct tries, including this one.

    `other_returns` has a column of returns over cash for each other try that stored them. `trial_sharpes` are the
    per-period Sharpe ratios of the tries at these costs, and only the deflated Sharpe ratio uses them.
    """
    if trials < 1:
        raise InputError(f"trials is {trials}. It counts this backtest too, so it is at least 1.")
    curves, hindsight = backtest.equity.set_index("date")[1:], backtest.hindsight
    returns, p_value = curves["return"] - curves["cash_return"], None
    chance = partial(
        chance_of_lead,
        others=other_returns,
        trials=trials,
        block=backtest.timeline.block_length(backtest.horizon),
        fewest_dates=backtest.timeline.fewest_to_judge,
        seed=seed,
    )
    if backtest.period_sharpe is not None:
        p_value = chance(returns, curves["benchmark_return"] - curves["cash_return"])
    profitable, sentence = _conclude(backtest, p_value, trials)
    if hindsight and p_value is not None:
        net = returns - hindsight.favoured_returns
        p_value = max(p_value, chance(net, hindsight.fair_benchmark) or 0)
        sentence = _among_survivors(backtest, net, sentence, by_hindsight=profitable and p_value >= PROFIT_LEVEL)
        profitable = profitable and p_value < PROFIT_LEVEL
    if backtest.fills == SAME_CLOSE and None not in (now := backtest.strategy.sharpe, late := backtest.day_late.sharpe):
        sentence = with_caution(
            sentence,
            "Orders were assumed to fill at the close that they are decided on (`fill: same_close`). "
            f"A bar later, the Sharpe ratio goes from {now:.2f} to {late:.2f}.",
        )
    sentence = on_simulated_prices(sentence) if backtest.is_simulated else sentence
    deflated = _deflate(backtest, trials, trial_sharpes)
    return ProfitVerdict(profitable, deflated, trials, sentence, p_value, backtest.benchmark_name, bool(hindsight))


def _among_survivors(backtest: Backtest, net: pd.Series, sentence: str, *, by_hindsight: bool) -> str:
    """The verdict's sentence, with the Sharpe ratio before and after allowing for survivorship in second place."""
    assert backtest.hindsight is not None
    after = (period_sharpe(net.to_numpy()) or 0) * np.sqrt(backtest.periods_per_year)
    against = (
        f", against {backtest.holding.sharpe or 0:.2f} for holding them all"
        if backtest.hindsight.fair_benchmark.any()
        else ""
    )
    allowance = (
        f"{backtest.hindsight.finding} Allowing for that, the Sharpe ratio goes from "
        f"{backtest.strategy.sharpe or 0:.2f} to {after:.2f}{against}."
    )
    if by_hindsight:
        made = _result(backtest.strategy.total_return)
        return f"Not proven: the strategy {made} after costs, but hindsight and luck may explain it. {allowance}"
    answer, stop, rest = sentence.partition(". ")
    return f"{answer}{stop or ' '}{allowance} {rest}".strip()


def chance_of_lead(
    returns: pd.Series,
    benchmark: pd.Series,
    others: pd.DataFrame | None,
    *,
    trials: int,
    block: int,
    fewest_dates: int,
    seed: int,
) -> float | None:
    """How often the best of `trials` tries, none better than the benchmark, would lead it in Sharpe ratio by this much.

    All returns are over cash. Only the correlations of the `others` matter, and not their means, so a try that
    lost money, or was charged absurd costs, counts as much as any other. Tries whose returns
    are unknown count as independent, which can only raise the p-value. None if the dates are too few.
    """
    tries = [returns]
    for _, other in () if others is None else others.items():
        dates = other.dropna().index
        if len(dates.intersection(returns.index)) >= _SAME_DATES * len(dates.union(returns.index)):
            tries.append(other.reindex(returns.index))
    leads = pd.concat(tries, axis=1, ignore_index=True)
    if benchmark.std() >= NO_VARIATION:
        leads = _sharpe_by_date(leads).sub(_sharpe_by_date(benchmark.to_frame()).iloc[:, 0], axis=0)
        leads = leads * (leads.std() > _ROUNDING)
    test = max_test(leads, block, seed=seed, fewest_dates=fewest_dates)
    if np.isnan(test.p_values[0]):
        return None
    # The bootstrap cannot resolve the small chances that matter here, so Student's t stands in (Šidák's correction).
    alone = stats.t.sf(test.statistics[0], len(returns) // block - 1)
    return float(1 - (1 - test.p_values[0]) * (1 - alone) ** max(trials - len(tries), 0))


def _sharpe_by_date(returns: pd.DataFrame) -> pd.DataFrame:
    """Each date's contribution to the Sharpe ratio S, by the delta method: S + z − S (z² − 1) / 2, for z-scores z."""
    spread = returns.std(ddof=0)
    spread = spread.where(spread >= NO_VARIATION, np.inf)
    sharpe, standard = returns.mean() / spread, (returns - returns.mean()) / spread
    return sharpe + standard - sharpe / 2 * (standard**2 - 1)


def _deflate(backtest: Backtest, trials: int, trial_sharpes: Sequence[float | None]) -> float | None:
    """The deflated Sharpe ratio (Bailey and López de Prado, 2014) of the returns over cash."""
    if backtest.period_sharpe is None:
        return None
    returns = (backtest.equity["return"] - backtest.equity["cash_return"]).to_numpy()[1:]
    sharpes = np.array(trial_sharpes, dtype=float)
    sharpes = sharpes[np.isfinite(sharpes)]
    # The floor is the variance from luck alone. Without it, a few similar trials would switch the deflation off.
    variance = max(1 / (len(returns) - 1), sharpes.var(ddof=1) if len(sharpes) > 1 else 0.0)
    return deflated_sharpe(
        backtest.period_sharpe,
        trials=trials,
        trial_variance=variance,
        periods=len(returns),
        skew=stats.skew(returns),
        kurtosis=stats.kurtosis(returns, fisher=False),
    )


def _conclude(backtest: Backtest, p_value: float | None, trials: int) -> tuple[bool, str]:
    ours, theirs, name = backtest.strategy, backtest.benchmark, backtest.benchmark_name
    if backtest.ruined_on is not None:
        return False, f"No profit: the strategy lost everything on {backtest.ruined_on:%Y-%m-%d}."
    if backtest.trades.empty:
        return False, "No profit: the strategy never traded."

    benchmark = name if name == CASH else "holding" if name == "buy and hold" else f"holding {name}"
    happened = (
        f"the strategy {_result(ours.total_return)} after costs, while {benchmark} {_result(theirs.total_return)}"
    )
    if ours.sharpe is None or theirs.sharpe is None or p_value is None:
        days = len(backtest.equity) - 1
        reason = f"the traded dates ({days:,}) are too few, or too flat, to tell that from luck"
        return False, f"No verdict on profit: {happened}, but {reason}."
    if ours.total_return <= 0:
        return False, f"No profit: {happened}."

    sharpes = f"Sharpe {ours.sharpe:.2f}" + ("" if name == CASH else f" against {theirs.sharpe:.2f}")
    behind = ours.total_return < theirs.total_return
    if name == CASH and behind:
        return False, f"No edge: {happened}."
    if ours.sharpe <= theirs.sharpe + _ROUNDING:
        compared = "no better" if ours.sharpe > theirs.sharpe - 0.005 else "worse"
        return (
            False,
            f"No edge: {happened}. For the risk taken, it did {compared} than {benchmark}.{STATISTICS}{sharpes}.",
        )

    lead = f"For the risk taken, it beat {benchmark}"
    if behind:
        lead = f"It earned less but took less risk, and for the risk taken it beat {benchmark}"
    among = f" the best of {trials:,} trials" if trials > 1 else ""
    figures = f"{STATISTICS}{sharpes}, and luck alone would give{among} such a lead {_how_often(p_value)}."
    if p_value >= PROFIT_LEVEL:
        return False, f"Not proven: {happened}. {lead}, but that could be luck.{figures}"
    figures = f"{figures} {backtest.attribution.sentence}".rstrip()
    return True, f"Profitable: {happened}. {lead}, by more than luck explains.{figures}"


def _result(total_return: float) -> str:
    size = f"{abs(total_return):,.0%}" if abs(total_return) >= 0.1 else f"{abs(total_return):.1%}"
    return "earned nothing" if total_return == 0 else f"made {size}" if total_return > 0 else f"lost {size}"


def _how_often(chance: float) -> str:
    if chance <= 2 / (1 + DRAWS):
        return "at most 1 time in 1,000"
    return f"about {chance:.0%} of the time" if chance >= 0.1 else f"about 1 time in {float(f'{1 / chance:.2g}'):,.0f}"


@dataclass(frozen=True)
class TrialRecord:
    model: str  # the model's key
    settings: str  # the key of the trading settings
    period_sharpe: float | None

    @property
    def choice(self) -> tuple[str, str]:
        """Equal for trials that differ only in their costs, which are one try."""
        return self.model, choice_in(self.settings)


def judge_among_tries(
    backtest: Backtest,
    model: str,
    trials: Sequence[TrialRecord],
    returns_of: Callable[[TrialRecord], pd.Series | None],
    compared: Collection[str],
) -> ProfitVerdict:
    """Judge a backtest among all earlier `trials`, oldest first. A `compared` model never traded is also a try."""
    own = TrialRecord(model, backtest.settings.key(), backtest.period_sharpe)
    # A repeated trial keeps its place in the order, with its latest Sharpe ratio.
    latest = {(trial.model, trial.settings): trial for trial in (*trials, own)}.values()
    by_choice: dict[tuple[str, str], list[TrialRecord]] = {}
    for trial in latest:
        by_choice.setdefault(trial.choice, []).append(trial)

    others = []
    for choice, same_choice in by_choice.items():
        # Use the first stored returns, so that trying other costs later changes no other try's verdict.
        stored = (found for trial in same_choice if choice != own.choice and (found := returns_of(trial)) is not None)
        if (returns := next(stored, None)) is not None:
            others.append(returns)
    # Sharpe ratios at other costs would spread the trials by their costs, and not by their luck.
    at_these_costs = [trial for trial in latest if costs_in(trial.settings) == costs_in(own.settings)]
    sharpes = {trial.choice: trial.period_sharpe for trial in reversed(at_these_costs)} | {
        own.choice: own.period_sharpe
    }
    untraded = len(set(compared) - {model for model, _ in by_choice})
    verdict = judge_profit(
        backtest,
        trials=len(by_choice) + untraded,
        trial_sharpes=list(sharpes.values()),
        other_returns=pd.concat(others, axis=1, ignore_index=True, sort=True) if others else None,
    )
    return replace(verdict, untraded=untraded)
