"""Hourly bars with nights, from the command line."""

import pandas as pd

from tests.flows.user import QUICK
from tests.intraday_bars import stamped, stamps_of


def test_hourly_bars_go_through_run_backtest_daily_and_orders(new_user, tmp_path):
    user, starts = new_user, stamps_of("2024-01-02", "2024-06-14", "09:30", "16:00", "1h")
    bars = pd.concat([stamped(starts, symbol, seed, 0.003) for seed, symbol in enumerate("ABC")])
    bars.to_csv(user.prices, index=False)
    user("run", "--file", user.prices, "--interval", "1h", "--calendar", "XNYS", *QUICK, "--end", "2024-06-11")
    user("backtest", "--strategy", "long_short")

    first = user("daily", "--as-of", "2024-06-12T10:45-04:00")
    assert (first["date"], first["added"], first["retrained"]) == ("2024-06-12T14:30:00+00:00", 3, None)
    assert {one["date"] for one in first["forecasts"]} == {first["date"]}
    assert user("daily", "--as-of", "2024-06-12")["added"] == 6 * 3
    assert user("daily", "--as-of", "2024-06-14 00:00")["date"] == "2024-06-13T20:00:00+00:00"
    assert "2024-03-28T14:30" in user.refused("daily", "--as-of", "2024-06-13 3:30 PM")
    assert user("daily")["skipped"] == "stale"

    (held := tmp_path / "held.csv").write_text("symbol,shares\nA,-1\nB,-1\nC,-1\n")
    made = user("orders", "--capital", "100000", "--holdings", held, "--export", tmp_path / "orders.csv")
    closes = bars[bars["date"] == "2024-06-13 15:30-04:00"].set_index("symbol")["close"]
    assert made["date"] == "2024-06-13T20:00:00+00:00"
    assert {one["symbol"]: round(one["price"], 8) for one in made["orders"]} == closes.round(8).to_dict()
    assert set(pd.to_datetime(pd.read_csv(made["exported"])["date"])) == {pd.Timestamp(made["date"])}

    status = user("status", "--export", tmp_path / "ledger.csv")
    assert status["ledger"] == {"forecasts": 14 * 3, "scored": 12 * 3} and status["paper_account"]["bars"] == 13
    assert pd.read_csv(status["exported"])["date"].iloc[[0, -1]].tolist() == [first["date"], made["date"]]
    assert "trained to 2024-06-11 20:00 UTC" in user.invoke("status").stdout
