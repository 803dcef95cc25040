"""A feature function gets one symbol's adjusted bars, indexed by date, and returns a Series or a frame."""

import numpy as np


def days_since_high(bars):
    """How long ago the last quarter's highest close was, from 0 (today) to 1."""
    return 1 - bars["close"].rolling(63).apply(np.argmax, raw=True) / 62
