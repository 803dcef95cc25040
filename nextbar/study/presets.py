"""Named bundles of settings. Any setting that a study gives overrides its preset's."""

from typing import Any

PRESETS: dict[str, dict[str, Any]] = {
    "selection": {
        "label": "beats_median",
        "horizon": 5,
        "features": ("selection",),
        "weights": ("size",),
        "models": ("logistic", "gradient_boosting", "ensemble"),
        # A fold's search sees too few rows to tell settings apart at this strength of signal.
        "tune": False,
        "params": {"logistic": {"C": 0.00005}},
        "trading": {"strategy": "rank", "smoothing": 10, "neutral": "beta"},
    },
}
