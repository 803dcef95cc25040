"""When a strategy trades, and for how long it keeps what it buys."""

import math

import numpy as np
import pandas as pd

from nextbar.errors import InputError
from nextbar.study.intervals import MONTH, WEEK, BarInterval
from nextbar.study.trading import BacktestSettings

_PERIODS = {"weekly": WEEK, "monthly": MONTH}


def bars_between_rebalances(settings: BacktestSettings, interval: BarInterval) -> int:
    period = _PERIODS.get(settings.rebalance, interval)
    if period.trading_days < interval.trading_days:
        raise InputError(
            f"rebalance={settings.rebalance} needs shorter bars, and this study's are a {interval.name} long. "
            "Set rebalance to monthly."
        )
    return interval.bars(period.trading_days)


def rebalance_dates(dates: pd.DatetimeIndex, settings: BacktestSettings, interval: BarInterval) -> np.ndarray:
    """Whether weights are decided at each close: every Friday's, or that of the month's last weekday.

    The calendar alone says so, never the next bar. If that day is a holiday, the first close after it decides.
    """
    if bars_between_rebalances(settings, interval) == 1:
        return np.ones(len(dates), dtype=bool)
    next_weekday = np.busday_offset(dates.to_numpy().astype("datetime64[D]"), 1, roll="backward")
    period = pd.DatetimeIndex(next_weekday).to_period("W" if settings.rebalance == "weekly" else "M").asi8
    return np.diff(period, prepend=period[0] - 1) > 0


def count_tranches(settings: BacktestSettings, horizon: int, interval: BarInterval) -> int:
    """Enough that each decision is held for about the horizon. `rank` moves its whole book at each decision."""
    return 1 if settings.strategy == "rank" else math.ceil(horizon / bars_between_rebalances(settings, interval))
