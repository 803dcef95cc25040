"""Factor analysis of the shared panels that lack volume, or whose scores take two values."""

import pytest

import nextbar

pytestmark = pytest.mark.filterwarnings("ignore::nextbar.DataWarning")
QUICK = {"label": "beats_median", "models": "logistic", "tune": False, "folds": 2}


def test_closes_alone_give_every_table_but_liquidity(shared_data):
    factors = nextbar.evaluate(nextbar.read_bars(shared_data / "traps" / "closes_only_panel.csv"), **QUICK).factors
    assert factors.by_liquidity.empty
    assert all(len(table) for table in (factors.rank_ic, factors.by_year, factors.by_quantile, factors.decay))


def test_a_flag_gives_two_groups_on_the_same_dates(shared_data):
    bars = nextbar.read_bars(shared_data / "traps" / "tied_scores.csv", extra="all").assign(volume=1000.0)
    groups = nextbar.evaluate(bars, features=["column:flag"], **QUICK).factors.by_quantile
    assert groups["quantile"].tolist() == [1, 2] and groups["dates"].nunique() == 1
