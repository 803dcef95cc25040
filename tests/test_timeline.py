"""The timeline against pandas' own periods and against literal dates."""

import numpy as np
import pandas as pd
import pytest

from nextbar.study.timeline import DAY, MONTH, WEEK

DATES = pd.date_range("1965-12-20", "2031-01-10", freq="11D")


@pytest.mark.parametrize(("timeline", "period"), [(DAY, "D"), (WEEK, "W-SUN"), (MONTH, "M")])
def test_a_key_is_the_last_day_of_the_period(timeline, period):
    assert list(timeline.keys(DATES)) == list(DATES.to_period(period).end_time.normalize())


@pytest.mark.parametrize(
    ("timeline", "bar", "expected"),
    [(DAY, "2024-03-28", "2024-03-29"), (WEEK, "2024-03-28", "2024-04-05"), (MONTH, "2024-02-29", "2024-03-29")],
)
def test_the_next_close(timeline, bar, expected):
    assert timeline.next_close(pd.Timestamp(bar)) == pd.Timestamp(expected)


def test_a_gap_is_long_only_past_the_limit():
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.cumsum([0, 45, 46, 61, 101]), "D")
    assert [timeline.is_long_gap(dates).sum() for timeline in (DAY, WEEK, MONTH)] == [3, 2, 1]
