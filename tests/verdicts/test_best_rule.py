"""Each feature's own rank IC, the choice of the best one-line rule, and the paired test against that rule."""

import re
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr

from benchmarks.rules import market
from nextbar.report.figures import run_artifacts
from nextbar.report.html import run_report
from nextbar.verdicts import feature_evidence
from tests.report.cases import summarised
from tests.report.test_html import words
from tests.stages import ready_of, result_of

LABELS = ["beats_median", "direction"]


def compared(bars, **settings):
    usual = {"features": ["column:a", "column:b", "column:c"], "models": "logistic", "folds": 3, "tune": False}
    return result_of(ready_of(bars, **usual | settings)).comparison


@cache
def untidy():
    """`a` has gaps, `b` has ties, and `c` is constant."""
    bars = market(lambda a, b, day: -0.3 * a)
    return bars.assign(a=bars["a"].mask(bars["c"] > 1), b=bars["b"].round(), c=1.0)


def labelled_rows(comparison):
    return comparison.rows.astype({"symbol": "str"}).merge(untidy()).dropna(subset="forward_return")


def test_a_features_rank_ic_for_selection_is_the_mean_of_scipys_by_date():
    comparison = compared(untidy(), label="beats_median")
    table, rows = comparison.features_ic.set_index("feature"), labelled_rows(comparison)
    for name in "ab":
        days = rows.dropna(subset=name).groupby("date")
        daily = pd.Series([spearmanr(day[name], day["forward_return"]).statistic for _, day in days])
        own = table.loc[f"column:{name}"]
        assert (own["rank_ic"], own["dates"]) == pytest.approx((daily.mean(), len(daily)))
        assert own["high"] - own["low"] == pytest.approx(2 * 1.96 * daily.sem(), rel=0.35)
    assert table.index[0] == "column:a" and table.loc["column:c", "rank_ic"] == 0


def test_a_features_rank_ic_for_timing_is_scipys_over_all_test_rows():
    comparison = compared(untidy(), label="direction")
    table, rows = comparison.features_ic.set_index("feature"), labelled_rows(comparison)
    for name in "ab":
        expected = spearmanr(rows[name], rows["forward_return"], nan_policy="omit").statistic
        assert table.loc[f"column:{name}", "rank_ic"] == pytest.approx(expected)
    assert table.loc["column:a", "high"] < 0 and table.loc["column:c", "rank_ic"] == 0


def test_a_large_market_is_measured_on_whole_dates_that_are_never_all_one_weekday(monkeypatch):
    monkeypatch.setattr(feature_evidence, "MANY_VALUES", 100)
    comparison = compared(untidy(), label="beats_median", horizon=5)
    rows, own = labelled_rows(comparison), comparison.features_ic.set_index("feature").loc["column:b"]
    daily = [spearmanr(day["b"], day["forward_return"]).statistic for _, day in rows.groupby("date")]
    assert any(own["rank_ic"] == pytest.approx(np.mean(daily[first::4])) for first in range(4))


@pytest.mark.parametrize("label", LABELS)
def test_the_rule_is_picked_on_each_folds_past_alone(label):
    """The first fold's test dates start near day 190. From then on `b` is far the better, but that fold cannot know."""
    bars = market(lambda a, b, day: np.where(day < 185, -0.3 * a, 1.5 * b))
    rule = compared(bars, label=label).best_rule
    assert rule.by_fold[0] == "rule:-column:a" and rule.by_fold[-1] == rule.name == "rule:column:b"
    assert re.search(r"was rule:-column:a in folds? 1.*, rule:column:b in fold.* 3\.", rule.sentence)


@pytest.mark.parametrize("label", LABELS)
def test_a_model_beats_the_rule_where_the_edge_needs_two_features(label):
    comparison = compared(market(lambda a, b, day: 0.25 * (a - b)), label=label)
    assert comparison.best_rule.beaten and comparison.best_rule.p_value < 0.01
    told = f"logistic beats the best one-line rule, {comparison.best_rule.name}"
    assert comparison.verdict.sentence.index(told) < comparison.verdict.sentence.index("Statistics:")
    text = words(run_report(summarised(comparison), run_artifacts(comparison)))
    assert comparison.best_rule.sentence in text and "own rank IC" in text


@pytest.mark.parametrize("label", LABELS)
def test_a_model_does_not_beat_the_rule_that_is_the_only_edge_even_by_rescaling_it(label):
    """The edge is a strong step in `a`. A tree learns the step, while the rule only has the order."""
    runs = [
        compared(market(lambda a, b, day: 0.5 * np.sign(a), seed=seed), label=label, models="logistic, decision_tree")
        for seed in range(4)
    ]
    assert all(run.verdict.skill and run.best_rule.name == "rule:column:a" for run in runs)
    assert not any(run.best_rule.beaten for run in runs)


def test_a_poor_pick_in_an_early_fold_does_not_hand_the_model_the_win():
    """`a` is the better until the first fold starts, and then worthless. The model is a copy of `b`."""
    bars = market(lambda a, b, day: 0.3 * b + np.where(day < 185, 0.5 * a, 0)).eval("twin = b")
    rule = compared(bars, label="beats_median", models="rule:column:twin", folds=5).best_rule
    assert rule.by_fold[0] == "rule:column:a" and rule.name == "rule:column:b" and not rule.beaten


def test_the_rule_of_the_test_is_the_model_of_that_name():
    comparison = compared(untidy(), label="beats_median", models="rule:-column:a", features=["column:b"])
    rule = comparison.best_rule
    assert rule.rank_ic == comparison.leaderboard["rank_ic"][0] and not rule.beaten
    assert "rule:-column:a is itself the best one-line rule." in comparison.verdict.sentence


def test_categories_alone_give_no_rule():
    comparison = compared(untidy(), features=["category:b"])
    assert comparison.best_rule is None and comparison.features_ic.empty
    assert "one-line" not in words(run_report(summarised(comparison), run_artifacts(comparison)))
