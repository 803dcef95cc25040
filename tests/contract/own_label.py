"""A label function, in a file of its own as a study file would name it."""

import pandas as pd


def rises_in_two_bars(bars):
    """Needs closes only."""
    move = bars["close"].shift(-2) / bars["close"].shift(-1) - 1
    return pd.DataFrame({"label": (move > 0).where(move.notna()), "end": bars.index.to_series().shift(-2)})


rises_in_two_bars.directional = True
