"""A factor study on a monthly panel with no prices. Run it with `python examples/factor_study.py`.

The panel is simulated, and `value` is planted to predict the next month. Put pandas.read_csv in its place.
"""

import numpy as np
import pandas as pd

import nextbar

rng = np.random.default_rng(0)
keys = [pd.date_range("2005-01-31", periods=240, freq="ME"), [f"SIMULATED{number}" for number in range(100)]]
panel = pd.MultiIndex.from_product(keys, names=["date", "symbol"]).to_frame(index=False)
panel[["value", "quality", "investment"]] = rng.standard_normal((len(panel), 3))
panel["next_return"] = 0.005 * panel["value"] + rng.normal(0.007, 0.08, len(panel))

result = nextbar.evaluate(
    panel,
    returns={"column": "next_return", "period": "next"},
    interval="month",
    label="beats_median",
    features=["rank:column:*"],
    models=["logistic", "ridge", "rule:column:value"],
    tune=False,
)
print(result.verdict.sentence)
print(result.features_ic)
print(result.backtest(strategy="top_bottom", top_k=10, cost_bps=10).verdict.sentence)
