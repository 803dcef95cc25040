import numpy as np
import pytest
from scipy.special import expit
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score
from sklearn.tree import DecisionTreeClassifier

from nextbar.models import complete_trees, forest
from nextbar.models.catalogue import CATALOGUE, approximation
from nextbar.models.forest import BinnedForest
from nextbar.models.importance import fit_facts
from nextbar.models.model import Shape


def market(rows, seed=0):
    rng = np.random.default_rng(seed)
    features = rng.standard_t(4, size=(rows, 9)).astype(np.float32)
    chance = expit(0.3 * features[:, 0] - 0.6 * (features[:, 1] > 1) * np.sign(features[:, 2]))
    return features, (rng.random(rows) < chance).astype(np.int8)


@pytest.mark.parametrize(("depth", "leaf"), [(1, 1), (3, 40), (5, 150), (8, 300)])
def test_on_features_with_few_values_each_tree_is_scikit_learns(monkeypatch, depth, leaf):
    features, labels = market(6000)
    features = np.clip(features, -3, 3).round(1)
    bags = np.arange(6000).reshape(2, 3000).repeat(3, axis=0)[1:]  # Five trees, so that one batch is short.
    monkeypatch.setattr(forest, "_draw", lambda *_: bags)
    monkeypatch.setattr(complete_trees, "_TREES_AT_ONCE", 3)
    ours = BinnedForest(5, depth, leaf, None, 3000, 0).fit(features, labels)
    trees = [
        DecisionTreeClassifier(max_depth=depth, min_samples_leaf=leaf, random_state=0).fit(features[bag], labels[bag])
        for bag in bags
    ]
    # On a tree's own rows, since the two may put a threshold at different places between the same rows.
    for vote, tree, bag in zip(ours._votes(features), trees, bags, strict=True):
        assert vote[bag] == pytest.approx(tree.predict_proba(features[bag])[:, 1])
    assert ours.feature_importances_ == pytest.approx(np.mean([tree.feature_importances_ for tree in trees], axis=0))


def test_it_predicts_new_rows_as_well_as_scikit_learns_forest():
    (features, labels), (later, outcomes) = market(20_000), market(40_000, seed=1)
    settings = {"n_estimators": 40, "max_depth": 6, "min_samples_leaf": 30, "max_samples": 5000}
    ours, theirs, reseeded = (
        kind(**settings, random_state=seed).fit(features, labels).predict_proba(later)[:, 1]
        for kind, seed in ((BinnedForest, 0), (RandomForestClassifier, 0), (RandomForestClassifier, 1))
    )
    assert roc_auc_score(outcomes, theirs) > 0.58
    assert roc_auc_score(outcomes, ours) == pytest.approx(roc_auc_score(outcomes, theirs), abs=0.003)
    # It differs from scikit-learn's about as much as another seed does.
    assert np.std(ours - theirs) < 1.2 * np.std(reseeded - theirs)


def test_a_rows_probability_depends_on_the_seed_and_not_on_other_rows():
    features, labels = market(20_000)
    first, again, other = (BinnedForest(6, random_state=seed).fit(features, labels) for seed in (0, 0, 1))
    whole = first.predict_proba(features)
    assert (again.predict_proba(features[-3:]) == whole[-3:]).all()
    assert (other.predict_proba(features) != whole).any()


def test_a_rare_value_gets_its_own_bin_and_a_constant_is_never_split():
    rng = np.random.default_rng(0)
    is_rare = rng.random(20_000) < 0.005
    features = np.column_stack([np.ones(20_000), -1.0 * is_rare])
    fitted = BinnedForest(8, 2, 10, None, random_state=0).fit(features, is_rare | (rng.random(20_000) < 0.5))
    assert fitted.predict_proba(np.array([[1, -1], [1, 0]]))[:, 1] == pytest.approx([1, 0.5], abs=0.02)
    assert fitted.feature_importances_.tolist() == [0, 1]


def test_rows_count_by_their_weights():
    labels = np.arange(20_000) % 2
    fitted = BinnedForest(8, random_state=0).fit(np.zeros((20_000, 1)), labels, 1 + 2.0 * labels)
    assert fitted.predict_proba(np.zeros((1, 1)))[0, 1] == pytest.approx(0.75, abs=0.01)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("kind", [BinnedForest, RandomForestClassifier])
def test_out_of_bag_error_on_noise_is_a_half(kind, weighted):
    rng = np.random.default_rng(0)
    features, labels = rng.normal(size=(12_000, 9)).astype(np.float32), rng.integers(2, size=12_000)
    fitted = kind(12, max_depth=8, max_samples=10_000, random_state=0)
    fitted.fit(features, labels, rng.exponential(size=12_000) if weighted else None)
    # Its trees memorise noise, so a row that was wrongly taken for unseen would lower the error.
    assert 1 - fitted.score(features, labels) < 0.44
    assert fit_facts(fitted, features, labels, 0)["out_of_bag_error"] == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize(
    ("rows", "params", "is_binned"),
    [
        (50_000, {}, True),
        (50_000, {"max_depth": 8, "max_features": 0.5}, True),
        (10_000, {}, False),
        (50_000, {"max_depth": 9}, False),
        (50_000, {"max_depth": None}, False),
        (50_000, {"min_samples_leaf": 0.01}, False),
        (50_000, {"criterion": "entropy"}, False),
        (50_000, {"max_samples": 20_000}, False),
    ],
)
def test_a_setting_that_it_lacks_is_fitted_by_scikit_learn(rows, params, is_binned):
    built = CATALOGUE["random_forest"].estimator(params, Shape(rows, 9, 0))
    assert type(built) is (BinnedForest if is_binned else RandomForestClassifier)
    assert params.items() <= built.get_params().items()
    assert ("64 bins" in (approximation(built) or "")) == is_binned
