import pandas as pd
import pytest

from nextbar.data.simulated import simulate_market
from nextbar.verdicts.factors import LIQUIDITY
from tests.stages import ready_of, result_of

NO_SKILL = "The most traded third of the symbols shows no skill"


def market(with_edge):
    """Three groups of eight symbols, each trading a hundred times the value of the last. Some have a reversal."""
    groups = []
    for number in range(3):
        bars = simulate_market(8, 900, edge="linear", strength=0.3 * (number in with_edge), seed=number, fair=True).bars
        groups.append(bars.assign(symbol=f"G{number}" + bars["symbol"], volume=bars["volume"] * 100**number))
    return pd.concat(groups, ignore_index=True)


def judged(bars, label):
    settings = {"label": label, "features": ["return_1"], "models": ["logistic"], "tune": False, "folds": 2}
    return result_of(ready_of(bars, **settings)).comparison


@pytest.mark.parametrize("label", ["direction", "beats_median"])
def test_an_edge_in_thin_symbols_alone_is_named_in_the_verdict(label):
    comparison = judged(market({0}), label)
    table = comparison.liquidity.table
    assert table["liquidity"].tolist() == list(LIQUIDITY) and table["value_traded"].is_monotonic_increasing
    assert table["p_value"][0] < 0.01 and table["low"][0] > table["high"][2]
    assert comparison.verdict.skill
    assert NO_SKILL in comparison.verdict.sentence and "lies in less liquid symbols" in comparison.verdict.sentence


@pytest.mark.parametrize("label", ["direction", "beats_median"])
def test_an_edge_in_liquid_symbols_alone_needs_no_caution(label):
    comparison = judged(market({2}), label)
    table = comparison.liquidity.table
    assert table["p_value"][2] < 0.01 and table["low"][2] > table["high"][0]
    assert comparison.verdict.skill and NO_SKILL not in comparison.verdict.sentence


@pytest.mark.parametrize(
    ("symbols", "dropped", "label"), [(9, ["volume"], "direction"), (2, [], "direction"), (3, [], "beats_median")]
)
def test_there_are_no_thirds_without_volume_or_enough_symbols(symbols, dropped, label):
    comparison = judged(simulate_market(symbols, 600, edge="linear", strength=0.4).bars.drop(columns=dropped), label)
    assert comparison.verdict.skill and comparison.liquidity.table.empty
    assert NO_SKILL not in comparison.verdict.sentence
