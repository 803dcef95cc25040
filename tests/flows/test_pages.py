"""What someone with no terminal sees in Prefect and MLflow."""

import pandas as pd
import pytest
from prefect import get_client

from tests.flows.user import DAYS, TRAINED_TO, eventually


def last_page(user):
    """The name, the Markdown and the log of the user's latest flow run."""
    with get_client(sync_client=True) as client:
        runs = client.read_flow_runs(sort="START_TIME_DESC")
        run = next(run for run in runs if run.parameters.get("workspace") == str(user.workspace))
        own = {"flow_run_id": {"any_": [str(run.id)]}}
        artifacts = client.request("POST", "/artifacts/filter", json={"artifacts": own}).json()

        def whole_log():
            logs = client.request("POST", "/logs/filter", json={"logs": own}).json()
            ended = any(one["message"].startswith("Finished in state") and not one["task_run_id"] for one in logs)
            return ended and "\n".join(one["message"] for one in logs)

        return run.name, "\n".join(one["data"] for one in artifacts if one["type"] == "markdown"), eventually(whole_log)


def test_a_training_run_and_its_model_describe_themselves(first_run):
    user, result = first_run
    name, page, log = last_page(user)
    assert name == f"prices to {DAYS[TRAINED_TO]}: skill found"
    for text in (page, log):
        assert f"/runs/{result['run_id']}/artifacts/report.html?workflowType=machine_learning" in text
        assert f"{result['models'][0]['statistic']:.2f}, which is place 1 of 1" in text
    assert user.mlflow.get_run(result["run_id"]).info.run_name == f"train direction-1 to {DAYS[TRAINED_TO]}"
    for described in (user.mlflow.get_registered_model("prices"), user.mlflow.get_model_version("prices", "1")):
        for fact in ("a symbol rises over the next trading day", DAYS[TRAINED_TO], "Skill found"):
            assert fact in described.description


def test_a_day_gives_its_event_and_base_rate_and_a_day_off_says_why(user, first_run):
    printed = user.invoke("daily", "--as-of", DAYS[TRAINED_TO + 1]).stdout
    name, page, _ = last_page(user)
    base_rate = float(user.mlflow.get_model_version("prices", "1").tags["base_rate"])
    assert base_rate == pytest.approx(pd.read_parquet(first_run[1]["predictions"])["label"].mean(), abs=0.03)
    assert name == f"prices {DAYS[TRAINED_TO + 1]}: 3 forecasts"
    for text in (page, printed):
        assert f"rises over the next trading day. The base rate in the model's data is {base_rate:.1%}" in text

    result = user("daily", "--as-of", "2003-01-15")
    name, page, log = last_page(user)
    assert name == "prices 2003-01-15: stale, nothing added"
    assert result["message"] in log
    assert f"{first_run[1]['run_id']}/artifacts/report.html" in page


def test_a_backtest_is_named_by_its_settings_and_a_bad_value_has_no_traceback(user, first_run):
    result = user("backtest", "--cost-bps", 7)
    assert user.mlflow.get_run(result["run_id"]).info.run_name == "backtest logistic long_flat cost_bps=7"
    log = last_page(user)[2]
    assert result["verdict"]["sentence"] in log
    assert f"training run {first_run[1]['run_id']}" in log
    assert f"{result['run_id']}/artifacts/report.html" in log

    user.refused("backtest", "--model", "logistics")
    log = last_page(user)[2]
    assert "Did you mean" in log
    assert "Traceback" not in log


def test_only_the_champion_is_tagged_champion(user):
    result = user("run", "--name", "prices", "--folds", 3, "--end", DAYS[TRAINED_TO + 5])
    # This user reads a copy of the first run's file.
    name = f"train direction-1 to {DAYS[TRAINED_TO + 5]}; other files; folds=3"
    assert user.mlflow.get_run(result["run_id"]).info.run_name == name
    user("promote", 2)
    assert last_page(user)[0] == "prices: version 2 is the champion"
    user("rollback")
    roles = [user.mlflow.get_model_version("prices", number).tags["role"] for number in "12"]
    assert roles[0] == "champion" != roles[1]
    assert user.mlflow.get_registered_model("prices").description.startswith("The champion is version 1.")
