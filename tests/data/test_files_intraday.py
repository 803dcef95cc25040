"""Intraday bars from files and frames, however their stamps are written."""

import gc
import warnings

import pandas as pd
import pyarrow as pa
import pytest

from nextbar import DataWarning, InputError, read_bars
from nextbar.data import spill
from nextbar.data.files import as_bars, load_files
from nextbar.data.files.settings import LIMITS
from nextbar.data.intraday import Clock
from nextbar.data.loaded import ALL_EXTRA
from tests.intraday_bars import NEW_YORK, RULES, stamped, stamps_of

# Across the clock change of 3 November.
ROWS = stamped(stamps_of("2024-10-31", "2024-11-05", "09:30", "16:00", "30min")).round(dict.fromkeys(RULES, 4))
STAMPS, VALUES = ROWS["date"], ROWS[list(RULES)]
CLOSES = (STAMPS + pd.Timedelta("30min")).dt.tz_convert("UTC")
EPOCH = STAMPS.dt.tz_convert(None) - pd.Timestamp(0)


def written(form):
    return STAMPS.dt.strftime(form)


def read(path, **settings):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)
        return read_bars(path, **settings)


def saved(path, **times):
    VALUES.assign(**times)[[*times, *RULES]].to_csv(path, index=False)
    return path


def assert_as_written(bars):
    assert list(bars) == ["date", "symbol", *RULES, "session", "session_close"] and set(bars["symbol"]) == {"KO"}
    pd.testing.assert_series_equal(bars["date"], CLOSES)
    pd.testing.assert_frame_equal(bars[list(RULES)], VALUES)
    assert bars["session"].tolist() == STAMPS.dt.tz_localize(None).dt.normalize().tolist()


@pytest.mark.parametrize(
    "times",
    [
        {"Datetime": STAMPS},
        {"timestamp": STAMPS.dt.tz_convert("UTC").dt.strftime("%FT%T.000Z")},
        {"Local time": written("%d.%m.%Y %T.000 GMT%z")},
        {"date": STAMPS.dt.tz_convert("Asia/Kolkata")},
        *({"time": EPOCH // pd.Timedelta(1, unit)} for unit in ("s", "ms", "us", "ns")),
    ],
    ids=lambda times: str(next(iter(times.values()))[0]),
)
def test_stamps_that_state_their_zone_ignore_the_setting(tmp_path, times):
    assert_as_written(read(saved(tmp_path / "KO.csv", **times), calendar="XNYS", bar_timezone="Asia/Tokyo"))


@pytest.mark.parametrize(
    ("times", "settings"),
    [
        ({"date": written("%F %T")}, {}),
        ({"date": written("%m/%d/%Y %I:%M %p")}, {}),
        ({"date": written("%Y%m%d %H%M%S")}, {}),
        ({"date": written("%Y%m%d%H%M")}, {}),
        ({"date": written("%F %T EST")}, {}),
        ({"date": written("%d/%m/%y %Hh%M")}, {"date_format": "%d/%m/%y %Hh%M"}),
        ({"date": (STAMPS.dt.tz_localize(None) - pd.Timestamp("1899-12-30")) / pd.Timedelta(days=1)}, {}),
        ({"Date": written("%m/%d/%Y"), "Time": written("%H:%M")}, {}),
        ({"Time": written("%I:%M:%S %p"), "Date": written("%F")}, {}),
        ({"<DATE>": written("%Y%m%d"), "<TIME>": written("%H%M%S").astype(int)}, {}),
        ({"Date": written("%F"), "Time": written("%H%M").astype(int)}, {}),
        ({"Date": written("%F"), "Timestamp": written("%F %T")}, {}),
        ({"Date": written("%F"), "at": written("%H%M")}, {"columns": {"time": "at"}}),
    ],
    ids=lambda given: " ".join(str(one[0]) for one in given.values() if isinstance(one, pd.Series)),
)
def test_stamps_with_no_zone_take_the_stated_one(tmp_path, times, settings):
    bars = read(saved(tmp_path / "KO_30m.csv", **times), bar_timezone=NEW_YORK, extra="all", **settings)
    assert_as_written(bars)
    # A study hands its reader's settings on to a frame that was read with them.
    again = as_bars(bars, extra=ALL_EXTRA, clock=Clock(NEW_YORK), **settings).bars
    assert again["date"].equals(CLOSES.dt.tz_localize(None)) and list(again) == list(bars)


def test_a_zone_is_assumed_with_a_note_but_never_for_a_calendar(tmp_path):
    path = saved(tmp_path / "KO.csv", date=STAMPS.dt.tz_convert(None))
    assert "were taken as UTC" in load_files([path]).notes[0]
    assert_as_written(read(path))
    with pytest.raises(InputError, match=r"no time zone.*--bar-timezone"):
        read(path, calendar="XNYS")
    assert "Check --bar-timezone" in load_files([path], clock=Clock(NEW_YORK, calendar="XNYS")).notes[0]


@pytest.mark.parametrize("order", [1, -1])
def test_the_hour_that_comes_twice_goes_by_the_order_of_the_rows(tmp_path, order):
    stamps = pd.date_range("2024-11-02", "2024-11-04", freq="15min", tz=NEW_YORK)
    rows = stamped(stamps)
    rows.assign(date=stamps.tz_localize(None))[::order].to_csv(tmp_path / "A.csv", index=False)
    bars = read(tmp_path / "A.csv", bar_timezone=NEW_YORK, stamps="end")
    assert bars["date"].tolist() == stamps.tolist() and bars["volume"].equals(rows["volume"])


def test_a_time_that_never_was_and_a_cell_that_is_no_time_are_errors(tmp_path):
    stamped(pd.date_range("2024-03-09", "2024-03-11", freq="1h")).to_csv(tmp_path / "A.csv", index=False)
    with pytest.raises(InputError, match="2024-03-10 02:00:00 did not exist in America/New_York"):
        read(tmp_path / "A.csv", bar_timezone=NEW_YORK)
    for cell in ("noon", "25:30", ""):
        times = written("%H:%M").mask(ROWS.index == 3, cell)
        with pytest.raises(InputError, match=r"line 5: .* is not a time"):
            read(saved(tmp_path / "KO.csv", Date=written("%F"), Time=times))


def test_other_shapes_of_table(tmp_path):
    VALUES.set_index([written("%Y.%m.%d"), written("%H:%M")]).to_csv(tmp_path / "KO_M30.csv", header=False)
    assert_as_written(read(tmp_path / "KO_M30.csv", bar_timezone=NEW_YORK))
    VALUES.assign(Date=STAMPS.dt.date, Time=STAMPS.dt.time).to_excel(tmp_path / "KO.xlsx", index=False)
    assert_as_written(read(tmp_path / "KO.xlsx", bar_timezone=NEW_YORK))
    wide = pd.DataFrame({"Date": written("%F"), "Time": written("%R"), "KO": ROWS["close"], "PEP": ROWS["open"]})
    for table in (wide, wide.drop(columns="Time").assign(Date=written("%F %R"))):
        table.to_csv(tmp_path / "wide.csv", index=False)
        assert read(tmp_path / "wide.csv", bar_timezone=NEW_YORK)["date"].tolist() == CLOSES.tolist() * 2
    stacked = pd.concat(dict.fromkeys(["KO", "PEP"], VALUES.set_index(STAMPS)), axis=1).swaplevel(axis=1)
    assert as_bars(stacked).bars["date"].tolist() == CLOSES.dt.tz_localize(None).tolist() * 2


def test_what_read_bars_returns_can_be_saved_and_read_again(tmp_path):
    bars = read(saved(tmp_path / "KO.csv", date=STAMPS), calendar="XNYS", interval="1h")
    bars.to_csv(tmp_path / "again.csv", index=False)
    bars.to_parquet(tmp_path / "again.parquet")
    for name in ("again.csv", "again.parquet"):
        pd.testing.assert_frame_equal(read_bars(tmp_path / name, bar_timezone="Asia/Tokyo", extra="all"), bars)


@pytest.mark.parametrize("suffix", ["feather", "csv.gz", "csv.bz2", "csv.xz", "csv.zst", "csv.zip"])
def test_feather_and_compressed_text_are_read_and_leave_no_copy(tmp_path, suffix):
    path, rows = tmp_path / f"KO-30m.{suffix}", ROWS.drop(columns="symbol")
    if suffix == "feather":
        rows.to_feather(path)
    elif suffix == "csv.zst":
        with pa.output_stream(path, compression="zstd") as file:
            file.write(rows.to_csv(index=False).encode())
    else:
        rows.to_csv(path, index=False)
    with spill.spilling_to(tmp_path / ".spill"):
        assert_as_written(read(tmp_path))
    gc.collect()
    assert not list((tmp_path / ".spill").iterdir())


def test_text_that_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch):
    path = saved(tmp_path / "KO.csv.gz", date=STAMPS)
    monkeypatch.setitem(LIMITS, "bytes in a file", path.stat().st_size + 1)
    with pytest.raises(InputError, match="past the limit"):
        read(path)


def test_a_folder_of_monthly_zips_is_one_symbol(tmp_path):
    for month, rows in ROWS.drop(columns="symbol").groupby(written("%Y-%m")):
        packing = {"method": "zip", "archive_name": "bars.csv"}
        rows.to_csv(tmp_path / f"KO-30m-{month}.zip", index=False, compression=packing)
    assert_as_written(read(tmp_path))


def test_a_folder_with_several_lengths_of_bar(tmp_path):
    daily = stamped(pd.bdate_range("2024-01-01", periods=9)).drop(columns="symbol")
    daily.to_csv(tmp_path / "XOM_1d.csv", index=False)
    assert set(read(tmp_path)["symbol"]) == {"XOM_1d"}
    for name in ("KO_30m", "PEP_30m"):
        saved(tmp_path / f"{name}.csv", date=STAMPS)
    loaded = load_files([tmp_path])
    assert set(loaded.bars["symbol"]) == {"KO", "PEP"} and [one.symbol for one in loaded.excluded] == ["XOM_1d"]
    ROWS[::2].assign(symbol="KO").to_csv(tmp_path / "KO_1h.csv", index=False)
    with pytest.raises(InputError, match=r"different lengths for KO.*'\*1h\*'"):
        read(tmp_path)


def test_daily_bars_with_times_stay_daily(tmp_path):
    days = pd.bdate_range("2024-01-01", periods=len(ROWS))
    downloaded = pd.date_range("2024-06-03 09:00", periods=len(ROWS), freq="s")
    bars = read(saved(tmp_path / "KO.csv", Date=days, Timestamp=downloaded, session="RTH"), extra="all")
    assert bars["date"].tolist() == days.tolist() and list(bars)[-2:] == ["Timestamp", "session"]
    with_a_live_row = (days + pd.Timedelta("5h"))[:-1].append(days[-2:-1] + pd.Timedelta("10h"))
    assert "session" not in read(saved(tmp_path / "KO.csv", Date=with_a_live_row))


def test_real_five_minute_bars_make_the_days_that_pandas_makes(shared_data):
    import exchange_calendars

    closes = exchange_calendars.get_calendar("XNYS").closes
    for name in ("ADBE", "XLK"):
        path = shared_data / f"intraday/polygon_5m/{name}_5m.csv"
        rows = pd.read_csv(path, index_col="datetime", parse_dates=True).tz_localize("UTC").tz_convert(NEW_YORK)
        rows = rows.between_time("09:30", "15:55")
        rows = rows[rows.index < pd.DatetimeIndex(closes[rows.index.tz_localize(None).normalize()])]
        expected = rows.tz_localize(None).resample("D").agg(RULES).dropna()
        bars = read(path, bar_timezone="UTC", calendar="XNYS", interval="day")
        assert len(bars) == 501 and bars["date"].tolist() == expected.index.tolist()
        assert (bars[list(RULES)].to_numpy() == expected.to_numpy()).all()
