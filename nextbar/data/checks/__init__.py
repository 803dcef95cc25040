"""The two gates: the bars, then the features and labels. Great Expectations is imported on first use."""

from nextbar.data.checks.dataset import check_dataset
from nextbar.data.checks.fillers import without_fillers
from nextbar.data.checks.screening import OnError, Screened, check_bars, screen_bars
from nextbar.data.checks.spacing import bars_interval

__all__ = ["OnError", "Screened", "bars_interval", "check_bars", "check_dataset", "screen_bars", "without_fillers"]
