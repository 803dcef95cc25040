"""When intraday bars are expected to close: which one is due, how late a forecast may be, and when to schedule runs.

The times of day are those of a recent ordinary session. A calendar adds the holidays and the early closes.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from nextbar.data.market import MarketData
from nextbar.data.sessions import ForecastDay, Sessions
from nextbar.errors import InputError
from nextbar.study.settings import Study
from nextbar.study.timeline import SESSION, SESSION_CLOSE, Timeline

SHORTEST_LIVE_BAR = pd.Timedelta(minutes=15)
# The next bar begins as this one closes, so no forecast can precede it. One is in time for this share of that bar.
IN_TIME_FOR = 1 / 3
_RECENT_SESSIONS = 20
_A_MONDAY = pd.Timestamp("2000-01-03")
_AROUND = pd.Timedelta(days=14)  # longer than any exchange's holidays


def is_too_fast(timeline: Timeline) -> bool:
    return timeline.length < SHORTEST_LIVE_BAR


def require_live_interval(study: Study) -> None:
    if is_too_fast(study.timeline):
        raise InputError(
            f"The study {study.title} has {study.timeline.adjective} bars, and live use needs 15 minutes or more: a "
            "forecast would come after much of its bar was over. Run it with --interval 15m, which resamples its bars."
        )


@dataclass(frozen=True, eq=False)
class Timetable:
    timeline: Timeline
    timezone: str
    closing_times: pd.TimedeltaIndex  # on the clock of `timezone`, from the midnight of the session's date
    weekdays: frozenset[int]  # of the sessions. Monday is 0.
    calendar: Any  # an exchange's, for the weeks around one moment; or None

    @classmethod
    def of(cls, study: Study, data: MarketData, moment: pd.Timestamp) -> Self:
        """From bars of the study's length. It answers for the fortnight on each side of `moment`, in naive UTC."""
        # A file's zone does not say that it holds shares, as Yahoo's kind of instrument does.
        exchange = Sessions(
            study, data.timezones if data.kinds else {}, None, moment.tz_localize("UTC"), kinds=data.kinds
        )
        times = data.bars[["date", SESSION, SESSION_CLOSE]].drop_duplicates("date").sort_values("date")
        # Until the bars span a change of the clocks, the first zone wins. A market that trades at weekends keeps UTC.
        likely = "UTC" if (times[SESSION].dt.day_of_week == 5).any() else study.timezone
        stated = study.bar_timezone if study.bar_timezone != "UTC" else None
        zones = [*sorted(set(data.timezones.values())), stated, likely, "UTC", study.timezone]
        timezone = str(exchange.timezone) if exchange.calendar else _steadiest(times, filter(None, zones))
        counts = times.groupby(SESSION).size().tail(_RECENT_SESSIONS)
        ordinary = times[times[SESSION] == counts.index[counts == counts.mode().max()][-1]]
        closing_times = pd.TimedeltaIndex(_on_the_clock(ordinary, "date", timezone)).unique()
        return cls(data.timeline, timezone, closing_times, frozenset(counts.index.day_of_week), exchange.calendar)

    def around(self, moment: pd.Timestamp) -> pd.DataFrame:
        """The `date` and `session` of each bar that is expected within a fortnight of `moment`, in order."""
        days = pd.date_range(moment.normalize() - _AROUND, moment.normalize() + _AROUND)
        is_open = days.day_of_week.isin(self.weekdays)
        if calendar := self.calendar:
            is_open = days.isin(calendar.sessions) | (is_open & (days > calendar.last_session))
        bars = pd.DataFrame({SESSION: days[is_open]}).merge(self.closing_times.to_frame(name="time"), how="cross")
        local = (bars[SESSION] + bars.pop("time")).dt.tz_localize(self.timezone, False, "shift_forward")
        bars["date"] = local.dt.tz_convert(None)
        if calendar:
            early = calendar.closes[calendar.early_closes].dt.tz_convert(None).reindex(bars[SESSION]).to_numpy()
            bars["date"] = bars["date"].mask(bars["date"] > early, early)
        return bars.drop_duplicates("date")

    def last_due(self, moment: pd.Timestamp) -> pd.Timestamp:
        """The close of the latest bar that should be there by now. With no calendar, it may fall on a holiday."""
        closes = self.around(moment)["date"]
        return closes[closes <= moment].max()

    def _after(self, close: pd.Timestamp) -> pd.Series:
        bars = self.around(close)
        return bars[bars["date"] > close].iloc[0]

    def ends_its_session(self, close: pd.Timestamp, session: pd.Timestamp) -> bool:
        return bool(self._after(close)[SESSION] > session)

    def is_late(self, close: pd.Timestamp, now: pd.Timestamp) -> bool:
        """Whether a forecast that is made `now` comes too late. After a night or a break it has until the next open."""
        length, next_close = self.timeline.length, self._after(close)["date"]
        return bool(now >= max(next_close - length, close + (IN_TIME_FOR * min(length, next_close - close)).round("s")))

    def day(self, last_bar: pd.Timestamp, moment: pd.Timestamp) -> ForecastDay:
        """The last bar is forecast from, unless the data lacks more than a session's bars since."""
        closes = self.around(moment)["date"]
        missing = closes[(closes > last_bar) & (closes <= moment)]
        may_be_holiday = not self.calendar and len(self.weekdays) < 7
        if len(missing) <= len(self.closing_times) * (1 + may_be_holiday):
            return ForecastDay(last_bar, awaited=not missing.empty)
        last, due = map(self.timeline.text, (last_bar, missing.iloc[-1]))
        message = f"The data is stale: its last bar closed at {last}, and that of {due} is due. Nothing was added."
        return ForecastDay(missing.iloc[-1], "stale", message, awaited=True)

    def rules(self, after_each_bar: pd.Timedelta, after_the_session: Iterable[pd.Timedelta] = ()) -> list[str]:
        """Recurrence rules (RFC 5545) in `timezone`, for runs this long after an ordinary week's bars and sessions."""
        times = [*self.closing_times + after_each_bar, *(self.closing_times[-1] + one for one in after_the_session)]
        runs = pd.DatetimeIndex([_A_MONDAY + pd.Timedelta(days=day) + time for day in self.weekdays for time in times])
        rules = pd.DataFrame({"day": runs.day_name().str[:2].str.upper(), "hour": runs.hour, "minute": runs.minute})
        # Runs that differ in one field alone share a rule.
        for field in ("day", "hour", "minute"):
            others = [name for name in rules if name != field]
            rules = rules.groupby(others)[field].agg(lambda own: ",".join(map(str, sorted(set(own))))).reset_index()
        return [
            f"RRULE:FREQ=WEEKLY;BYDAY={one.day};BYHOUR={one.hour};BYMINUTE={one.minute}" for one in rules.itertuples()
        ]


def _on_the_clock(bars: pd.DataFrame, column: str, timezone: str) -> pd.Series:
    return bars[column].dt.tz_localize("UTC").dt.tz_convert(timezone).dt.tz_localize(None) - bars[SESSION]


def _steadiest(times: pd.DataFrame, zones: Iterable[str]) -> str:
    """The zone in which most sessions close at one time of day. Its clocks change when the market's do."""
    sessions = times.drop_duplicates(SESSION, keep="last")
    return max(zones, key=lambda zone: _on_the_clock(sessions, SESSION_CLOSE, zone).value_counts().max())
