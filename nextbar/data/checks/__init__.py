"""The two gates: bars and side tables, then features and labels. Great Expectations is imported on first use."""

from nextbar.data.checks.dataset import check_dataset
from nextbar.data.checks.dates import bars_interval, without_fillers
from nextbar.data.checks.expectations import check_expectations, check_tables
from nextbar.data.checks.findings import refusal_for
from nextbar.data.checks.screening import OnError, Screened, check_bars, screen_bars

__all__ = [
    "OnError",
    "Screened",
    "bars_interval",
    "check_bars",
    "check_dataset",
    "check_expectations",
    "check_tables",
    "refusal_for",
    "screen_bars",
    "without_fillers",
]
