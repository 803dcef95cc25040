"""Under `drop`, what happens after a date may not change which earlier bars are kept, or where their series break."""

import numpy as np
import pandas as pd
import pytest

from nextbar.data.checks import screen_bars
from nextbar.data.simulated import simulate_market

PRICES = ["open", "high", "low", "close"]
CLEAN = simulate_market(1, 400).bars.assign(adj_close=lambda bars: bars["close"], split=0.0)
DATES = CLEAN["date"]


def scaled(bars, rows, factor, columns=(*PRICES, "adj_close")):
    bars = bars.copy()
    bars.loc[rows, list(columns)] *= factor
    return bars


def weekly_from(bars, row):
    later = pd.date_range(DATES[row], periods=2000, freq="7D")
    return pd.concat([bars.loc[: row - 1], bars.iloc[[-1] * len(later)].assign(date=later)])


# Each fault begins at a row.
FAULTS = {
    "pence": lambda bars, row: scaled(bars, slice(row, None), 100),
    "pence for a month": lambda bars, row: scaled(bars, slice(row, row + 24), 100),
    "negative adjusted closes": lambda bars, row: scaled(bars, slice(row, None), -1, ["adj_close"]),
    "split": lambda bars, row: scaled(bars, slice(row, None), 0.1),
    "spike": lambda bars, row: scaled(bars, row, 2.3),
    "another basis": lambda bars, row: scaled(bars, slice(row, None), 1.1, ["open", "high", "low"]),
    "intraday": lambda bars, row: pd.concat(
        [bars, *(scaled(bars, slice(None), 1 + hour / 1e3).loc[row:] for hour in range(1, 24))]
    ),
    "weekly": weekly_from,
}


def kept(symbols):
    """By symbol: whether the history restarts, on each date that survives."""
    bars = pd.concat(bars.assign(symbol=name) for name, bars in symbols.items()).sort_values(["symbol", "date"])
    screened = screen_bars(bars)
    assert set(screened.findings.query("severity == 'error'")["symbol"]) >= {
        name for name in symbols if "cut" not in name
    }
    return {name: rows.set_index("date")["after_drop"] for name, rows in screened.bars.groupby("symbol")}


@pytest.fixture(scope="module")
def after_a_late_fault():
    return kept({name: spoil(CLEAN, 300) for name, spoil in FAULTS.items()})


@pytest.mark.parametrize("fault", FAULTS)
def test_a_late_fault_leaves_the_history_before_it_alone(after_a_late_fault, fault):
    before = after_a_late_fault[fault][: DATES[299]]
    assert before.index.tolist() == DATES[:300].tolist() and not before.any()


def test_an_early_fault_costs_only_its_own_span():
    found = kept({"negative": scaled(CLEAN, slice(99), -1, ["adj_close"]), "pence": scaled(CLEAN, slice(99), 100)})
    assert found["negative"].index.tolist() == DATES[100:].tolist() and not found["negative"].any()
    assert len(found["pence"]) == 400 and found["pence"].index[found["pence"]].tolist() == [DATES[100]]


def test_later_bars_change_only_the_last_twenty():
    """Histories with two faults each, screened whole and as they stood on an earlier day."""
    rng, symbols = np.random.default_rng(0), {}
    for number in range(60):
        bars, rows = CLEAN, np.sort(rng.integers(30, 330, 2))
        bars = FAULTS[rng.choice(list(FAULTS)[:6])](bars, rows[0])
        bars = FAULTS[rng.choice(list(FAULTS))](bars, rows[1])
        cut = rng.choice(rows) + rng.integers(0, 40)
        symbols |= {f"{number}": bars, f"{number} cut": bars[bars["date"] <= DATES[cut]]}
    found = kept(symbols)
    for number in range(60):
        settled = symbols[f"{number} cut"]["date"].unique()[-21]
        pd.testing.assert_series_equal(found[f"{number} cut"][:settled], found[f"{number}"][:settled])
