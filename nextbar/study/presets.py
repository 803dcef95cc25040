"""Named bundles of settings. Any setting that a study gives overrides its preset's."""

from typing import Any

PRESETS: dict[str, dict[str, Any]] = {
    "selection": {"label": "beats_median", "horizon": 5},
}
