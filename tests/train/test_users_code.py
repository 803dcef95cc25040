"""Users' code cannot harm the other models, end the run, flood the terminal or change under a run."""

import logging
import os
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB

from nextbar import InputError
from nextbar.data.market import MarketData
from nextbar.data.simulated import simulate_market
from nextbar.features.audit import audit_features
from nextbar.models.forecaster import Forecaster
from nextbar.study.settings import Study
from nextbar.train.check import check_study
from nextbar.train.plan import Plan
from nextbar.train.prepare import prepare
from tests.stages import dataset_of, plan_of, ready_of, result_of

BARS = simulate_market(3, 400, edge="linear", strength=0.3, seed=4).bars


def compared(**models):
    plan = Plan.from_study(Study(folds=2, tune=False, features="returns"), models=models)
    return result_of(prepare(MarketData(BARS), plan, checked=False), workers=2)


class Vandal(GaussianNB):
    def fit(self, features, labels):
        labels[labels == 0] = -1
        features *= 2
        return super().fit(features, labels)


def test_a_classifier_that_writes_to_its_input_harms_no_other():
    alone, beside = (compared(logistic="logistic", **more).comparison for more in ({}, {"vandal": Vandal()}))
    assert "vandal" in beside.fits
    np.testing.assert_array_equal(beside.probabilities["logistic"], alone.probabilities["logistic"])
    np.testing.assert_array_equal(beside.probabilities["baseline"], alone.probabilities["baseline"])


class Quitter(GaussianNB):
    def fit(self, features, labels):
        sys.exit()


def test_sys_exit_is_an_error_wherever_it_is_called(tmp_path):
    assert compared(logistic="logistic", quitter=Quitter()).warnings == [
        "quitter failed: RuntimeError: it called sys.exit()"
    ]
    (tmp_path / "late.py").write_text("import sys\ndef signal(bars): sys.exit(0)\ndef model(): sys.exit(3)")
    (tmp_path / "early.py").write_text("raise SystemExit")
    for settings in ({"features": "late.py:signal"}, {"features": "early.py:signal"}, {"models": "late.py:model"}):
        with pytest.raises(InputError, match=r"it called sys\.exit"):
            dataset_of(BARS, **{key: f"{tmp_path}/{path}" for key, path in settings.items()})


class Talker(LogisticRegression):
    def fit(self, features, labels):
        print("to stdout")
        print("to stderr", file=sys.stderr)
        os.write(1, b"from compiled code")
        logging.getLogger("talker").warning("to a handler")
        return super().fit(features, labels)


def test_a_classifiers_output_is_kept_aside_and_its_convergence_warning_is_told(capfd, monkeypatch):
    monkeypatch.setattr(logging.getLogger("talker"), "handlers", [logging.StreamHandler(sys.stderr)])
    result = compared(talker=Talker(max_iter=1), settled=LogisticRegression())
    assert capfd.readouterr() == ("", "")
    assert result.comparison.fits["talker"][-1].output.splitlines() == ["to stdout", "to stderr", "to a handler"]
    (warning,) = result.warnings
    assert warning.startswith("talker did not converge in 3 of 3 fits (lbfgs failed to converge")


@pytest.mark.parametrize("seed", range(6))
def test_the_audit_catches_a_rare_leak_within_a_bar(seed):
    def rare(bars):
        return ((bars["close"] / bars["open"]).shift(-1) > 1).where(
            bars.index.is_month_end | (bars.index.day == 15), False
        )

    with pytest.raises(InputError, match="Look-ahead in rare"):
        audit_features(
            MarketData(BARS), Plan.from_study(Study(features="lag_1"), features={"rare": rare}).features, seed=seed
        )


def test_a_file_that_is_edited_during_a_run_is_saved_as_it_was(tmp_path):
    (file := tmp_path / "mine.py").write_text("def signal(bars): return bars.close.pct_change()")
    ready = ready_of(BARS, features=f"{file}:signal", models="logistic", tune=False, folds=2)
    key = ready.plan.model_key(ready.plan.models[0])
    file.write_text("def signal(bars): return -bars.close.pct_change(9)")
    forecaster = result_of(ready).forecaster()
    forecaster.save(tmp_path / "model")
    stored = Forecaster.load(tmp_path / "model").forecast(MarketData(BARS))[0]["probability"]
    np.testing.assert_array_equal(stored, forecaster.probabilities(ready.dataset.take(slice(None))))
    assert ready.plan.model_key(ready.plan.models[0]) == key


def market_feature(bars):
    dataset = dataset_of(bars.reset_index(drop=True), features="market_return_1")
    return pd.Series(
        dataset.matrix.values[:, 0], pd.MultiIndex.from_frame(dataset.keys[["date", "symbol"]].astype({"symbol": str}))
    )


@pytest.mark.parametrize(
    "later",
    [
        lambda bars: bars.drop(index=range(350, 375)),
        lambda bars: bars.drop(index=range(310, 400, 7)),
        lambda bars: pd.concat([bars, bars[310:400].assign(symbol="T.HK")]),
    ],
    ids=["a halt", "other holidays", "a foreign listing"],
)
def test_nothing_later_switches_the_lag_on_for_earlier_dates(later):
    cut = BARS["date"][300]
    pd.testing.assert_series_equal(market_feature(later(BARS)).loc[:cut], market_feature(BARS).loc[:cut])


def test_only_other_holidays_or_exchanges_switch_the_lag_on():
    def lag(bars):
        return plan_of().features.settled_on(MarketData(bars.reset_index(drop=True))).lag_context

    assert lag(BARS.drop(index=range(350, 375))) is False
    thin = BARS.drop(index=range(310, 400, 7))
    # The day after its sixth absence. One symbol of three is enough to pass for an exchange.
    assert lag(thin) == BARS["date"][346].date()
    assert lag(thin.assign(symbol=thin["symbol"] + ".NS")) is False


@pytest.mark.parametrize(
    ("formula", "cause"),
    [("bars.close.shift(-1)", "Look-ahead in mine:signal"), ("bars.pe", "failed on S0000")],
)
def test_check_refuses_what_a_run_refuses(tmp_path, formula, cause):
    (tmp_path / "mine.py").write_text(f"def signal(bars): return {formula}")
    assert cause in check_study(MarketData(BARS), plan_of(features=f"{tmp_path}/mine.py:signal")).as_json()["error"]
