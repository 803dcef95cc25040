import numpy as np
import pandas as pd
import pytest

from nextbar.data.checks import check_dataset
from nextbar.data.simulated import simulate_market

NAMES = ["first", "second", "third", "fourth"]


@pytest.fixture
def features():
    return np.random.default_rng(0).standard_normal((200, 4)).astype("float32")


@pytest.fixture
def keys():
    bars = simulate_market(2, 100).bars
    return bars[["date", "symbol"]].astype({"symbol": "category"}).assign(label=np.arange(200) % 2.0)


def found(features, keys, min_dates=100):
    findings = check_dataset(features, NAMES, keys, min_dates=min_dates)
    return [f"{row.severity} {row.check} {row.symbol}: {row.message}" for row in findings.itertuples()]


def test_missing_values_are_allowed(features, keys):
    features[:50], keys.loc[:10, "label"] = np.nan, np.nan
    assert found(features, keys) == []


def test_faulty_features_are_named(features, keys):
    features[3, 0], features[4, 1], features[:, 2], features[:, 3] = -np.inf, 2e9, np.nan, 7
    starts = [
        "error feature_range : The feature first",
        "error feature_range : The feature second",
        "warning empty_feature : The feature third",
        "warning constant_feature : The feature fourth",
    ]
    assert all(line.startswith(start) for line, start in zip(found(features, keys), starts, strict=True))


def test_faulty_keys_name_their_symbol_and_date(features, keys):
    keys.loc[5, "date"], keys.loc[102, "label"] = keys["date"][4], 0.5
    findings = check_dataset(features, NAMES, keys, min_dates=1)
    assert findings.drop(columns="message").to_numpy().tolist() == [
        ["S0000", pd.Timestamp("2000-01-07"), "duplicate_key", "error"],
        ["S0001", pd.Timestamp("2000-01-05"), "bad_label", "error"],
    ]


@pytest.mark.parametrize(("downs", "start"), [(0, "error one_class"), (20, "warning imbalance : 90%")])
def test_lopsided_labels(features, keys, downs, start):
    (line,) = found(features, keys.assign(label=(keys.index >= downs) * 1.0))
    assert line.startswith(start)


@pytest.mark.parametrize(("rows", "dates"), [(200, 100), (0, 0)])
def test_too_little_history_says_how_much_there_is(features, keys, rows, dates):
    (line,) = found(features[:rows], keys[:rows], min_dates=101)
    assert line.startswith("error too_little_history")
    assert f"{dates} dates with a label, and this study needs 101" in line
