"""The research record, the hold-out and a study's own data, through the commands."""

from pathlib import Path

import numpy as np
import pandas as pd
import yaml

from nextbar.research.tries import open_record
from nextbar.study.workspace import Workspace
from tests.flows.user import BARS, DAYS, QUICK, TRAINED_TO


def test_other_settings_must_win_their_crown_and_the_champion_is_still_refitted(user, first_run):
    blind = user("run", "--name", "prices", "--features", "volume", "--end", DAYS[TRAINED_TO])
    assert (blind["promotion"]["role"], blind["verdict"]["tries"]) == ("challenger", 2)
    assert [run["run_id"] for run in user("runs")["runs"]] == [blind["run_id"], first_run[1]["run_id"]]
    paired = user("compare", first_run[1]["run_id"][:8], blind["run_id"])
    assert (
        paired["changed"]["features"] == [["all"], ["volume"]] and paired["difference"] > 0 and paired["p_value"] < 0.05
    )
    assert "A real difference" in user.invoke("compare", first_run[1]["run_id"], "prices").stdout
    assert blind["run_id"][:8] in user.invoke("runs").stdout

    assert user("daily", "--as-of", DAYS[-1])["retrained"]["promotion"]["role"] == "challenger"
    champion = user("status")["champion"]
    assert champion["data_end"] == DAYS[-1] and champion["verdict"]["skill"]


def test_other_symbols_get_their_own_champion_even_if_their_bars_end_earlier(user):
    others = BARS[BARS["date"] < DAYS[TRAINED_TO]]
    others.assign(symbol="X" + others["symbol"]).to_csv(user.prices, index=False)
    result = user("run", "--name", "prices")
    assert result["promotion"]["role"] == "champion" and "other symbols" in result["promotion"]["reason"]
    assert result["verdict"]["tries"] == 1


def test_a_hold_out_is_sealed_until_it_is_opened_and_every_opening_counts(new_user):
    user, sealed = new_user, DAYS[520]
    result = user("run", "--file", user.prices, *QUICK, "--holdout", sealed)
    assert pd.read_parquet(result["predictions"])["date"].max() == pd.Timestamp(DAYS[519])
    assert user("backtest")["settings"]["end"] < sealed
    assert user("daily", "--as-of", DAYS[600])["skipped"] == "holdout" and user.ledger().empty

    first = user("holdout")
    assert (first["openings"], first["first_date"], first["verdict"]["skill"]) == (1, sealed, True)
    assert "Opening 2" in user.invoke("holdout").stdout
    # The flag is left out, and the seal stays.
    again = user("run", "--file", user.prices, *QUICK, "--features", "volume")
    assert any("opened 2 times" in note for note in again["notes"])
    assert pd.read_parquet(again["predictions"])["date"].max() == pd.Timestamp(DAYS[519])
    assert any("is sealed" in note for note in user("check", "--file", user.prices)["notes"])
    third = user("holdout", "--version", 2)
    assert (third["openings"], third["verdict"]["tries"], third["verdict"]["skill"]) == (3, 2, False)
    assert len(user("runs")["runs"]) == 2
    champion = user("holdout")
    assert champion["model_uri"].endswith("/1") and "--version 2" in champion["notes"][0]

    unsealed = user.invoke("run", "--name", "prices", "--holdout", "none")
    assert "removes the seal" in unsealed.stderr and "It counts as an opening" in unsealed.stderr
    assert len(open_record(Workspace.open(user.workspace)).openings()) == 5
    assert "has no hold-out" in user.refused("holdout")


def test_a_column_that_is_corrupt_on_the_sealed_dates_is_refused_and_spends_no_opening(new_user):
    user, study = new_user, new_user.workspace.parent / "study.yaml"
    noise = np.random.default_rng(0).uniform(size=(2, len(BARS))).round(3)
    clean = BARS.assign(mood=noise[0], fear=noise[1])
    expectations = [
        {"on": on, "type": "expect_column_values_to_be_between", "kwargs": {"column": column, "max_value": 1}}
        for on, column in (("bars", "mood"), ("dataset", "column:fear"))
    ]
    settings = {"files": "prices.csv", "features": ["column:mood", "column:fear"], "expectations": expectations}
    study.write_text(yaml.safe_dump(settings | {"holdout": DAYS[520]}))
    clean.to_csv(user.prices, index=False)
    user("run", "--study", study, *QUICK)
    for column in ("mood", "fear"):
        clean.assign(**{column: clean[column].where(clean["date"] < DAYS[520], 999)}).to_csv(user.prices, index=False)
        message = user.refused("holdout")
        assert column in message and message.endswith("The hold-out stays sealed.")
    clean.to_csv(user.prices, index=False)
    assert user("holdout")["openings"] == 1

    study.write_text(yaml.safe_dump(settings))
    assert "removes the seal" in user.invoke("check", "--study", study).stderr
    assert any("counts as an opening" in note for note in user("run", "--study", study, *QUICK)["notes"])


def test_tables_and_members_go_through_a_run_a_backtest_and_daily_until_a_feed_dies(new_user):
    user, folder = new_user, new_user.workspace.parent
    fear = pd.DataFrame({"date": DAYS, "fear": np.random.default_rng(0).normal(size=len(DAYS)).round(3)})
    fear.to_csv(folder / "fear.csv", index=False)
    (folder / "members.csv").write_text(
        f"symbol,first,last\nS0000,1990-01-01,\nS0001,1990-01-01,\nS0002,1990-01-01,{DAYS[500]}"
    )
    (folder / "study.yaml").write_text(
        "files: prices.csv\nfeatures: [all, column:fear, rank:return_1]\nuniverse: members.csv\nretrain_after: 999\n"
        "tables:\n  mood: {file: fear.csv, lag: 1, max_age: 2}"
    )
    result = user("run", "--study", folder / "study.yaml", *QUICK, "--end", DAYS[TRAINED_TO])
    report = Path(result["report"]).read_text()
    assert "fear.csv" in report and "known 1 bar after its date" in report and "members.csv" in report

    fear[: TRAINED_TO + 2].to_csv(folder / "fear.csv", index=False)
    positions = pd.read_csv(user("backtest", "--threshold", "0")["files"]["positions"])
    assert positions.groupby("symbol")["date"].max()["S0002"] <= DAYS[502]
    fresh = user("daily", "--as-of", DAYS[TRAINED_TO + 1])
    assert ([one["symbol"] for one in fresh["forecasts"]], fresh["missing"]) == (["S0000", "S0001"], [])
    dead = user("daily", "--as-of", DAYS[-1])
    assert [(one["column"], one["since"]) for one in dead["missing"]] == [("mood.fear", DAYS[TRAINED_TO + 5])]
    assert "column:fear" not in dead["drifted"] and dead["retrained"] is None
