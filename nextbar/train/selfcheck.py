"""How often a study's settings claim skill on simulated markets whose truth is known."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.stats import binomtest, norm

from nextbar.data.market import MarketData
from nextbar.data.simulated import FACTOR_SHARE, SURVIVORS, Edge, simulate_market, simulate_survivors, slow_values
from nextbar.data.simulated_sessions import simulate_sessions
from nextbar.errors import InputError
from nextbar.models.folds import fewest_dates
from nextbar.study.timeline import Timeline
from nextbar.train.fit import fit_and_judge, threads
from nextbar.train.plan import Plan
from nextbar.train.prepare import prepare
from nextbar.verdicts.skill import Verdict

# Measured on 2 million simulated bars, and tested: near 0.5, AUC = Φ(this × the planted strength).
_AUC_PER_STRENGTH = 1.24
_LAST_DAYS = {"day": "B", "week": "W-FRI", "month": "BME"}
MOST_INTRADAY_BARS = 2_000_000
_BOUNCE = 0.1  # half the spread of simulated intraday bars, in volatilities of a bar


@dataclass(frozen=True)
class Rate:
    """Markets in which skill was claimed, with an exact 95% interval for their share."""

    markets: int
    claimed: int
    rate: float
    low: float
    high: float
    auc: float  # the mean over markets of the selected model's


def strength_for(auc: float) -> float:
    """The `strength` of a simulated edge at which a forecaster who knew its rule would have this AUC."""
    return float(norm.ppf(auc) / _AUC_PER_STRENGTH)


def planted_edge(plan: Plan, auc: float) -> tuple[Edge, float]:
    """The kind and strength of an edge that this study should find: a reversal, or a slow factor in its own column."""
    if plan.label.question == "selection" and plan.all_features.numbers and not plan.study.timeline.is_intraday:
        # A slow edge adds up over the horizon, and the market's common moves do not hide it, so less strength will do.
        return "slow", strength_for(auc) * np.sqrt((1 - FACTOR_SHARE) / plan.study.horizon)
    return "linear", strength_for(auc)


def market_for(
    plan: Plan, symbols: int, days: int, edge: Edge, strength: float, seed: int, survivors: bool = False
) -> MarketData:
    """A simulated market for this study. Slow noise stands in for the user's columns; the first gets a slow edge."""
    timeline = plan.study.timeline
    count, fair = timeline.bars(days), plan.label.question == "selection"
    if timeline.is_intraday:
        bars = _intraday_bars(timeline, symbols, days, strength, seed, survivors)
    elif survivors:
        kept = list(SURVIVORS)[seed % len(SURVIVORS)]
        bars = simulate_survivors(symbols, count, kept=kept, edge=edge, strength=strength, seed=seed)
    else:
        bars = simulate_market(symbols, count, edge=edge, strength=strength, seed=seed, fair=fair).bars
    if not timeline.is_intraday:
        # Simulated a bar at a time, so that an edge on the next bar is worth the same at any interval.
        dates = pd.date_range(bars["date"].min(), periods=count, freq=_LAST_DAYS[timeline.name], unit="ns")
        bars = bars.assign(date=np.tile(dates, symbols))
    rng, planted = np.random.default_rng([seed, 1]), bars.pop("value") if "value" in bars else None
    columns: dict[str, Any] = {
        name: slow_values(rng, count, symbols).T.ravel() for name in plan.features_and_styles.numbers
    }
    if planted is not None and columns:
        columns[next(iter(columns))] = planted
    columns |= dict.fromkeys(plan.features_and_styles.categories, bars["symbol"].factorize()[0] % 3)
    # A study can name a column of the prices themselves, such as volume.
    columns = {name: values for name, values in columns.items() if name not in bars}
    return MarketData(bars.assign(**columns), timeline=timeline, fill=plan.study.fill)


def _intraday_bars(
    timeline: Timeline, symbols: int, days: int, strength: float, seed: int, survivors: bool
) -> pd.DataFrame:
    if survivors:
        raise InputError("Markets of survivors are simulated for daily and longer bars only. Leave that option out.")
    if (count := symbols * timeline.bars(days)) > MOST_INTRADAY_BARS:
        raise InputError(
            f"Each market would have {count:,} {timeline.adjective} bars, and the limit is {MOST_INTRADAY_BARS:,}. "
            "Lower --days: 100 are enough to judge intraday bars."
        )
    minutes = timeline.length // pd.Timedelta(minutes=1)
    return simulate_sessions(symbols, days, minutes, strength=strength, bounce=_BOUNCE, seed=seed).bars


def verdict_on_market(
    plan: Plan, symbols: int, days: int, edge: Edge, strength: float, seed: int, survivors: bool = False
) -> tuple[Verdict, float]:
    """The verdict, and the selected model's AUC."""
    # Unchecked, so that a leak which the audit would stop shows as false alarms.
    ready = prepare(market_for(plan, symbols, days, edge, strength, seed, survivors), plan, checked=False)
    with threads(1) as executor:
        comparison = fit_and_judge(ready, executor).comparison
    return comparison.verdict, float(comparison.leaderboard["auc"].iloc[0])


def claim_rate(
    plan: Plan,
    *,
    seeds: range,
    symbols: int,
    days: int,
    edge: Edge,
    strength: float = 0.0,
    survivors: bool = False,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Rate:
    """How often skill is claimed. With `survivors`, the markets keep symbols with hindsight, in each way in turn."""
    if plan.study.label_column:
        raise InputError("selfcheck simulates prices, and cannot simulate a column of labels. Choose another --label.")
    too_short = InputError(f"{days:,} days are too few to judge this study. Raise --days.")
    if plan.study.timeline.bars(days) < 2 * fewest_dates(plan.study):
        raise too_short
    jobs = (delayed(verdict_on_market)(plan, symbols, days, edge, strength, seed, survivors) for seed in seeds)
    claimed, aucs = 0, []
    for done, (verdict, auc) in enumerate(Parallel(n_jobs=-1, return_as="generator")(jobs), 1):
        if verdict.p_value is None:
            raise too_short
        claimed += verdict.skill
        aucs.append(auc)
        progress(done, len(seeds))
    interval = binomtest(claimed, len(seeds)).proportion_ci()
    return Rate(len(seeds), claimed, claimed / len(seeds), float(interval.low), float(interval.high), fmean(aucs))
