import json
from datetime import date

import pandas as pd
import pytest

from nextbar.data.loaded import Exclusion
from nextbar.errors import InputError
from nextbar.report.summary import MOST_FINDINGS, open_summary
from tests.report.cases import bars, compared, in_format_1, summarised
from tests.stages import scored_rows

BROKEN = "tests.report.cases:Broken"


@pytest.fixture(scope="module")
def comparison():
    return compared(models=["linear_svm", BROKEN], params={"linear_svm": {"loss": "hinge"}}, explain=False)


def test_a_summary_survives_json(comparison):
    summary = summarised(
        comparison, excluded=[Exclusion("XYZ", "No bars.")], notes=["A note."], first_date=bars()["date"].min()
    )
    text = summary.model_dump_json()
    assert open_summary(text.encode(), "a") == summary
    assert json.loads(text)["format"] == 2
    assert (summary.symbols, summary.first_date) == (4, date(2000, 1, 3))
    assert summary.last_date == bars()["date"].max().date()
    assert summary.rows == len(scored_rows(comparison, "linear_svm"))


def test_format_1_opens_as_the_current_format(comparison):
    summary = summarised(comparison)
    old = open_summary(in_format_1(summary), "a")
    assert old.outcome == "a symbol rises over the next trading day"
    never_stored = {"symbol_names", "best_rule", "verdict", "leaderboard"}
    assert old.model_dump(exclude=never_stored) == summary.model_dump(exclude=never_stored)
    assert (old.symbol_names, old.verdict.tries, old.verdict.sentence) == ((), None, summary.verdict.sentence)


def test_a_newer_format_is_refused_whatever_its_fields():
    with pytest.raises(InputError, match="The run abc has format 3, from a newer nextbar"):
        open_summary(b'{"format": 3}', "abc")


def test_the_leaderboard_keeps_failures_and_shortcuts(comparison):
    fitted, baseline, failed = summarised(comparison).leaderboard
    assert (fitted.auc, fitted.error) == (comparison.leaderboard["auc"][0], None)
    assert fitted.shortcuts == ("solved by averaged stochastic gradient descent",)
    assert (baseline.name, baseline.statistic) == ("baseline", None)
    assert (failed.name, failed.auc, failed.error) == (BROKEN, None, "RuntimeError: <b>cannot fit</b>")


def test_a_common_warning_does_not_crowd_out_a_rare_finding(comparison):
    common = {"symbol": "A", "date": pd.Timestamp("2020-01-02"), "check": "jump", "severity": "warning", "message": "m"}
    rare = common | {"symbol": None, "date": None, "check": "rows"}
    findings = pd.DataFrame([common] * 1000 + [rare, common | {"check": "zero", "severity": "error"}])
    summary = summarised(comparison, findings=findings)
    assert len(summary.findings) == MOST_FINDINGS
    assert (summary.findings[0].check, summary.findings[-1].check, summary.findings[-1].date) == ("zero", "rows", None)
    assert {one.check: one.count for one in summary.finding_counts} == {"zero": 1, "jump": 1000, "rows": 1}
