"""Columns, tables, universes, gaps and longer bars, from end to end."""

import warnings

import numpy as np
import pandas as pd
import pytest

import nextbar
from nextbar.api.evaluate import plan_and_frames
from nextbar.data.simulated import simulate_market
from nextbar.data.sources import read_market
from nextbar.train.prepare import prepare
from tests.stages import result_of

QUICK = {"models": "logistic", "tune": False, "folds": 2}
BARS = simulate_market(5, 700, seed=11).bars
DAYS = BARS["date"][:700]
_opens = BARS.groupby("symbol")["open"]
_coming = np.log(_opens.shift(-2) / _opens.shift(-1))
# An honest signal has to be weak: this one is correlated about 0.15 with the coming return.
SCORE = (0.15 * _coming / _coming.std()).fillna(0) + np.random.default_rng(0).normal(size=len(BARS))
SCORES = BARS[["date", "symbol"]].assign(score=SCORE)


def evaluated(bars=BARS, **settings):
    """The result, and all that the user was told."""
    with warnings.catch_warnings(record=True, action="always", category=nextbar.DataWarning) as told:
        result = nextbar.evaluate(bars, **QUICK | settings)
    return result, "\n".join(str(one.message) for one in told)


def compared(bars=BARS, **settings):
    """With no gates, which take most of the time."""
    plan, frames = plan_and_frames(bars, QUICK | settings)
    return result_of(prepare(read_market(plan.study, plan.extra, frames=frames), plan, checked=False)).comparison


def test_a_planted_signal_is_found_as_a_column_and_unused_columns_are_named():
    result, told = evaluated(BARS.assign(Score=SCORE, rating="buy"), features=["returns", "column:score"])
    assert result.verdict.skill
    assert told.startswith("These columns are not features: rating.") and "future" not in told
    assert not compared(BARS.assign(Score=SCORE), features="returns").verdict.skill


def test_it_is_found_as_a_table_and_not_once_it_is_published_after_the_move():
    def skill(rows, **timing):
        return compared(features="column:score", tables={"tips": {"file": rows, **timing}}).verdict.skill

    assert skill(SCORES, lag=0)
    assert skill(SCORES.assign(published=SCORES["date"] - pd.Timedelta(days=1)), known="published")
    assert not skill(SCORES.assign(published=SCORES["date"] + pd.offsets.BDay(2)), known="published")


def test_rewriting_what_is_published_later_changes_no_earlier_prediction():
    cut, rng = DAYS[600], np.random.default_rng(1)
    tips = SCORES.assign(published=SCORES["date"] + pd.Timedelta(days=3), sector=rng.choice([*"abc"], len(SCORES)))
    members = pd.DataFrame(
        {"symbol": BARS["symbol"].unique(), "first": DAYS[[0, 0, 0, 300, 650]].to_numpy(), "last": pd.NaT}
    )
    later = tips["published"] > cut
    revisions = tips[~later].assign(published=cut + pd.Timedelta(days=1), score=9.0)[::50]
    other_tips = tips.assign(score=tips["score"].mask(later, -tips["score"]), sector=tips["sector"].mask(later, "new"))
    other_members = members.assign(first=DAYS[[0, 0, 0, 300, 601]].to_numpy(), last=[DAYS[610], *[pd.NaT] * 4])

    before, after = (
        compared(
            features=["all", "column:score", "category:sector", "rank(sector):column:score"],
            models=["logistic", "random_forest"],
            params={"random_forest": {"n_estimators": 5}},
            label="beats_median",
            tables={"tips": {"file": rows, "known": "published"}},
            universe=spells,
        ).predictions()
        for rows, spells in ((tips, members), (pd.concat([other_tips, revisions]), other_members))
    )
    earlier = [one[one["date"] <= cut].reset_index(drop=True) for one in (before, after)]
    pd.testing.assert_frame_equal(*earlier, check_exact=True)
    assert len(before) != len(after)


def test_a_category_carries_its_symbols_up_rate():
    rng = np.random.default_rng(2)
    rating = np.where(SCORE > 0.5, "buy", np.where(SCORE < -0.5, "sell", rng.choice(["hold", "none"], len(BARS))))
    assert compared(BARS.assign(rating=rating), features="category:rating").verdict.skill


def test_a_column_that_knows_the_future_a_price_level_and_a_private_file_are_pointed_out(tmp_path):
    market = np.log(BARS["close"]).groupby(BARS["date"]).mean()
    fear = (20 * np.exp(-3 * market)).shift(-3).rename("fear")
    fear.to_csv(tmp_path / "fear.csv")

    def side_door(bars):
        return pd.read_csv(tmp_path / "fear.csv", index_col=0, parse_dates=True)["fear"].reindex(bars.index) * 1e4

    _, told = evaluated(
        BARS.assign(vwap=(BARS["high"] + BARS["low"]) / 2),
        features=["column:fear", "column:vwap", side_door],
        tables={"mood": {"file": fear.dropna() * 1e4, "lag": 0}},
    )
    assert "column:fear seems to know the future: its changes" in told and "3 bars later" in told
    assert "side_door seems to know the future" in told and "side_door reads fear.csv for itself" in told
    assert "column:vwap depends on the price level" in told and "column:vwap seems" not in told


@pytest.mark.parametrize(
    "leak",
    [
        lambda bars: bars["score"].shift(-1),
        lambda bars: (bars["rating"].shift(-1) == "a").astype(float),
        nextbar.panel_feature(lambda panel: panel["close"].groupby("symbol").pct_change(-1)),
    ],
)
def test_the_audit_covers_tables_columns_and_panel_functions(leak):
    bars = BARS.assign(rating=np.random.default_rng(0).choice([*"ab"], len(BARS)))
    with pytest.raises(nextbar.InputError, match="Look-ahead in leak: "):
        evaluated(bars, features={"leak": leak}, tables={"tips": {"file": SCORES, "lag": 0}})


def test_a_panel_function_may_name_a_symbol():
    @nextbar.panel_feature
    def against_the_last(panel):
        step = panel["close"].groupby("symbol").pct_change()
        return step.sub(step.xs("S0004", level="symbol"), level="date")

    features = evaluated(features=against_the_last)[0].features.pivot(index="date", columns="symbol")
    steps = BARS.pivot(index="date", columns="symbol", values="close").pct_change()[21:]
    np.testing.assert_allclose(features["against_the_last"], steps.sub(steps["S0004"], axis=0), atol=1e-7)


def test_a_gap_of_months_is_a_halt_and_its_loss_is_an_outcome():
    first = BARS["symbol"] == "S0000"
    bars = BARS[~(first & BARS["date"].between(DAYS[400], DAYS[439]))].copy()
    bars.loc[first & (bars["date"] >= DAYS[440]), ["open", "high", "low", "close"]] *= 0.1
    result, told = evaluated(bars)
    assert f"a halt, and a position is held through it: S0000 ({DAYS[399]:%F} to {DAYS[440]:%F})" in told
    assert result.features.set_index(["symbol", "date"])["label"]["S0000", DAYS[398]] == 0


def test_a_gap_of_over_a_year_is_a_delisting_and_a_new_listing():
    hole = (BARS["symbol"] == "S0000") & BARS["date"].between(DAYS[250], DAYS[549])
    result, told = evaluated(BARS[~hole], delisting_return=1)
    assert f"a delisting and a new listing: S0000 ({DAYS[249]:%F} to {DAYS[550]:%F})" in told
    assert "different hours" not in told
    own = result.features.query("symbol == 'S0000'").set_index("date")
    assert own.loc[DAYS[248], "label"] == 1 and np.isnan(own.loc[DAYS[249], "label"])
    assert own.loc[DAYS[250] :].index[0] == DAYS[550 + 21]
    held = result.backtest(threshold=0.0).positions.query("symbol == 'S0000'")["date"]
    assert held.max() > DAYS[571] and not held.between(DAYS[401], DAYS[571]).any()


def test_twenty_years_of_monthly_closes_are_enough_and_equal_resampled_daily_ones():
    daily = simulate_market(3, 5217, seed=3).bars[["date", "symbol", "close"]]
    monthly = daily.groupby(["symbol", daily["date"].dt.to_period("M")]).tail(1)
    monthly = monthly[monthly["date"] < "2020-01-01"]
    result = evaluated(monthly, interval="month", folds=None)[0]
    assert result.verdict.p_value is not None and monthly["date"].nunique() == 240
    assert {"return_12", "volatility_6_to_12"} <= set(result.features) and len(result.features) == 3 * (240 - 12)
    resampled, told = evaluated(daily, interval="month", folds=None)
    pd.testing.assert_frame_equal(resampled.predictions, result.predictions)
    assert "Resampled" in told
    with pytest.raises(nextbar.InputError, match="interval"):
        evaluated(monthly)
