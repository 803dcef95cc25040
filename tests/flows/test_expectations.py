import yaml

from tests.flows.user import DAYS, TRAINED_TO


def test_an_expectation_added_to_the_saved_study_stops_the_day_before_any_forecast(user):
    study = user.workspace / "studies" / "prices" / "study.yaml"
    asked = {"type": "expect_column_values_to_be_between", "kwargs": {"column": "volume", "max_value": 1}}
    study.write_text(yaml.safe_dump(yaml.safe_load(study.read_text()) | {"expectations": [asked]}))
    assert "An expectation on bars is not met" in user.refused("daily", "--as-of", DAYS[TRAINED_TO + 1])
    assert user("status")["ledger"]["forecasts"] == 0
