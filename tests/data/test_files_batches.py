"""Many files at once."""

import logging
import os

import pytest
from pandas.testing import assert_frame_equal

from nextbar.data.files import batches, load_files, prices
from nextbar.data.files.merging import merge
from nextbar.data.files.settings import Settings
from nextbar.data.sources import read_market
from nextbar.study.settings import Study


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "prices").mkdir()
    for at in range(12):
        gaps = "2024-03-14,\n" * (at % 3)
        (tmp_path / "prices" / f"S{at:02}.csv").write_text(f"date,close\n2024-03-13,{at + 1}\n{gaps}")
    (tmp_path / "prices" / "BAD.csv").write_text("")
    return tmp_path / "prices"


def test_notes_that_many_files_share_are_given_once(folder):
    (folder / "T.csv").write_text("A title\ndate,close\n2024-03-13,1")
    assert load_files([folder]).notes == (
        "S01.csv: dropped 1 row with no close: line 3. "
        "7 more have a note like this: S02.csv, S04.csv, S05.csv and 4 more.",
        "T.csv: skipped 1 row above the table, starting with 'A title'.",
    )


@pytest.mark.slow
def test_processes_read_what_one_does(folder, tmp_path, monkeypatch, caplog):
    alone = load_files([folder])
    monkeypatch.setattr(batches, "MANY_FILES", 2)
    with caplog.at_level(logging.DEBUG, "nextbar"):
        together = load_files([folder], cache=tmp_path / "cache")
    assert_frame_equal(together.bars, alone.bars)
    assert (together.notes, together.excluded, together.fields) == (alone.notes, alone.excluded, alone.fields)
    assert caplog.messages[-1] == "Read 13 of 13"
    assert len(list((tmp_path / "cache").iterdir())) == 13


def test_a_file_is_read_again_only_if_something_changed(folder, tmp_path, monkeypatch):
    file, cache, reads, read_file = folder / "S00.csv", tmp_path / "cache", [], batches.read_file
    monkeypatch.setattr(batches, "read_file", lambda *given: reads.append(1) or read_file(*given))

    def close_and_reads(code="a", **stated):
        reading = batches._read_cached(file, file.name, Settings(**stated), cache, code)
        return reading.parts[0].values["close"][0], len(reads)

    assert close_and_reads() == close_and_reads() == (1, 1)
    written = file.stat()
    file.write_text(file.read_text().replace(",1", ",9"))
    os.utime(file, ns=(written.st_atime_ns, written.st_mtime_ns))
    assert close_and_reads() == (9, 2)
    assert close_and_reads(decimal=",") == (9, 3)
    assert close_and_reads("b", decimal=",") == (9, 4)
    [entry] = cache.iterdir()
    entry.write_bytes(entry.read_bytes()[:50])
    assert close_and_reads("b", decimal=",") == (9, 5)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("added", "is_read_again"),
    [
        ("2024-03-14,10.1234567890123,300\n", False),
        ("2024-03-14,10.5,300\n2024-03-15,0.1,0", False),
        ("2024-03-13,10.5,300\n", True),
        ("2024-02-30,10.5,300\n", True),
        ("14/03/2024,10.5,300\n", True),
        ("2024-03-14,null,300\n", True),
        ("2024-03-14,10.5\n", True),
        ("2024-03-14,1,010.5,300\n", True),
        ("\n2024-03-14,10.5,300\n", True),
        ("Date,Close,Volume\n2024-03-14,10.5,300\n", True),
    ],
)
def test_a_file_that_has_grown_reads_as_it_would_afresh(tmp_path, monkeypatch, added, is_read_again, newline):
    file, reads, read_file = tmp_path / "X.csv", [], batches.read_file
    text = "Date,Close,Volume\n2024-03-12,10.25,100\n2024-03-13,11,200\n"
    file.write_text(text, newline=newline)
    batches._read_cached(file, "X.csv", Settings(), tmp_path / "cache", "code")
    file.write_text(text + added, newline=newline)
    monkeypatch.setattr(batches, "read_file", lambda *given: reads.append(1) or read_file(*given))
    grown = batches._read_cached(file, "X.csv", Settings(), tmp_path / "cache", "code")
    afresh = read_file(file, "X.csv", Settings())
    assert (bool(reads), grown.notes, grown.excluded) == (is_read_again, afresh.notes, afresh.excluded)
    if afresh.parts:
        assert_frame_equal(*(merge(one.parts, Settings(), []).bars for one in (grown, afresh)), check_exact=True)


def test_a_study_reads_with_its_encoding_and_the_cache_that_it_is_given(tmp_path, monkeypatch):
    (tmp_path / "X.csv").write_text("日付,終値\n2024/03/13,1\n", encoding="shift_jis")
    caches = []
    read_each = prices.read_each
    monkeypatch.setattr(prices, "read_each", lambda *given: caches.append(given[-1]) or read_each(*given))
    data = read_market(Study(files=(str(tmp_path / "X.csv"),), encoding="shift_jis"), cache=tmp_path)
    assert data.fields[0].sources["close"] == "'終値'"
    assert caches == [tmp_path / "files"]
