import io
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache

import matplotlib
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import accuracy_score, roc_auc_score

from nextbar.models.catalogue import CATALOGUE
from nextbar.report.chart import Axis
from nextbar.report.equity import equity_and_drawdown
from nextbar.report.explanations import Subject, plane_scores
from nextbar.report.figures import model_artifacts, run_artifacts
from nextbar.report.sheet import on_sheet
from nextbar.report.skill import auc_by_symbol
from tests.report.cases import bars, compared
from tests.stages import scored_rows

# A warning from a figure would reach the user's terminal.
pytestmark = pytest.mark.filterwarnings("error")


def both(*stems):
    return {f"{stem}.{kind}" for stem in stems for kind in ("png", "csv")}


BASIC = {"roc.png", "confusion_matrix.png"}
COMMON = BASIC | {"reliability.png", "thresholds.png", "decision_boundary.png"}
COMMON |= both("importance", "auc_by_year", "auc_by_symbol")
BAGGING, SECRETIVE = "sklearn.ensemble:BaggingClassifier", "tests.report.cases:Secretive"
EXTRA = {
    "naive_bayes": both("class_distributions"),
    "logistic": both("odds_ratios"),
    "conditional_ridge": set(),
    "linear_svm": both("weights") | {"support_vectors.png"},
    "rbf_svm": {"support_vectors.png"},
    "poly_svm": {"support_vectors.png"},
    "random_forest": both("impurity_importance", "out_of_bag"),
    "bagged_trees": both("impurity_importance", "out_of_bag"),
    "decision_tree": both("impurity_importance") | {"tree.png"},
    "knn": set(),
    "gradient_boosting": set(),
    BAGGING: both("impurity_importance", "out_of_bag"),
    SECRETIVE: both("odds_ratios") | {"not_explained.txt"},
}


@cache
def comparison():
    few = {"n_estimators": 8}
    bagging = {"n_estimators": 25, "max_samples": 0.1, "max_features": 0.5, "oob_score": True}
    return compared(models=list(EXTRA), params={"random_forest": few, "bagged_trees": few, BAGGING: bagging})


@cache
def artifacts(model):
    return model_artifacts(comparison(), model)


def table(model, stem):
    return pd.read_csv(io.BytesIO(artifacts(model)[f"{stem}.csv"]), index_col=0)


def classifier(model):
    return comparison().fits[model][-1].pipeline[-1]


def in_feature_order(model, stem):
    return table(model, stem).loc[list(comparison().feature_names)]


def subject(result, model):
    return Subject(result, model, result.fits[model][-1].pipeline, {}, result.importance(model))


def assert_drawn_within_the_edges(files):
    for name, content in files.items():
        if name.endswith(".png"):
            pixels = np.asarray(Image.open(io.BytesIO(content)).convert("L"))
            assert (pixels < 200).mean() > 0.005, name
            assert pixels[[0, -1]].min() == pixels[:, [0, -1]].min() == 255, name


@pytest.mark.parametrize("model", [*CATALOGUE, BAGGING, SECRETIVE])
def test_each_model_gets_its_artifacts(model):
    assert set(artifacts(model)) == COMMON | EXTRA[model]
    assert_drawn_within_the_edges(artifacts(model))


def test_the_baseline_and_the_run_get_theirs():
    assert set(artifacts("baseline")) == BASIC
    files = run_artifacts(comparison())
    assert set(files) == {
        "roc.png",
        "reliability.png",
        "importance.png",
        "auc_intervals.png",
        "features_ic.png",
        "report_charts.json",
    }
    assert files["importance.png"] == artifacts(comparison().selected)["importance.png"]
    assert_drawn_within_the_edges(files | artifacts("baseline"))


def test_an_explanation_that_fails_is_named():
    said = artifacts(SECRETIVE)["not_explained.txt"].decode()
    assert said == f"No impurity importance for {SECRETIVE}. RuntimeError: not telling\n"


def test_auc_by_year_and_symbol_equal_scikit_learns():
    rows = scored_rows(comparison(), "logistic")
    for stem, groups in (("auc_by_year", rows["date"].dt.year), ("auc_by_symbol", rows["symbol"])):
        expected = {key: roc_auc_score(part["label"], part["probability"]) for key, part in rows.groupby(groups)}
        if stem == "auc_by_symbol":
            expected["'=1+1"] = expected.pop("=1+1")
        assert table("logistic", stem)["auc"].to_dict() == pytest.approx(expected)


def test_the_planted_feature_leads_importance_and_weights():
    assert table("logistic", "importance").index[0] == "return_1"
    assert table("random_forest", "impurity_importance").index[0] == "return_1"
    weights = table("linear_svm", "weights")["weight"]
    assert (weights.index[0], np.sign(weights.iloc[0])) == ("return_1", -1)


def test_an_odds_ratio_is_what_one_standard_deviation_does_to_the_odds():
    count = len(comparison().feature_names)
    down, up = classifier("logistic").predict_proba(np.vstack([np.zeros(count), np.eye(count)])).T
    odds = up / down
    assert in_feature_order("logistic", "odds_ratios")["odds_ratio"].to_numpy() == pytest.approx(odds[1:] / odds[0])


def test_tables_hold_the_fitted_estimators_numbers():
    classes = in_feature_order("naive_bayes", "class_distributions")
    assert classes[["mean_down", "mean_up"]].T.to_numpy() == pytest.approx(classifier("naive_bayes").theta_)
    assert classes[["std_down", "std_up"]].T.to_numpy() ** 2 == pytest.approx(classifier("naive_bayes").var_, rel=1e-5)
    impurity = in_feature_order("random_forest", "impurity_importance")["importance"]
    assert impurity.to_numpy() == pytest.approx(classifier("random_forest").feature_importances_)


def test_out_of_bag_error_stands_beside_the_walk_forward_error():
    errors, rows = table(BAGGING, "out_of_bag")["error"], scored_rows(comparison(), BAGGING)
    assert errors["Out of bag"] == pytest.approx(1 - classifier(BAGGING).oob_score_)
    assert errors["Walk-forward"] == pytest.approx(1 - accuracy_score(rows["label"], rows["probability"] > 0.5))


def test_the_boundary_holds_other_features_at_their_mean():
    one = subject(comparison(), "logistic")
    (across, upward), scores = plane_scores(one)
    assert [across, upward] == list(one.importance["feature"][:2])
    scaler, names = one.pipeline["scale"], comparison().feature_names
    row = pd.Series(scaler.mean_, names)
    row[across] += 3 * scaler.scale_[names.index(across)]
    row[upward] -= 3 * scaler.scale_[names.index(upward)]
    assert scores[0, -1] == pytest.approx(one.pipeline.decision_function([row.to_numpy()])[0], abs=1e-5)


def test_one_feature_of_one_symbol_with_regimes():
    one_symbol = bars()[bars()["symbol"] == "=1+1"].reset_index(drop=True)
    result = compared(one_symbol, models="naive_bayes", features=["tests.report.cases:last_return"], regimes=True)
    files = model_artifacts(result, "naive_bayes")
    # The regimes are a second group.
    assert set(files) == COMMON | EXTRA["naive_bayes"] | both("group_importance")
    assert_drawn_within_the_edges(files)
    assert plane_scores(subject(result, "naive_bayes"))[1].ndim == 1


def test_a_tree_that_never_splits_in_a_single_fold():
    result = compared(models="decision_tree", folds=1, params={"decision_tree": {"min_samples_leaf": 0.9}})
    files = model_artifacts(result, "decision_tree")
    assert set(files) == COMMON | EXTRA["decision_tree"]
    assert_drawn_within_the_edges(files | run_artifacts(result))


def test_test_rows_that_all_went_up():
    result = replace(comparison(), rows=comparison().rows.assign(label=1.0))
    assert_drawn_within_the_edges(model_artifacts(result, "logistic"))


@pytest.mark.parametrize("symbols", [1, 25, 26, 1000])
def test_any_number_of_symbols_fits_on_a_screen(symbols):
    names = [f"A RATHER LONG NAME FOR SYMBOL {number}" for number in range(symbols)]
    aucs = pd.Series(np.random.default_rng(0).normal(0.51, 0.01, symbols), names)
    aucs.iloc[3:4] = np.nan
    figure = on_sheet(auc_by_symbol("knn", aucs)).png()
    width, height = Image.open(io.BytesIO(figure)).size
    assert height <= width
    assert_drawn_within_the_edges({"auc_by_symbol.png": figure})


@pytest.mark.parametrize("final", [1e-40, 40, 1e9])
def test_equity_over_orders_of_magnitude(final):
    equity = pd.DataFrame({"date": pd.bdate_range("2000", periods=6000), "equity": np.geomspace(1, final, 6000)})
    equity["drawdown"] = equity["equity"] / equity["equity"].cummax() - 1
    figure = on_sheet(
        equity_and_drawdown(equity.assign(benchmark_equity=1.0, benchmark_drawdown=0.0), "Cash", Axis(unit="date"))
    ).png()
    assert_drawn_within_the_edges({"equity.png": figure})


def test_threads_draw_the_same_figures_and_leave_matplotlibs_settings_alone():
    models, settings = ["naive_bayes", "logistic"], dict(matplotlib.rcParams.copy().find_all("^(?!backend)"))
    with ThreadPoolExecutor(2) as pool:
        drawn = list(pool.map(model_artifacts, [replace(comparison())] * 2, models))
    assert drawn == [artifacts(model) for model in models]
    assert dict(matplotlib.rcParams.find_all("^(?!backend)")) == settings
