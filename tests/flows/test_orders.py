import numpy as np
import pandas as pd
import pytest
import yaml

import nextbar
from nextbar.data.simulated import simulate_market
from tests.flows.user import BARS, DAYS, QUICK, TRAINED_TO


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

    change_study(user, trading={"strategy": "top_bottom", "band": 0.2, "benchmark": "hold"})
    exported, holdings = tmp_path / "orders.csv", tmp_path / "held.csv"
    made = user("orders", "--capital", "100000", "--explain", "--export", exported)
    sell, buy = made["orders"]
    latest = probabilities.iloc[-1]
    assert (sell["symbol"], buy["symbol"], buy["weight"]) == (latest.idxmin(), latest.idxmax(), 0.5)
    assert buy["price"] == bars.loc[bars["symbol"] == buy["symbol"], "close"].iloc[-1]
    assert buy["shares"] == 50_000 // buy["price"]
    assert len(buy["features"]) == 3 and abs(buy["features"][0]["effect"]) > abs(buy["features"][2]["effect"])
    assert any("stale" in note for note in made["notes"])
    assert [note.split()[0] for note in made["notes"] if "was ignored" in note] == ["band", "benchmark"]
    assert pd.read_csv(exported)["shares"].tolist() == [sell["shares"], buy["shares"]]
    assert buy["features"][0]["feature"] in user.invoke("orders", "--capital", "100000", "--explain").stdout

    holdings.write_text(f"symbol,shares\n{sell['symbol']},-{sell['shares']}\n{buy['symbol']},{buy['shares']}\nXYZ,5\n")
    again = user("orders", "--capital", "100000", "--holdings", holdings, "--export", exported)
    assert again["orders"] == [] and pd.read_csv(exported).empty
    assert any("outside the study" in note and "XYZ" in note for note in again["notes"])
    assert again["holdings"][2] == {"symbol": "XYZ", "as_written": "XYZ", "shares": 5, "in_study": False}
    assert "lists nextbar's orders" in user.refused("orders", "--capital", "1000", "--holdings", exported)
    holdings.write_text(f"Wert;Menge\n{buy['symbol']};1.500\n", encoding="utf-16")
    reading = "--column", "symbol=Wert", "--column", "shares=Menge", "--decimal", ",", "--encoding", "utf-16"
    shown = user.invoke("orders", "--capital", "1000", "--holdings", holdings, *reading).stdout
    assert f"Read 1 holding, 0 short: {buy['symbol']} 1,500." in shown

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


def test_a_weekly_study_with_members_and_sectors_goes_through_to_orders(new_user, tmp_path):
    bars = simulate_market(5, 1100, edge="linear", strength=0.3, seed=3).bars
    symbols, fridays = bars["symbol"].unique(), bars.loc[bars["date"].dt.day_of_week == 4, "date"].unique()
    bars.to_csv(new_user.prices, index=False)
    pd.DataFrame({"symbol": symbols, "sector": list("aaabb")}).to_csv(tmp_path / "sectors.csv", index=False)
    members = pd.DataFrame({"symbol": symbols, "first": fridays[0], "last": [fridays[-4], *[pd.NaT] * 4]})
    members.to_csv(tmp_path / "members.csv", index=False)
    study = {"files": "prices.csv", "interval": "week", "features": "returns", "universe": "members.csv"}
    study |= {"tables": {"sectors": {"file": "sectors.csv"}}, "trading": {"strategy": "rank", "neutral": "sector"}}
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(study | {"name": "prices", "retrain_after": 100}))
    new_user("run", "--study", tmp_path / "study.yaml", *QUICK, "--end", f"{fridays[-5]:%F}")
    assert "within each sector" in new_user("backtest")["description"]
    for friday in (fridays[-5], fridays[-2]):
        new_user("daily", "--as-of", f"{friday:%F}")

    for name in ("sectors.csv", "members.csv", "prices.csv"):
        (tmp_path / name).unlink()
    (holdings := tmp_path / "held.csv").write_text(f"symbol,shares\n{symbols[0]},7\n")
    made = new_user("orders", "--capital", "1e6", "--holdings", holdings)
    orders = pd.DataFrame(made["orders"]).set_index("symbol").loc[symbols]
    assert made["date"] == f"{fridays[-2]:%F}"
    assert orders.iloc[0][["side", "shares", "weight"]].tolist() == ["sell", 7, 0]
    assert orders["weight"].groupby(list("-aabb")).sum().tolist() == [0, 0, 0]
    assert orders["weight"].abs().sum() == 1
    assert new_user("status")["paper_account"]["bars"] == 3


def test_orders_after_a_daily_run_on_stale_bars_name_the_cause(user):
    assert "Run `nextbar daily` first" in user.refused("orders", "--capital", 1000)
    assert "stale" in user("daily")["message"]
    message = user.refused("orders", "--capital", 1000)
    assert "The data is stale: its last bar is" in message and "--as-of" in message
