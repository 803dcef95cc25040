"""The second promise: what the first release stored opens whole, and the work goes on. Its JSON keys stay too."""

import json
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
import yaml

from tests.release import surface
from tests.release.release import lost_columns, lost_keys


def exported_ledger(command, folder):
    return pd.read_csv(command("status", "--export", folder / "ledger.csv")["exported"])


def test_status_shows_the_whole_ledger_and_the_same_champion(release, command, tmp_path):
    old, new = release.said["status"], command("status", "--export", tmp_path / "ledger.csv")
    assert lost_keys(old, new) == []
    assert old["ledger"] == {"forecasts": 12, "scored": 6} and old["ledger"].items() <= new["ledger"].items()
    for key in ("version", "kind", "model_uri", "data_end"):
        assert new["champion"][key] == old["champion"][key]
    assert new["champion"]["verdict"]["sentence"] == old["champion"]["verdict"]["sentence"]
    assert new["replayed"]["accuracy"] == old["replayed"]["accuracy"]
    ledger = pd.read_csv(release.folder / "ledger.csv")
    pd.testing.assert_frame_equal(pd.read_csv(new["exported"])[ledger.columns], ledger)


def test_the_old_model_gives_the_same_probabilities(release):
    model, old = mlflow.pyfunc.load_model(release.facts["model"]), release.frame("forecasts")
    assert any("reach" in name for name in model.metadata.metadata["features"])
    assert old["probability"].std() > 0.01
    pd.testing.assert_frame_equal(model.predict(release.frame("read_bars")), old, rtol=0, atol=1e-9)


def test_daily_goes_on_with_the_old_model_and_scores_its_forecasts(release, command, tmp_path):
    days, old = release.facts["days"], release.said["daily"]
    assert command("daily", "--as-of", old["date"])["added"] == 0
    new = command("daily", "--as-of", days[days.index(old["date"]) + 3])
    assert lost_keys(old, new) == []
    assert (new["added"], new["retrained"], new["restated"]) == (9, None, [])
    assert [one["symbol"] for one in new["excluded"]] == ["S0003"]

    before, after = pd.read_csv(release.folder / "ledger.csv"), exported_ledger(command, tmp_path)
    # Only outcomes that were not yet known may differ.
    pd.testing.assert_frame_equal(after.loc[: len(before) - 1, before.columns].where(before.notna()), before)
    assert (len(after), after["outcome"].count(), set(after["model_version"])) == (21, 15, {2})
    assert set(after["line"]) == set(before["line"])
    expected = release.frame("forecasts").set_index(["date", "symbol"])["probability"]
    keys = list(zip(pd.to_datetime(after["date"]), after["symbol"], strict=True))
    np.testing.assert_allclose(after["probability"], expected[keys], rtol=0, atol=1e-7)


def test_an_old_run_is_backtested_as_before_and_its_tries_still_count(release, command):
    old, new = release.said["backtest"], command(*surface.BACKTEST)
    assert lost_keys(old, new) == []
    assert new["study_run_id"] == old["study_run_id"] and old["settings"].items() <= new["settings"].items()
    assert (new["sharpe"], new["benchmark_sharpe"]) == pytest.approx((old["sharpe"], old["benchmark_sharpe"]))
    assert new["trials"] == old["trials"]
    for name, file in old["files"].items():
        assert lost_columns(pd.read_csv(file), pd.read_csv(new["files"][name])) == [], name

    other = command("backtest", "--threshold", "0.55")
    assert other["trials"] == old["trials"] + 1
    for setting in ("band", "top_k", "borrow_bps"):
        assert other["settings"][setting] == old["settings"][setting]
    assert (other["settings"]["strategy"], other["settings"]["cost_bps"]) == ("long_flat", 5)


def test_a_retrain_keeps_the_saved_settings_and_reuses_no_old_fit(release, command, workspace):
    old = release.said["run again"]
    assert old["fits"]["cached"] > 0 == old["fits"]["fitted"], "the release itself would have reused them"
    new = command("run", "--name", "old", "--end", release.facts["trained_to"])
    assert lost_keys(old, new) == []
    assert new["fits"]["cached"] == 0 < new["fits"]["fitted"]
    assert [one["symbol"] for one in new["excluded"]] == ["S0003"]
    assert (new["promotion"]["role"], command("status")["champion"]["version"]) == ("champion", 3)

    saved = [
        yaml.safe_load((root / "studies/old/study.yaml").read_text())
        for root in (release.folder / "workspace", workspace)
    ]
    assert saved[1]["on_error"] == "exclude"
    assert [key for key in saved[0] if key != "format" and saved[1].get(key) != saved[0][key]] == []
    predictions = [pd.read_parquet(one["predictions"]) for one in (old, new)]
    assert lost_columns(*predictions) == []
    before, after = (one.query("model == 'logistic'").sort_values(["date", "symbol"]) for one in predictions)
    np.testing.assert_allclose(after["probability"], before["probability"], rtol=0, atol=1e-9)
    summaries = [json.loads(Path(one["report"]).with_name("summary.json").read_text()) for one in (old, new)]
    assert not summaries[0].keys() - summaries[1].keys()


def test_the_old_champions_can_be_rolled_back_and_promoted(release, command):
    for name, arguments, version in (("rollback", [], 1), ("promote", [2], 2)):
        new = command(name, *arguments)
        assert lost_keys(release.said[name], new) == [] and new["champion"]["version"] == version


def test_pruning_keeps_what_the_old_ledger_and_models_need(release, command, workspace):
    assert lost_keys(release.said["prune"], command("prune")) == []
    needed = {release.said["run"]["data_hash"], *pd.read_csv(release.folder / "ledger.csv")["data_hash"]}
    assert needed <= {path.stem for path in (workspace / "snapshots").iterdir()}


def test_the_other_commands_keep_their_keys(release, command):
    checked = command("check", "--name", "old", exit_code=2)
    assert lost_keys(release.said["check"], checked) == []
    assert checked["usable_rows"] == release.said["check"]["usable_rows"]
    assert lost_keys(release.said["selfcheck"], command(*surface.SELFCHECK)) == []
    assert lost_keys(release.said["error"], command("status", "--name", "absent", exit_code=2)) == []
