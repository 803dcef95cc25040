"""Trying a variant, retiring a study, and the study's own page."""

import pytest
from prefect import get_client
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.client.schemas.schedules import CronSchedule
from prefect.exceptions import ObjectNotFound

from nextbar.data.simulated import simulate_market
from nextbar.errors import InputError
from nextbar.flows.experiment import experiment
from nextbar.flows.orders import orders
from nextbar.flows.train import train
from nextbar.live.health import studies_by_health
from nextbar.study.workspace import Workspace
from tests.flows.test_pages import last_page
from tests.flows.user import DAYS, QUICK, TRAINED_TO


def saved(user, name="prices"):
    return user.workspace / "studies" / name / "study.yaml"


def test_an_experiment_counts_as_a_try_and_changes_nothing_until_it_is_adopted(user, first_run):
    before = saved(user).read_text()
    tried = user("experiment", "--name", "prices", "--horizon", 5, "--end", DAYS[TRAINED_TO])
    assert tried.keys() >= first_run[1].keys() and tried["verdict"]["tries"] == 2
    assert tried["comparison"] == user("compare", tried["run_id"], "prices")
    assert tried["comparison"]["changed"]["horizon"] == [5, 1] and tried["comparison"]["p_value"] is not None
    assert tried["comparison"]["sentence"] in last_page(user)[2]
    assert saved(user).read_text() == before and len(user.mlflow.search_model_versions()) == 1
    assert user("backtest")["study_run_id"] == first_run[1]["run_id"]
    assert user("backtest", "--run", tried["run_id"][:8])["study_run_id"] == tried["run_id"]
    assert "Nothing differs" in user.refused("experiment", "--horizon", 1)
    assert "keeps its study's hold-out" in user.refused("experiment", "--holdout", DAYS[600])

    adopted = experiment(workspace=str(user.workspace), horizon=5, end=DAYS[TRAINED_TO], adopt=True)
    assert adopted["verdict"]["tries"] == 2 and "horizon: 5" in saved(user).read_text()
    old, new = (user.mlflow.get_registered_model(name) for name in ("prices", "prices.direction-5"))
    assert old.description.startswith("Not in use: the study now uses prices.direction-5")
    assert (old.tags["in_use"], new.tags["in_use"]) == ("false", "true")


def test_a_flag_outweighs_the_preset_even_where_it_equals_the_saved_setting(user):
    simulate_market(6, 700).bars.to_csv(user.prices, index=False)
    user("run", "--name", "prices")
    tried = user("experiment", "--preset", "selection", "--horizon", 1, "--models", "logistic", "--features", "returns")
    assert "label" in tried["comparison"]["changed"] and "horizon" not in tried["comparison"]["changed"]


def test_a_study_that_cannot_be_traded_is_healthy_without_orders(user):
    user("run", "--name", "prices", "--label", "large_move", "--end", DAYS[TRAINED_TO])
    user("daily", "--as-of", DAYS[TRAINED_TO + 1])
    assert [one.state for one in studies_by_health(Workspace.open(user.workspace))] == ["Healthy"]


def test_the_train_form_destroys_no_study(user):
    before = saved(user).read_text()
    with pytest.raises(InputError, match="nextbar-experiment"):
        train(name="prices", workspace=str(user.workspace), settings={"horizon": 5})
    with pytest.raises(InputError, match="prices would be replaced"):
        train(name="prices", workspace=str(user.workspace), settings={"name": "other", "demo": True})
    assert saved(user).read_text() == before


def test_a_one_off_start_is_not_what_a_backtest_trades_by_default(user, first_run):
    short = user("run", "--name", "prices", "--start", DAYS[200])
    assert user("backtest")["study_run_id"] == first_run[1]["run_id"]
    assert f"give the run {short['run_id'][:8]}" in last_page(user)[2]


def test_an_edited_schedule_stays_and_an_archived_study_stays_away(new_user):
    user = new_user
    user("run", "--file", user.prices, "--name", "retired", *QUICK)
    with get_client(sync_client=True) as client:
        client.create_work_pool(WorkPoolCreate(name="edits", type="process"))

        def schedule():
            return client.read_deployment_by_name("nextbar-daily/retired").schedules[0]

        assert user("deploy", "--pool", "edits")["notes"] == []
        assert not client.read_deployment_by_name("nextbar-experiment/retired").schedules
        client.update_deployment_schedule(
            schedule().deployment_id, schedule().id, False, CronSchedule(cron="5 7 * * *")
        )
        assert "was edited in Prefect" in user("deploy", "--pool", "edits")["notes"][0]
        assert schedule().schedule.cron == "5 7 * * *"
        saved(user, "retired").write_text(saved(user, "retired").read_text().replace("18:00:00", "19:00:00"))
        assert "own time replaces" in user("deploy", "--pool", "edits")["notes"][0]
        assert (schedule().schedule.cron, schedule().active) == ("0 19 * * *", False)

        user("archive", "retired")
        with pytest.raises(ObjectNotFound):
            schedule()
        assert user("deploy", "--pool", "edits")["deployments"] == [] and user("status")["champion"]
        user("archive", "retired", "--undo")
        assert len(user("deploy", "--pool", "edits")["deployments"]) == 5


def test_each_daily_run_writes_the_page_the_metrics_and_the_index(user):
    page = user.workspace / "studies" / "prices" / "study.html"
    user("run", "--file", user.prices, "--name", "<i>another", *QUICK, "--end", DAYS[TRAINED_TO])
    days = [user("daily", "--name", "prices", "--as-of", DAYS[TRAINED_TO + later]) for later in (1, 6)]
    assert days[0]["page"] == days[1]["page"] and days[0]["page"] in last_page(user)[1]
    (live,) = user.runs("tags.`nextbar.kind` = 'live'")
    status = user("status", "--name", "prices")
    equity = {point.step: point.value for point in user.mlflow.get_metric_history(live.info.run_id, "paper_equity")}
    assert equity == {int(one["date"].replace("-", "")): one["equity"] for one in status["paper_account"]["equity"]}
    assert live.data.metrics["replayed_accuracy_so_far"] == pytest.approx(status["replayed"]["accuracy"])

    held = user("orders", "--name", "prices", "--capital", 1e6)["orders"]
    made = orders(name="prices", workspace=str(user.workspace), capital=1e6, holdings="S0000, 7; S0001,-5")
    assert [one["shares"] for one in made["holdings"]] == [7, -5] and "Read 2 holdings" in last_page(user)[1]
    assert held and all(f"<td>{one['weight']:.2%}</td>" in page.read_text() for one in held)

    user("daily", "--name", "<i>another", "--as-of", DAYS[TRAINED_TO + 1])
    user.prices.unlink()
    user.refused("daily", "--name", "prices")
    assert "Needs attention" in page.read_text() and "does not exist" in page.read_text()
    with get_client(sync_client=True) as client:
        key = f"all-studies-{Workspace.open(user.workspace).id[:8]}"
        (found,) = client.request("POST", "/artifacts/filter", json={"artifacts": {"key": {"any_": [key]}}}).json()
    index = found["data"]
    assert index.index("[prices]") < index.index("[&lt;i&gt;another]") and "The last daily run failed" in index


def test_a_repeated_day_names_the_version_that_made_its_forecasts(user):
    for later in (1, 3):
        user("daily", "--as-of", DAYS[TRAINED_TO + later])
    user("run", "--name", "prices", "--folds", 3, "--end", DAYS[TRAINED_TO])
    user("promote", 2)
    assert {one["model_version"] for one in user("daily", "--as-of", DAYS[TRAINED_TO + 1])["forecasts"]} == {1}
    assert "The model is version 1" in last_page(user)[1]
