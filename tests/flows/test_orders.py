import numpy as np
import pandas as pd
import pytest
import yaml

import nextbar
from tests.flows.user import BARS, DAYS, TRAINED_TO


def change_study(user, **settings):
    file = user.workspace / "studies" / "prices" / "study.yaml"
    file.write_text(yaml.safe_dump(yaml.safe_load(file.read_text()) | settings))


def test_thirty_replayed_days_of_orders_and_the_paper_account(user, tmp_path):
    assert "nextbar daily" in user.refused("orders", "--capital", "1000")
    change_study(user, retrain_after=100, trading={"strategy": "long_flat", "cost_bps": 10})
    for day in (TRAINED_TO, TRAINED_TO + 30):  # the second catches up on the days between
        user("daily", "--as-of", DAYS[day])
    assert user("status")["paper_account"]["backtest_range"] is None
    user("backtest")

    paper, bars = user("status")["paper_account"], BARS[BARS["date"] <= DAYS[TRAINED_TO + 30]]
    labels = nextbar.evaluate(BARS, models="logistic", tune=False, folds=1, end=DAYS[TRAINED_TO]).features["label"]
    probabilities = user.ledger().pivot(index="date", columns="symbol", values="probability")
    expected = nextbar.simulate(bars, (probabilities > labels.mean()) / 3, cost_bps=10).equity[DAYS[TRAINED_TO] :]
    assert (paper["bars"], paper["dates_after_the_fact"]) == (30, 31)
    np.testing.assert_allclose([one["equity"] for one in paper["equity"]], expected, atol=1e-12)
    assert paper["backtest_range"]["low"] < paper["backtest_range"]["high"]
    assert f"{expected.iloc[-1] - 1:+.2%} after costs" in user.invoke("status").stdout

    change_study(user, trading={"strategy": "top_bottom"})
    exported, holdings = tmp_path / "orders.csv", tmp_path / "held.csv"
    made = user("orders", "--capital", "100000", "--explain", "--export", exported)
    sell, buy = made["orders"]
    latest = probabilities.iloc[-1]
    assert (sell["symbol"], buy["symbol"], buy["weight"]) == (latest.idxmin(), latest.idxmax(), 0.5)
    assert buy["price"] == bars.loc[bars["symbol"] == buy["symbol"], "close"].iloc[-1]
    assert buy["shares"] == 50_000 // buy["price"]
    assert len(buy["features"]) == 3 and abs(buy["features"][0]["effect"]) > abs(buy["features"][2]["effect"])
    assert any("stale" in note for note in made["notes"])
    assert pd.read_csv(exported)["shares"].tolist() == [sell["shares"], buy["shares"]]
    assert buy["features"][0]["feature"] in user.invoke("orders", "--capital", "100000", "--explain").stdout

    holdings.write_text(f"symbol,shares\n{sell['symbol']},-{sell['shares']}\n{buy['symbol']},{buy['shares']}\nXYZ,5\n")
    again = user("orders", "--capital", "100000", "--holdings", holdings, "--export", exported)
    assert again["orders"] == [] and pd.read_csv(exported).empty
    assert any("outside the study" in note and "XYZ" in note for note in again["notes"])

    user.mlflow.set_model_version_tag("prices", "1", "skill", "false")
    assert any("no skill" in note for note in user("orders", "--capital", "1000")["notes"])


@pytest.mark.parametrize("content", ["symbol,shares\nS0000,ten\n", "symbol,shares\nS0000,1\nS0000,2\n", "a,b\n1,2\n"])
def test_a_faulty_holdings_file_is_named(user, tmp_path, content):
    (holdings := tmp_path / "held.csv").write_text(content)
    assert "held.csv" in user.refused("orders", "--capital", "1000", "--holdings", holdings)


def test_bad_capital_is_refused_and_no_input_is_overwritten(user, tmp_path):
    for capital in ("0", "-5", "nan", "lots"):
        assert "capital is" in user.refused("orders", "--capital", capital)
    assert "--capital" in user.refused("orders")
    (holdings := tmp_path / "held.csv").write_text("symbol,shares\n")
    for file in (holdings, user.prices, user.workspace / "studies" / "prices" / "study.yaml"):
        before = file.read_bytes()
        assert file.name in user.refused("orders", "--capital", "1000", "--holdings", holdings, "--export", file)
        assert file.read_bytes() == before
