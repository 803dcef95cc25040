from functools import cache

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import nextbar
from nextbar.data.market import MarketData
from nextbar.data.simulated import simulate_market
from nextbar.errors import InputError
from nextbar.features import style_regression
from nextbar.features.style_regression import Term
from nextbar.features.styles import compute_styles
from nextbar.verdicts.attribution import measure_styles, p_value_beyond
from tests.stages import plan_of, ready_of, result_of

TERMS = (Term("size", powers=3), Term("momentum"), Term("sectors", categories=3))
STYLES = "size + I(size**2) + I(size**3) + momentum"
QUICK = {"label": "beats_median", "models": ["logistic"], "tune": False, "folds": 2}


def panel(symbols_by_date, seed=0):
    """Scores and returns both lean on the styles. Some returns and some momentums are missing, and scores tie."""
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"date": np.repeat(pd.bdate_range("2020", periods=len(symbols_by_date)), symbols_by_date)})
    size, momentum, own, noise, luck = rng.normal(size=(5, len(rows)))
    sector = rng.integers(3, size=len(rows)).astype(float)
    return rows.assign(
        size=size,
        momentum=np.where(rng.random(len(rows)) < 0.1, np.nan, momentum),
        sectors=sector,
        score=(size**2 - size + momentum + sector + own + noise).round(1),
        forward_return=np.where(rng.random(len(rows)) < 0.05, np.nan, momentum - size + sector + own + 3 * luck),
    )


def measured(rows, scores=("score",)):
    styles = [rows[term.name].to_numpy() for term in TERMS]
    return measure_styles(rows, {name: rows[name].to_numpy() for name in scores}, TERMS, styles, named=2)


def ranked(rows):
    rows = rows.dropna(subset="forward_return")
    numbers = rows.groupby("date")[["size", "momentum", "score", "forward_return"]]
    return rows.assign(**((numbers.rank() - 0.5) / numbers.transform("count") - 0.5).fillna(0))


def test_each_dates_parts_and_residual_equal_statsmodels(monkeypatch):
    monkeypatch.setattr(style_regression, "_CELLS_AT_ONCE", 2000)
    rows = panel([40, 55, 31, 60, 47, 38, 52])
    evidence = measured(rows)
    for date, day in ranked(rows).groupby("date"):
        alone, whole = (smf.ols(f"score ~ {terms}", day).fit() for terms in (STYLES, f"{STYLES} + C(sectors)"))
        returns, scale = day["forward_return"], day["score"].std() * day["forward_return"].std()
        fitted = pd.DataFrame(whole.model.exog * whole.params.to_numpy(), day.index, whole.params.index)
        parts = {term.name: fitted.filter(like=term.name).sum(axis=1) for term in TERMS} | {"rest": whole.resid}
        expected = {name: part.cov(returns) / scale for name, part in parts.items()}
        assert evidence.beyond.loc[date, "score"] == pytest.approx(alone.resid.corr(returns))
        assert evidence.parts["score"].loc[date].to_dict() == pytest.approx(expected)
        assert evidence.parts["score"].loc[date].sum() == pytest.approx(day["score"].corr(returns))
        exposure = whole.params["momentum"] * day["momentum"].std() / day["score"].std()
        assert evidence.exposures["score"].loc[date, "momentum"] == pytest.approx(exposure)


def test_dates_with_few_symbols_share_one_regression():
    rows = panel([6, 40, 8, 5, 9, 7, 45, 4, 10, 6])
    days = ranked(rows)
    thin = days[days.groupby("date")["score"].transform("size") < 12]
    residual = smf.ols(f"score ~ {STYLES} + C(date)", thin).fit().resid
    expected = thin.groupby("date")["forward_return"].apply(lambda returns: returns.corr(residual))
    assert len(expected) == 8
    assert measured(rows).beyond["score"][expected.index].tolist() == pytest.approx(expected.tolist())


@pytest.mark.parametrize("symbols", [4, 50])
def test_a_score_that_is_a_style_has_nothing_beyond_it(symbols):
    evidence = measured(panel([symbols] * 200).assign(small=lambda rows: -rows["size"], flat=0.0), ["small", "flat"])
    assert (evidence.beyond == 0).all(axis=None)
    assert evidence.exposures["small"].mean().tolist() == pytest.approx([-1, 0, 0, 0], abs=1e-6)
    assert evidence.parts["small"]["size"].mean() > 0.1
    assert p_value_beyond(evidence, "small", 10, 100, seed=0) == 1


@pytest.mark.parametrize("symbols", [6, 30])
def test_the_best_of_several_models_with_only_a_styles_edge_is_rarely_called_more_than_luck(symbols):
    claimed, names = 0, list("abcde")
    for seed in range(60):
        rng, rows = np.random.default_rng([seed, 1]), panel([symbols] * 150, seed)
        size = rows.groupby("date")["size"].rank() / symbols
        noise = {name: rng.normal(size=len(rows)) for name in ("forward_return", *names)}
        evidence = measured(rows.assign(**{name: own - size for name, own in noise.items()}), names)
        assert evidence.parts["a"].sum(axis=1).mean() > -0.05
        claimed += p_value_beyond(evidence, evidence.beyond.mean().idxmax(), 10, 100, seed=seed) < 0.05
    assert claimed <= 8


@cache
def slow_market():
    bars = simulate_market(30, 900, edge="slow", strength=0.15, seed=1, fair=True).bars
    return bars.assign(sector=bars["symbol"].map(lambda symbol: "ABC"[int(symbol[1:]) % 3]))


def test_an_edge_is_beyond_the_default_styles_and_not_beyond_its_own_column():
    settings = QUICK | {"features": ["column:value"]}
    plain = result_of(ready_of(slow_market(), **settings)).comparison
    own = result_of(ready_of(slow_market(), **settings, styles=["size", "column:value"])).comparison
    table = plain.attributions["logistic"]
    assert table["style"].tolist() == ["size", "beta", "volatility", "momentum", "long_reversal", "sectors", "rest"]
    assert table["rank_ic"].sum() == pytest.approx(plain.leaderboard["rank_ic"][0])
    assert table["share"].sum() == pytest.approx(1)
    assert plain.verdict.p_value_beyond_styles < 0.01 and "more than luck" in plain.verdict.sentence
    assert own.verdict.p_value_beyond_styles > 0.5 and "the largest part is column:value" in own.verdict.sentence
    assert own.leaderboard["rank_ic_beyond_styles"][0] == 0
    assert own.verdict.skill and own.verdict.p_value == plain.verdict.p_value


def test_styles_change_no_model_key():
    plain, other = plan_of(**QUICK), plan_of(**QUICK, styles="Size, return_5")
    assert [style.name for style in other.styles.features] == ["size", "return_5"]
    assert plain.model_key(plain.models[0]) == other.model_key(other.models[0])
    with pytest.raises(InputError, match=r"A style is one of size.*'momentun'"):
        plan_of(styles=["momentun"])


def test_the_built_in_styles_follow_their_formulas():
    bars = simulate_market(5, 800, seed=2).bars
    styles = compute_styles(plan_of().styles, MarketData(bars))
    last = {term.name: column[-5:] for term, column in zip(styles.terms, styles.columns, strict=True)}
    close, volume = (bars.pivot(index="date", columns="symbol", values=name) for name in ("close", "volume"))
    steps = np.log(close).diff()
    market = steps.mean(axis=1)[-252:]
    expected = {
        "size": np.log1p((close * volume)[-63:].median()),
        "beta": steps[-252:].apply(market.cov) / market.var(),
        "volatility": np.log((steps[-63:] ** 2).mean()) / 2,
        "momentum": steps[-252:-21].mean(),
        "long_reversal": -steps[-756:-252].mean(),
    }
    for name, values in expected.items():
        assert last[name] == pytest.approx(values.to_numpy(), rel=1e-3), name


def test_styles_that_the_bars_cannot_give_are_left_out_with_a_note():
    bars = simulate_market(6, 500, seed=3).bars.drop(columns="volume")
    ready = ready_of(bars, **QUICK, styles=["size", "beta", "long_reversal", "january"])
    assert (
        "Styles left out of the attribution: size (the bars have no volume), long_reversal (the history is too "
        "short), january (it is the same for all symbols)."
    ) in ready.remarks.notes
    assert result_of(ready).comparison.attributions["logistic"]["style"].tolist() == ["beta", "rest"]
    none = result_of(ready_of(bars, **QUICK, styles="none")).comparison
    assert none.verdict.p_value_beyond_styles is None and none.leaderboard["rank_ic_beyond_styles"].isna().all()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::nextbar.DataWarning")
def test_a_notebooks_function_can_be_a_style_unless_it_looks_ahead():
    def weekly(bars):
        return bars["close"].pct_change(5)

    bars = simulate_market(8, 500, seed=4).bars
    result = nextbar.evaluate(bars, **QUICK, features="returns", styles=["beta", weekly])
    assert result.attribution["style"].tolist() == ["beta", "weekly", "rest"]
    assert 0 < result.verdict.p_value_beyond_styles <= 1
    with pytest.raises(InputError, match="Look-ahead in peek"):
        nextbar.evaluate(bars, **QUICK, features="returns", styles={"peek": lambda own: weekly(own).shift(-3)})
