import pytest

import nextbar
from nextbar.data.market import MarketData
from nextbar.data.simulated import simulate_market
from nextbar.features import catalogue
from nextbar.features.audit import audit_features
from nextbar.features.time_series import of_one_symbol
from tests.stages import plan_of

BARS = simulate_market(3, 400, seed=2).bars


def own_feature(folder, formula):
    (folder / "mine.py").write_text(f"def signal(bars):\n    step = bars.close.pct_change()\n    return {formula}\n")
    return ["returns", f"{folder}/mine.py:signal"]


def audit(bars=BARS, **settings):
    return audit_features(MarketData(bars), plan_of(**settings).features, seed=0)


@pytest.mark.parametrize(
    "formula",
    [
        "step.shift(-1)",
        "step.shift(-1) > 0",
        "step.rolling(5, center=True).mean()",
        "(step - step.mean()) / step.std()",
        "step.rank(pct=True)",
        "step * 0 + len(bars)",
        "step.shift(-1).where(bars.index.is_month_end | (bars.index.day == 15), 0.0)",
        "bars.close.pct_change(60).bfill()",
    ],
)
def test_a_leaking_feature_stops_the_run_and_is_named(tmp_path, formula):
    with pytest.raises(nextbar.InputError, match=r"Look-ahead in mine:signal: "):
        nextbar.evaluate(BARS, features=own_feature(tmp_path, formula))


def test_a_leaking_built_in_feature_is_caught_too(monkeypatch):
    last = of_one_symbol("last", "returns", lambda bars: bars.close[-1] - bars.close)
    monkeypatch.setattr(catalogue, "FAMILIES", [*catalogue.FAMILIES, lambda interval: [last]])
    with pytest.raises(nextbar.InputError, match="Look-ahead in last: "):
        audit()


def test_honest_features_pass_with_late_listings_and_delistings(tmp_path):
    ragged = BARS.drop(index=[*range(150), *range(700, 800)]).reset_index(drop=True)
    honest = own_feature(tmp_path, "(step - step.expanding().mean()) / step.expanding().std()")
    assert audit(ragged, features=["all", *honest]) == []


def test_a_price_level_gets_a_warning(tmp_path):
    (warning,) = audit(features=own_feature(tmp_path, "bars.close.rolling(5).mean()"))
    assert warning.startswith("mine:signal depends on the price level")


@pytest.mark.parametrize("peek", ["pd.Series(p).rolling(5, center=True, min_periods=1).mean()", "p - p.mean()"])
def test_a_classifier_that_looks_across_its_test_rows_fails(tmp_path, peek):
    (tmp_path / "mine.py").write_text(
        "import pandas as pd\nfrom sklearn.naive_bayes import GaussianNB\nclass Peek(GaussianNB):\n"
        f"    def decision_function(self, X):\n        p = self.predict_proba(X)[:, 1]\n        return {peek}\n"
    )
    with pytest.raises(nextbar.NextbarError, match="mine:Peek: ValueError: look-ahead"):
        nextbar.evaluate(BARS, models=[f"{tmp_path}/mine.py:Peek"])
