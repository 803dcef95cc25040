"""A label of your own. In a study: `label: labels.py:trend_pays` and `horizon: 5`."""

import numpy as np
import pandas as pd


def trend_pays(bars: pd.DataFrame) -> pd.DataFrame:
    """Meta-labelling: a simple rule picks the side, and the model learns when that rule is right."""
    side = np.sign(bars["close"].pct_change(63))
    earned = side * (bars["close"].shift(-5) / bars["open"].shift(-1) - 1)
    return pd.DataFrame(
        {
            "label": (earned > 0).where(earned.notna()),
            "end": bars.index.to_series().shift(-5),
            "weight": earned.abs(),
        }
    )
