import subprocess
import sys

import pytest

from nextbar import InputError
from nextbar.study.trading import BacktestSettings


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


def test_settings_load_without_pandas():
    code = "import sys, nextbar.study.trading; sys.exit('pandas' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
