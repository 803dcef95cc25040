"""Registered models store their features' names, so each name keeps the formula that it was released with."""

import numpy as np
import pytest

from tests.release import surface
from tests.release.release import since_0_2

pytestmark = pytest.mark.filterwarnings("ignore::nextbar.DataWarning")


def assert_same_values(release, study):
    keys = ["date", "symbol"]
    old = release.frame(f"features {study}").set_index(keys)
    new = surface.feature_values(release.folder, study).set_index(keys)
    assert (old.nunique() > 1).all()
    # A group means the same features, in the same order: a forest draws its columns by position.
    assert list(new.columns) == list(old.columns) and new.index.equals(old.index)
    for name in old:
        np.testing.assert_allclose(new[name], old[name], rtol=1e-6, atol=1e-6, err_msg=name)


def test_the_28_standard_features_and_the_label_have_their_old_values(release):
    assert len(release.frame("features standard").columns.drop(["date", "symbol", "label"])) == 28
    assert_same_values(release, "standard")


@since_0_2
@pytest.mark.parametrize("study", ["daily", "weekly", "monthly"])
def test_every_other_feature_and_label_has_its_old_values(release, study):
    assert_same_values(release, study)
