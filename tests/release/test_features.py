"""Registered models store their features' names, so each name keeps the first release's formula."""

import numpy as np

import nextbar
from tests.release.surface import QUICK


def test_all_28_features_and_the_label_have_their_old_values(release):
    keys = ["date", "symbol"]
    old = release.frame("features").set_index(keys)
    result = nextbar.evaluate(release.frame("read_bars"), models=["naive_bayes"], **QUICK)
    new = result.features.astype({"symbol": "str"}).set_index(keys)
    assert old.shape[1] == 1 + 28 and (old.nunique() > 1).all()
    # `all` means the same features, in the same order: a forest draws its columns by position.
    assert list(new.columns) == list(old.columns) and new.index.equals(old.index)
    for name in old:
        np.testing.assert_allclose(new[name], old[name], rtol=1e-6, atol=1e-6, err_msg=name)
