"""The first promise: a program written for an earlier release keeps working."""

from pathlib import Path

import pandas as pd
import pytest
import yaml
from prefect.flows import load_flow_from_entrypoint

import nextbar
from tests.release import surface
from tests.release.release import git, lost_columns, lost_keys, since_0_2

pytestmark = pytest.mark.filterwarnings("ignore::nextbar.DataWarning")

POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


@pytest.fixture(scope="module")
def results(release):
    return surface.Results.of(release.folder, release.version)


def test_it_was_the_release_that_ran(release):
    modules = [Path(file) for file in release.facts["modules"]]
    assert len(modules) > 100
    for module in modules:
        assert module.read_bytes() == git("show", f"{release.commit}:{module.relative_to(release.libraries)}").stdout
    assert not Path(nextbar.__file__).is_relative_to(release.folder)


def test_a_lost_key_or_column_would_be_seen():
    old = {"a": 1, "b": {"c": "x", "d": None}, "e": [{"f": True}], "g": {"h": 1}}
    assert lost_keys(old, old | {"a": 0.5, "new": 1}) == []
    assert lost_keys(old, {"a": "1", "b": {"c": "y"}, "e": [{"f": 1}], "g": None}) == [".a", ".b.d", ".e[].f", ".g"]
    frame = pd.DataFrame({"a": [1.5], "b": ["x"], "c": [1]})
    assert lost_columns(frame, frame.drop(columns="a").assign(c="1", d=2)) == ["a", "c"]


def test_every_flag_is_written_as_it_was(release):
    old, new = release.facts["flags"], surface.flags()
    assert "run --no-tune" in old and not old.keys() - new.keys()
    for flag, was in old.items():
        assert new[flag]["takes_value"] == was["takes_value"], flag
        assert new[flag]["repeats"] >= was["repeats"] and new[flag]["required"] <= was["required"], flag
        assert not new[flag]["choices"] or set(was["choices"]) <= set(new[flag]["choices"]), flag
    commands = {flag.split()[0] for flag in old}
    assert not [flag for flag in new.keys() - old.keys() if flag.split()[0] in commands and new[flag]["required"]]


def test_functions_methods_and_flows_take_the_calls_that_they_took(release, results):
    assert set(release.facts["names"]) <= set(nextbar.__all__)
    assert issubclass(nextbar.InputError, nextbar.NextbarError) and issubclass(nextbar.DataWarning, Warning)
    today = surface.signatures() | results.methods
    for function, old in release.facts["signatures"].items():
        new = {one["name"]: one for one in today[function] if not one["kind"].startswith("VAR_")}
        old = {one["name"]: one for one in old if not one["kind"].startswith("VAR_")}
        by_position = [name for name, one in old.items() if one["kind"] in POSITIONAL]
        assert [name for name, one in new.items() if one["kind"] in POSITIONAL][: len(by_position)] == by_position
        assert not old.keys() - new.keys(), function
        for name, one in new.items():
            was = old.get(name)
            if was is None:
                assert one["default"] is not None, f"{function} now requires {name}"
            elif was["default"] is not None:
                # None may stand for "as the study says". The backtest's test compares the settings that result.
                allowed = (was["default"], "None") if function.startswith("flow") else (was["default"],)
                assert one["default"] in allowed, f"the default of {name} in {function}"


def test_evaluate_takes_every_setting_that_it_took(release):
    settings = release.facts["settings"] | surface.QUICK | {"models": ["naive_bayes"]}
    assert nextbar.evaluate(release.frame("read_bars"), **settings).selected == "naive_bayes"


def test_the_deployments_find_their_flows(release):
    deployments = yaml.safe_load((release.source / "prefect.yaml").read_text())["deployments"]
    assert len(deployments) == 3
    for deployment in deployments:
        flow = load_flow_from_entrypoint(deployment["entrypoint"], use_placeholder_flow=False)
        assert flow.name == f"nextbar-{deployment['entrypoint'].rpartition('.')[2]}"
        assert deployment["parameters"].keys() <= flow.parameters.properties.keys()


def test_results_keep_their_attributes(release, results):
    old = release.facts["result_values"]
    assert {"evaluate.selected", "evaluate.verdict.skill", "simulate.notes"} <= old.keys()
    assert lost_keys(old, results.values) == []


def test_frames_keep_their_columns(release, results):
    names = release.facts["result_frames"]
    assert len(release.frame("check_bars")) and "selection.importance" in names
    assert not set(names) - results.frames.keys()
    lost = {name: lost_columns(release.frame(name), results.frames[name]) for name in names}
    assert lost == {name: [] for name in names}


@pytest.mark.parametrize(
    "name", ["read_bars", "simulate.equity", "simulate.returns", "simulate.positions", "simulate.trades"]
)
def test_reading_and_simulating_give_the_same_values(release, results, name):
    old, new = release.frame(name), results.frames[name]
    pd.testing.assert_frame_equal(new if name == "read_bars" else new[old.columns], old, rtol=1e-9, check_freq=False)


def test_the_default_models_predict_what_they_did(release, results):
    old, new = release.frame("evaluate.predictions"), results.frames["evaluate.predictions"]
    assert old["model"].nunique() == 6
    old, new = (one[old.columns].set_index(["model", "date", "symbol"]).sort_index() for one in (old, new))
    pd.testing.assert_frame_equal(new, old, rtol=0, atol=1e-9, check_dtype=False)


@since_0_2
@pytest.mark.parametrize("name", ["selection.features", "selection.predictions", "forecaster.predict()"])
def test_the_selection_preset_keeps_its_features_and_predictions(release, results, name):
    old = release.frame(name)
    pd.testing.assert_frame_equal(results.frames[name][old.columns], old, rtol=0, atol=1e-6)
