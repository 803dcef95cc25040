"""Every cell goes through each Python entry and figure. It works, or is refused for the reason that the cell states."""

import pandas as pd
import pytest
from matplotlib.figure import Figure

import nextbar
from nextbar.api.evaluate import plan_and_frames
from nextbar.data.sources import read_market
from nextbar.report.figures import model_artifacts
from nextbar.train.check import check_study
from tests.contract.cells import CELLS, assert_probabilities, bars_of, covering_cells

pytestmark = pytest.mark.filterwarnings("ignore::nextbar.DataWarning")


def check(bars, settings):
    """What `nextbar check --json` prints."""
    plan, frames = plan_and_frames(bars, settings)
    return check_study(read_market(plan.study, plan.extra, frames=frames), plan).as_json()


def plot_all(result):
    """The names of the figures that a result offers, after making each."""
    with pytest.raises(nextbar.InputError, match="Choose from: ") as refusal:
        result.plot("no such figure")
    names = str(refusal.value).partition("Choose from: ")[2].removesuffix(".").split(", ")
    for name in names:
        assert isinstance(result.plot(name), Figure)
    return set(names)


def draw_all(result):
    """As `plot_all`, by the route of a run's files. It is quicker: `plot` prepares every figure on each call."""
    files = model_artifacts(result._result.comparison, result.selected, factors=result.factors)
    assert "not_explained.txt" not in files, files["not_explained.txt"]
    assert isinstance(result.plot(), Figure)
    return {name.removesuffix(".png") for name, content in files.items() if content.startswith(b"\x89PNG")}


def use_everything(result, bars, *, ranks_symbols, refusal_to_trade=None):
    assert result.selected == "logistic" and result.verdict.sentence
    assert_probabilities(result.predictions["probability"])
    assert set(result.importance["feature"]) <= set(result.features.columns)
    assert len(result.importance) and len(result.group_importance) and result.inputs
    assert "logistic" in result._repr_html_()

    assert draw_all(result) >= {"roc", "reliability", "importance", "auc_by_year", "auc_by_symbol"}
    assert (result.factors is not None) == ranks_symbols
    if ranks_symbols:
        assert result.factors.tables("logistic").keys() >= {"rank_ic", "by_year", "decay"}

    forecasts = result.forecaster().predict(bars)
    latest = forecasts[forecasts["date"] == bars["date"].max()]
    assert set(latest["symbol"]) == set(bars["symbol"])
    assert_probabilities(latest["probability"])

    if refusal_to_trade:
        with pytest.raises(nextbar.InputError, match=refusal_to_trade):
            result.backtest()
        return
    traded = result.backtest()
    assert len(traded.equity) and traded.verdict.sentence and "Sharpe" in traded._repr_html_()
    assert plot_all(traded) >= {"equity", "monthly_returns"}


def quick_or_slow(cell):
    """The quick tests take each target and each kind of bars, and the slow tests take the other pairs."""
    is_quick = cell in covering_cells() or cell.refusal_to_train
    return pytest.param(cell, id=str(cell), marks=() if is_quick else pytest.mark.slow)


@pytest.mark.parametrize("cell", [quick_or_slow(cell) for cell in CELLS])
def test_a_cell_works_through_every_entry_or_is_refused_for_its_stated_reason(cell):
    bars = bars_of(cell.kind)
    checked = check(bars, cell.settings)
    if cell.refusal_to_train:
        with pytest.raises(nextbar.InputError, match=cell.refusal_to_train) as refusal:
            nextbar.evaluate(bars, **cell.settings)
        assert checked["error"] == str(refusal.value)
        return
    assert checked["error"] is None and checked["usable_rows"] > 0
    result = nextbar.evaluate(bars, importance=True, **cell.settings)
    use_everything(result, bars, ranks_symbols=cell.ranks_symbols, refusal_to_trade=cell.refusal_to_trade)


def test_the_selection_preset_works_on_a_real_export_of_closes(shared_data):
    bars = nextbar.read_bars(shared_data / "exports" / "wide_close_only.csv")
    assert "volume" not in bars or pd.isna(bars["volume"]).all()
    result = nextbar.evaluate(bars, preset="selection", models=["logistic"], folds=1, importance=True)
    use_everything(result, bars, ranks_symbols=True)
    assert result.factors.by_liquidity.empty
    assert plot_all(result) >= draw_all(result)
