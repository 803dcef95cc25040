"""When a day's bar can be expected, by the kind of instrument."""

from dataclasses import dataclass

import pandas as pd

NEW_YORK = "America/New_York"
# Yahoo ends their day at midnight in their own zone.
ROUND_THE_CLOCK = ("CRYPTOCURRENCY", "CURRENCY", "FUTURE")


@dataclass(frozen=True, order=True)
class Instrument:
    kind: str  # Yahoo's `instrumentType`, or empty where the source does not say
    timezone: str

    def ready_at(self, day: pd.Timestamp) -> pd.Timestamp:
        """By when the bar dated `day` should be finished and published."""
        if self.kind in ROUND_THE_CLOCK:
            return _local(day, 24.5, self.timezone)
        if self.kind == "MUTUALFUND":
            # Funds value themselves after the close, and Yahoo may not have the value until the night is over.
            return _local(day, 30, self.timezone)
        # New York's evening suits the Americas. In Asia the next session is about to open by then.
        return min(_local(day, 18, NEW_YORK), _local(day, 20, self.timezone))

    def last_due(self, now: pd.Timestamp) -> pd.Timestamp:
        """The latest date whose bar should be there by now, if it was a trading day."""
        day = pd.Timestamp(now.tz_convert(self.timezone).date())
        while self.ready_at(day) > now:
            day -= pd.Timedelta(days=1)
        return day


def _local(day: pd.Timestamp, hours: float, timezone: str) -> pd.Timestamp:
    return (day + pd.Timedelta(hours=hours)).tz_localize(timezone, ambiguous=False, nonexistent="shift_forward")
