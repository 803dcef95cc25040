import subprocess
import sys

import numpy as np
import pytest

from nextbar import InputError
from nextbar.study.settings import Study
from nextbar.study.sweeps import settings_to_try, study_settings
from nextbar.study.trading import BacktestSettings, choice_in, costs_in, ignored_live_notes, ignored_notes


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"cost_bps": -1}, "cost_bps is -1"),
        ({"borrow_bps": float("inf")}, "borrow_bps is inf"),
        ({"band": float("nan")}, "band is nan"),
        ({"threshold": 55}, "threshold is 55"),
        ({"top_k": 0}, "top_k is 0"),
        ({"strategy": "long"}, "long_flat"),
        ({"cost": 5}, "Did you mean 'cost_bps'"),
        ({"start": "03/04/2024"}, "start is '03/04/2024'"),
        ({"start": "2024-02-01", "end": "2024-01-01"}, "is after end"),
        ({"top_k": 0.7}, "share of them up to 0.5"),
        ({"top_k": "2.5"}, "whole number"),
        ({"capital": "1M"}, "capital is '1M'"),
        ({"capital": True}, "capital is True"),
        ({"cash_rate": "nan"}, "cash_rate is 'nan'"),
        ({"neutral": "sector"}, "long_flat is not.*rank or top_bottom"),
        ({"strategy": "rank", "buffer": 1}, "Set buffer to 0"),
        ({"participation": 0.2}, "Give capital too"),
    ],
)
def test_bad_settings_are_refused_with_their_cause(settings, cause):
    with pytest.raises(InputError, match=cause):
        BacktestSettings(**settings)


def test_equal_trials_share_a_key():
    assert BacktestSettings(band=0.2, top_k=9, borrow_bps=1, cost_bps=5).key() == BacktestSettings().key()
    assert BacktestSettings(cost_bps=-0.0).key() == BacktestSettings(cost_bps=0).key()
    assert BacktestSettings(strategy="top_bottom", threshold=0.6).key() == BacktestSettings(strategy="top_bottom").key()


def test_each_setting_that_matters_changes_the_key():
    changes = [{}, {"threshold": 0.5}, {"band": 0}, {"cost_bps": 1}, {"borrow_bps": 1}, {"strategy": "sized"}]
    changes += [
        {"start": "2024-01-01"},
        {"end": "2024-01-01"},
        *({"strategy": "top_bottom", "top_k": k} for k in (1, 2)),
    ]
    assert len({BacktestSettings(**{"strategy": "long_short"} | change).key() for change in changes}) == len(changes)


def test_keys_that_the_first_release_stored_still_name_their_trials():
    assert BacktestSettings().key() == "long_flat cost_bps=5"
    chosen = BacktestSettings(strategy="top_bottom", top_k="3", start="2020-01-02", benchmark="hold")
    assert chosen.key() == "top_bottom top_k=3 borrow_bps=50 cost_bps=5 start=2020-01-02"


def test_a_choice_is_a_try_and_a_cost_is_not():
    def key(**settings):
        return BacktestSettings(strategy="top_bottom", **settings).key()

    choices = [{}, {"top_k": 0.1}, {"smoothing": 2}, {"rebalance": "weekly"}, {"buffer": 1}, {"neutral": "beta"}]
    choices += [{"neutral": "GICS cost_bps=1"}, {"sizing": "inverse_volatility"}, {"max_weight": 0.1}]
    assert len({choice_in(key(**one)) for one in choices}) == len(choices)
    costs = [{}, {"cost_bps": 100}, {"spread": "bid ask"}, {"capital": 1e6}, {"cash_rate": 3}]
    assert {choice_in(key(**one)) for one in costs} == {"top_bottom top_k=1"}
    assert len({costs_in(key(**one)) for one in costs}) == len(costs)


def test_text_means_what_its_value_would():
    typed = {"strategy": "Top-Bottom", "top_k": "10%", "neutral": "Beta", "cash_rate": "4%", "spread": "none"}
    assert BacktestSettings(**typed) == BacktestSettings(strategy="top_bottom", top_k=0.1, neutral="beta", cash_rate=4)


def test_a_sweep_is_every_distinct_combination_over_the_studys_trading():
    given = {"sweep_strategies": ["rank", "top_bottom"], "top_k": "1,2", "smoothing": np.arange(2), "cost_bps": None}
    found = settings_to_try({"cost_bps": "7", "smoothing": 9}, given)
    assert [(one.strategy, one.top_k, one.smoothing, one.cost_bps) for one in found if one.strategy != "rank"] == [
        ("top_bottom", k, smoothing, 7) for k in (1, 2) for smoothing in (0, 1)
    ]
    assert len(found) == 6
    with pytest.raises(InputError, match="limit is 500"):
        settings_to_try({}, {"top_k": range(1, 100), "smoothing": range(100)})


def test_a_presets_trading_gives_way_to_a_named_strategy_and_a_studys_own_does_not():
    def smoothing(study, **given):
        return study_settings(study, given)[0].smoothing

    preset, own = Study(preset="selection"), Study(preset="selection", trading={"strategy": "rank", "smoothing": 3})
    assert smoothing(preset) == smoothing(preset, cost_bps=1) > smoothing(preset, strategy="rank") == 0
    assert (smoothing(own, strategy="top_bottom"), smoothing(own, smoothing="none")) == (3, 0)


def test_settings_load_without_pandas():
    code = "import sys, nextbar.study.trading; sys.exit('pandas' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize(
    ("trading", "given", "ignored"),
    [
        ({}, {}, []),
        ({}, {"top_k": 1}, ["top_k"]),
        ({}, {"band": 0.1, "borrow_bps": 9, "threshold": 0.5}, ["band", "borrow_bps"]),
        ({}, {"strategy": "rank", "threshold": "0.5,none"}, ["threshold"]),
        ({}, {"strategy": "long_flat,top_bottom", "top_k": "2,3"}, []),
        ({}, {"strategy": "long_flat,rank", "top_k": "2,3"}, ["top_k"]),
        ({"strategy": "sized", "band": 0.1, "threshold": None}, {}, ["band"]),
        ({"strategy": "top_bottom", "top_k": 3}, {"strategy": "rank"}, ["top_k"]),
        ({"top_k": 3}, {"top_k": "none"}, []),
    ],
)
def test_a_given_setting_that_no_tried_strategy_reads_is_reported(trading, given, ignored):
    assert [note.split()[0] for note in ignored_notes(settings_to_try(trading, given))] == ignored


def test_orders_report_the_settings_that_only_backtests_read():
    notes = ignored_live_notes(BacktestSettings(start="2024-01-02", end=None, benchmark="cash", cost_bps=1))
    assert [note.split()[0] for note in notes] == ["start", "benchmark"]
