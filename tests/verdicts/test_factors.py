from functools import cache

import numpy as np
import pandas as pd
import pytest
from alphalens import performance, utils
from scipy.stats import spearmanr

from nextbar.study.timeline import DAY
from nextbar.verdicts.cross_sections import CrossSections, rank_ic
from nextbar.verdicts.factors import DECAY_BARS, LIQUIDITY, _means, analyse_factors

pytestmark = pytest.mark.filterwarnings("ignore:::alphalens")

HORIZON = 5


@cache
def market():
    """Scores foresee the next bar alone, and only in the sector A. Two symbols list late."""
    rng = np.random.default_rng(0)
    dates, symbols = pd.bdate_range("2020-09-01", periods=200, name="date"), [f"S{n:02}" for n in range(24)]
    moves = pd.DataFrame(rng.normal(0, 0.02, (200, 24)), dates, symbols)
    prices = np.exp(moves.cumsum())
    prices.iloc[:40, :2] = np.nan
    scores = rng.normal(size=moves.shape) + 50 * moves.shift(-1).fillna(0) * (np.arange(24) < 12)
    rows = scores.where(prices.notna()).iloc[:-20].stack().dropna().rename_axis(["date", "symbol"]).to_frame("score")
    number = rows.index.get_level_values("symbol").str[1:].astype(int)
    return prices, rows.assign(category=np.where(number < 12, "A", "B"), liquidity=number)


@cache
def analysis():
    prices, rows = market()

    def between(first, last):
        return (prices.shift(-last) / prices.shift(-first) - 1).stack().reindex(rows.index).to_numpy()

    scores = {"model": rows["score"].to_numpy(), "flat": np.zeros(len(rows))}
    table = rows.assign(forward_return=between(0, HORIZON)).reset_index()
    return analyse_factors(table, scores, between, DAY.block_length, HORIZON)


@cache
def oracle():
    prices, rows = market()
    return utils.get_clean_factor_and_forward_returns(
        rows["score"], prices, groupby=rows["category"], periods=DECAY_BARS, filter_zscore=None, max_loss=0
    )


def ours(table):
    return analysis().tables("model")[table]


def test_rank_ic_in_all_by_year_and_by_holding_period_equals_alphalens():
    daily = performance.factor_information_coefficient(oracle())
    assert ours("rank_ic")["rank_ic"].item() == pytest.approx(daily["5D"].mean())
    assert ours("by_year").set_index("year")["rank_ic"].to_dict() == pytest.approx(
        daily["5D"].groupby(daily.index.year).mean().to_dict()
    )
    assert ours("decay").query("returns == 'held that long'")["rank_ic"].tolist() == pytest.approx(list(daily.mean()))


def test_returns_by_quantile_equal_alphalens():
    expected = performance.mean_return_by_quantile(oracle())[0]["5D"]
    assert ours("by_quantile").set_index("quantile")["excess_return"].to_dict() == pytest.approx(expected.to_dict())


def test_rank_ic_by_category_and_liquidity_equals_alphalens():
    data = oracle()[["5D", "factor", "group"]]
    expected = performance.mean_information_coefficient(data, by_group=True)["5D"]
    assert ours("by_category").set_index("category")["rank_ic"].to_dict() == pytest.approx(expected.to_dict())
    thirds = market()[1]["liquidity"].groupby("date").transform(lambda day: pd.qcut(day, 3, labels=False))
    expected = performance.mean_information_coefficient(data.assign(group=thirds.to_numpy()), by_group=True)["5D"]
    assert ours("by_liquidity")["liquidity"].tolist() == list(LIQUIDITY)
    assert ours("by_liquidity")["rank_ic"].tolist() == pytest.approx(expected.tolist())


def test_an_edge_of_one_bar_is_gone_by_the_second():
    alone = ours("decay").query("returns == 'that bar alone'").set_index("bars")
    assert alone.loc[1, "low"] > 0.3
    assert alone.loc[2:, "rank_ic"].abs().max() < 0.05


def test_equal_scores_earn_nothing_and_a_short_year_has_no_interval():
    flat = analysis().tables("flat")
    assert flat["rank_ic"][["rank_ic", "dates"]].to_numpy().tolist() == [[0, 180]]
    assert flat["by_quantile"]["excess_return"].tolist() == pytest.approx([0])
    assert ours("by_year")["low"].isna().all()


def test_ties_and_missing_returns_are_ranked_as_scipy_ranks_them():
    rng = np.random.default_rng(1)
    rows = pd.DataFrame({"date": np.sort(rng.integers(8, size=300)), "score": rng.integers(4, size=300)})
    rows["return"] = np.where(rng.random(300) < 0.2, np.nan, rng.integers(6, size=300))
    sections = CrossSections(rows["date"])
    expected = [spearmanr(day["score"], day["return"]).statistic for _, day in rows.dropna().groupby("date")]
    assert rank_ic(sections.ranks(rows["score"]), sections.ranks(rows["return"])) == pytest.approx(expected)


def test_intervals_cover_the_truth_though_returns_overlap():
    noise = pd.DataFrame(np.random.default_rng(2).normal(size=(504, 600))).rolling(HORIZON).mean().dropna()
    table = _means(noise, DAY.block_length(HORIZON))
    assert 0.91 <= ((table["low"] < 0) & (table["high"] > 0)).mean() <= 0.98


@pytest.mark.parametrize("values", [(0, 1), (0, 0, 0, 1), (-1, 0, 0, 0, 1)])
def test_a_score_with_few_values_gets_a_group_for_each_and_no_more(values):
    rng = np.random.default_rng(3)
    rows = pd.DataFrame({"date": pd.bdate_range("2020", periods=150).repeat(30), "score": rng.choice(values, 4500)})
    rows["forward_return"] = rng.normal(0, 0.01, len(rows)) + 0.01 * rows["score"]
    scores = {"tied": rows["score"].to_numpy(float), "smooth": rng.normal(size=len(rows))}
    table = analyse_factors(rows, scores, lambda *_: rows["forward_return"], DAY.block_length, 1).by_quantile
    excess = rows["forward_return"] - rows.groupby("date")["forward_return"].transform("mean")
    expected = excess.groupby([rows["date"], rows["score"]]).mean().unstack().dropna()
    tied = table.query("model == 'tied'")
    assert tied["quantile"].tolist() == list(range(1, len(set(values)) + 1)) and tied["dates"].nunique() == 1
    assert tied["excess_return"].tolist() == pytest.approx(expected.mean().tolist(), abs=2e-4)
    assert len(table.query("model == 'smooth'")) == 5
