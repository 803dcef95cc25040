"""Follows `nextbar orders` in an account of whole shares, beside the backtest: `python -m benchmarks.following_orders`.

Half the symbols are quoted in pence. The vendor gives prices as traded, with declared splits and dividends. Each
evening the real daily run and the real orders are made from those files, except during pauses. The broker fills at the
next open, splits shares, and pays dividends in cash. It shares no code with the simulator.
"""

import argparse
import json
import math
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks.order_desk import FIRST_DAY, PRICES, Desk
from benchmarks.order_histories import one_mlflow
from nextbar.backtest.account import trade
from nextbar.backtest.market import Market, lay_signals
from nextbar.backtest.order_plan import plan_orders
from nextbar.data.opening import open_market
from nextbar.data.simulated import simulate_market
from nextbar.live.orders import make_orders
from nextbar.study.trading import BacktestSettings

SYMBOLS, CAPITAL, COST_BPS = 6, 1e6, 5
TRADING = {"strategy": "long_short", "band": 0, "cost_bps": COST_BPS, "borrow_bps": 0}
SPLITS = {0.1: 4, 0.35: 0.2, 0.55: 10, 0.8: 1.5}  # by the share of the days that has passed; one a symbol, in turn
PAUSES = {0.3: 0.08, 0.7: 0.02}  # likewise, with the share of the days that each lasts


def market(days: int, seed: int) -> tuple[pd.DataFrame, pd.Series]:
    """Bars as traded, and the dollars that a pound costs at each close."""
    bars = simulate_market(SYMBOLS, FIRST_DAY + days + 1, edge="linear", strength=0.1, seed=seed).bars
    number, day = bars["symbol"].factorize()[0], bars.groupby("symbol").cumcount()
    split = pd.Series(1.0, bars.index)
    for own, (when, ratio) in enumerate(SPLITS.items()):
        split[(number == own) & (day == FIRST_DAY + 1 + int(when * days))] = ratio
    paid = 0.01 * ((day + 11 * number) % 63 == 20)
    shares, reinvested = (steps.groupby(number).cumprod() for steps in (split, 1 + paid))
    in_pence = number % 2 == 1
    bars[PRICES] = bars[PRICES].mul(np.where(in_pence, 80, 1) / shares / reinvested, axis=0).round(2)
    actions = {"split": split.where(split != 1, 0), "dividend": (paid * bars["open"]).round(2)}
    dates = bars["date"].unique()
    pound = pd.Series(1.25 * np.exp(np.random.default_rng(seed).normal(0, 0.006, len(dates)).cumsum()), dates)
    return bars.assign(**actions, volume=bars["volume"] * shares, currency=np.where(in_pence, "GBp", "USD")), pound


@dataclass
class Broker:
    """Dollars and whole shares."""

    cash: float = CAPITAL
    shares: dict[str, int] = field(default_factory=dict)

    def open(self, bars: pd.DataFrame, pound: float, orders: list[dict]) -> None:
        """Apply the day's splits and dividends, and fill last night's orders at the open."""
        wanted = {one["symbol"]: one["shares"] * (1 if one["side"] == "buy" else -1) for one in orders}
        for bar in bars.itertuples():
            dollars, ratio = pound / 100 if bar.currency == "GBp" else 1, bar.split or 1
            split = self.shares.get(bar.symbol, 0) * ratio
            # An order that waits over a split is restated, and a fraction of a share is paid in cash.
            held, bought = math.trunc(split), math.trunc(wanted.get(bar.symbol, 0) * ratio)
            paid = (bought + abs(bought) * COST_BPS / 1e4 - (split - held)) * bar.open
            self.cash += (split * bar.dividend - paid) * dollars
            self.shares[bar.symbol] = held + bought

    def worth(self, bars: pd.DataFrame, pound: float) -> float:
        return self.cash + sum(
            self.shares.get(bar.symbol, 0) * bar.close * (pound / 100 if bar.currency == "GBp" else 1)
            for bar in bars.itertuples()
        )


def follow_orders(root: Path, days: int, seed: int = 0, retrain_after: int = 63) -> dict[str, float]:
    """The broker's equity against the backtest of the ledger's forecasts, which also places no order in a pause."""
    bars, pound = market(days, seed)
    dates, rates = pound.index[FIRST_DAY:], root / f"rates-{days}-{seed}.csv"
    paused = {day for when, length in PAUSES.items() for day in dates[int(when * days) :][: math.ceil(length * days)]}
    settings = {"tables": {}, "universe": None, "features": ("return_1", "return_5"), "horizon": 1}
    desk = Desk(root, bars, currency="USD", rates=str(rates), trading=TRADING, retrain_after=retrain_after, **settings)
    broker, held, orders, equity, filled = Broker(), desk.files / "held.csv", [], {}, 0
    for day in dates:
        today = bars[bars["date"] == day]
        broker.open(today, pound[pound.index < day].iloc[-1], orders)
        equity[day], filled, orders = broker.worth(today, pound[day]), filled + len(orders), []
        if day in paused:
            continue
        desk.publish(day)
        pound[:day].rename("GBPUSD").rename_axis("date").to_csv(rates)
        desk.daily(day)
        pd.Series(broker.shares, name="shares").rename_axis("symbol").to_csv(held)
        orders = make_orders(desk.workspace, desk.study, equity[day], str(held))["orders"]

    followed = pd.Series(equity) / CAPITAL
    backtest, unpaused = (_backtest(desk, skipped).reindex(dates) for skipped in (paused, set()))
    gaps = followed.pct_change() - backtest.pct_change()
    return {
        "days": days,
        "days paused": len(paused),
        "orders filled": filled,
        "models": len(desk.registry.versions()),
        "return of the account": followed.iloc[-1] - 1,
        "return of the backtest": backtest.iloc[-1] - 1,
        "return of the backtest without pauses": unpaused.iloc[-1] - 1,
        "largest gap in equity": (followed / backtest - 1).abs().max(skipna=False),
        "tracking error a year": gaps.std() * math.sqrt(252),
    }


def _backtest(desk: Desk, paused: set[pd.Timestamp]) -> pd.Series:
    rates = {one.number: desk.registry.card(one).up_rate for one in desk.registry.versions()}
    forecasts = desk.ledger.entries().assign(up_rate=lambda rows: rows["model_version"].map(rates))
    prices = Market(open_market(desk.study), set(forecasts["symbol"]))
    plan = plan_orders(prices, lay_signals(prices, forecasts), BacktestSettings(**TRADING), desk.study.horizon)
    # An order of a paused evening would have filled on the next date.
    plan.orders.targets[np.roll(plan.grid.dates.isin(paused), 1)] = np.nan
    return pd.Series(trade(plan.grid, plan.orders, plan.costs).equity, plan.grid.dates)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, default=252)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with TemporaryDirectory() as folder, one_mlflow(Path(folder)):
        print(json.dumps(follow_orders(Path(folder), options.days, options.seed), indent=1))


if __name__ == "__main__":
    main()
