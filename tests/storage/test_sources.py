"""Data from functions and URLs equals that of local files, and no secret is stored or shown."""

from datetime import date
from pathlib import Path

import fsspec
import pandas as pd
import pytest
import sqlalchemy as sql

import nextbar
from nextbar.data.simulated import simulate_market
from nextbar.data.sources import read_market
from nextbar.errors import InputError, NextbarError
from nextbar.output.credentials import masked, with_password, without_password
from nextbar.study.file import read_study, study_text
from nextbar.study.parsing import validated
from nextbar.study.settings import Study
from tests.team import new_database

EXAMPLES = Path(__file__).parents[2] / "examples"
BARS = simulate_market(3, 60).bars


def test_the_example_reads_bars_and_members_from_postgresql(monkeypatch, tmp_path):
    monkeypatch.setenv("PRICES_DATABASE", url := new_database().replace("://", "+psycopg2://"))
    engine, days = sql.create_engine(url, poolclass=sql.NullPool), BARS["date"].unique()
    BARS.to_sql("bars", engine, index=False)
    pd.DataFrame({"symbol": BARS["symbol"].unique()[:2], "first": days[0], "last": days[-1]}).to_sql(
        "members", engine, index=False
    )
    text = f"source: {EXAMPLES}/sql_source.py:bars\nuniverse: {{source: '{EXAMPLES}/sql_source.py:members'}}"
    (file := tmp_path / "study.yaml").write_text(f"{text}\nstart: {days[10]:%F}")
    file.write_text(study_text(read_study(file)))
    data = read_market(study := read_study(file), as_of=days[40].date())
    expected = BARS[BARS["date"].between(days[10], days[40])].reset_index(drop=True)
    pd.testing.assert_frame_equal(data.bars[BARS.columns], expected)
    assert study.title == "sql_source" and data.members.sum() == 2 * 31


def test_the_example_reads_a_folder_and_a_table_from_s3(s3, monkeypatch, tmp_path):
    monkeypatch.setenv("PRICES_BUCKET", s3.removeprefix("s3://"))
    for symbol, own in BARS.groupby("symbol"):
        for folder in (tmp_path, f"{s3}/bars"):
            with fsspec.open(f"{folder}/{symbol}.csv", "w") as file:
                own.drop(columns="symbol").to_csv(file, index=False)
    with fsspec.open(f"{s3}/sectors.csv", "w") as file:
        pd.DataFrame({"symbol": BARS["symbol"].unique(), "sector": [*"aab"]}).to_csv(file, index=False)
    data, local = read_market(read_study(EXAMPLES / "s3.yaml")), nextbar.read_bars(tmp_path)
    pd.testing.assert_frame_equal(data.bars, local)
    assert data.column("sector").tolist() == ["a"] * 120 + ["b"] * 60
    pd.testing.assert_frame_equal(nextbar.read_bars(f"{s3}/bars/*.csv"), local)
    with pytest.raises(InputError, match="There is no file at s3://"):
        nextbar.read_bars(f"{s3}/nothing")


@pytest.mark.parametrize(
    "settings",
    [
        {"files": "ftp://ann:hunter2@127.0.0.1/bars.csv"},
        {"files": "http://127.0.0.1/bars.csv?symbol=A&api_key=hunter2"},
        {"tables": {"t": "ftp://ann:p@ss:hunter2@127.0.0.1/t.csv"}},
        {"universe": {"file": "ftp://ann:hunter2@127.0.0.1/t.csv"}},
    ],
)
def test_a_study_with_a_secret_is_refused_without_showing_it(settings):
    with pytest.raises(InputError, match=r"write \$\{NAME\}") as refusal:
        validated(Study, settings)
    assert "hunter2" not in str(refusal.value)


def test_a_secret_from_the_environment_reaches_no_message(monkeypatch):
    study = Study(files="ftp://ann:${FTP_PASSWORD}@127.0.0.1:1/bars.csv")
    with pytest.raises(InputError, match="needs the environment variable FTP_PASSWORD"):
        read_market(study)
    monkeypatch.setenv("FTP_PASSWORD", "correct-horse")
    with pytest.raises(NextbarError, match="Cannot read ftp://ann") as failure:
        read_market(study)
    assert "correct-horse" not in str(failure.value) + study_text(study) + masked("it was correct-horse")


def test_a_password_is_kept_for_its_own_user_and_host_alone(monkeypatch):
    monkeypatch.setenv("NEXTBAR_WORKSPACE", "postgresql://bo:s3%40cret@127.0.0.1:7/team")
    assert without_password("postgresql://al:pw@127.0.0.1:7/team") == "postgresql://al@127.0.0.1:7/team"
    assert with_password("postgresql://bo@127.0.0.1:7/other") == "postgresql://bo:s3%40cret@127.0.0.1:7/other"
    assert with_password("postgresql://bo@127.0.0.1:8/team") == "postgresql://bo@127.0.0.1:8/team"


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        ("raise OSError('no postgresql://a:hunter2@db/x')", NextbarError, r"loader:bars failed .*a:\*\*\*@db"),
        ("return [start, end]", InputError, "returned a list"),
        ("return __import__('pandas').DataFrame()", InputError, "returned no rows"),
    ],
)
def test_a_source_that_goes_wrong_is_named(tmp_path, body, error, message):
    (tmp_path / "loader.py").write_text(f"def bars(start, end):\n    {body}")
    with pytest.raises(error, match=message):
        read_market(Study(source="loader.py:bars").anchored(tmp_path), as_of=date(2020, 1, 1))
