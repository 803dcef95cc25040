from datetime import date, time
from pathlib import Path

import pytest

from nextbar import InputError
from nextbar.study.file import read_study, write_study
from nextbar.study.parsing import validated
from nextbar.study.settings import Study
from nextbar.study.workspace import Workspace, slug

CLEAN = "symbols: [AAPL, MSFT]\nstart: 2015-03-20\nmodels: [logistic, random_forest]\nhorizon: 5\ntune: false\n"


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "study.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_study(tmp_path / "study.yaml")

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\n", "\r\n"),
        "\ufeff" + CLEAN,
        CLEAN.encode("utf-16"),
        "# My study\n\n---\n" + CLEAN + "\n\nend:\n",
        CLEAN.upper(),
        CLEAN.replace("[AAPL, MSFT]", "aapl, msft").replace("random_forest", "Random Forest"),
        CLEAN.replace("[AAPL, MSFT]", "\n  - AAPL\n  - MSFT\n  - AAPL"),
        CLEAN.replace("[AAPL, MSFT]", "AAPL MSFT").replace("false", "no").replace(": 5", ': "5"'),
        *(CLEAN.replace("2015-03-20", day) for day in ("20/03/2015", "3/20/2015", "20 Mar 2015", "20150320")),
    ],
)
def test_a_study_file_as_people_type_it_reads_as_the_clean_one(read, text):
    expected = Study(symbols=["AAPL", "MSFT"], start=date(2015, 3, 20), models=["logistic", "random_forest"])
    assert read(text) == expected.model_copy(update={"horizon": 5, "tune": False})


def test_yaml_does_not_turn_symbols_or_times_into_other_things(read):
    study = read("symbols: [ON, NO, 0700, NULL, 1E3, ^GSPC]\nname: 2024\ndaily_at: 17:30")
    assert study.symbols == ("ON", "NO", "0700", "NULL", "1E3", "^GSPC")
    assert (study.name, study.daily_at) == ("2024", time(17, 30))


def test_model_parameters_keep_their_types(read):
    study = read("search:\n  rbf_svm: {C: [1e-3, 2], gamma: [scale]}\nparams:\n  decision_tree: {max_depth: null}")
    assert study.search == {"rbf_svm": {"C": [0.001, 2], "gamma": ["scale"]}}
    assert study.params == {"decision_tree": {"max_depth": None}}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("horizen: 5", "Did you mean 'horizon'"),
        ("horizon: soon", "horizon cannot be 'soon'"),
        ("horizon: 0", "greater than or equal to 1"),
        ("start: 03/04/2024", "more than one day"),
        ("start: 2024-03", "more than one day"),
        ("start: 2024-02-30", "not a date"),
        ("start: 2024-01-02\nend: 2023-01-02", "is after end"),
        ("demo: true\nsymbols: [A]", "one source"),
        ("folds: 3\nFolds: 4", "set twice"),
        ("timezone: Mars", "zone name"),
        ("format: 3", "upgrade"),
        ("", "holds no settings"),
        ("symbols: [A", "not valid YAML"),
        ("name: caf\xe9".encode("cp1252"), "UTF-8"),
        ("a: &a [1]\nb: *a", "alias"),
        ("search: " + "[" * 5000, "nests deeper"),
        ("#" * 5_000_001, "over the limit"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_study_file_is_refused_with_its_cause(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


def test_paths_are_taken_from_the_study_files_folder(read, tmp_path):
    (tmp_path / "mine.py").write_text("def signal(bars): ...")
    study = read("files: prices.csv\nfeatures: [returns, mine:signal]")
    assert study.files == (str(tmp_path / "prices.csv"),)
    assert study.features == ("returns", f"{tmp_path / 'mine.py'}:signal")


def test_a_written_study_reads_back_the_same(tmp_path):
    settings = {"name": "null", "symbols": ["ON", "0700.HK"], "search": {"logistic": {"C": [1e-7]}}, "decimal": ","}
    study = validated(Study, settings | {"date_format": "%d.%m.%Y", "columns": {"volume": ""}})
    write_study(tmp_path / "study.yaml", study)
    assert read_study(tmp_path / "study.yaml") == study


def test_names_come_from_the_source_and_are_safe_in_paths():
    assert Study(symbols=["MSFT", "AAPL"]).title == "AAPL-MSFT"
    assert Study(files=["/data/prices/*.csv"]).title == "prices"
    awkward = ["^GSPC", "GSPC", "../up", "a/b", "a b", "it's", "{{ x }}", "..", "日本"]
    slugs = [slug(name) for name in awkward]
    assert len(set(slugs)) == len(awkward)
    assert all(Path(one).name == one and one[0].isalnum() and slug(one) == one for one in slugs)


def test_a_newer_workspace_is_refused_untouched(tmp_path):
    (tmp_path / "workspace.json").write_text('{"format": 2}')
    with pytest.raises(InputError, match="newer nextbar"):
        Workspace.open(tmp_path, create=True)
    assert [path.name for path in tmp_path.iterdir()] == ["workspace.json"]
