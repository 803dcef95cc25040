import numpy as np
import pytest
from scipy.stats import pearsonr, rankdata

from nextbar.data.simulated import simulate_market
from nextbar.models.training import rank_correlation
from tests.stages import ready_of, result_of


def test_the_rank_correlation_is_taken_within_dates():
    rng = np.random.default_rng(0)
    scores, level = rng.uniform(-1, 1, (200, 8)), rng.normal(size=(200, 1))
    returns, dates = 0.5 * scores + rng.normal(size=(200, 8)) + 5 * level, np.arange(200).repeat(8)
    direct = pearsonr((scores - scores.mean(axis=1, keepdims=True)).ravel(), rankdata(returns, axis=1).ravel())
    assert rank_correlation(dates, scores.ravel(), returns.ravel()) == pytest.approx(direct.statistic, abs=0.005)
    assert rank_correlation(dates, level.repeat(8), returns.ravel()) == 0


@pytest.mark.parametrize(("label", "measure"), [("beats_median", "rank_correlation"), ("direction", "auc")])
def test_the_label_chooses_what_tuning_maximises(label, measure):
    search = {"decision_tree": {"max_depth": [1, 2, 3, 4, 5, 6]}}
    bars = simulate_market(6, 500).bars
    ready = ready_of(bars, label=label, models=["decision_tree"], search=search, tune=True, folds=4)
    fits = result_of(ready).comparison.fits

    def depths(by):
        return [
            max(fit.searched, key=lambda one: getattr(one, by)).params["max_depth"] for fit in fits["decision_tree"]
        ]

    chosen = [fit.params["max_depth"] for fit in fits["decision_tree"]]
    assert chosen == depths(measure)
    assert (chosen == depths("auc")) == (measure == "auc")
