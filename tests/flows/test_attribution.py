from pathlib import Path

import pandas as pd
import pytest
import yaml

from nextbar.cli.train import show_run
from nextbar.data.simulated import simulate_market
from tests.flows.user import QUICK

pytestmark = pytest.mark.slow


def test_a_studys_styles_go_from_its_run_to_its_backtest_and_its_orders(new_user, tmp_path, capsys):
    bars = simulate_market(12, 700, edge="linear", strength=0.3, seed=3).bars
    bars["GICS Sector"] = bars["symbol"].str[1:].astype(int).mod(2).map({0: "Energy", 1: "Banks"})
    bars.to_csv(new_user.prices, index=False)
    closes = bars.pivot(index="date", columns="symbol", values="close")
    (100 * closes.pct_change().mean(axis=1)).dropna().rename("Mkt").to_csv(tmp_path / "factors.csv")
    (tmp_path / "mine.py").write_text("def monthly(bars):\n    return bars['close'].pct_change(20)\n")
    trading = {"strategy": "rank", "neutral": "styles", "factor_returns": "factors.csv", "factor_units": "percent"}
    study = {"files": "prices.csv", "label": "beats_median", "features": "returns", "trading": trading}
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(study | {"styles": ["beta", "mine.py:monthly"]}))

    run = new_user("run", "--study", tmp_path / "study.yaml", *QUICK)
    best, parts = run["models"][0], pd.DataFrame(run["attribution"])
    assert parts["style"].tolist() == ["beta", "mine:monthly", "sectors", "rest"]
    assert parts["rank_ic"].sum() == pytest.approx(best["rank_ic"])
    assert run["verdict"]["p_value_beyond_styles"] < 0.05 and len(run["by_liquidity"]) == 3
    metrics = new_user.mlflow.get_run(run["run_id"]).data.metrics
    assert metrics["best_rank_ic_beyond_styles"] == pytest.approx(best["rank_ic_beyond_styles"])
    show_run(run)
    assert "mine:monthly" in capsys.readouterr().out

    traded = new_user("backtest")
    exposures = pd.DataFrame(traded["attribution"]).set_index("style")["exposure"]
    assert exposures[["market", "beta", "mine:monthly"]].abs().max() < 0.05
    assert [one["factor"] for one in traded["factor_loadings"]] == ["Mkt", "alpha"]
    report = Path(traded["report"]).read_text()
    assert all(part in report for part in ("Known styles", "Evidence by liquidity", "Against your factors"))
    shown = new_user.invoke("backtest", "--neutral", "mine:monthly").stdout
    assert "regression on mine:monthly." in shown and "alpha a year" in shown and "sectors" in shown

    new_user("daily", "--as-of", f"{closes.index[-1]:%F}")
    weights = pd.DataFrame(new_user("orders", "--capital", "1e6")["orders"]).set_index("symbol")["weight"]
    assert weights.abs().sum() == pytest.approx(1)
    assert weights @ closes.pct_change(20).iloc[-1] == pytest.approx(0, abs=1e-5)
