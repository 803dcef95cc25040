import sqlite3

import mlflow
import numpy as np
import pandas as pd
import pytest

import nextbar
from nextbar.data.sources import load_demo
from tests.flows.user import BARS, DAYS, QUICK, TRAINED_TO, events

NEXT = DAYS[TRAINED_TO + 1 :]


def batch(user, version, bars, name="prices"):
    model = mlflow.pyfunc.load_model(user.mlflow.get_model_version_download_uri(name, version))
    return model.predict(bars)


def test_sixty_real_days_with_a_split_a_missed_day_and_a_retrain(user):
    bars = load_demo().bars.query("date >= '2015-01-01'")
    days = [f"{day:%F}" for day in bars["date"].unique()[-61:]]

    def publish(day):
        """As the vendor would have it that evening: from the 20th day on, re-based for a split of four for one."""
        shown = bars[bars["date"] <= day].copy()
        if day >= days[20]:
            shown.loc[shown["symbol"] == "NASDAQ", ["open", "high", "low", "close", "adj_close"]] /= 4
            shown.loc[shown["symbol"] == "NASDAQ", "volume"] *= 4
        shown.to_csv(user.prices, index=False)

    publish(days[0])
    study = user.workspace.parent / "study.yaml"
    study.write_text("name: indices\nfiles: prices.csv\ncalendar: XNYS\nfill: open\nretrain_after: 40")
    user("run", "--study", study, *QUICK)
    results = {}
    for day in days[1:30] + days[31:]:
        publish(day)
        results[day] = user("daily", "--name", "indices", "--as-of", day)

    assert [(one["symbol"], one["kind"]) for result in results.values() for one in result["restated"]] == [
        ("NASDAQ", "rebased")
    ]
    assert results[days[31]]["added"] == 4
    retrained = [day for day, result in results.items() if result["retrained"]]
    assert retrained and retrained[0] <= days[40]
    ledger = user.ledger("indices")
    assert list(zip(ledger["date"].dt.strftime("%F"), ledger["symbol"], strict=True)) == [
        (day, symbol) for day in days[1:] for symbol in ("NASDAQ", "SP500")
    ]
    assert ledger["model_version"].tolist() == [
        1 + sum(when <= day for when in retrained) for day in days[1:] for _ in "ab"
    ]
    # On the day of a retrain, the new champion revises its predecessor's forecasts, and both rows remain.
    assert [day for day, result in results.items() if result["revised"]] == retrained
    exported = pd.read_csv(
        user("status", "--name", "indices", "--export", user.prices.with_name("all.csv"))["exported"]
    )
    assert exported.loc[~exported["counts"], "date"].tolist() == [day for day in retrained for _ in "ab"]
    assert {one["model_version"] for one in results[retrained[0]]["forecasts"]} == {2}
    final = nextbar.read_bars(user.prices)
    for version, rows in ledger.groupby("model_version"):
        both = rows.merge(batch(user, version, final, "indices"), on=["date", "symbol"], validate="1:1")
        assert len(both) == len(rows)
        np.testing.assert_allclose(both["probability_x"], both["probability_y"], rtol=0, atol=1e-7)

    opens = final.pivot(index="date", columns="symbol", values="open")
    rose = (opens.shift(-2) > opens.shift(-1))[-60:-2].stack()
    assert (ledger["outcome"][:-4] == "up").tolist() == rose.tolist() and ledger["outcome"][-4:].isna().all()
    status = user("status", "--name", "indices")
    assert status["live"] is None and status["ledger"] == {"forecasts": 120, "scored": 116}
    record = status["replayed"]
    assert record["accuracy"] == pytest.approx(((ledger["probability"][:-4] > 0.5) == rose.to_numpy()).mean())
    assert record["accuracy_low"] < record["accuracy"] < record["accuracy_high"]
    assert "Made after the fact" in user.invoke("status", "--name", "indices").stdout


def test_a_repeat_a_holiday_and_stale_data_add_nothing(user):
    first = user("daily", "--as-of", NEXT[0])
    snapshots, ledger = set(user.workspace.glob("snapshots/*")), user.ledger()
    repeat = user("daily", "--as-of", NEXT[0])
    assert (repeat["added"], repeat["forecasts"]) == (0, first["forecasts"])
    saturday = next(day for day in pd.date_range(NEXT[1], periods=7) if day.day_of_week == 5)
    assert user("daily", "--as-of", f"{saturday:%F}")["skipped"] == "holiday"
    stale = user("daily")
    assert (stale["skipped"], stale["forecasts"], stale["ledger"]) == ("stale", [], {"forecasts": 3, "scored": 0})
    assert DAYS[-1] in events("data.stale", "prices")[0]
    assert "future" in user.refused("daily", "--as-of", "2190-01-01")
    pd.testing.assert_frame_equal(user.ledger(), ledger)
    assert set(user.workspace.glob("snapshots/*")) == snapshots


def test_a_replay_sees_neither_later_bars_nor_a_later_model(user):
    day = DAYS[500]
    result = user("daily", "--as-of", day)
    assert result["retrained"]["promotion"]["role"] == "replay" and user.aliases() == {"champion": 1}
    assert user("backtest")["settings"]["end"] == DAYS[TRAINED_TO]
    assert [user("daily", "--as-of", one)["added"] for one in (NEXT[5], NEXT[0], NEXT[5])] == [3, 3, 0]
    assert user("daily", "--as-of", NEXT[9])["ledger"] == {"forecasts": 21, "scored": 15}
    BARS[BARS["date"] <= day].to_csv(cut := user.prices.with_name("cut.csv"), index=False)
    user("run", "--file", cut, *QUICK)
    expected = user("daily", "--name", "cut", "--as-of", day)["forecasts"]
    assert [one["probability"] for one in result["forecasts"]] == [one["probability"] for one in expected]
    assert all(one["after_the_fact"] for one in expected)


def test_changed_returns_are_reported_and_the_old_run_still_reproduces(user, first_run):
    changed = BARS.copy()
    changed.loc[200, ["open", "high", "low", "close"]] *= 1.03
    changed.to_csv(user.prices, index=False)
    (change,) = user("daily", "--as-of", NEXT[0])["restated"]
    assert (change["symbol"], change["kind"]) == ("S0000", "restated") and DAYS[200] in change["message"]

    old = first_run[1]
    stored = user.workspace / "studies" / "prices" / "runs" / old["run_id"] / "study.yaml"
    user("prune")
    again = user("run", "--study", stored, "--file", user.workspace / "snapshots" / f"{old['data_hash']}.parquet")
    assert (again["data_hash"], again["models"], again["fits"]["cached"]) == (old["data_hash"], old["models"], 0)


def test_drift_is_announced_and_brings_the_retrain_forward(user):
    wild = BARS.copy()
    recent = wild["date"] > DAYS[TRAINED_TO]
    shocks = np.exp(np.random.default_rng(0).normal(0, 0.1, recent.sum()))
    wild.loc[recent, ["open", "high", "low", "close"]] *= shocks[:, None]
    wild.to_csv(user.prices, index=False)
    study = user.workspace / "studies" / "prices" / "study.yaml"
    study.write_text(study.read_text().replace("retrain_after: 21", "retrain_after: 999"))
    result = user("daily", "--as-of", DAYS[-1])
    assert "ewma_volatility" in result["drifted"] and "drifted" in result["retrained"]["reason"]
    assert "drifted" in events("drift.detected", "prices")[0]
    assert user("status")["drift"][0]["drifted"]


def test_a_model_that_cannot_be_loaded_is_refitted_from_its_snapshot(user):
    user("status")
    expected = batch(user, 1, BARS).set_index("date").loc[NEXT[0], "probability"].tolist()
    (pickle,) = user.workspace.glob("artifacts/**/pipeline.pickle")
    pickle.write_bytes(pickle.read_bytes().replace(b"sklearn.", b"removed."))
    result = user("daily", "--as-of", NEXT[0])
    assert user.aliases() == {"champion": 2} and "cannot load version 1" in result["retrained"]["reason"]
    assert [one["probability"] for one in result["forecasts"]] == pytest.approx(expected)


def test_the_ledger_is_append_only_exports_and_refuses_a_newer_format(user):
    user("daily", "--as-of", NEXT[0])
    exported = pd.read_csv(user("status", "--export", user.workspace.parent / "out.csv")["exported"])
    assert exported["probability"].tolist() == pytest.approx(user.ledger()["probability"].tolist())
    with sqlite3.connect(user.workspace / "studies" / "prices" / "ledger.sqlite") as database:
        for change in ("DELETE FROM forecasts", "UPDATE forecasts SET probability = 1"):
            with pytest.raises(sqlite3.IntegrityError, match="append-only"):
                database.execute(change)
        database.execute("PRAGMA user_version = 99")
    assert "newer nextbar" in user.refused("daily", "--as-of", NEXT[1])


def test_daily_computes_an_expanding_feature_from_the_start_of_its_training(new_user):
    folder = new_user.workspace.parent
    (folder / "mine.py").write_text("def ratio(bars):\n    return bars['close'] / bars['close'].expanding().mean()\n")
    dates = ["--start", DAYS[200], "--end", DAYS[TRAINED_TO]]
    new_user("run", "--file", new_user.prices, "--features", f"{folder}/mine.py:ratio", *QUICK, *dates)

    said = pd.DataFrame(new_user("daily", "--as-of", NEXT[0])["forecasts"])
    as_trained = batch(new_user, 1, BARS[BARS["date"].between(DAYS[200], NEXT[0])]).tail(3)
    np.testing.assert_allclose(said["probability"], as_trained["probability"], atol=1e-9)
