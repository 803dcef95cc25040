"""The second promise, for the research record: old tries still count, and an old hold-out stays sealed."""

import pandas as pd
import pytest

import nextbar
from tests.release import surface
from tests.release.release import lost_columns, lost_keys, since_0_2
from tests.release.surface import SEALED

pytestmark = since_0_2


def test_every_old_run_is_listed_as_it_was(release, command, workspace):
    old, new = release.said["runs"], command("runs")
    assert [run["name"] for run in old["runs"]] == ["old", "sealed", "notebook", "old"]
    assert lost_keys(old, new) == []
    old, new = release.frame("runs"), nextbar.runs(workspace)
    assert lost_columns(old, new) == []
    pd.testing.assert_frame_equal(new[old.columns], old)


def test_old_runs_are_compared_on_their_stored_evidence(release, command):
    old, new = release.said["compare"], command("compare", "old", "notebook")
    assert lost_keys(old, new) == []
    assert (new["dates"], new["difference"]) == (old["dates"], pytest.approx(old["difference"]))


def test_a_repeated_evaluate_is_no_new_try_and_the_old_tries_count(release, workspace):
    assert release.said["run again"]["verdict"]["tries"] == 3
    assert surface.try_in_notebook(release.folder, workspace).verdict.tries == 3
    assert nextbar.runs(workspace).query("made_by == 'evaluate'")["key"].value_counts().tolist() == [2]


def test_the_holdout_judges_the_old_model_and_remembers_its_opening(release, command):
    old, new = release.said["holdout"], command("holdout", *SEALED)
    assert lost_keys(old, new) == []
    assert (old["openings"], new["openings"]) == (1, 2)
    assert old["history"][0].items() <= new["history"][0].items()
    for key in ("model", "model_uri", "first_date", "last_date", "research_auc"):
        assert new[key] == old[key]
    assert new["auc"] == pytest.approx(old["auc"])


def test_the_sealed_dates_stay_sealed(release, command):
    old, sealed_from = release.said["sealed run"], release.said["holdout"]["first_date"]
    skipped = command("daily", *SEALED, "--as-of", sealed_from)
    assert (skipped["skipped"], skipped["added"]) == ("holdout", 0)

    new = command("run", *SEALED)
    assert lost_keys(old, new) == [] and new["promotion"]["role"] == "champion"
    assert pd.read_parquet(new["predictions"])["date"].max() < pd.Timestamp(sealed_from)
    assert len({run["key"] for run in command("runs", *SEALED)["runs"]}) == 1, "the same models have the same key"
