"""When exchanges trade: which session a daily run is for, and whether a forecast comes in time to be traded."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, time
from typing import Any

import numpy as np
import pandas as pd

from nextbar.data.trading_hours import require_calendar
from nextbar.errors import InputError
from nextbar.study.settings import Study

NEW_YORK = "America/New_York"
# Yahoo ends their day at midnight in their own zone.
ROUND_THE_CLOCK = ("CRYPTOCURRENCY", "CURRENCY", "FUTURE")
_DAY = pd.Timedelta(days=1)
_EARLIEST_OPEN = pd.Timedelta(hours=8)
_EVENING = time(18)  # in the zone of an exchange whose calendar has run out
_FRESH = pd.Timedelta(hours=20)
_BEFORE, _AFTER = pd.Timedelta(days=120), pd.Timedelta(days=15)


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


@dataclass(frozen=True)
class ForecastDay:
    """The session to forecast from, or the reason why there is none: `holiday` or `stale`."""

    date: pd.Timestamp
    skipped: str | None = None
    message: str = ""
    awaited: bool = False  # a later bar should be there by now, unless its day was a holiday


def check_calendar(study: Study) -> None:
    if study.calendar:
        require_calendar(study.calendar)


class Sessions:
    """The study's exchange calendar. Without one, the bars' own dates and the study's `daily_at` stand in.

    `timezones` and `kinds` are by symbol, where the source gives them. `notes` is what the user must be told.
    """

    def __init__(
        self,
        study: Study,
        timezones: Mapping[str, str],
        as_of: date | None,
        now: pd.Timestamp,
        *,
        kinds: Mapping[str, str] | None = None,
    ) -> None:
        self.study, self.timezones, self.now, self.is_replay = study, timezones, now, as_of is not None
        self.instruments = {Instrument(kind, timezones[symbol]) for symbol, kind in (kinds or {}).items()}
        # Futures carry New York's zone too, but not its hours or holidays.
        keep_hours = not any(one.kind in ROUND_THE_CLOCK for one in self.instruments)
        self.name = study.calendar or ("XNYS" if keep_hours and set(timezones.values()) == {NEW_YORK} else None)
        self.timezone: Any = study.timezone
        self.notes: list[str] = []
        self.calendar = self._calendar(pd.Timestamp(as_of or now.date())) if self.name else None
        self.local_now = now.tz_convert(self.timezone)
        self.today = pd.Timestamp(self.local_now.date())
        self.asked = pd.Timestamp(as_of) if as_of else self.today
        if self.asked > self.today:
            raise InputError(f"--as-of {as_of} is in the future. Choose {self.today:%Y-%m-%d} or earlier.")
        if self.calendar and self.asked > (self.calendar.bound_max() or self.asked):
            self._note_no_calendar()
            self.calendar = None

    def _calendar(self, around: pd.Timestamp) -> Any:
        import exchange_calendars

        start, end = around - _BEFORE, around + _AFTER
        try:
            calendar = exchange_calendars.get_calendar(self.name, start=start, end=end)
        except ValueError:
            # Some calendars know their holidays only between two years.
            calendar = exchange_calendars.get_calendar(self.name)
            start, end = max(start, calendar.bound_min() or start), min(end, calendar.bound_max() or end)
            self.timezone = calendar.tz
            if not start + _AFTER <= around <= end + _DAY:
                self._note_no_calendar()
                return None
            calendar = type(calendar)(start, end)
        self.timezone = calendar.tz
        return calendar

    def _note_no_calendar(self) -> None:
        self.notes.append(
            f"The calendar {self.name} has no holidays for this date, so the bars' own dates stand in. "
            "A newer release of exchange-calendars may have them."
        )

    @property
    def trading_days(self) -> pd.DatetimeIndex | None:
        """The calendar's sessions of the last few months, or None without a calendar."""
        return self.calendar.sessions if self.calendar else None

    def next_open_day(self, day: pd.Timestamp) -> pd.Timestamp:
        if self.calendar and day < self.calendar.last_session:
            return self.calendar.date_to_session(day + _DAY, "next")
        return day + pd.offsets.BDay()

    def last_finished(self) -> pd.Timestamp:
        """The date of the last session that has closed. No later bar may be used."""
        if self.calendar:
            closes = self.calendar.closes
            return closes.index[(closes <= self.now) & (closes.index <= self.asked)][-1]
        # Yahoo's own replies tell which bars are unfinished, and those never get here.
        is_over = self.local_now.time() >= (_EVENING if self.name else self.study.daily_at)
        return self.asked if self.asked < self.today or self.timezones or is_over else self.asked - _DAY

    def last_due(self) -> pd.Timestamp:
        """The latest date that should have a bar by now. With no calendar, it may be a holiday."""
        due = self.last_finished()
        if self.instruments:
            due = min(due, max(one.last_due(self.now) for one in self.instruments))
        if self.calendar:
            return self.calendar.date_to_session(due, "previous")
        return due if any(one.kind == "CRYPTOCURRENCY" for one in self.instruments) else pd.offsets.BDay().rollback(due)

    def day(self, last_bar: pd.Timestamp, *, is_recorded: bool = True) -> ForecastDay:
        """The session to forecast from, given the date of the last bar; or why there is none.

        A holiday is skipped, unless the session before it is not yet recorded as it stands: it can still be traded.
        """
        finished, due = self.last_finished(), self.last_due()

        def stale(why: str) -> ForecastDay:
            message = f"The data is stale: its last bar is {last_bar:%F}, and {why}. Nothing was added."
            return ForecastDay(due, "stale", message, awaited=True)

        if self.calendar:
            # A schedule in New York fires on Tokyo's next date, which is no reason to skip the session just ended.
            just_closed = not self.is_replay and self.now - self.calendar.closes[finished] < _FRESH
            is_owed = not (self.is_replay or is_recorded) and last_bar == finished
            if not (just_closed or is_owed or self.calendar.is_session(self.asked)):
                return ForecastDay(self.asked, "holiday", f"{self.name} is shut on {self.asked:%F}. Nothing was added.")
            return stale(f"{due:%F} is due") if last_bar < due else ForecastDay(last_bar)
        # With no calendar, one weekday without a bar may be a holiday.
        if (weekdays := np.busday_count((last_bar + _DAY).date(), (due + _DAY).date())) > 1:
            return stale(f"the {weekdays:,} weekdays since have none")
        if self.is_replay and last_bar < self.asked:
            message = f"There is no finished bar on {self.asked:%Y-%m-%d}: a holiday, or stale data. Nothing was added."
            return ForecastDay(self.asked, "holiday", message)
        return ForecastDay(last_bar, awaited=last_bar < due)

    def is_late(self, day: pd.Timestamp, symbol: str, *, trades_weekends: bool) -> bool:
        """Whether the next session has opened, so that a forecast from `day` comes after its fill."""
        if self.calendar and not trades_weekends and day < self.calendar.last_session:
            opens = self.calendar.opens
            return bool(opens[opens.index > day].iloc[0] <= self.now)
        following = day + (_DAY if trades_weekends else pd.offsets.BDay())
        return (following + _EARLIEST_OPEN).tz_localize(self.timezones.get(symbol, self.timezone)) <= self.now
