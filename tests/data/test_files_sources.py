"""Folders, globs, files that cannot be read, and limits."""

import subprocess
import sys
import zipfile

import pandas as pd
import pytest

from nextbar import DataWarning, InputError, read_bars
from nextbar.data.files import load_files
from nextbar.data.files.settings import LIMITS

GOOD = "Date,Close\n2024-03-13,11.5\n2024-03-14,12.25\n"


def fill(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def test_symbols_come_from_file_names(tmp_path):
    names = ["0700.HK.csv", "0700.txt", "BRK-B.CSV", "EURUSD=X.tsv", "NA.csv", "%5EGSPC.csv", "^N225.csv"]
    folder = fill(tmp_path / "prices [2024]", dict.fromkeys([*names, ".hidden.csv", "~$open.xlsx"], GOOD))
    symbols = ["0700", "0700.HK", "BRK-B", "EURUSD=X", "NA", "^GSPC", "^N225"]
    for path in (folder, str(folder / "*"), [folder, folder / "NA.csv"]):
        assert read_bars(path)["symbol"].tolist() == sorted(symbols * 2)


def test_files_with_different_columns_are_joined(tmp_path):
    bars = read_bars(fill(tmp_path, {"us/A.csv": GOOD, "eu/B.csv": "Date,Open,Close\n2024-03-13,1.5,2.5"}))
    assert bars["open"].fillna(-1).tolist() == [-1, -1, 1.5]


def test_files_of_one_name_are_one_symbol_and_the_user_is_told(tmp_path):
    fill(tmp_path, {"2023/KO.csv": GOOD.replace("2024", "2023"), "2024/KO.csv": GOOD})
    with pytest.warns(DataWarning, match="joined into one symbol: KO"):
        assert len(read_bars(tmp_path / "**" / "*.csv")) == 4


def test_a_bad_file_among_several_is_excluded(tmp_path):
    fill(tmp_path, {"A.csv": GOOD, "B.csv": "", "C.xlsx": "not a workbook", "notes.md": "hello"})
    loaded = load_files([tmp_path])
    assert set(loaded.bars["symbol"]) == {"A"}
    assert [each.symbol for each in loaded.excluded] == ["B", "C"]
    with pytest.warns(DataWarning) as warned:
        read_bars(tmp_path)
    assert "notes.md" in str(warned[0].message)
    assert str(warned[1].message) == "Left out B. B.csv: it is empty. Export or download it again."
    assert warned[0].filename == __file__


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("KO.csv", "KO.csv does not exist"),
        ("*.tsv", "No file matches"),
        ("docs", "holds no files that can be read"),
        ("x" * 5000, "cannot be opened|does not exist"),
    ],
    ids=["file", "glob", "folder", "long name"],
)
def test_a_path_with_nothing_at_it_stops_the_reading(tmp_path, path, message):
    fill(tmp_path, {"A.csv": GOOD, "docs/notes.md": "hello"})
    with pytest.raises(InputError, match=message):
        load_files([tmp_path / "A.csv", tmp_path / path])


@pytest.mark.parametrize("path", [[], None, "", pd.DataFrame()])
def test_what_is_not_a_path(path):
    with pytest.raises(InputError, match="a folder or a glob"):
        read_bars(path)


def test_nothing_readable_names_each_cause(tmp_path):
    with pytest.raises(
        InputError, match=r"None of the 2 tables could be read.\nA.csv: it is empty.*\nB.csv: it has a h"
    ):
        read_bars(fill(tmp_path, {"A.csv": "\n\n", "B.csv": "Date,Close"}))


UNKNOWN_NAMES = "Päivä,Avaus,Ylin,Alin,Päätös\n2024-03-13,100.5,102.5,99.5,101.5\n2024-03-14,101.5,103.5,100.5,101"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("X.csv", "Date,Open,High,Low\n2024-03-13,1,2,1", "no close column among Date, Open.*--column close=HEADER"),
        ("X.csv", "Date,Open,Fix,Value\n2024-03-13,1,2,9000", "no close column"),
        ("X.csv", "date,px,vol\n2024-03-13,1,2", "no close column"),
        ("X.csv", "2024-02-30,1.5\n2024-03-01,1.5", "'2024-02-30' is not a date"),
        ("X.csv", "DATE,OPEN,HIGH,LOW\n2024-03-13,1,2,1", "no close column"),
        ("X.csv", "Date,Ticker,Fix\n2024-03-13,KO,2", "no close column"),
        ("X.csv", "Open,Close\n1.5,2.5", "no date column.*--column date=HEADER"),
        ("X.csv", UNKNOWN_NAMES, "look like one symbol's open, high, low and close.*--column"),
        ("X.csv", "Date,Close,Close\n2024-03-13,1,2", "columns 2 .* and 3 .* could both be the close"),
        ("X.csv", "Date,KO,KO\n2024-03-13,1,2", "two columns are headed 'KO'"),
        ("X.csv", "2024-03-13,1,2,1,2", "no header.*--column date=1 --column close=5"),
        ("X.csv", "Date,Close\n2024-03-13,null", "no row has both a date and a close"),
        ("X.csv", "Date,Close\n2024-03-13,11,5\n2024-03-14,12,25", "line 2 has 3 cells where the header has 2"),
        ("X.csv", GOOD + "\n2024-03-15,1,234.5", "line 5 has 3 cells where the header has 2"),
        ("X.csv", "Date,Close,Volume\n2024-03-13,11.5,9\n2024-03-14,1", "line 3 has 2 cells.*cut short"),
        ("X.csv", 'Date,Close,Note\n2024-03-13,1,"oh\n2024-03-14,2,\n', "line 2 opens a quote that it never closes"),
        ("X.csv", "<html>\n<body>Too many requests</body>", "no table of dates and prices.*<html>"),
        ("X.csv", GOOD.encode("utf-16"), "not UTF-8 text. Save it as CSV UTF-8"),
        ("X.csv", GOOD.encode() * 500 + b"2024-03-15,\xa312\n", "UTF-8"),
        ("X.csv", GOOD.encode() * 500 + b"\xa9 a vendor\n", "UTF-8"),
        ("X.xlsx", GOOD, "not a readable xlsx workbook"),
        ("X.parquet", GOOD, "not a readable Parquet file"),
        ("X.xls", GOOD, "Save it as xlsx or CSV"),
        ("X.csv.gz", GOOD, "cannot be unpacked"),
        ("X.zip", GOOD, "cannot be unpacked"),
        ("X.tar.gz", GOOD, "Unpack it first"),
        ("X.feather", GOOD, "not a readable Feather file"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_errors_name_the_file_the_cause_and_the_remedy(tmp_path, name, content, message):
    with pytest.raises(InputError, match=f"^{name}: .*{message}"):
        read_bars(fill(tmp_path, {name: content}) / name)


@pytest.mark.parametrize(
    ("stated", "message"),
    [
        ({"columns": {"clsoe": "Last"}}, "Did you mean 'close'"),
        ({"columns": {"close": "Last"}}, "no column 'Last' to read as close.*the file has Date, Close"),
        ({"columns": ["close"]}, "columns must map"),
        ({"decimal": "comma"}, "decimal must be '.' or ','"),
        ({"date_format": "DD/MM/YYYY"}, "strftime codes"),
        ({"date_format": "%d/%M/%Y"}, "does not spell a day, a month and a year"),
    ],
)
def test_bad_settings(tmp_path, stated, message):
    with pytest.raises(InputError, match=message):
        read_bars(fill(tmp_path, {"X.csv": GOOD}), **stated)


@pytest.mark.parametrize(
    ("suffix", "limit"),
    [
        ("csv", "bytes in a file"),
        ("csv", "characters in a line"),
        ("csv", "rows"),
        ("parquet", "rows"),
        ("parquet", "cells"),
        ("csv", "symbols"),
        ("csv", "files"),
        ("xlsx", "bytes in an unpacked workbook"),
        ("xlsx", "cells in a workbook"),
    ],
)
def test_limits(tmp_path, monkeypatch, suffix, limit):
    frame = pd.DataFrame({"date": "2024-03-13", "symbol": list("ABC"), "close": 1.5})
    for name in "abc":
        getattr(frame, "to_excel" if suffix == "xlsx" else f"to_{suffix}")(tmp_path / f"{name}.{suffix}", index=False)
    monkeypatch.setitem(LIMITS, limit, 2)
    with pytest.raises(InputError, match=f"past the limit of 2 {limit}"):
        read_bars(tmp_path)


def test_a_workbook_that_claims_to_expand_too_far_is_refused_unopened(tmp_path):
    with zipfile.ZipFile(tmp_path / "X.xlsx", "w") as archive:
        archive.writestr("xl/worksheets/sheet1.xml", "<worksheet/>")
        archive.filelist[0].file_size = LIMITS["bytes in an unpacked workbook"] + 1
    with pytest.raises(InputError, match=r"unpacked workbook. Save the prices as CSV or Parquet"):
        read_bars(tmp_path / "X.xlsx")


def test_importing_the_reader_loads_no_large_library():
    code = "import sys, nextbar.data.files; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "pyarrow" in loaded
    assert not {"openpyxl", "scipy", "sklearn", "prefect", "mlflow", "great_expectations"} & set(loaded)


def test_a_symbol_that_another_file_supplies_is_not_called_excluded(tmp_path):
    loaded = load_files([fill(tmp_path, {"2023/KO.csv": GOOD, "2024/KO.csv": ""})])
    assert loaded.excluded == ()
    assert "KO.csv: it is empty" in loaded.notes[0]
