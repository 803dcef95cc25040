"""A rule from the user's own file goes through every command, as any model does."""

import pandas as pd
from scipy.stats import rankdata

from tests.flows.user import BARS, DAYS, TRAINED_TO


def test_a_rule_is_registered_backtested_retrained_and_run_daily(user):
    bars = BARS.assign(move=BARS.groupby("symbol")["close"].pct_change())
    bars[bars["date"] <= DAYS[TRAINED_TO]].to_csv(user.prices, index=False)
    (user.workspace.parent / "mine.py").write_text("def score(bars):\n    return bars['move']\n")
    study = user.workspace.parent / "study.yaml"
    study.write_text(
        "name: own\nfiles: prices.csv\nfeatures: volatility\nmodels: [naive_bayes, 'rule:-mine.py:score']\n"
        "folds: 2\nretrain_after: 3"
    )
    run = user("run", "--study", study)
    assert run["selected"] == run["best_rule"]["name"] == "rule:-mine:score" and run["verdict"]["skill"]
    table = pd.read_csv(user.mlflow.download_artifacts(run["run_id"], "features_ic.csv", str(user.workspace.parent)))
    assert table["feature"][0] == "mine:score" and table["high"][0] < 0
    assert user("backtest", "--name", "own")["model"] == "rule:-mine:score"

    bars.to_csv(user.prices, index=False)
    assert user("daily", "--name", "own", "--as-of", DAYS[TRAINED_TO + 4])["retrained"]
    ledger = user.ledger("own").merge(bars, on=["date", "symbol"])
    assert len(ledger) >= 3
    for _, rows in ledger.groupby("model_version"):
        assert rankdata(rows["probability"]).tolist() == rankdata(-rows["move"]).tolist()
    assert user.aliases("own")["champion"] == 2
