"""The first gate, for every entry: from market data as it was read to market data that features may use."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from nextbar.data.checks import check_tables, refusal_for, screen_bars
from nextbar.data.market import MarketData
from nextbar.data.prices import series_starts
from nextbar.data.remarks import FailedGate, Remarks
from nextbar.data.resampling import resample
from nextbar.errors import some
from nextbar.output import spill
from nextbar.study.inputs import Expectation
from nextbar.study.intervals import DAY, BarInterval
from nextbar.study.settings import Study


def screen(
    data: MarketData, study: Study, docs: Path | None = None, *, expectations: Sequence[Expectation] = ()
) -> MarketData:
    """Check the bars and tables, bring the bars to the study's interval and mark long gaps. Data Docs go to `docs`.

    A study's `expectations` are of its own source, so they are left out for bars that are handed to its model.
    """
    screened = screen_bars(
        data.bars,
        on_error=study.on_error,
        calendar=study.calendar,
        interval=data.interval,
        expectations=expectations,
        docs=docs,
    )
    of_tables = check_tables(data.tables, expectations=expectations, docs=docs)
    data = data.noting(Remarks(screened.notes, screened.excluded, screened.findings) + Remarks(findings=of_tables))
    if refusal := screened.refusal or refusal_for(of_tables):
        raise FailedGate(refusal, data.remarks)
    bars, notes = screened.bars, list[str]()
    if data.interval is not DAY:
        # Daily bars show by themselves how far the last period has got. A longer bar may be dated by its first day.
        today = pd.Timestamp(study.end or pd.Timestamp.now().date())
        bars, notes = resample(bars, data.interval, _through(bars, today) if screened.interval is DAY else today)
    bars, gaps = _mark_long_gaps(bars, data.interval)
    return replace(data, bars=spill.spilled_frame(bars)).noting(Remarks((*notes, *gaps)))


def _through(bars: pd.DataFrame, today: pd.Timestamp) -> pd.Timestamp:
    """The day up to which daily bars are complete. One weekday without a bar is taken for a holiday."""
    last = bars["date"].max()
    return max(last, min(last + pd.offsets.BDay(), today - pd.Timedelta(days=1)))


def _mark_long_gaps(bars: pd.DataFrame, interval: BarInterval) -> tuple[pd.DataFrame, list[str]]:
    days = bars["date"].diff().dt.days.to_numpy()
    after_gap = (days > interval.longest_gap_days) & ~series_starts(bars[["symbol"]])
    if not after_gap.any():
        return bars, []
    gaps = some(
        f"{bars['symbol'].iloc[row]} ({bars['date'].iloc[row - 1]:%F} to {bars['date'].iloc[row]:%F})"
        for row in np.flatnonzero(after_gap)
    )
    note = f"A gap of over {interval.longest_gap_days} days acts as a delisting and a new listing: {gaps}."
    return bars.assign(after_gap=after_gap), [note]
