"""The labels beyond direction, from a run through `daily` to the ledger and a backtest."""

import numpy as np
import pandas as pd

from nextbar.data.simulated import simulate_market
from tests.flows.user import BARS, DAYS, PRICE_DECIMALS, QUICK, TRAINED_TO
from tests.stages import labels_of

LABEL = """
import pandas as pd

def wide_bar(bars):
    width = bars["high"] / bars["low"]
    return pd.DataFrame({"label": width.shift(-1) > width, "end": bars.index.to_series().shift(-1)})
"""


def two_days(user, between=lambda: None):
    """The ledger's scored forecasts, after a first day and one a week later."""
    user("daily", "--as-of", DAYS[TRAINED_TO + 1])
    between()
    user("daily", "--as-of", DAYS[TRAINED_TO + 8])
    return user.ledger().dropna(subset="outcome")


def test_the_presets_ensemble_is_served_and_barrier_trades_are_scored_as_they_end(new_user):
    bars = simulate_market(6, len(DAYS), edge="linear", strength=0.3, seed=7).bars.round(PRICE_DECIMALS)
    bars.to_csv(new_user.prices, index=False)
    study = new_user.prices.with_name("study.yaml")
    study.write_text("files: prices.csv\nbarrier: 0.7\nmodels: [logistic, naive_bayes, ensemble]\nfolds: 1")
    flags = ["--preset", "selection", "--label", "triple_barrier", "--end", DAYS[TRAINED_TO]]
    run = new_user("run", "--study", study, *flags)
    assert "ensemble" in {model["name"] for model in run["models"] if model["auc"]}
    scored = two_days(new_user)

    truth = bars[["date", "symbol"]].join(labels_of(bars, label="triple_barrier", barrier=0.7, horizon=5))
    truth = truth[(truth["date"] > DAYS[TRAINED_TO]) & (truth["label_end"] <= DAYS[TRAINED_TO + 8])]
    both = scored.merge(truth, on=["date", "symbol"])
    assert len(both) == len(scored) == len(truth) > 2 * 6
    np.testing.assert_array_equal(both["outcome"].map({"up": 1, "down": 0, "flat": np.nan}), both["label"])
    assert pd.read_parquet(run["predictions"])["exit_price"].notna().any()


def test_forecasts_of_a_function_are_scored_by_the_code_that_trained_them_and_are_not_traded(new_user):
    (file := new_user.prices.with_name("mine.py")).write_text(LABEL)
    new_user("run", "--file", new_user.prices, *QUICK, "--label", f"{file}:wide_bar", "--end", DAYS[TRAINED_TO])
    scored = two_days(new_user, between=lambda: file.write_text(LABEL.replace(">", "<")))

    width = BARS["high"] / BARS["low"]
    both = scored.merge(BARS.assign(wider=width.shift(-1) > width), on=["date", "symbol"])
    assert len(both) == 7 * 3
    np.testing.assert_array_equal(both["outcome"] == "up", both["wider"])
    assert "does not say which way" in new_user.refused("backtest")
