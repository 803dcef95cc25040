"""A monthly panel of returns, from a file through run, backtest and daily."""

import numpy as np
import pytest

from benchmarks.panels import simulate_panel
from tests.flows.user import QUICK

STUDY = ["--interval", "month", "--features", "rank:column:*", *QUICK]


@pytest.mark.parametrize("label", ["beats_median", "column:rose"])
def test_next_returns_arrive_a_month_later_and_score_the_forecasts(new_user, label):
    panel = simulate_panel(8, 170, strength=0.3)
    panel["ret"] = 100 * panel.groupby("symbol")["ret"].shift(-1)
    panel["rose"] = (panel["ret"] > 0).astype(float)
    months = [f"{day:%F}" for day in panel["date"].unique()]

    def publish(month):
        known = panel[panel["date"] <= month].copy()
        known.loc[known["date"] == month, ["ret", "rose"]] = np.nan
        known.drop(columns=[] if "rose" in label else "rose").to_csv(new_user.prices, index=False)

    publish(months[-4])
    run = new_user("run", "--file", new_user.prices, "--returns", "ret,next", "--label", label, *STUDY)
    assert "same_close" in run["verdict"]["sentence"]
    for month in months[-3:-1]:
        publish(month)
        new_user("daily", "--as-of", month)

    ledger = new_user.ledger()
    assert ledger.loc[ledger["date"] == months[-2], "outcome"].isna().tolist() == [True] * 8
    scored = ledger[ledger["date"] == months[-3]].merge(panel, on=["date", "symbol"])
    is_up = scored["ret"] > (0 if "rose" in label else scored["ret"].median())
    assert (scored["outcome"] == "up").tolist() == is_up.tolist() and len(scored) == 8
    if label == "beats_median":
        assert "same_close" in new_user("backtest", "--strategy", "rank")["verdict"]["sentence"]
        assert "no prices" in new_user.refused("orders", "--capital", 10_000)
