import numpy as np
import pytest
from sklearn.kernel_approximation import Nystroem
from sklearn.pipeline import Pipeline
from sklearn.svm import LinearSVC

from nextbar.models import svm
from nextbar.models.svm import NewtonSVC, NystroemSVC


def rows(strength):
    rng = np.random.default_rng(0)
    features = rng.standard_t(3, size=(9000, 6)).astype(np.float32)
    labels = (strength * (features[:, 0] - features[:, 1] + 0.3) + rng.normal(size=9000) > 0).astype(np.int8)
    return features, labels, rng.exponential(size=9000)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("strength", "c"), [(0, 1e-4), (0.05, 0.01), (1, 0.01), (20, 1)])
def test_it_finds_liblinears_optimum_by_itself(monkeypatch, strength, c, weighted):
    features, labels, weights = rows(strength)
    weights = weights if weighted else None
    expected = LinearSVC(C=c, dual=False, tol=1e-10).fit(features, labels, weights)
    monkeypatch.setattr(LinearSVC, "fit", lambda *_: pytest.fail("liblinear took over"))
    found = NewtonSVC(C=c).fit(features, labels, weights)
    assert found.decision_function(features) == pytest.approx(expected.decision_function(features), rel=1e-4, abs=1e-4)


@pytest.mark.parametrize(
    ("steps", "params"),
    [(1, {}), (30, {"penalty": "l1"}), (30, {"class_weight": {0: 3}}), (30, {"fit_intercept": False})],
)
def test_liblinear_fits_what_newtons_method_does_not(monkeypatch, steps, params):
    monkeypatch.setattr(svm, "_MOST_STEPS", steps)
    ours, theirs = (kind(dual=False, random_state=0, **params).fit(*rows(1)) for kind in (NewtonSVC, LinearSVC))
    assert (ours.coef_ == theirs.coef_).all()


@pytest.mark.parametrize(
    "kernel", [{"kernel": "rbf", "gamma": 0.3}, {"kernel": "poly", "gamma": 0.1, "degree": 2, "coef0": 0.5}]
)
def test_a_kernel_svm_scores_as_the_plain_pipeline_does(kernel):
    features, labels, _ = rows(1)
    features = features.astype(float).clip(-4, 4)
    steps = [("map", Nystroem(n_components=20, random_state=0, **kernel)), ("svm", NewtonSVC())]
    found = NystroemSVC(steps).fit(features, labels).decision_function(features)
    assert found == pytest.approx(Pipeline(steps).decision_function(features), abs=1e-7)
    assert found.std() > 0.1
