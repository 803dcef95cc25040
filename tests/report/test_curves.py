import numpy as np
import pytest
from sklearn.calibration import calibration_curve
from sklearn.metrics import roc_auc_score, roc_curve

from nextbar.report.skill import CURVE_POINTS, Curves


def draw(rows, decimals=12):
    rng = np.random.default_rng(0)
    probabilities = rng.uniform(0.3, 0.7, rows).round(decimals)
    return (rng.random(rows) < probabilities).astype(int), probabilities


@pytest.mark.parametrize("decimals", [12, 2, 1])
def test_every_point_is_on_scikit_learns_roc_curve(decimals):
    labels, probabilities = draw(5000, decimals)
    curves = Curves.of(labels, probabilities)
    false_positive, true_positive, _ = roc_curve(labels, probabilities, drop_intermediate=False)
    points = set(zip(curves.false_positive, curves.true_positive, strict=True))
    assert {(0, 0), (1, 1)} < points <= set(zip(false_positive, true_positive, strict=True))
    assert len(points) <= 2 * CURVE_POINTS
    area = -np.trapezoid(curves.true_positive, curves.false_positive)
    assert area == pytest.approx(roc_auc_score(labels, probabilities), abs=2e-4)


def test_rates_belong_to_their_thresholds():
    labels, probabilities = draw(1000, 2)
    curves = Curves.of(labels, probabilities)
    above = probabilities > curves.thresholds[1::2, None]
    assert curves.true_positive[1::2] == pytest.approx(above[:, labels == 1].mean(axis=1))
    assert curves.false_positive[1::2] == pytest.approx(above[:, labels == 0].mean(axis=1))


def test_reliability_equals_scikit_learns():
    labels, probabilities = draw(5000)
    curves = Curves.of(labels, probabilities)
    happened, said = calibration_curve(labels, probabilities, n_bins=10, strategy="quantile")
    assert curves.predicted == pytest.approx(said)
    assert curves.observed == pytest.approx(happened)


def test_a_constant_probability_is_the_diagonal_and_one_bin():
    curves = Curves.of(np.array([1, 0, 1, 1]), np.full(4, 0.6))
    assert curves.true_positive.tolist() == curves.false_positive.tolist() == [1, 0]
    assert (curves.predicted.tolist(), curves.observed.tolist()) == ([0.6], [0.75])
