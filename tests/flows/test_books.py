import pandas as pd
import yaml

from tests.flows.user import DAYS, TRAINED_TO

SOURCE = "def weights(scores):\n    return {scores.idxmax(): 0.5}\n"


def test_an_optimiser_and_lots_reach_the_backtest_the_orders_and_the_paper_account(user, tmp_path):
    (code := tmp_path / "book.py").write_text(SOURCE)
    flags = "--optimiser", f"{code}:weights", "--lot", "10", "--capital", "1e5"
    first = user("backtest", *flags)
    assert (first["settings"]["strategy"], first["benchmark"], first["trials"]) == ("custom", "buy and hold", 1)
    assert ((pd.read_csv(first["files"]["trades"])["shares"] * 1e5).round(6) % 10 == 0).all()
    code.write_text(SOURCE.replace("0.5", "2"))
    edited = user("backtest", *flags, "--max-leverage", "2")
    assert edited["trials"] == 2

    file = user.workspace / "studies" / "prices" / "study.yaml"
    trading = {"optimiser": f"{code}:weights", "lot": 10, "capital": 1e5, "max_leverage": 2}
    file.write_text(yaml.safe_dump(yaml.safe_load(file.read_text()) | {"trading": trading}))
    user("daily", "--as-of", DAYS[TRAINED_TO])
    made, paper = user("orders"), user("status")["paper_account"]
    (order,) = made["orders"]
    assert order["shares"] == 200_000 // (10 * order["price"]) * 10
    assert made["settings"] == paper["settings"] == edited["sweep"][0]["settings"]
    for result in (edited, made, paper):
        assert any("That cash is free here" in note for note in result["notes"])
