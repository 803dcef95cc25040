"""Runs every check of the bars, and applies the `on_error` setting to the errors found."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

import numpy as np
import pandas as pd

from nextbar.data.actions import Actions, apply_actions
from nextbar.data.checks import dates, futures, intraday, prices, rows
from nextbar.data.checks.bar_arrays import BarArrays
from nextbar.data.checks.data_docs import write_docs
from nextbar.data.checks.expectations import as_own_findings, validate_own
from nextbar.data.checks.findings import Measured, as_findings, joined, judge, refusal_for
from nextbar.data.files import as_bars
from nextbar.data.intraday import LONGEST_BAR, Clock, bar_lengths
from nextbar.data.loaded import Exclusion, Loaded
from nextbar.data.prices import adjust
from nextbar.data.trading_hours import MINUTE
from nextbar.errors import DataWarning, InputError, counted, some, unknown
from nextbar.study.inputs import AdjustedFor, Expectation
from nextbar.study.timeline import DAY, Timeline, has_sessions, interval_name, timeline_of

OnError = Literal["exclude", "drop", "stop"]

_DROP_REMEDY = "pass --on-error drop (the setting on_error) to leave out only the affected bars"
_LOOK_AHEAD = "That is look-ahead: a later fault removes earlier bars, which may flatter the results."
_NOTES_BY_SYMBOL = 5


@dataclass(frozen=True)
class Screened:
    """The bars that passed, and what was found. The column `after_drop` is True where a symbol's history restarts."""

    bars: pd.DataFrame
    findings: pd.DataFrame
    excluded: tuple[Exclusion, ...]
    notes: tuple[str, ...]
    refusal: str | None  # why the run must stop, in which case there are no bars
    timeline: Timeline  # of `bars`: the study's, or a shorter one that is still to be resampled
    doubt: str | None = None  # which declared splits or dividends were decided on too little evidence


def check_bars(
    bars: pd.DataFrame,
    *,
    adjusted_for: AdjustedFor | None = None,
    bar_timezone: str | None = None,
    stamps: Literal["start", "end"] = "start",
    calendar: str | None = None,
    extended_hours: bool = False,
) -> pd.DataFrame:
    """Find errors and doubtful values in daily or intraday bars, such as unadjusted splits, duplicates and gaps.

    Args:
        bars: A row for each symbol and date, with a `close` and optionally `open`, `high`, `low`, `adj_close` and
            `volume`. The frame is not changed.
        adjusted_for: What prices with no adjusted close already allow for: "nothing", "splits" or
            "splits_and_dividends". Default: worked out from the declared splits and dividends, as in a study.
        bar_timezone: The zone of intraday stamps that have none, such as "America/New_York".
        stamps: Which edge of an intraday bar its stamp names, "start" or "end".
        calendar: The exchange's calendar, such as "XNYS". Intraday bars outside its sessions are not checked.
        extended_hours: Whether to check those bars too.

    Returns:
        A row for each finding, errors first: `symbol`, `date`, `check`, `severity` ("error" or "warning") and
        `message`. It is empty for clean bars. An intraday bar's `date` is the instant at which it closes, in UTC.

    Raises:
        InputError: If the frame cannot be read as bars.
    """
    loaded = as_bars(bars, clock=Clock(bar_timezone, stamps, calendar, extended_hours))
    for note in (*loaded.notes, *map(str, loaded.excluded)):
        warnings.warn(note, DataWarning, stacklevel=2)
    findings = []
    for timeline, part in _by_length(loaded):
        faults = rows.validate_bars(part, describe=False)
        measurements = _measure(part, faults, calendar, timeline, timeline, adjusted_for)[1]
        findings.append(as_findings(judge(measurements)[0]))
    return timeline.zoned(joined(*findings))


def _by_length(loaded: Loaded) -> list[tuple[Timeline, pd.DataFrame]]:
    """Intraday bars in a group for each length, since no study says which to expect. Other bars should be daily."""
    bars = loaded.bars
    if not has_sessions(bars):
        return [(DAY, bars)]
    lengths = loaded.lengths or bar_lengths(bars)
    minutes = bars["symbol"].map({symbol: max(length // MINUTE, 1) for symbol, length in lengths.items()})
    groups = bars.groupby(minutes.fillna(LONGEST_BAR // MINUTE).astype(int))
    return [(timeline_of(interval_name(f"{length}m")), part.reset_index(drop=True)) for length, part in groups]


def screen_bars(
    bars: pd.DataFrame,
    *,
    on_error: OnError = "drop",
    calendar: str | None = None,
    timeline: Timeline = DAY,
    expectations: Sequence[Expectation] = (),
    docs: Path | None = None,
    adjusted_for: AdjustedFor | None = None,
) -> Screened:
    """Check bars as the readers return them, and leave out what `on_error` says. Other columns pass through.

    Declared splits and dividends are applied on the way: after repeated and faulty rows are set aside, and before
    jumps are measured.

    `timeline` is the study's; shorter bars are checked at their own length. The study's `expectations` see the bars
    before any is removed, and a critical failure stops the run. Data Docs go to `docs / "bars"`.
    """
    if on_error not in get_args(OnError):
        raise InputError(unknown("on_error policy", on_error, get_args(OnError)))
    # Intraday bars were brought to the study's interval, or to days, when they were read.
    is_long = timeline.length > DAY.length
    own = min(timeline, dates.bars_interval(bars), key=lambda one: one.trading_days) if is_long else timeline
    faults, asked = rows.validate_bars(bars, describe=docs is not None), validate_own(bars, expectations, "bars")
    tidied, measurements, actions = _measure(bars, faults, calendar, own, timeline, adjusted_for)
    failures, patterns = judge(measurements, counted(len(bars), "bar"))
    if docs is not None:
        write_docs(docs / "bars", {"bars": [*faults.outcomes, *asked, *patterns]})
    found, unmet = as_findings(failures), as_own_findings(asked, "bars")
    findings, errors = joined(found, unmet), found[found["severity"] == "error"]
    reasons = _reasons(errors, own)
    notes = [*_tidying_notes(failures), *actions.notes]

    refusal = refusal_for(unmet)
    if reasons and on_error == "stop" and not refusal:
        refusal = f"The bars have errors. {_listed(reasons)} Correct the data, or {_DROP_REMEDY}."
    if refusal:
        return Screened(tidied[:0].assign(after_drop=False), findings, (), tuple(notes), refusal, own)

    if on_error == "drop":
        kept = _drop_spans(tidied, len(bars), failures)
        notes += _dropping_notes(tidied, kept, reasons, own)
    else:
        kept = (tidied[~tidied["symbol"].isin(reasons)] if reasons else tidied).assign(after_drop=False)
    left = set(kept["symbol"].unique()) if reasons else set()
    excluded = tuple(Exclusion(symbol, reason) for symbol, reason in reasons.items() if symbol not in left)
    if excluded:
        names = some(exclusion.symbol for exclusion in excluded)
        remedy = f" {_LOOK_AHEAD} To keep the rest of their history, {_DROP_REMEDY}." if on_error == "exclude" else ""
        notes.append(f"Excluded {counted(len(excluded), 'symbol')} with errors: {names}.{remedy}")
    refusal_if_empty = _nothing_left(reasons, errors, on_error) if kept.empty else None
    return Screened(kept.reset_index(drop=True), findings, excluded, tuple(notes), refusal_if_empty, own, actions.doubt)


def _measure(
    bars: pd.DataFrame,
    faults: rows.BarFaults,
    calendar: str | None,
    timeline: Timeline,
    wanted: Timeline,
    adjusted_for: AdjustedFor | None,
) -> tuple[pd.DataFrame, list[Measured], Actions]:
    """Run every check. The bars come back adjusted, and without placeholders, repeats and fillers."""
    with np.errstate(all="ignore"):  # Zero and missing values are among the things looked for.
        panel, placeholders = rows.blank_placeholders(BarArrays(bars.reset_index(drop=True)), faults)
        panel, repeats = rows.remove_repeats(panel, faults)
        panel, closed_days = dates.remove_fillers(panel, calendar)
        if timeline.is_intraday:
            off, spacing = intraday.longer_stretches(panel, timeline)
        else:
            off = dates.off_interval(panel, timeline)
            spacing = dates.measure_spacing(panel, off, timeline, wanted)
        sound, errors = rows.set_aside_faults(panel, faults, off)
        actions = (intraday.apply_by_session if timeline.is_intraday else apply_actions)(sound.bars, adjusted_for)
        sound = BarArrays(sound.bars.assign(**actions.columns)) if actions.columns else sound
        # Gaps beside wrongly spaced bars are already reported, so they do not count as missing.
        judged = ~off & ~np.roll(off, 1)
        if timeline.is_intraday:
            history = intraday.measure_prices(sound, timeline)
            gaps = intraday.measure_gaps(panel, calendar, judged, timeline)
        else:
            adjusted = adjust(sound.bars)
            history = [
                *prices.measure_jumps(sound, adjusted, timeline),
                prices.measure_stale_opens(sound, adjusted),
                prices.measure_flat_runs(sound, timeline),
            ]
            gaps = [dates.measure_missing_days(panel, calendar, judged, timeline)]
        of_actions = [prices.measure_dividends(sound), prices.measure_doubts(sound, actions)]
        of_rows = [placeholders, repeats, closed_days, spacing, *errors]
        measurements = [*of_rows, *history, *of_actions, futures.measure_differences(panel), *gaps]
    return panel.bars.assign(**actions.columns), measurements, actions


def _drop_spans(bars: pd.DataFrame, source_rows: int, failures: list[Measured]) -> pd.DataFrame:
    dropped, breaks = np.zeros(source_rows, bool), np.zeros(source_rows + 1, bool)
    for failure in failures:
        if failure.check.severity == "error" and failure.spans is not None:
            for start, stop in failure.spans[list(failure.failed)]:
                dropped[start:stop] = breaks[stop] = True
    kept = bars[~dropped[bars.index]]
    broken = np.diff(np.cumsum(breaks)[kept.index], prepend=0) > 0
    return kept.assign(after_drop=broken & ~BarArrays(kept).starts)


def _reasons(errors: pd.DataFrame, timeline: Timeline) -> dict[str, str]:
    """Each faulty symbol's first error."""
    counts = errors["symbol"].value_counts()
    return {
        symbol: f"{timeline.text(date)}: {message}"
        + (f" It has {counted(counts[symbol] - 1, 'more error')}." if counts[symbol] > 1 else "")
        for symbol, date, message in errors.drop_duplicates("symbol")[["symbol", "date", "message"]].to_numpy()
    }


def _listed(reasons: dict[str, str]) -> str:
    (symbol, reason), *others = reasons.items()
    return f"{symbol}, {reason}" + (f" Errors also in {some(name for name, _ in others)}." if others else "")


def _nothing_left(reasons: dict[str, str], errors: pd.DataFrame, on_error: OnError) -> str:
    if not reasons:
        return "There are no bars to check. Widen the dates, or choose another source."
    cause = f"No symbol passed the checks. {_listed(reasons)}"
    if errors["check"].isin([dates.NOT_DAILY.name, dates.WRONG_INTERVAL.name]).all():
        return cause  # The message of those two checks already gives the remedy.
    return f"{cause} Correct the data, or {_DROP_REMEDY if on_error == 'exclude' else 'use another source'}."


def _tidying_notes(failures: list[Measured]) -> list[str]:
    done = {
        rows.PLACEHOLDER: ("Treated a price of 0 or an impossible volume as missing on", "bar"),
        rows.REPEATED: ("Removed", "repeated row"),
    }
    notes = []
    for measured in (one for one in failures if one.check in done):
        action, noun = done[measured.check]
        notes.append(f"{action} {counted(measured.values.sum(), noun)} of {some(measured.symbols)}.")
    return notes + [dates.filler_note(one) for one in failures if one.check == dates.FILLER]


def _dropping_notes(
    before: pd.DataFrame, after: pd.DataFrame, reasons: dict[str, str], timeline: Timeline
) -> list[str]:
    """Say what `drop` removed: a note for each symbol that keeps some bars, or one summary if they are many."""
    if not reasons:
        return []
    had, has = before["symbol"].value_counts(), after["symbol"].value_counts()
    symbols = [symbol for symbol in reasons if symbol in has]
    lost, restarts = (
        (had[symbols] - has[symbols]).sort_values(ascending=False, kind="stable"),
        after[after["after_drop"]],
    )
    if len(symbols) > _NOTES_BY_SYMBOL:
        return [
            f"{len(symbols):,} symbols have errors: {some(lost.index)}. They lose {counted(lost.sum(), 'bar')} "
            f"and keep {has[symbols].sum():,}. Their histories restart {counted(len(restarts), 'time')}; no return "
            "or label spans that. `nextbar check` lists the errors."
        ]
    breaks = restarts.groupby("symbol")["date"].agg(lambda days: some(map(timeline.text, days)))
    return [
        f"{symbol}: {counted(lost[symbol], 'bar')} dropped and {has[symbol]:,} kept."
        + (f" Its history restarts on {breaks[symbol]}; no return or label spans that." if symbol in breaks else "")
        + f" The error on {reasons[symbol]}"
        for symbol in symbols
    ]
