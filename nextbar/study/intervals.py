"""The length of a bar, and every count of bars that follows from it."""

from dataclasses import dataclass
from typing import Literal

IntervalName = Literal["day", "week", "month"]


@dataclass(frozen=True)
class BarInterval:
    """All but `trading_days` count bars of this length."""

    name: IntervalName
    trading_days: int  # in one bar
    warm_up: int  # a series' first bars, which get no prediction because its volatility is not yet known
    block: int  # the shortest stretch of dates that a bootstrap keeps together
    trailing: int  # the window of the trailing means that a timing verdict subtracts
    fewest_trailing: int
    fewest_to_train: int
    fewest_in_fold: int
    fewest_to_judge: int
    longest_gap_days: int  # calendar days between two bars; past it, the symbol was delisted and listed anew

    def bars(self, trading_days: int, least: int = 1) -> int:
        """The number of bars that spans about this many trading days."""
        return max(round(trading_days / self.trading_days), least)

    def block_length(self, horizon: int) -> int:
        """Long enough that labels in different blocks hardly overlap."""
        return max(self.block, 4 * horizon)


DAY = BarInterval("day", 1, 21, 10, 250, 20, 190, 15, 100, 45)
WEEK = BarInterval("week", 5, 13, 4, 104, 13, 100, 8, 60, 60)
MONTH = BarInterval("month", 21, 12, 4, 60, 12, 60, 6, 48, 100)
INTERVALS: dict[str, BarInterval] = {interval.name: interval for interval in (DAY, WEEK, MONTH)}
