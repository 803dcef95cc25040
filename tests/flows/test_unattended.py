"""One bad day does not stay in the record."""

import os
import shutil
import signal

import pandas as pd
import pytest

from benchmarks.soak import soak
from tests.flows.user import BARS, DAYS, QUICK, TRAINED_TO, events

NEXT = DAYS[TRAINED_TO + 1 :]
RETRAIN_DAY = NEXT[25]


def test_a_slice_of_the_soak(tmp_path, prefect):
    result = soak(tmp_path, symbols=6, days=26, every=2)
    assert len(result.faults) == 12 and result.forecasts == 6 * 26
    assert (result.wrong_outcomes, result.unreported) == (0, [])
    assert result.growth_mb < result.whole_snapshots_mb / 4


def test_symbols_that_vanish_are_reported_and_no_model_without_them_is_crowned(user):
    from nextbar.flows.train import train

    user("daily", "--as-of", NEXT[15])
    BARS[BARS["symbol"] != "S0001"].to_csv(user.prices, index=False)
    result = user("daily", "--as-of", NEXT[21])
    assert (result["absent"], result["retrained"]) == (["S0001"], None)
    trained = train(workspace=str(user.workspace))
    assert trained["promotion"]["role"] == "challenger" and "S0001" in trained["promotion"]["reason"]
    assert user.aliases()["champion"] == 1
    BARS.to_csv(user.prices, index=False)
    assert user("daily", "--as-of", NEXT[22])["ledger"]["forecasts"] == 3 * 8


def test_a_bar_in_the_future_trains_nothing_and_an_older_champion_with_one_is_replaced(user):
    user("status")
    user.mlflow.set_model_version_tag("prices", "1", "data_end", "2132-01-02")
    pd.concat([BARS, BARS[-1:].assign(date=pd.Timestamp("2132-01-02"))]).to_csv(user.prices, index=False)
    result = user("run", "--name", "prices")
    assert any("in the future" in note for note in result["notes"])
    assert (result["promotion"]["role"], user("status")["champion"]["data_end"]) == ("champion", DAYS[-1])


def test_a_version_number_never_means_two_models(user):
    user("daily", "--as-of", NEXT[0])
    # Under another path, since MLflow keeps a database open for the life of a process.
    user.workspace = shutil.move(user.workspace, user.workspace.with_name("restored"))
    (user.workspace / "mlflow.db").unlink()
    assert "is missing" in user.refused("daily", "--as-of", NEXT[1], code=1)
    shutil.rmtree(user.workspace / "artifacts")
    assert {one["model_version"] for one in user("daily", "--as-of", NEXT[1])["forecasts"]} == {2}


@pytest.mark.parametrize("damage", ["card cut short", "all gone"])
def test_the_advice_on_a_damaged_model_works(user, damage):
    user("daily", "--as-of", NEXT[0])
    if damage == "all gone":
        shutil.rmtree(user.workspace / "artifacts")
    else:
        os.truncate(next(user.workspace.glob("artifacts/**/card.json")), 50)
    assert "`nextbar run --name prices`" in user.refused("daily", "--as-of", NEXT[1], code=1)
    assert user("run", "--name", "prices", "--end", NEXT[2])["promotion"]["role"] == "champion"
    assert user("daily", "--as-of", NEXT[3])["added"] == 6


def test_a_days_bars_can_be_restored_and_an_export_spares_the_prices(user):
    user("daily", "--as-of", NEXT[0])
    restored = pd.read_parquet(user("restore", user.ledger()["data_hash"][0])["file"])
    assert restored["close"].tolist() == BARS.loc[BARS["date"] <= NEXT[0], "close"].tolist()
    prices = user.prices.read_bytes()
    (link := user.prices.with_name("link.csv")).symlink_to(user.prices)
    for target in (user.prices, link, user.workspace / "mlflow.db"):
        assert "another place" in user.refused("status", "--export", target)
    assert user.prices.read_bytes() == prices


def test_status_needs_no_right_to_write(user):
    user("daily", "--as-of", NEXT[0])
    for path in (user.workspace, *user.workspace.rglob("*")):
        path.chmod(0o555 if path.is_dir() else 0o444)
    # Root ignores permissions until it gives up its capabilities.
    prelude = "import os; from ctypes import CDLL, c_uint32 as word\n"
    prelude += "os.getuid() or CDLL(None).capset((word * 2)(0x20080522, 0), (word * 6)())"
    prelude += f"\nassert not os.access({str(user.workspace)!r}, os.W_OK)"
    output, errors = user.start("status", prelude=prelude).communicate()
    assert "models:/prices/1" in output and NEXT[0] in output, errors


def test_a_feed_that_dies_is_named_and_brings_neither_drift_nor_a_retrain(new_user):
    user, bars = new_user, BARS.assign(mood=BARS["volume"] % 97)
    bars.to_csv(user.prices, index=False)
    user(
        "run",
        "--file",
        user.prices,
        *QUICK,
        "--name",
        "feed",
        "--features",
        "return_5,column:mood",
        "--end",
        DAYS[TRAINED_TO],
    )
    bars.assign(mood=bars["mood"].where(bars["date"] < NEXT[0])).to_csv(user.prices, index=False)
    result = user("daily", "--as-of", RETRAIN_DAY)
    assert [(one["column"], one["since"]) for one in result["missing"]] == [("mood", NEXT[0])]
    assert (result["added"], result["drifted"], result["retrained"]) == (3, [], None)
    assert f"missing since {NEXT[0]}" in events("data.stale", "feed")[0]
    bars.assign(mood=bars["mood"].mask(bars["date"].between(NEXT[0], RETRAIN_DAY))).to_csv(user.prices, index=False)
    result = user("daily", "--as-of", NEXT[26])
    assert (result["missing"], result["drifted"]) == ([], []) and "dates old" in result["retrained"]["reason"]


def test_sigterm_does_not_wait_for_a_fit(user):
    endless = "lambda *a, **k: (os.kill(os.getpid(), 15) if not (sent or sent.append(1)) else 0, time.sleep(9999))"
    prelude = f"import os, time, sklearn.linear_model as m; sent = []; m.LogisticRegression.fit = {endless}"
    process = user.start("run", "--name", "prices", prelude=prelude)
    try:
        assert "Interrupted" in process.communicate(timeout=600)[1] and process.returncode == 130
    finally:
        process.send_signal(signal.SIGKILL)
    assert not user.runs("status = 'RUNNING'") and user.flow_states() == ["CRASHED"]
