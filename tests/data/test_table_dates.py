"""When a table's rows count: look-ahead that its dates show, reused tickers, and a study's choice of symbols."""

import numpy as np
import pandas as pd
import pytest

import nextbar
from nextbar.cli.settings import study_from
from nextbar.data.fill_notes import mark_new_listings
from nextbar.data.market import MarketData
from nextbar.data.opening import open_market
from nextbar.data.simulated import simulate_market
from nextbar.data.sources import Frames, read_market
from nextbar.data.table_dates import look_ahead_remarks
from nextbar.study.settings import Study
from nextbar.study.timeline import DAY
from nextbar.study.workspace import Workspace
from nextbar.train.plan import Plan

DAYS = pd.bdate_range("2019-01-01", "2019-12-31")
MONTH_ENDS = pd.date_range("2019-01-01", periods=12, freq="BME")
QUARTERS = pd.date_range("2018-12-31", periods=4, freq="QE")


def market(rows, days=DAYS, interval="day", **table):
    bars = pd.DataFrame({"date": days, "symbol": "KO", "close": 1.0})
    study = Study(interval=interval, tables={"t": {"file": "t.csv", **table}})
    return read_market(study, frames=Frames(bars, {"t": pd.DataFrame(rows).assign(x=lambda rows: rows.index + 1.0)}))


def warning(*arguments, **settings):
    remarks = look_ahead_remarks(market(*arguments, **settings))
    assert remarks.notes == remarks.assumptions
    return " ".join(remarks.notes)


def test_publication_on_a_periods_last_day():
    told = "every row is published on its period's last day"
    fiscal = pd.to_datetime(["2018-12-29", "2019-03-30", "2019-06-29"])
    assert told in warning({"symbol": "KO", "date": fiscal, "filed": fiscal}, known="filed")
    assert told in warning({"symbol": "KO", "period_end": QUARTERS}, known="period_end")
    assert not warning({"symbol": "KO", "date": QUARTERS, "filed": QUARTERS + pd.Timedelta(days=30)}, known="filed")
    assert not warning({"date": DAYS, "filed": DAYS}, known="filed")


@pytest.mark.parametrize(
    ("step", "days", "interval", "enough"),
    [("MS", DAYS, "day", 23), ("QS", DAYS, "day", 66), ("MS", MONTH_ENDS, "month", 2), ("QS", MONTH_ENDS, "month", 4)],
)
def test_rows_dated_by_a_first_day_get_a_warning_exactly_while_they_reach_their_own_period(
    step, days, interval, enough
):
    rows = {"date": pd.date_range("2019-01-01", "2019-12-31", freq=step)}
    days = days.union(days - pd.Timedelta(weeks=52))  # Earlier bars, so that every lag is counted in real bars.
    for lag in (0, 1, enough - 1, enough):
        own_period = rows["date"].searchsorted(days, "right")
        reaches = (market(rows, days, interval, lag=lag).column("x") == own_period).any()
        assert reaches == (lag < enough) == (f"Give a `lag` of {enough} plus" in warning(rows, days, interval, lag=lag))
    assert not warning(rows, days, interval, known="date")


def test_quarterly_figures_that_count_at_once():
    assert "companies report weeks later" in warning({"symbol": "KO", "date": QUARTERS}, lag=1)
    assert not warning({"symbol": "KO", "date": QUARTERS}, lag=63)
    assert not warning({"symbol": "KO", "date": MONTH_ENDS}, lag=0)
    assert not warning({"date": DAYS}, lag=0)


@pytest.mark.parametrize(
    ("date", "days", "interval", "table", "first_bar"),
    [
        ("2019-03-29", DAYS, "day", {"lag": 0}, "2019-03-29"),
        ("2019-03-29", DAYS, "day", {"lag": 1}, "2019-04-01"),
        ("2019-03-01", DAYS, "day", {"lag": 1}, "2019-03-04"),
        ("2019-03-01", DAYS, "day", {"lag": 35}, "2019-04-19"),
        ("2019-03-01", MONTH_ENDS, "month", {"lag": 1}, "2019-03-29"),
        ("2019-03-01", MONTH_ENDS, "month", {"lag": 2}, "2019-04-30"),
        ("2019-03-31", MONTH_ENDS, "month", {"lag": 0}, "2019-04-30"),
        ("2019-04-25", DAYS, "day", {"known": "date"}, "2019-04-26"),
        ("2019-04-25", MONTH_ENDS, "month", {"known": "date"}, "2019-04-30"),
    ],
)
def test_the_worked_dates_of_the_manual(date, days, interval, table, first_bar):
    counts = market({"date": [date]}, days, interval, **table).column("x").notna()
    assert days[counts][0] == pd.Timestamp(first_bar)


def listed_anew(data):
    bars = mark_new_listings(data.bars, DAY)[0]
    return MarketData(bars, data.tables).column("x").set_axis(bars["date"])


def test_a_reused_ticker_inherits_no_row_but_a_halted_one_keeps_its_own():
    # The old company's last report comes out after its last bar.
    rows = {"symbol": "KO", "date": ["2016-09-30", "2016-12-31", "2019-03-31"]}
    rows["filed"] = ["2016-11-01", "2017-02-14", "2019-05-01"]
    values = listed_anew(market(rows, pd.bdate_range("2016-12-01", "2017-01-31").union(DAYS), known="filed"))
    assert values["2017-01-31"] == 1 and values["2019-01-01":"2019-05-01"].isna().all() and values["2019-05-02"] == 3
    halted = market(rows, pd.bdate_range("2018-06-01", "2018-06-29").union(DAYS), known="filed")
    assert listed_anew(halted)["2019-01-01"] == 2
    by_date = market({"date": ["2016-12-01"]}, pd.bdate_range("2016-12-01", "2017-01-31").union(DAYS), lag=0)
    assert (listed_anew(by_date) == 1).all()


CRSP = "PERMNO,date,TICKER,PRC,SHRCD\n1,2024-03-13,AB,5,10\n1,2024-03-14,CD,6,10\n2,2024-03-14,AB,9,73\n"


def test_a_saved_study_keeps_its_tickers_and_its_models_and_is_told(tmp_path):
    (file := tmp_path / "crsp.csv").write_text(CRSP)
    (tmp_path / "members.csv").write_text("ticker,permno,first,last\nAB,1,2020-01-13,")
    settings = {"files": str(file), "universe": str(tmp_path / "members.csv")}
    space, new = Workspace.open(tmp_path / "w", create=True), Study(**settings)
    assert space.with_saved_symbols(new) == new
    data = read_market(new)
    assert set(data.bars["symbol"]) == {"1", "2"} and data.universe.spells["symbol"].tolist() == ["1"]

    space.folder("crsp").mkdir(parents=True)
    (space.folder("crsp") / "study.yaml").write_text(f"format: 1\nfiles: ['{file}']\nuniverse: {settings['universe']}")
    old = space.study("crsp")
    space.save(old)
    for study in (old, space.study("crsp"), space.with_saved_symbols(new)):
        data = read_market(study)
        assert set(data.bars["symbol"]) == {"AB", "CD"} and data.universe.spells["symbol"].tolist() == ["AB"]
        assert "kept the symbols under 'TICKER'" in data.remarks.notes[0]
        assert Plan.from_study(study).choices() == Plan.from_study(new).choices()


def test_a_table_of_tickers_beside_bars_by_number_names_the_remedy(tmp_path):
    (tmp_path / "crsp.csv").write_text(CRSP)
    (tmp_path / "t.csv").write_text("ticker,x\nAB,1")
    with pytest.raises(nextbar.InputError, match="--column symbol=TICKER"):
        read_market(Study(files="crsp.csv", tables={"t": "t.csv"}).anchored(tmp_path))


def test_rows_are_picked_by_a_flag_and_by_a_tables_own_setting(tmp_path):
    (file := tmp_path / "crsp.csv").write_text(CRSP)
    (table := tmp_path / "t.csv").write_text("permno,kind,x\n1,a,1\n1,b,2")
    study = study_from(None, None, files=(str(file),), where=("SHRCD=10,11",))
    assert study.where == Study(where={"SHRCD": [10, 11]}).where == {"SHRCD": ("10", "11")}
    assert Plan.from_study(study).choices() != Plan.from_study(Study(files=str(file))).choices()
    with_table = Study(**study.model_dump() | {"tables": {"t": {"file": str(table), "where": {"kind": "b"}}}})
    assert read_market(with_table).column("x").tolist() == [2, 2]
    with pytest.raises(nextbar.InputError, match="`where` picks rows of files"):
        study_from(None, None, demo=True, where=("SHRCD=10",))


@pytest.mark.parametrize(
    ("last_day", "step", "calendar", "last_bar", "is_guessed"),
    [
        ("2023-08-30", "B", "XNYS", "2023-07-31", False),
        ("2023-08-31", "B", "XNYS", "2023-08-31", False),
        ("2024-03-28", "B", "XNYS", "2024-03-28", False),  # before Good Friday
        ("2024-03-28", "B", None, "2024-03-28", True),
        ("2023-07-28", "D", None, "2023-06-30", False),
    ],
)
def test_a_month_is_finished_only_on_its_last_session(last_day, step, calendar, last_bar, is_guessed):
    days = pd.date_range(end=last_day, periods=70, freq=step)
    bars = pd.DataFrame({"date": days, "close": np.linspace(10, 11, 70)})
    study = Study(interval="month", calendar=calendar)
    data = open_market(study, read=read_market(study, frames=Frames(bars)))
    assert data.bars["date"].max() == pd.Timestamp(last_bar)
    assert any("for a holiday" in note for note in data.remarks.notes) == is_guessed


def test_shared_traps(shared_data):
    def opened(bars, table=None, study=None, **timing):
        tables = {"t": {"file": table, **timing}} if table else {}
        return open_market(Study(files=bars, tables=tables, **study or {}).anchored(shared_data / "traps"))

    reused = opened("reused_ticker_bars.csv", "reused_ticker_eps.csv", known="published")
    eps = reused.column("eps").set_axis(reused.bars["date"])
    assert eps["2018-09-28"] == -7 and np.isnan(eps["2019-11-01"]) and eps["2020-02-17"] == 3
    [told] = opened("one_symbol_bars.csv", "same_day_publication.csv", known="datekey").remarks.assumptions
    assert "every row is published on its period's last day" in told
    [told] = opened("one_symbol_bars.csv", "month_dated_first.csv", lag=1).remarks.assumptions
    assert "dated by a month's first day" in told
    monthly = opened("month_cut_short.csv", study={"interval": "month", "calendar": "XNYS"})
    assert monthly.bars["date"].max() == pd.Timestamp("2023-07-31")


def test_the_verdict_states_the_look_ahead_and_the_model_takes_rows_that_were_already_picked():
    shares = simulate_market(2, 400, seed=0).bars
    bars = pd.concat([shares.assign(series="EQ"), shares.assign(series="N5", close=1000.0)])
    rates = pd.DataFrame({"date": pd.date_range("2000-01-01", periods=20, freq="MS"), "rate": np.arange(20.0) % 7})
    settings = {"features": ["return_1", "column:rate"], "models": "logistic", "tune": False, "folds": 2}
    with pytest.warns(nextbar.DataWarning, match="dated by a month's first day"):
        result = nextbar.evaluate(bars, where={"series": "EQ"}, tables={"t": {"file": rates, "lag": 1}}, **settings)
    assert result.verdict.sentence.count("The table t may look ahead") == 1
    model = result.forecaster()
    pd.testing.assert_frame_equal(model.predict(shares), model.predict(bars))
