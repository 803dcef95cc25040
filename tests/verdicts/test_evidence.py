from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from arch.bootstrap import CircularBlockBootstrap
from scipy.stats import norm, rankdata, spearmanr
from sklearn.metrics import roc_auc_score

from nextbar.study.timeline import DAY, MONTH, WEEK
from nextbar.verdicts.auc import auc_intervals, auc_within_folds
from nextbar.verdicts.comparison import paired_test
from nextbar.verdicts.evidence import evidence_from_predictions, measure, rank_ics
from nextbar.verdicts.outcomes import build_outcomes
from nextbar.verdicts.skill import judge_scores, p_value_all_tries

UNTESTED = 60  # dates


def rows_of(moves, horizon=1, volatility=1.0, start="2000-01-03"):
    """Keys from dates × symbols of forward moves, in percent."""
    days, symbols = moves.shape
    dates = pd.bdate_range(start, periods=days + horizon + 1)
    return pd.DataFrame(
        {
            "date": dates[:days].repeat(symbols),
            "symbol": np.tile(np.arange(symbols), days),
            "label": (moves.ravel() > 0).astype(float),
            "label_end": dates[horizon + 1 :].repeat(symbols),
            "forward_return": np.expm1(moves.ravel() / 100),
            "volatility": np.broadcast_to(volatility, moves.shape).ravel() / 100,
        }
    )


def outcomes_of(keys, question="timing", sized=True, horizon=1, timeline=DAY):
    tested = int((keys["date"] >= keys["date"].unique()[UNTESTED]).sum())
    return build_outcomes(
        keys, np.ones(tested, int), question=question, sized=sized, horizon=horizon, timeline=timeline
    )


def judged(keys, scores, question="timing", **options):
    outcomes = outcomes_of(keys, question, **options)
    return judge_scores(outcomes, {name: own.ravel()[-len(outcomes.folds) :] for name, own in scores.items()}, seed=0)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


@pytest.fixture
def ragged():
    keys = rows_of(normal(200, 4)).assign(score=normal(800, seed=1))
    keys.loc[::17, "forward_return"] = np.nan
    return keys[np.random.default_rng(2).random(800) < 0.8].reset_index(drop=True)


def proportional(found, expected):
    found = found[~np.isnan(found)]
    np.testing.assert_allclose(found / found.std(), expected / np.std(expected), atol=1e-9)


@pytest.mark.parametrize(("speed", "length"), [("slow", 60), ("fast", 8)])
def test_timing_evidence_equals_a_slow_direct_calculation(ragged, speed, length):
    outcomes, dates = outcomes_of(ragged, timeline=MONTH), list(ragged["date"].unique())
    move = np.log1p(ragged["forward_return"])
    keys = ragged.assign(size=np.sqrt((move.abs() / ragged["volatility"]).clip(upper=4)), up=move > 0)
    tested, common, relative, expected = keys[keys["date"] >= dates[UNTESTED]], [], [], []

    def rate(known):
        return (known["size"] * known["up"]).sum() / known["size"].sum()

    training = rate(keys[keys["label_end"] < dates[UNTESTED]])
    for date, today in tested.groupby("date"):
        before = dates[dates.index(date) - 60]
        trailing = rate(keys[(keys["label_end"] > before) & (keys["label_end"] <= date)])
        expected += list(today["size"] * (today["up"] - trailing))
        long, window = (
            tested[tested["date"].between(dates[dates.index(date) - count + 1], date)].groupby("symbol")["score"]
            for count in (60, length)
        )
        signal = today["score"] - today["symbol"].map(window.mean().where(long.count() >= 12))
        outcome = (today["size"] * (today["up"] - training))[signal.notna()].dropna()
        if len(outcome):
            shrunk = signal - signal.mean() * (1 - 1 / (1 + signal.count() / 2))
            common.append(signal.mean() * outcome.mean())
            relative.append((shrunk * outcome).sum() / np.sqrt(len(outcome)))
    np.testing.assert_allclose(outcomes.values[0], expected)
    measured = measure(replace(outcomes, values=outcomes.values[1:]), tested["score"].to_numpy())
    proportional(measured[f"common_{speed}"].daily, common)
    proportional(measured[f"relative_{speed}"].daily, relative)


def test_selection_evidence_and_rank_ic_equal_slow_direct_calculations(ragged):
    outcomes = outcomes_of(ragged, "selection")
    tested, covariances, portfolio, correlations = ragged.iloc[-len(outcomes.folds) :], [], [], []
    for _, today in tested.dropna().groupby("date"):
        if (count := len(today)) > 1:
            score, earned = today["score"], today["forward_return"]
            covariances.append(np.cov(score, rankdata(earned) / count, bias=True)[0, 1] * np.sqrt(count))
            portfolio.append(np.cov(score, earned, bias=True)[0, 1] * np.sqrt(count))
            correlations.append(spearmanr(score, earned).statistic)
    measured = measure(outcomes, tested["score"].to_numpy())
    proportional(measured["ranks"].daily, covariances)
    proportional(measured["returns"].daily, portfolio)
    assert rank_ics(outcomes, {"m": tested["score"].to_numpy()})["m"] == pytest.approx(np.mean(correlations))


def test_a_fixed_ranking_is_selection_and_not_timing():
    standing = np.broadcast_to(np.linspace(-1, 1, 10), (600, 10))
    keys = rows_of(0.3 * standing + normal(600, 10))
    selection, timing = (judged(keys, {"m": standing}, question).verdict for question in ("selection", "timing"))
    assert selection.sentence.startswith("Skill found: m") and "at selection" in selection.sentence
    answer, _, statistics = selection.sentence.partition("Statistics: ")
    assert not any(map(str.isdigit, answer)) and statistics.startswith(f"p = {selection.p_value:.2g}, t = ")
    assert (selection.question, selection.delay_share) == ("selection", pytest.approx(1, abs=0.02))
    assert (timing.question, timing.p_value, timing.delay_share) == ("timing", 1, None)


def test_an_auc_above_the_detectable_one_is_explained():
    standing = np.linspace(-1, 1, 10)
    result = judged(rows_of(0.5 * standing + normal(600, 10)), {"m": standing + normal(600, 10, seed=1)})
    assert result.aucs["m"] > result.verdict.detectable_auc
    assert result.verdict.sentence.startswith("No skill found") and "which is not timing" in result.verdict.sentence


def test_skew_and_volatility_are_no_evidence_for_either_question():
    rng = np.random.default_rng(0)
    volatility = np.exp(0.4 * rng.normal(size=(2000, 50)))
    # The trailing volatility knows nothing of the true one, which the model knows exactly.
    keys = rows_of(volatility * (rng.exponential(size=(2000, 50)) - 1))
    timing = judged(keys, {"calm": -np.log(volatility), "wild": np.log(volatility)})
    assert timing.statistics.max() < 3
    selection = judged(keys, {"calm": -np.log(volatility)}, "selection")
    assert selection.statistics["calm"] > 10 and not selection.verdict.skill
    assert "earned no more than luck" in selection.verdict.sentence
    assert p_value_all_tries(selection.evidence, [], seed=0) == selection.verdict.p_value


def test_the_delay_share_is_the_scores_own_memory():
    fresh = normal(2001, 20)
    scores = fresh[1:] + fresh[:-1]
    verdict = judged(rows_of(0.2 * scores + normal(2000, 20, seed=1)), {"m": scores}).verdict
    assert verdict.delay_share == pytest.approx(0.5, abs=0.05)
    assert f"{verdict.delay_share:.0%} of the evidence survives a bar's delay." in verdict.sentence


@pytest.mark.parametrize("question", ["timing", "selection"])
def test_the_detectable_auc_is_found_about_four_times_in_five(question):
    scores = normal(500, 8, seed=99)
    detectable = judged(rows_of(normal(500, 8, seed=98)), {"m": scores}, question).verdict.detectable_auc
    slope = norm.ppf(detectable) * np.sqrt(np.pi) / 2
    markets = (rows_of(slope * scores + normal(500, 8, seed=seed)) for seed in range(60))
    assert 0.6 <= np.mean([judged(keys, {"m": scores}, question).verdict.skill for keys in markets]) <= 0.95


def test_a_label_that_is_no_direction_is_judged_by_itself():
    moves = normal(500, 4)
    keys = rows_of(moves).assign(label=(np.abs(moves) > 1).ravel().astype(float))
    assert judged(keys, {"size": np.abs(moves)}, sized=False).statistics["size"] > 10
    assert judged(keys, {"sign": np.sign(moves)}, sized=False).statistics["sign"] < 3


def test_a_label_that_outlasts_the_horizon_lengthens_the_blocks():
    assert outcomes_of(rows_of(normal(500, 2), horizon=20), sized=False, horizon=1).block == 80


def test_the_dead_band_leaves_the_evidence_alone():
    moves, scores = normal(300, 3), {"m": normal(300, 3, seed=1)}
    banded = rows_of(moves).assign(label=np.where(np.abs(moves) < 0.5, np.nan, moves > 0).ravel())
    pd.testing.assert_frame_equal(judged(banded, scores).evidence, judged(rows_of(moves), scores).evidence)


@pytest.mark.parametrize(("interval", "judges"), [(DAY, False), (WEEK, True), (MONTH, True)])
def test_longer_bars_need_fewer_dates(interval, judges):
    moves = normal(140, 1)
    verdict = judged(rows_of(moves), {"m": moves}, timeline=interval).verdict
    assert verdict.skill == judges
    assert verdict.sentence.startswith("Skill found" if judges else "Not enough data to judge timing")


@pytest.mark.parametrize("question", ["timing", "selection"])
def test_other_tries_raise_the_p_value_unless_they_are_copies(question, tmp_path):
    moves, scores = normal(1000, 5), normal(1000, 5, seed=1)
    own = judged(rows_of(moves + 0.03 * scores), {"m": scores}, question)
    others = [
        judged(rows_of(moves, horizon, start=start), {"m": normal(1000, 5, seed=seed)}, question, horizon=horizon)
        for seed, (horizon, start) in enumerate([(1, "2000-01-03"), (1, "2001-06-01"), (5, "2000-01-03")], 2)
    ]
    own.evidence.to_parquet(tmp_path / "evidence.parquet")
    stored, alone = pd.read_parquet(tmp_path / "evidence.parquet"), own.verdict.p_value
    assert 0.005 < alone < 0.3
    assert p_value_all_tries(stored, [], seed=0) == alone
    assert p_value_all_tries(stored, [own.evidence] * 3, seed=0) == pytest.approx(alone)
    together = p_value_all_tries(stored, [other.evidence for other in others], seed=0)
    assert together == pytest.approx(1 - (1 - alone) ** 4, rel=0.35)


def test_a_paired_test_finds_the_better_model_and_not_the_bolder():
    moves, noise = normal(600, 5), normal(600, 5, seed=1)
    scores = {"good": 0.3 * moves + noise, "poor": 0.1 * moves + noise, "bold": 0.5 * moves + 5 * noise}
    evidence = judged(rows_of(moves), scores).evidence
    better, worse = (paired_test(evidence[a], evidence[b], seed=0) for a, b in [("good", "poor"), ("poor", "good")])
    assert better.p_better < 0.01 < 0.99 < worse.p_better and better.p_value == worse.p_value < 0.01
    assert better.difference == -worse.difference == pytest.approx(0.18, abs=0.03)
    assert paired_test(evidence["bold"], evidence["poor"], seed=0).p_value == 1
    assert paired_test(evidence["good"][:300], evidence["poor"][250:], seed=0) is None
    assert paired_test(evidence["good"], judged(rows_of(moves), scores, "selection").evidence["poor"], seed=0) is None


@pytest.mark.parametrize("question", ["timing", "selection"])
def test_stored_predictions_give_evidence(question):
    moves = normal(400, 6)
    keys = rows_of(moves)[["date", "symbol", "label"]].assign(up_rate=0.5)
    scores = {"good": 0.3 * moves + normal(400, 6, seed=1), "idle": normal(400, 6, seed=2), "baseline": 0 * moves}
    predictions = pd.concat(keys.assign(model=name, score=own.ravel()) for name, own in scores.items())
    evidence = evidence_from_predictions(predictions.sample(frac=1, random_state=0), question=question, horizon=1)
    assert set(evidence.columns.get_level_values("model")) == {"good", "idle"}
    assert p_value_all_tries(evidence[["good"]], [], seed=0) < 0.01 < p_value_all_tries(evidence[["idle"]], [], seed=0)


def test_the_auc_within_folds_and_its_interval_agree_with_scikit_learn_and_arch():
    folds = np.arange(600).repeat(4).reshape(600, 4) // 300
    scores = normal(600, 1) + normal(600, 4, seed=1) + 3 * folds
    labels = (0.1 * scores + normal(600, 1, seed=2) + normal(600, 4, seed=3) > 0).astype(float)

    def oracle(labels, scores, folds):
        return np.mean([roc_auc_score(labels[folds == fold], scores[folds == fold]) for fold in (0, 1)])

    theirs = CircularBlockBootstrap(10, labels, scores, folds, seed=0).conf_int(oracle, 300, method="percentile")
    dates, labels, scores, folds = pd.Series(np.arange(600).repeat(4)), labels.ravel(), scores.ravel(), folds.ravel()
    auc = auc_within_folds(labels, scores, folds)
    offsets = auc_intervals(dates, labels, {"m": scores, "level": folds}, 10, seed=0, folds=folds)
    assert auc == pytest.approx(oracle(labels, scores, folds))
    np.testing.assert_allclose(auc + np.array(offsets["m"]), theirs[:, 0], atol=0.006)
    assert (auc_within_folds(labels, folds, folds), offsets["level"]) == (0.5, (0, 0))
