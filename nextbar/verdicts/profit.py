"""The profit verdict: did the strategy beat holding, beyond what luck and repeated tries explain?"""

from collections.abc import Sequence

import numpy as np
from scipy import stats

from nextbar.backtest.inference import deflated_sharpe
from nextbar.backtest.results import Backtest, ProfitVerdict
from nextbar.errors import InputError

CONFIDENCE = 0.95
# A strategy that is the benchmark differs from it by rounding alone.
_NO_GAP = 1e-9


def judge_profit(backtest: Backtest, *, trials: int, trial_sharpes: Sequence[float | None]) -> ProfitVerdict:
    """`trials` counts every distinct try, this one included. `trial_sharpes` are per period, of those backtested."""
    if trials < 1:
        raise InputError(f"trials is {trials}. It counts this backtest too, so it is at least 1.")
    deflated = _deflate(backtest, trials, trial_sharpes)
    profitable, sentence = _conclude(backtest, deflated, trials)
    return ProfitVerdict(profitable, deflated, trials, sentence)


def _deflate(backtest: Backtest, trials: int, trial_sharpes: Sequence[float | None]) -> float | None:
    if backtest.period_sharpe is None:
        return None
    returns = backtest.equity["return"].to_numpy()[1:]
    sharpes = np.array(trial_sharpes, dtype=float)
    sharpes = sharpes[np.isfinite(sharpes)]
    # Few or near-identical trials vary little, which would switch the deflation off. Luck alone varies this much.
    variance = max(1 / (len(returns) - 1), sharpes.var(ddof=1) if len(sharpes) > 1 else 0.0)
    return deflated_sharpe(
        backtest.period_sharpe,
        trials=trials,
        trial_variance=variance,
        periods=len(returns),
        skew=stats.skew(returns),
        kurtosis=stats.kurtosis(returns, fisher=False),
    )


def _conclude(backtest: Backtest, deflated: float | None, trials: int) -> tuple[bool, str]:
    ours, theirs, gap = backtest.strategy.sharpe, backtest.benchmark.sharpe, backtest.gap_interval
    if backtest.ruined_on is not None:
        return False, f"No profit: the strategy lost everything on {backtest.ruined_on:%Y-%m-%d}."
    if backtest.trades.empty:
        return False, "No profit: the strategy never traded."
    if ours is None or theirs is None or deflated is None or gap is None:
        days = len(backtest.equity) - 1
        return (
            False,
            f"No verdict on profit: the traded dates ({days:,}) are too few, or too flat, to tell it from luck.",
        )

    sharpes = f"Sharpe {ours:.2f} against {theirs:.2f}"
    interval = f"95% interval of the gap {gap.low:.2f} to {gap.high:.2f}"
    tries = f"{trials:,} trial{'s' * (trials > 1)}"
    # Rounded down, so that a figure below the bar is never shown as reaching it.
    deflation = f"deflated Sharpe {np.floor(deflated * 100) / 100:.2f}"
    if backtest.strategy.total_return <= 0:
        lost = -backtest.strategy.total_return
        return False, f"No profit: the strategy lost {lost:.1%} after costs ({sharpes} for buy and hold)."
    if gap.high < -_NO_GAP:
        return False, f"No edge: the strategy made money after costs, but did worse than holding ({sharpes})."
    if gap.low <= _NO_GAP:
        return False, (
            f"No edge shown: the strategy made money after costs, but cannot be told apart from holding "
            f"({sharpes}; {interval})."
        )
    if deflated < CONFIDENCE:
        return False, (
            f"Not proven: the strategy beat holding after costs ({sharpes}), but with {tries} its result could be "
            f"luck ({deflation}, where {CONFIDENCE} is needed)."
        )
    return True, (
        f"Profitable: the strategy beat holding after costs ({sharpes}; {interval}), and that stands after "
        f"allowing for {tries} ({deflation})."
    )
