"""Runs every check of the bars, and applies the `on_error` setting to the errors found."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

import numpy as np
import pandas as pd

from nextbar.data.actions import Actions, apply_actions
from nextbar.data.checks import dates, futures, prices, rows
from nextbar.data.checks.bar_arrays import BarArrays
from nextbar.data.checks.expectations import as_own_findings, validate_own
from nextbar.data.checks.findings import Measured, as_findings, joined, judge, refusal_for
from nextbar.data.checks.validation import write_docs
from nextbar.data.files import as_bars
from nextbar.data.loaded import Exclusion
from nextbar.data.prices import adjust
from nextbar.errors import DataWarning, InputError, counted, some, unknown
from nextbar.study.inputs import AdjustedFor, Expectation
from nextbar.study.timeline import DAY, Timeline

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


def check_bars(bars: pd.DataFrame, *, adjusted_for: AdjustedFor | None = None) -> pd.DataFrame:
    """Find errors and doubtful values in daily bars, such as unadjusted splits, duplicates and missing days.

    Args:
        bars: A row for each symbol and date, with a `close` and optionally `open`, `high`, `low`, `adj_close` and
            `volume`. The frame is not changed.
        adjusted_for: What prices with no adjusted close already allow for: "nothing", "splits" or
            "splits_and_dividends". Default: worked out from the declared splits and dividends, as in a study.

    Returns:
        A row for each finding, errors first: `symbol`, `date`, `check`, `severity` ("error" or "warning") and
        `message`. It is empty for clean bars.

    Raises:
        InputError: If the frame cannot be read as bars.
    """
    loaded = as_bars(bars)
    for note in loaded.notes:
        warnings.warn(note, DataWarning, stacklevel=2)
    faults = rows.validate_bars(loaded.bars, describe=False)
    return as_findings(judge(_measure(loaded.bars, faults, None, DAY, DAY, adjusted_for)[1])[0])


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
    own = DAY if timeline.is_daily else min(timeline, dates.bars_interval(bars), key=lambda one: one.trading_days)
    faults, asked = rows.validate_bars(bars, describe=docs is not None), validate_own(bars, expectations, "bars")
    tidied, measurements, actions = _measure(bars, faults, calendar, own, timeline, adjusted_for)
    failures, patterns = judge(measurements)
    if docs is not None:
        write_docs(docs / "bars", {"bars": [*faults.outcomes, *asked, *patterns]})
    found, unmet = as_findings(failures), as_own_findings(asked, "bars")
    findings, errors = joined(found, unmet), found[found["severity"] == "error"]
    reasons = _reasons(errors)
    notes = [*_tidying_notes(failures), *actions.notes]

    refusal = refusal_for(unmet)
    if reasons and on_error == "stop" and not refusal:
        refusal = f"The bars have errors. {_listed(reasons)} Correct the data, or {_DROP_REMEDY}."
    if refusal:
        return Screened(tidied[:0].assign(after_drop=False), findings, (), tuple(notes), refusal, own)

    if on_error == "drop":
        kept = _drop_spans(tidied, len(bars), failures)
        notes += _dropping_notes(tidied, kept, reasons)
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
        off = dates.off_interval(panel, timeline)
        sound, errors = rows.set_aside_faults(panel, faults, off)
        actions = apply_actions(sound.bars, adjusted_for)
        sound = BarArrays(sound.bars.assign(**actions.columns)) if actions.columns else sound
        adjusted = adjust(sound.bars)
        measurements = [
            placeholders,
            repeats,
            closed_days,
            dates.measure_spacing(panel, off, timeline, wanted),
            *errors,
            *prices.measure_jumps(sound, adjusted, timeline),
            prices.measure_stale_opens(sound, adjusted),
            prices.measure_flat_runs(sound, timeline),
            prices.measure_dividends(sound),
            prices.measure_doubts(sound, actions),
            futures.measure_differences(panel),
            # Gaps beside wrongly spaced bars are already reported, so they do not count as missing days.
            dates.measure_missing_days(panel, calendar, ~off & ~np.roll(off, 1), timeline),
        ]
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


def _reasons(errors: pd.DataFrame) -> dict[str, str]:
    """Each faulty symbol's first error."""
    counts = errors["symbol"].value_counts()
    return {
        symbol: f"{date:%Y-%m-%d}: {message}"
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


def _dropping_notes(before: pd.DataFrame, after: pd.DataFrame, reasons: dict[str, str]) -> list[str]:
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
    breaks = restarts.groupby("symbol")["date"].agg(lambda days: some(days.dt.date))
    return [
        f"{symbol}: {counted(lost[symbol], 'bar')} dropped and {has[symbol]:,} kept."
        + (f" Its history restarts on {breaks[symbol]}; no return or label spans that." if symbol in breaks else "")
        + f" The error on {reasons[symbol]}"
        for symbol in symbols
    ]
