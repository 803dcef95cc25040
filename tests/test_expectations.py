"""A study's own expectations, from its file to the gates."""

import numpy as np
import pytest

import nextbar
from nextbar.cli.train import show_check
from nextbar.data.loaded import Exclusion
from nextbar.data.market import MarketData
from nextbar.data.remarks import Remarks
from nextbar.data.simulated import simulate_market
from nextbar.data.sources import read_market
from nextbar.study.file import read_study
from nextbar.study.settings import Study
from nextbar.train.check import check_study
from nextbar.train.plan import Plan

BARS = simulate_market(2, 450).bars.assign(**{"P/E": np.arange(900) % 50.0})
VIX = BARS[["date"]][:450].assign(VIX=np.arange(450) % 40.0)
QUICK = {"models": ["naive_bayes"], "tune": False, "folds": 2, "features": ["return_1", "column:pe"]}
STUDY = """
files: prices.csv
features: [return_1, "column:pe"]
folds: 2
tables:
  vix: {file: vix.csv, lag: 1}
expectations:
  - on: %s
    type: expect_column_values_to_be_between
    kwargs: {column: %s, max_value: 1}
"""


@pytest.mark.parametrize(("on", "column"), [("bars", "pe"), ("vix", "vix"), ("dataset", "return_1")])
def test_a_critical_failure_stops_before_any_fit_and_check_lists_it(tmp_path, on, column):
    BARS.to_csv(tmp_path / "prices.csv", index=False)
    VIX.to_csv(tmp_path / "vix.csv", index=False)
    (tmp_path / "study.yaml").write_text(STUDY % (on, column))
    plan = Plan.from_study(read_study(tmp_path / "study.yaml"))
    told = check_study(read_market(plan.study, plan.extra), plan).as_json()
    assert told["error"].startswith(f"An expectation on {on} is not met")
    assert [one["message"] for one in told["findings"] if one["severity"] == "error"] == [told["error"]]


def test_a_warning_is_told_and_the_model_is_not_held_to_the_studys_expectations():
    asked = [
        {"type": "expect_column_max_to_be_between", "kwargs": {"column": "pe", "max_value": 40}, "severity": "warning"},
        {"type": "expect_table_row_count_to_equal", "kwargs": {"value": 900}},
    ]
    with pytest.warns(nextbar.DataWarning, match="expect_column_max_to_be_between.*Observed: 49"):
        result = nextbar.evaluate(BARS, expectations=asked, **QUICK)
    assert result.findings["check"].tolist() == ["expect_column_max_to_be_between"]
    assert len(result.forecaster().predict(BARS[BARS["date"] < "2001-06-01"]))


def test_a_bad_one_is_refused_before_the_bars_are_read():
    with pytest.raises(nextbar.InputError, match="Unknown expectation type"):
        nextbar.evaluate(BARS[:0], expectations=[{"type": "expect_profit"}], **QUICK)


def test_thousands_of_exclusions_for_one_reason_are_one_sentence():
    excluded = (*(Exclusion(f"S{number}", "It is too short.") for number in range(3000)), Exclusion("X", "No bars."))
    assert Remarks(excluded=excluded).sentences == [
        "3,000 symbols are excluded (S0, S1, S2, S3, S4 and 2,995 more). Each: It is too short.",
        "X is excluded: No bars.",
    ]


def test_check_prints_a_screenful_however_many_symbols_are_faulty(capsys):
    bars = simulate_market(200, 60).bars
    bars.loc[bars.index % 60 == 30, "close"] = -1
    plan = Plan.from_study(Study(on_error="exclude"))
    told = check_study(MarketData(bars), plan).as_json()
    show_check(told)
    printed = capsys.readouterr().out
    assert len(told["excluded"]) == 200 and printed.count("is excluded") == 40 and "160 more" in printed
    assert "non_positive_price (200)" in printed and "195 more" in printed
