"""The selection preset's trading on index members: python -m benchmarks.trading BARS MEMBERS PREDICTIONS

PREDICTIONS is the predictions.parquet of `nextbar run --preset selection --file BARS`.
"""

import argparse

import pandas as pd

from nextbar.backtest.market import Market, lay_signals
from nextbar.backtest.order_plan import plan_orders
from nextbar.backtest.performance import measure
from nextbar.data.opening import open_market
from nextbar.study.settings import Study
from nextbar.study.trading import BacktestSettings

PLAIN = {"neutral": None}
TRIES = [PLAIN | {"smoothing": bars, "rebalance": pace} for bars in (5, 10, 20) for pace in ("daily", "weekly")]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("bars", "members", "predictions"):
        parser.add_argument(name)
    parser.add_argument("--model", default="conditional_ridge")
    options = parser.parse_args()
    study = Study(preset="selection", files=options.bars, universe=options.members)
    data = open_market(study)
    predictions = pd.read_parquet(options.predictions, filters=[("model", "==", options.model)])
    symbols = sorted(predictions["symbol"].unique())

    print("| Symbols | Trading | Sharpe | CAGR | Turnover | Beta |\n|---|---|---|---|---|---|")
    for title, chosen, changes in (
        ("Half chosen on", symbols[::2], [*TRIES, {}]),
        ("Other half", symbols[1::2], [PLAIN, {}]),
        ("All", symbols, [PLAIN, {}]),
    ):
        market = Market(data, chosen)
        signals = lay_signals(market, predictions[predictions["symbol"].isin(chosen)])
        for change in changes:
            plan = plan_orders(market, signals, BacktestSettings(**study.trading | change, borrow_bps=0), study.horizon)
            found = measure(plan.run(), plan.periods_per_year, plan.run_buy_and_hold())
            figures = f"{found.sharpe:.3f} | {found.cagr:.1%} | {found.turnover:.0f} | {found.beta:.2f}"
            print(f"| {title} | {change or 'the preset'} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
