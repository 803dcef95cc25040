"""Equity from vectorbt, for benchmarks.simulator. It runs in an environment that has vectorbt, not nextbar.

python vectorbt_equity.py BARS.parquet WEIGHTS.parquet COST_BPS EQUITY.parquet
"""

import sys

import pandas as pd
import vectorbt as vbt


def main(bars_path: str, weights_path: str, cost_bps: str, equity_path: str) -> None:
    bars = pd.read_parquet(bars_path)
    bars["open"] *= bars["adj_close"] / bars["close"]
    prices = bars.pivot(index="date", columns="symbol", values=["open", "adj_close"])
    portfolio = vbt.Portfolio.from_orders(
        close=prices["adj_close"],
        size=pd.read_parquet(weights_path).reindex_like(prices["open"]).shift(),
        size_type="targetpercent",
        price=prices["open"],
        # By default a symbol whose bars have ended is valued at its last open when orders are sized.
        val_price=prices["open"].fillna(prices["adj_close"].ffill()),
        fees=float(cost_bps) / 10_000,
        init_cash=1e6,  # With 1, the smallest orders fall under vectorbt's minimum size.
        cash_sharing=True,
        group_by=True,
        call_seq="auto",
    )
    (portfolio.value() / 1e6).to_frame("equity").to_parquet(equity_path)


if __name__ == "__main__":
    main(*sys.argv[1:])
