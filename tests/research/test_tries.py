"""The research record: tries across studies, paired runs, and what a hold-out keeps sealed."""

import os
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import nextbar
from nextbar.data.simulated import simulate_market
from nextbar.research.compare import compare_runs
from nextbar.research.tries import allowing_for, open_record, record_try
from nextbar.study.workspace import Workspace
from tests.stages import ready_of, result_of

BARS = simulate_market(4, 900, edge="linear", strength=0.2, seed=5).bars
DAYS = BARS["date"][:900]


@pytest.fixture
def record(tmp_path):
    return open_record(Workspace.open(tmp_path, create=True))


def tried(record, name, bars=BARS, is_automatic=False, **settings):
    settings = {"models": "logistic", "tune": False, "folds": 2} | settings
    # Unchecked bars are not sealed.
    ready = ready_of(bars.reset_index(drop=True), name=name, checked="holdout" in settings, **settings)
    return record_try(record, result_of(ready), f"{len(record.runs()):x}0ffee", "run", is_automatic=is_automatic)


def test_tries_count_across_names_where_symbols_and_dates_are_shared(record):
    def tries(*arguments, **settings):
        return tried(record, *arguments, **settings).comparison.verdict.tries

    assert tries("a", features="volume") == 1
    assert tries("b", features="trend") == 2
    assert tries("renamed", features="trend") == 2
    assert tries("elsewhere", BARS.assign(symbol="X" + BARS["symbol"]), features="range") == 1
    assert tries("later", BARS.assign(date=BARS["date"] + pd.Timedelta(weeks=520)), features="returns") == 1
    assert tries("one of them", BARS[:900], features="lag_1") == 3


def test_the_p_value_over_all_tries_rises_with_them(record):
    rng = np.random.default_rng(0)
    noise = BARS.assign(**{f"n{number}": rng.normal(size=len(BARS)) for number in range(6)})
    alone = [tried(record, f"n{number}", noise, features=f"column:n{number}").comparison.verdict for number in range(6)]
    assert alone[0].p_value_all_tries == alone[0].p_value and "Allowing for all" not in alone[0].sentence
    best = int(np.argmin([verdict.p_value for verdict in alone]))
    again = tried(record, "again", noise, features=f"column:n{best}").comparison.verdict
    assert (again.tries, again.p_value) == (6, alone[best].p_value)
    # Six independent tries: Šidák's correction is the oracle.
    assert again.p_value_all_tries == pytest.approx(1 - (1 - again.p_value) ** 6, abs=0.12)
    assert "Allowing for all 6 tries" in again.sentence
    assert tried(record, "real", features="returns").comparison.verdict.sentence.endswith("so it stands.")


def test_skill_that_fails_across_all_tries_says_so_in_its_first_sentence(record):
    noise = BARS.assign(noise=np.random.default_rng(0).normal(size=len(BARS)))
    own, other = (tried(record, name, noise, features=name).comparison for name in ("column:noise", "returns"))
    lucky = replace(
        own.verdict, skill=True, sentence="Skill found: m does better than luck would. Statistics: p = 0.04."
    )
    words, _, statistics = allowing_for(lucky, own.evidence, [other.evidence], "tries", 0).sentence.partition(
        " Statistics: "
    )
    assert words == "Skill found: m does better than luck would, but it may only be the luckiest of 2 tries."
    assert statistics.startswith("p = 0.04. Allowing for all 2 tries, p = ")


def test_two_runs_are_paired_on_their_shared_dates(record):
    tried(record, "real", features="returns")
    tried(record, "blind", features="volume")
    forwards, backwards = (
        compare_runs(record, "real", "10ffee").as_json(),
        compare_runs(record, "blind", "real").as_json(),
    )
    assert forwards["changed"] == {"features": [["returns"], ["volume"]]}
    assert forwards["difference"] == -backwards["difference"] > 0 and forwards["p_value"] < 0.01
    assert forwards["sentence"] == backwards["sentence"] and forwards["sentence"].startswith("A real difference: real")
    same = compare_runs(record, "real", "real").as_json()
    assert (same["changed"], same["difference"], same["p_value"]) == ({}, 0, 1)
    with pytest.raises(nextbar.InputError, match=r"no single run 'reel'.*10ffee \(blind\)"):
        compare_runs(record, "real", "reel")


def test_nothing_in_a_hold_out_changes_a_result_and_earlier_looks_are_told(record):
    other_future = BARS.where(BARS["date"] < DAYS[700], simulate_market(4, 900, seed=6).bars)
    sealed, rewritten = (tried(record, "sealed", bars, holdout=DAYS[700]) for bars in (BARS, other_future))
    pd.testing.assert_frame_equal(sealed.comparison.predictions(), rewritten.comparison.predictions())
    assert (
        sealed.ready.data.bars["date"].max() == DAYS[699] and sealed.comparison.verdict == rewritten.comparison.verdict
    )
    assert not any("unseen" in note for note in sealed.ready.remarks.notes)
    tried(record, "peek")
    assert "not wholly unseen" in tried(record, "sealed", holdout=DAYS[700]).ready.remarks.notes[-1]


def test_evaluate_records_its_try_where_it_is_given_a_workspace(tmp_path):
    def evaluated(window):
        features = {"step": lambda bars: bars["close"].pct_change(window)}
        return nextbar.evaluate(
            BARS[:900], models="naive_bayes", features=features, folds=2, workspace=tmp_path / "new"
        )

    first, second = evaluated(1), evaluated(2)
    assert (first.verdict.tries, second.verdict.tries) == (1, 2)
    runs = nextbar.runs(tmp_path / "new")
    assert runs["p_value"].tolist() == [second.verdict.p_value, first.verdict.p_value]
    assert runs["auc"][0] == second.leaderboard["auc"][0] and set(runs["made_by"]) == {"evaluate"}


WIDE = simulate_market(14, 500, seed=8).bars
NAMES = list(WIDE["symbol"].unique())
QUICK = {"models": "logistic", "features": "returns", "tune": False, "folds": 2}


def part(symbols, days=450):
    return WIDE[WIDE["symbol"].isin(symbols) & (WIDE["date"] < DAYS[days])]


@pytest.mark.parametrize("made_by", ["run", "evaluate"])
def test_fewer_symbols_under_one_file_name_are_another_try(record, made_by):
    def tries(count):
        if made_by == "run":
            return tried(record, "a", part(NAMES[:count]), files="prices.csv", **QUICK).comparison.verdict.tries
        return nextbar.evaluate(part(NAMES[:count]), workspace=record.workspace.root, **QUICK).verdict.tries

    assert [tries(10), tries(5), tries(3), tries(5)] == [1, 2, 3, 3]
    assert nextbar.runs(record.workspace.root)["key"].nunique() == 3


def test_an_earlier_end_is_a_try_and_a_retrain_on_newer_bars_is_not(record):
    def tries(bars, **more):
        return tried(record, "a", bars, **QUICK | more).comparison.verdict.tries

    assert [tries(part(NAMES[:10], days)) for days in (440, 450, 420, 430, 420)] == [1, 1, 2, 3, 3]
    assert tries(part(NAMES[:10], 410), is_automatic=True) == 3
    # One symbol leaves the file, and three are listed.
    listed = part(NAMES[10:13], 499)
    assert tries(pd.concat([part(NAMES[1:10], 499), listed[listed["date"] >= DAYS[452]]])) == 3
    # A newer bar does not hide a choice of symbols.
    assert tries(WIDE[WIDE["symbol"].isin(NAMES[:3])]) == 4


def test_backtests_count_across_study_names_where_the_data_is_shared(tmp_path):
    def evaluated(name, bars=BARS, workspace=tmp_path, **more):
        return nextbar.evaluate(bars, name=name, workspace=workspace, **QUICK | more)

    first = evaluated("a").backtest(threshold=[0.48, 0.52])
    assert first.verdict.trials == 2
    # The same in memory, and under another name, down to the p-value that the stored returns give.
    for again in (evaluated("a", workspace=None), evaluated("b")):
        assert again.backtest(threshold=[0.48, 0.52]).verdict == first.verdict
    assert evaluated("c").backtest(threshold=0.5).verdict.trials == 3
    assert evaluated("d", features="trend", models="logistic,naive_bayes").backtest().verdict.trials == 5
    assert evaluated("a", BARS[:1800]).backtest(threshold=0.5).verdict.trials == 6
    assert evaluated("e", BARS.assign(symbol="X" + BARS["symbol"])).backtest().verdict.trials == 1


def test_a_read_only_workspace_is_counted_and_left_unchanged(record, monkeypatch):
    tried(record, "a", features="volume")
    before = sorted(record.folder.rglob("*"))
    monkeypatch.setattr(os, "access", lambda *_: False)
    assert tried(open_record(record.workspace), "b", features="trend").comparison.verdict.tries == 2
    assert sorted(record.folder.rglob("*")) == before


def test_the_first_run_that_is_tested_on_sealed_dates_is_an_opening(record):
    def opened(bars=BARS, **settings):
        notes = tried(record, "a", bars, features="returns", **settings).ready.remarks.notes
        return any("counts as an opening" in note for note in notes)

    assert not opened(holdout=DAYS[600]) and not opened(BARS[BARS["date"] < DAYS[590]])
    assert [opened(holdout=DAYS[700]), opened(holdout=DAYS[700]), opened(), opened()] == [True, False, True, False]
    assert [one.unsealed for one in record.openings()] == [DAYS[600].date(), DAYS[700].date()]
