"""Finds faults in the data before any model sees it.

1. `screen_bars` checks single rows (`rows`), the calendar (`dates`) and price histories (`prices`).
   `intraday` has the checks that know the session.
2. Each check measures its suspect cases, and Great Expectations compares them with the check's limit (`findings`).
3. The `on_error` setting decides whether an error drops the faulty bars, excludes the symbol or stops the run.
4. `check_tables` checks side tables, and `check_dataset` the features and labels. All three run a study's own
   `expectations` too.
"""

from nextbar.data.checks.dataset import check_dataset
from nextbar.data.checks.dates import bars_interval, without_fillers
from nextbar.data.checks.expectations import check_expectations, check_tables
from nextbar.data.checks.findings import refusal_for
from nextbar.data.checks.screening import check_bars, screen_bars

__all__ = [
    "bars_interval",
    "check_bars",
    "check_dataset",
    "check_expectations",
    "check_tables",
    "refusal_for",
    "screen_bars",
    "without_fillers",
]
