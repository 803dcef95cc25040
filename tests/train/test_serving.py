"""The registered model, as `mlflow models serve` and `load_model` meet it."""

import json
import subprocess
import sys
import zipfile

import mlflow
import numpy as np
import pandas as pd
import pytest
from mlflow.pyfunc.scoring_server import invocations

from nextbar import InputError
from nextbar.data.simulated import simulate_market
from nextbar.data.sources import Frames, read_market
from nextbar.tracking.pyfunc import save_model
from nextbar.train.prepare import prepare
from tests.stages import plan_of, result_of

_rng = np.random.default_rng(0)
_market = simulate_market(3, 420, edge="linear", strength=0.3, seed=4).bars
BARS = _market.assign(
    symbol=_market["symbol"].map({"S0000": "0700", "S0001": "KO", "S0002": "NA"}),
    close=(_market["close"] * 100).round(),
    pe=_rng.normal(size=len(_market)).round(3),
)[["date", "symbol", "close", "pe"]]
DAYS = BARS["date"][:420]
TRAINED = BARS[BARS["date"] <= DAYS[399]]
FEAR = pd.DataFrame({"date": DAYS, "fear": _rng.normal(size=420).round(3)})


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    FEAR.to_csv(folder / "fear.csv", index=False)
    tables = {"mood": {"file": str(folder / "fear.csv"), "lag": 1}}
    features = ["returns", "market", "column:pe", "column:fear"]
    plan = plan_of(features=features, tables=tables, models="naive_bayes", folds=2, end=DAYS[399])
    ready = prepare(read_market(plan.study, plan.extra, frames=Frames(BARS)), plan, checked=False)
    forecaster = result_of(ready).forecaster()
    save_model(forecaster, folder / "model")
    return folder, mlflow.pyfunc.load_model(folder / "model"), forecaster.probabilities(ready.dataset.take(slice(None)))


@pytest.mark.parametrize(
    "bars",
    [
        TRAINED.assign(date=TRAINED["date"].dt.tz_localize("America/New_York"))
        .set_index("date")
        .rename(columns=str.title),
        TRAINED.assign(date=TRAINED["date"].dt.strftime("%F")).astype({"close": int}),
    ],
    ids=["as yfinance gives them", "text dates and integer closes"],
)
def test_it_takes_bars_as_users_have_them(saved, bars):
    _, model, expected = saved
    np.testing.assert_allclose(model.predict(bars)["probability"], expected, atol=1e-7)


def test_it_answers_csv_and_json_requests(saved):
    _, model, expected = saved
    as_json = f'{{"dataframe_records": {TRAINED.to_json(orient="records", date_format="iso")}}}'
    for kind, body in (("text/csv", TRAINED.to_csv(index=False)), ("application/json", as_json)):
        reply = invocations(body, kind, model, model.metadata.get_input_schema())
        answers = pd.DataFrame(json.loads(reply.response)["predictions"])
        assert answers["symbol"][:3].tolist() == ["0700", "KO", "NA"]
        np.testing.assert_allclose(answers["probability"], expected, atol=1e-7)


def test_it_refuses_to_answer_without_a_symbol_or_a_column(saved):
    _, model, _ = saved
    assert model.metadata.metadata["inputs"] == ["date", "symbol", "close", "pe", "fear"]
    with pytest.raises(InputError, match="answers change without KO"):
        model.predict(TRAINED[TRAINED["symbol"] != "KO"])
    with pytest.raises(InputError, match="no column 'pe'"):
        model.predict(TRAINED.drop(columns="pe"))


def test_later_bars_get_a_tables_later_rows_and_never_its_stale_copy(saved):
    folder, model, _ = saved
    from_the_file = model.predict(BARS)
    (folder / "fear.csv").unlink()
    with pytest.raises(InputError, match="copy of the table mood ends with its training"):
        model.predict(BARS)
    joined = BARS.merge(FEAR.assign(fear=FEAR["fear"].shift()), how="left")
    pd.testing.assert_frame_equal(model.predict(joined), from_the_file)


def test_its_requirements_name_its_own_wheel_and_never_an_index(saved, tmp_path):
    folder = saved[0] / "model"
    (ours,) = [line for line in (folder / "requirements.txt").read_text().split() if "nextbar" in line]
    assert zipfile.is_zipfile(folder / ours)
    install = ["pip", "install", "--no-index", "--no-deps", "--no-compile", "--target", tmp_path, ours]
    subprocess.run([sys.executable, "-m", *install], cwd=folder, check=True, capture_output=True)
    assert (tmp_path / "nextbar" / "tracking" / "pyfunc.py").exists()
    assert "Requires-Dist: great-expectations" in next(tmp_path.glob("*.dist-info/METADATA")).read_text()
