"""The first promise: a program written for the first release keeps working."""

from pathlib import Path

import pandas as pd
import pytest
import yaml
from prefect.flows import load_flow_from_entrypoint

import nextbar
from tests.release import surface
from tests.release.release import COMMIT, git, lost_columns, lost_keys

POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


@pytest.fixture(scope="module")
def frames(release):
    return surface.frames(release.folder / "clean.csv", release.folder / "prices.csv")


def test_it_was_the_release_that_ran(release):
    modules = [Path(file) for file in release.facts["modules"]]
    assert len(modules) > 100
    for module in modules:
        assert module.read_bytes() == git("show", f"{COMMIT}:{module.relative_to(release.libraries)}").stdout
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
    commands = {flag.split()[0] for flag in old}
    assert not [flag for flag in new.keys() - old.keys() if flag.split()[0] in commands and new[flag]["required"]]


def test_functions_and_flows_take_the_calls_that_they_took(release):
    assert set(release.facts["names"]) <= set(nextbar.__all__)
    assert issubclass(nextbar.InputError, nextbar.NextbarError) and issubclass(nextbar.DataWarning, Warning)
    today = surface.signatures()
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


def test_frames_keep_their_columns(release, frames):
    assert len(release.frame("check_bars"))
    lost = {name: lost_columns(release.frame(name), frame) for name, frame in frames.items()}
    assert lost == {name: [] for name in frames}


@pytest.mark.parametrize("name", ["read_bars", "equity", "positions", "trades"])
def test_reading_and_simulating_give_the_same_values(release, frames, name):
    old = release.frame(name)
    new = frames[name] if name == "read_bars" else frames[name][old.columns]
    pd.testing.assert_frame_equal(new, old, rtol=1e-9, check_freq=False)


def test_the_default_models_predict_what_they_did(release, frames):
    old = release.frame("predictions")
    assert old["model"].nunique() == 6
    old, new = (
        one[old.columns].set_index(["model", "date", "symbol"]).sort_index() for one in (old, frames["predictions"])
    )
    pd.testing.assert_frame_equal(new, old, rtol=0, atol=1e-9, check_dtype=False)
