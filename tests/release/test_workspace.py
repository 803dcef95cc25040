"""The second promise: what an earlier release stored opens whole, and the work goes on. Its JSON keys stay too."""

import json
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
import yaml
from prefect.flows import load_flow_from_entrypoint

from tests.release import surface
from tests.release.release import lost_columns, lost_keys, since_0_2
from tests.release.surface import FAULTY, OLD


@pytest.fixture(scope="session")
def selfcheck(tmp_path_factory):
    """Today's JSON. The command is slow and reads no workspace, so one answer serves for every release."""
    return surface.run_command(tmp_path_factory.mktemp("selfcheck"), *surface.SELFCHECK)


def exported_ledger(command, folder):
    return pd.read_csv(command("status", *OLD, "--export", folder / "ledger.csv")["exported"])


def saved_study(workspace):
    return yaml.safe_load((workspace / "studies/old/study.yaml").read_text())


def model_keys(run):
    """By model, the key that MLflow holds for it. Promotion and the counts of tries know a model by its key."""
    client = mlflow.MlflowClient(run["tracking_uri"], run["tracking_uri"])
    experiment = client.get_run(run["run_id"]).info.experiment_id
    children = client.search_runs([experiment], f"tags.mlflow.parentRunId = '{run['run_id']}'")
    return {one.info.run_name: key for one in children if (key := one.data.tags.get("nextbar.model_key"))}


def test_status_shows_the_whole_ledger_and_the_same_champion(release, command, tmp_path):
    old, new = release.said["status"], command("status", *OLD, "--export", tmp_path / "ledger.csv")
    assert lost_keys(old, new) == []
    symbols = release.facts["clean_symbols"]
    assert old["ledger"] == {"forecasts": 4 * symbols, "scored": 2 * symbols}
    assert old["ledger"].items() <= new["ledger"].items()
    for key in ("version", "kind", "model_uri", "data_end"):
        assert new["champion"][key] == old["champion"][key]
    # This sentence is stored with the model, so new wording does not change it.
    assert old["champion"]["verdict"]["sentence"] in new["champion"]["verdict"]["sentence"]
    assert new["replayed"]["accuracy"] == old["replayed"]["accuracy"]
    pd.testing.assert_frame_equal(pd.read_csv(new["exported"])[release.ledger.columns], release.ledger)


@since_0_2
def test_the_old_champion_is_an_ensemble_that_reads_every_kind_of_input(release):
    assert release.said["status"]["champion"]["kind"] == "ensemble"
    features = " ".join(mlflow.models.Model.load(release.facts["model"]).metadata["features"])
    assert [name for name in ("mood", "vix", "eps", "sector") if name not in features] == []
    # The member list leaves out the first symbol's early dates.
    first_dates = release.frame("forecasts").groupby("symbol")["date"].min()
    assert first_dates["S0000"] == pd.Timestamp(release.facts["days"][200]) > first_dates["S0001"]


def test_the_old_model_gives_the_same_probabilities(release):
    model, old = mlflow.pyfunc.load_model(release.facts["model"]), release.frame("forecasts")
    assert any("reach" in name for name in model.metadata.metadata["features"])
    assert old["probability"].std() > 0.01
    pd.testing.assert_frame_equal(model.predict(release.frame("read_bars")), old, rtol=0, atol=1e-9)


def test_daily_goes_on_with_the_old_model_and_scores_its_forecasts(release, command, workspace, tmp_path):
    days, symbols, old = release.facts["days"], release.facts["clean_symbols"], release.said["daily"]
    deployed = load_flow_from_entrypoint("nextbar.flows.daily.daily", use_placeholder_flow=False)
    repeated = deployed(name="old", workspace=str(workspace), as_of=old["date"])
    assert repeated["added"] == 0 and not old.keys() - repeated.keys()
    new = command("daily", *OLD, "--as-of", days[days.index(old["date"]) + 3])
    assert lost_keys(old, new) == []
    assert (new["added"], new["retrained"], new["restated"]) == (3 * symbols, None, [])
    assert [one["symbol"] for one in new["excluded"]] == [FAULTY]

    before, after = release.ledger, exported_ledger(command, tmp_path)
    # Only outcomes that were not yet known may differ.
    pd.testing.assert_frame_equal(after.loc[: len(before) - 1, before.columns].where(before.notna()), before)
    assert (len(after), after["outcome"].count(), set(after["model_version"])) == (7 * symbols, 5 * symbols, {2})
    assert set(after["line"]) == set(before["line"])
    expected = release.frame("forecasts").set_index(["date", "symbol"])["probability"]
    keys = list(zip(pd.to_datetime(after["date"]), after["symbol"], strict=True))
    np.testing.assert_allclose(after["probability"], expected[keys], rtol=0, atol=1e-7)


def test_an_old_run_is_backtested_as_before_and_its_tries_still_count(release, command, workspace):
    old = release.said["backtest"]
    novel = command("backtest", *OLD, "--threshold", "0.55")
    assert novel["trials"] > release.said.get("sweep", old)["trials"]
    for setting in ("band", "top_k", "borrow_bps"):
        assert novel["settings"][setting] == old["settings"][setting]
    defaults = {"strategy": "long_flat", "cost_bps": 5} | saved_study(workspace).get("trading", {})
    assert defaults.items() <= novel["settings"].items()

    repeats = {"backtest": surface.BACKTEST, "sweep": surface.SWEEP}
    for name in sorted(repeats.keys() & release.said.keys()):
        old, new = release.said[name], command(*repeats[name])
        assert lost_keys(old, new) == []
        assert new["trials"] == novel["trials"], "a repeat of an old trial is no new try"
        assert new["study_run_id"] == old["study_run_id"] and old["settings"].items() <= new["settings"].items()
        assert (new["sharpe"], new["benchmark_sharpe"]) == pytest.approx((old["sharpe"], old["benchmark_sharpe"]))
        for table, file in old["files"].items():
            assert lost_columns(pd.read_csv(file), pd.read_csv(new["files"][table])) == [], table


def holds(new, old):
    """A block may have gained settings."""
    return all(holds(new.get(key), old[key]) for key in old) if isinstance(old, dict) and old else new == old


def test_a_retrain_keeps_the_saved_settings_and_is_a_refit_of_the_champion(release, command, workspace):
    old = release.said["run again"]
    new = command("run", *OLD, "--end", release.facts["trained_to"])
    assert lost_keys(old, new) == []
    if release.version == "0.1.0":
        # Its cached fits have an older form, and must not be reused.
        assert old["fits"]["cached"] > 0 == old["fits"]["fitted"]
        assert new["fits"]["cached"] == 0 < new["fits"]["fitted"]
    assert [one["symbol"] for one in new["excluded"]] == [FAULTY]
    assert old["selected"] in model_keys(old) and model_keys(new) == model_keys(old)
    assert new["verdict"]["tries"] == old["verdict"].get("tries", 1)
    status = command("status", *OLD)
    assert (new["promotion"]["role"], status["champion"]["version"], status["challenger"]) == ("champion", 3, None)

    saved = [saved_study(root) for root in (release.folder / "workspace", workspace)]
    assert saved[1]["on_error"] == "exclude"
    assert [key for key in saved[0] if key != "format" and not holds(saved[1].get(key), saved[0][key])] == []
    predictions = [pd.read_parquet(one["predictions"]) for one in (old, new)]
    assert lost_columns(*predictions) == []
    before, after = (one[one["model"] == old["selected"]].sort_values(["date", "symbol"]) for one in predictions)
    np.testing.assert_allclose(after["probability"], before["probability"], rtol=0, atol=1e-9)
    summaries = [json.loads(Path(one["report"]).with_name("summary.json").read_text()) for one in (old, new)]
    assert not summaries[0].keys() - summaries[1].keys()


def test_the_old_champions_can_be_rolled_back_and_promoted(release, command):
    for name, arguments, version in (("rollback", [], 1), ("promote", [2], 2)):
        new = command(name, *arguments, *OLD)
        assert lost_keys(release.said[name], new) == [] and new["champion"]["version"] == version


def test_pruning_keeps_what_the_old_ledger_and_models_need(release, command):
    assert lost_keys(release.said["prune"], command("prune")) == []
    for data_hash in {release.said["run"]["data_hash"], *release.ledger["data_hash"]}:
        assert len(pd.read_parquet(command("restore", data_hash)["file"]))
    days = release.facts["days"]
    next_day = days[days.index(release.said["daily"]["date"]) + 1]
    assert command("daily", *OLD, "--as-of", next_day)["added"] == release.facts["clean_symbols"]


@since_0_2
def test_a_delta_snapshot_is_restored_to_the_same_bars(release, command, workspace):
    old, data_hash = release.said["restore"], release.ledger["data_hash"].iloc[-1]
    assert [file.suffix for file in (workspace / "snapshots").glob(f"{data_hash}.*")] == [".delta"]
    new = command("restore", data_hash)
    assert lost_keys(old, new) == []
    pd.testing.assert_frame_equal(pd.read_parquet(new["file"]), pd.read_parquet(old["file"]), check_exact=True)


@since_0_2
def test_orders_follow_the_old_ledger_and_the_saved_strategy(release, command, tmp_path):
    old = release.said["orders"]
    new = command(*surface.ORDERS, "--holdings", release.folder / "held.csv", "--export", tmp_path / "orders.csv")
    assert old["orders"][0]["features"] and lost_keys(old, new) == []
    for key in ("date", "model_uri", "settings"):
        assert new[key] == old[key]
    before, after = (pd.read_csv(one["exported"]).set_index("symbol").sort_index() for one in (old, new))
    assert lost_columns(before, after) == []
    facts = ["price", "held", "probability"]
    pd.testing.assert_frame_equal(after[facts], before[facts], rtol=0, atol=1e-6)


def test_the_other_commands_keep_their_keys(release, command, selfcheck):
    checked = command("check", *OLD, exit_code=2)
    assert lost_keys(release.said["check"], checked) == []
    assert checked["usable_rows"] == release.said["check"]["usable_rows"]
    assert lost_keys(release.said["selfcheck"], selfcheck) == []
    assert lost_keys(release.said["error"], command("status", "--name", "absent", exit_code=2)) == []
