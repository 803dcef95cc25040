"""`open_market`: the one way from a study to market data that features may use.

Every entry goes through it: `run`, `check`, `evaluate`, `daily`, `holdout`, `orders` and the registered model. So all
of them see the same bars, cut at the same date and held to the same checks.
"""

from dataclasses import replace
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd

from nextbar.data import spill
from nextbar.data.checks import check_tables, refusal_for, screen_bars
from nextbar.data.currencies import with_rates
from nextbar.data.fill_notes import mark_new_listings
from nextbar.data.market import MarketData
from nextbar.data.prices import AFTER_MISSING, rows_where, series_starts, symbols_of
from nextbar.data.remarks import FailedGate, Remarks
from nextbar.data.resampling import resample, trades_weekends
from nextbar.data.sessions import Sessions
from nextbar.data.sources import read_market
from nextbar.data.table_dates import look_ahead_remarks
from nextbar.errors import InputError
from nextbar.output import progress
from nextbar.study.settings import Study
from nextbar.study.timeline import DAY, day_before, session_dates

# In trading days. A symbol's features draw on other symbols, on the fill rule and on the checks, which look back too.
MARGIN_DAYS = 126


def open_market(
    study: Study,
    as_of: date | None = None,
    *,
    read: MarketData | None = None,
    today: date | None = None,
    docs: Path | None = None,
    refuse_doubt: bool = False,
) -> MarketData:
    """The study's market as it was known at the close of `as_of`. Raises FailedGate if the data fails its checks.

    1. Read the bars, tables and members, unless the caller has them already as `read`.
    2. Cut them at `as_of`, the study's `end` or the day before its hold-out, whichever is first.
    3. Check them, against the study's own expectations too. Data Docs go to `docs`.
       Declared splits and dividends are applied. If it cannot be told whether the prices already allow for them, the
       likelier reading is taken and reported, or with `refuse_doubt` the data fails.
    4. Make weekly or monthly bars, if the study has those. One that had not ended before `today` is left out.
    5. Add each bar's rate to the account's currency.
    6. Mark each gap of over a year in a symbol's bars as a new listing.
    7. Warn of tables whose dates show look-ahead.
    8. Hide the label's column, if it has one, from features.
    """
    data = before_holdout(read_market(study, as_of=as_of) if read is None else read, study)
    data = data.between(None, as_of) if as_of and session_dates(data.bars).max().date() > as_of else data
    progress.say(f"Checking {len(data.bars):,} bars")
    checked = screen_bars(
        data.bars,
        on_error=study.on_error,
        calendar=study.calendar,
        timeline=data.timeline,
        expectations=study.expectations,
        docs=docs,
        adjusted_for=study.adjusted_for,
    )
    of_tables = check_tables(data.tables, expectations=study.expectations, docs=docs)
    data = data.noting(Remarks(checked.notes, checked.excluded, checked.findings) + Remarks(findings=of_tables))
    if refusal := checked.refusal or refusal_for(of_tables) or (checked.doubt if refuse_doubt else None):
        raise FailedGate(refusal, data.remarks)

    bars, notes = _broken_at_missing_returns(checked.bars), []
    if data.timeline.length > DAY.length:
        # A weekly or monthly bar may be dated before the hold-out and close inside it. It is left out as unfinished.
        limits = (today or as_of or study.end or date.today(), study.holdout and day_before(study.holdout).date())
        now = pd.Timestamp(min(filter(None, limits)))
        through, of_holiday = _complete_through(bars, now, study, data) if checked.timeline.is_daily else (now, [])
        bars, told = resample(bars, data.timeline, through)
        notes += told + of_holiday
    currencies = data.currencies.with_settings(symbols_of(bars), study.currency, study.currencies)
    bars, of_rates = with_rates(bars, currencies, data.timeline)
    bars, gaps = mark_new_listings(bars, data.timeline)
    guesses = (f"{checked.doubt} Until then, the likelier reading is used.",) if checked.doubt else ()
    data = replace(data, bars=spill.spilled_frame(bars), adjusted_for=study.adjusted_for, currencies=currencies)
    data = replace(data, timeline=data.timeline.measured_on(bars))
    data = data.hiding_label(study.label_column) if study.label_column else data
    return data.noting(Remarks((*notes, *of_rates, *guesses), assumptions=guesses) + gaps + look_ahead_remarks(data))


def _broken_at_missing_returns(bars: pd.DataFrame) -> pd.DataFrame:
    """A missing return breaks a symbol's history, as dropped bars do."""
    if AFTER_MISSING not in bars:
        return bars
    is_break = (bars["after_drop"] | bars[AFTER_MISSING]) & ~series_starts(bars[["symbol"]])
    return bars.drop(columns=AFTER_MISSING).assign(after_drop=is_break)


def before_holdout(data: MarketData, study: Study) -> MarketData:
    """Without the dates that the study seals."""
    if not study.holdout:
        return data
    if (first := session_dates(data.bars).min()).date() >= study.holdout:
        raise InputError(
            f"The hold-out from {study.holdout} seals every bar: they begin on {first:%F}. Choose a later date."
        )
    note = f"Everything from {study.holdout} on is sealed. `nextbar holdout` judges the chosen model there."
    return data.between(None, day_before(study.holdout).date()).noting(Remarks((note,)))


def _complete_through(
    bars: pd.DataFrame, today: pd.Timestamp, study: Study, data: MarketData
) -> tuple[pd.Timestamp, list[str]]:
    """The day up to which daily bars are complete, which is the eve of the next session, and a note if it is a guess.

    With no calendar, one weekday without a bar is taken for a holiday, unless the market trades on weekends too.
    """
    last, yesterday = bars["date"].max(), day_before(today)
    if yesterday <= last or (trades_weekends(bars) and not study.calendar):
        return last, []
    sessions = Sessions(
        study, data.timezones, last.date(), (last + pd.offsets.Week()).tz_localize("UTC"), kinds=data.kinds
    )
    if sessions.calendar:
        return min(day_before(sessions.next_open_day(last)), yesterday), []
    following = last + pd.offsets.BDay()
    if following > yesterday or following != data.timeline.last_weekdays(pd.DatetimeIndex([last]))[0]:
        return min(following, yesterday), []
    return following, [
        f"Took {following:%F} for a holiday, so the last {data.timeline.name} ends on {last:%F}. If it was a trading "
        "day, add its bars or set `calendar`."
    ]


def without_old_bars(data: MarketData, since: pd.Timestamp, lookback: int = 0) -> MarketData:
    """Drop a large daily market's checked bars that are too old to change a label or a feature from `since` on."""
    is_large = len(data.bars) >= spill.MANY_ROWS and data.timeline.is_daily
    return data.since(_first_needed(data, since, lookback)) if is_large else data


def needed_for(data: MarketData, since: pd.Timestamp, lookback: int) -> MarketData:
    """Only the recent bars, as if there were no others."""
    kept = (data.bars["date"] >= _first_needed(data, since, lookback)).to_numpy()
    # Copying the bars to save under a tenth of them would cost more than it saves.
    return data if kept.mean() > 0.9 else replace(data, bars=rows_where(data.bars, kept))


def _first_needed(data: MarketData, since: pd.Timestamp, lookback: int) -> pd.Timestamp:
    """The date from which every symbol has `lookback` bars, and a margin, before `since`."""
    timeline, bars = data.timeline, data.bars
    waits = [(table.lag + (table.settings.max_age or 0)) * timeline.bars_a_session for table in data.tables]
    ranked_over = timeline.bars(data.universe.settings.window) if data.universe else 0
    wanted = lookback + timeline.bars(MARGIN_DAYS, least=2 * timeline.warm_up) + max([ranked_over, *waits])

    dates = bars["date"].to_numpy()
    after_gap = timeline.is_new_listing(dates)
    starts = np.flatnonzero(series_starts(bars) | after_gap)
    earlier, lengths = np.add.reduceat(dates < since, starts, dtype=np.int64), np.diff(starts, append=len(dates))
    firsts = dates[(starts + np.maximum(earlier - wanted, 0))[earlier < lengths]]
    # Keep at least that many dates of the whole market too, since a new symbol's features draw on the others' past.
    return pd.Timestamp(firsts.min(initial=data.dates.to_numpy()[max(data.dates.searchsorted(since) - wanted, 0)]))
