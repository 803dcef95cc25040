"""An account that follows the orders earns what the backtest of the same forecasts does."""

import pytest

from benchmarks.following_orders import follow_orders
from benchmarks.order_desk import BARS, DATES, FIRST_DAY, SYMBOLS, Desk
from benchmarks.order_histories import one_mlflow
from nextbar.errors import InputError
from nextbar.live.paper import paper_status

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    with one_mlflow(root := tmp_path_factory.mktemp("following")):
        yield root


def test_whole_shares_in_two_currencies_track_the_backtest_over_splits_and_pauses(root):
    result = follow_orders(root, days=12)
    assert result["days paused"] == 2 and result["orders filled"] > 40
    assert result["largest gap in equity"] < 0.001


def test_a_study_that_was_trained_on_mixed_currencies_gets_orders_once_it_has_a_currency(root):
    bars = BARS.assign(currency=BARS["symbol"].eq(SYMBOLS[0]).map({True: "JPY", False: "USD"}))
    desk = Desk(root, bars, universe=None, trading={"strategy": "long_flat", "threshold": 0})
    desk.publish(day := DATES[FIRST_DAY])
    assert desk.daily(day).added == len(SYMBOLS)
    assert "leave out the exchange rates" in " ".join(paper_status(desk.workspace, desk.study)["notes"])
    with pytest.raises(InputError, match="several currencies"):
        desk.orders()

    (rates := root / "rates.csv").write_text(f"date,USDJPY\n{DATES[0]:%F},100\n{day:%F},125\n")
    desk.workspace.save(type(desk.study)(**desk.study.model_dump() | {"currency": "USD", "rates": str(rates)}))
    made = desk.orders()
    (order,) = [one for one in made["orders"] if one["symbol"] == SYMBOLS[0]]
    assert (made["currency"], order["quoted_currency"]) == ("USD", "JPY")
    assert order["price"] == pytest.approx(order["quoted_price"] / 125)
    assert desk.daily(day).added == 0 and desk.orders()["orders"] == made["orders"]
