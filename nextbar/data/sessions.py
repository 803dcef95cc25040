"""Which day a daily run is for, and whether a forecast still comes in time to be traded."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np
import pandas as pd

from nextbar.errors import InputError, unknown
from nextbar.study.settings import Study

_EARLIEST_OPEN = pd.Timedelta(hours=8)
_FRESH = pd.Timedelta(hours=20)
_MARGIN = pd.Timedelta(days=120)


@dataclass(frozen=True)
class ForecastDay:
    """The session to forecast from, or the reason why there is none: `holiday` or `stale`."""

    date: pd.Timestamp
    skipped: str | None = None
    message: str = ""


def check_calendar(study: Study) -> None:
    if study.calendar:
        import exchange_calendars

        if study.calendar not in exchange_calendars.get_calendar_names():
            raise InputError(unknown("calendar", study.calendar, exchange_calendars.get_calendar_names(False)))


class Sessions:
    """The study's exchange calendar. Without one, the bars' own dates and the study's `daily_at` stand in."""

    def __init__(self, study: Study, timezones: Mapping[str, str], as_of: date | None, now: pd.Timestamp) -> None:
        self.study, self.timezones, self.now, self.is_replay = study, timezones, now, as_of is not None
        self.name = study.calendar or ("XNYS" if set(timezones.values()) == {"America/New_York"} else None)
        self.calendar = self._calendar(pd.Timestamp(as_of or now.date())) if self.name else None
        self.local_now = now.tz_convert(self.calendar.tz if self.calendar else study.timezone)
        self.today = pd.Timestamp(self.local_now.date())
        self.asked = pd.Timestamp(as_of) if as_of else self.today
        if self.asked > self.today:
            raise InputError(f"--as-of {as_of} is in the future. Choose {self.today:%Y-%m-%d} or earlier.")

    def _calendar(self, around: pd.Timestamp) -> Any:
        import exchange_calendars

        try:
            return exchange_calendars.get_calendar(self.name, start=around - _MARGIN, end=around + _MARGIN / 8)
        except ValueError as error:
            raise InputError(f"The calendar {self.name} does not cover {around:%Y-%m-%d}: {error}") from None

    def last_finished(self) -> pd.Timestamp:
        """No bar dated after this may be used."""
        if self.calendar:
            closes = self.calendar.closes
            return closes.index[(closes <= self.now) & (closes.index <= self.asked)][-1]
        # Yahoo's own replies tell which bars are unfinished, and those never get here.
        finished = self.asked < self.today or self.timezones or self.local_now.time() >= self.study.daily_at
        return self.asked if finished else self.asked - pd.Timedelta(days=1)

    def day(self, last_bar: pd.Timestamp) -> ForecastDay:
        expected = self.last_finished()
        stale = ForecastDay(
            expected,
            "stale",
            f"The data is stale: its last bar is {last_bar:%F}, and {expected:%F} is due. Nothing was added.",
        )
        if self.calendar:
            # A schedule in New York fires on Tokyo's next date, which is no reason to skip the session just ended.
            just_closed = not self.is_replay and self.now - self.calendar.closes[expected] < _FRESH
            if not (just_closed or self.calendar.is_session(self.asked)):
                return ForecastDay(
                    self.asked, "holiday", f"{self.name} is shut on {self.asked:%Y-%m-%d}. Nothing was added."
                )
            return stale if last_bar < expected else ForecastDay(expected)
        # With no calendar, one weekday without a bar may be a holiday.
        if np.busday_count((last_bar + pd.Timedelta(days=1)).date(), (expected + pd.Timedelta(days=1)).date()) > 1:
            return stale
        if self.is_replay and last_bar < self.asked:
            message = f"There is no finished bar on {self.asked:%Y-%m-%d}: a holiday, or stale data. Nothing was added."
            return ForecastDay(self.asked, "holiday", message)
        return ForecastDay(last_bar)

    def is_late(self, day: pd.Timestamp, symbol: str, *, trades_weekends: bool) -> bool:
        """Whether the next session has opened, so that a forecast from `day` comes after its fill."""
        if self.calendar and not trades_weekends:
            opens = self.calendar.opens
            return bool(opens[opens.index > day].iloc[0] <= self.now)
        following = day + (pd.Timedelta(days=1) if trades_weekends else pd.offsets.BDay())
        return (following + _EARLIEST_OPEN).tz_localize(self.timezones.get(symbol, self.study.timezone)) <= self.now
