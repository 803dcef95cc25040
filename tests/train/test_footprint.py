import shutil
from types import SimpleNamespace

import pytest

import nextbar
from nextbar.data.simulated import simulate_market
from nextbar.output import capacity
from nextbar.train import prepare
from nextbar.train.plan import Footprint, require_room
from tests.stages import plan_of

MARKET = 20_000_000


def test_a_run_that_cannot_fit_is_refused_before_any_check(monkeypatch):
    monkeypatch.setenv("NEXTBAR_MEMORY_GB", "0.5")
    monkeypatch.setattr(prepare, "open_market", lambda *_, **__: pytest.fail("The bars were checked."))
    with pytest.raises(nextbar.InputError, match=r"1,600 bars .* 0\.7 GB of memory, and there is 0\.5 GB.*`start`"):
        nextbar.evaluate(simulate_market(2, 800).bars)


def test_a_folder_that_cannot_fit_is_refused_before_it_is_read(monkeypatch, tmp_path):
    bars = simulate_market(1, 400).bars.drop(columns="symbol")
    for number in range(200):
        bars[: 100 + number].to_csv(tmp_path / f"S{number}.csv", index=False)
    monkeypatch.setenv("NEXTBAR_MEMORY_GB", "0.005")
    monkeypatch.setattr("nextbar.data.files.prices.read_each", lambda *_: pytest.fail("The files were read."))
    with pytest.raises(nextbar.InputError, match=r"Reading about (39|40),\d{3} bars .* Give fewer files"):
        nextbar.read_bars(tmp_path)


def test_reading_stops_once_the_bars_cannot_fit(monkeypatch, tmp_path):
    for symbol, own in simulate_market(4, 500).bars.groupby("symbol"):
        own.to_csv(tmp_path / f"{symbol}.csv", index=False)
    monkeypatch.setenv("NEXTBAR_MEMORY_GB", "0.0001")
    with pytest.raises(nextbar.InputError, match=r"Reading 1,000 bars or more .* Give fewer files"):
        nextbar.read_bars(tmp_path)


def test_a_whole_market_fits_in_8_gb_unless_a_model_is_given_every_row(monkeypatch):
    monkeypatch.setenv("NEXTBAR_MEMORY_GB", "8")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=50 * capacity.GB))
    require_room(MARKET, plan_of(preset="selection"))
    with pytest.raises(nextbar.InputError, match="lower `most_rows`"):
        require_room(MARKET, plan_of(preset="selection", most_rows={"logistic": MARKET}))


def test_the_disk_must_hold_the_features_of_a_large_market(monkeypatch):
    monkeypatch.setenv("NEXTBAR_MEMORY_GB", "64")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=capacity.GB))
    plan = plan_of(preset="selection")
    assert Footprint.of(MARKET, plan).disk > MARKET * 60 * 4
    with pytest.raises(nextbar.InputError, match=r"GB of disk in .* 1\.0 GB is free"):
        require_room(MARKET, plan)
    require_room(100_000, plan)


@pytest.mark.parametrize(("limit", "binds"), [("1073741824\n", True), ("max\n", False)])
def test_a_containers_limit_counts(monkeypatch, tmp_path, limit, binds):
    (file := tmp_path / "memory.max").write_text(limit)
    monkeypatch.setattr(capacity, "_CONTAINER_LIMITS", (file, tmp_path / "absent"))
    assert (capacity.memory() == capacity.GB) == binds


@pytest.mark.parametrize("given", ["16GB", "0", "nan"])
def test_the_memory_variable_must_be_a_number(monkeypatch, given):
    monkeypatch.setenv("NEXTBAR_MEMORY_GB", given)
    with pytest.raises(nextbar.InputError, match="number of gigabytes"):
        capacity.memory()
