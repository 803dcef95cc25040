"""The two gates: the bars, then the features and labels. Great Expectations is imported on first use."""

from nextbar.data.checks.dataset import check_dataset
from nextbar.data.checks.screening import OnError, Screened, check_bars, screen_bars

__all__ = ["OnError", "Screened", "check_bars", "check_dataset", "screen_bars"]
