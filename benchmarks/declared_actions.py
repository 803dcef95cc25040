"""How often nextbar tells rightly whether prices allow for their declared dividends, on real bars.

The dividends are recovered from the steps of the adjusted close. Each symbol's last years are then offered as traded
and as adjusted, rounded to cents so that only the ex-dates' moves can tell.
"""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

from nextbar.data.actions import SMALLEST_YIELD, apply_actions


def with_dividends(bars: pd.DataFrame) -> pd.DataFrame:
    factor, before = bars["adj_close"] / bars["close"], bars.groupby("symbol")[["close", "adj_close"]].shift()
    share = 1 - before["adj_close"] / before["close"] / factor
    share = share.where(share > 1e-4, 0)
    is_payer = share.groupby(bars["symbol"]).transform("max") > SMALLEST_YIELD
    return bars.assign(dividend=share * before["close"], factor=factor)[is_payer].drop(columns="adj_close")


def outcomes(bars: pd.DataFrame, is_adjusted: bool) -> Counter[str]:
    """Right, refused or wrong, for each symbol of these bars."""
    actions = apply_actions(bars)
    was_applied = (actions.columns["adj_close"] != bars["close"]).groupby(bars["symbol"]).any()
    is_refused = pd.Series(actions.doubtful, bars.index).groupby(bars["symbol"]).any()
    return Counter(np.select([is_refused, was_applied == is_adjusted], ["refused", "wrong"], "right").tolist())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bars", type=Path, help="a Parquet file of daily bars with open, close and adj_close")
    real = pd.read_parquet(parser.parse_args().bars, columns=["date", "symbol", "open", "close", "adj_close"])
    real = real.sort_values(["symbol", "date"]).astype({"symbol": "str"})
    for years in (2, 10):
        recent = with_dividends(real[real["date"] > real["date"].max() - pd.DateOffset(years=years)])
        symbols = pd.factorize(recent["symbol"])[0]
        for prices in (["open", "close"], ["close"]):
            for size in (1, 10):
                counts: Counter[str] = Counter()
                for is_adjusted in (False, True):
                    quoted = recent[prices].mul(recent["factor"] if is_adjusted else 1, axis=0).round(2)
                    bars = recent[["date", "symbol", "dividend"]].join(quoted)
                    for _, group in bars.groupby(symbols // size):
                        counts += outcomes(group, is_adjusted)
                shares = ", ".join(f"{counts[name]} {name}" for name in ("right", "refused", "wrong"))
                print(f"{years} years, {' and '.join(prices)}, {size} at a time: {shares}", flush=True)


if __name__ == "__main__":
    main()
