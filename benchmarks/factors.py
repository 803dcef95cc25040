"""The CPU time of factor analysis, for five models on 341 symbols × 4,200 dates: python -m benchmarks.factors"""

import time

import numpy as np
import pandas as pd

from nextbar.study.timeline import DAY
from nextbar.verdicts.factors import analyse_factors

SYMBOLS, DATES, MODELS, HORIZON = 341, 4_200, 5, 5


def main() -> None:
    random, count = np.random.default_rng(0), SYMBOLS * DATES
    rows = pd.DataFrame(
        {
            "date": pd.bdate_range("2007", periods=DATES).repeat(SYMBOLS),
            "forward_return": random.normal(size=count),
            "category": np.tile(np.arange(SYMBOLS) % 11, DATES),
            "liquidity": random.random(count),
        }
    )
    scores = {f"model {number}": random.normal(size=count) for number in range(MODELS)}
    later = random.normal(size=count)
    started = time.process_time()
    analyse_factors(rows, scores, lambda first, last: later, DAY.block_length, HORIZON)
    print(f"{count:,} rows, {MODELS} models: {time.process_time() - started:.1f} CPU-seconds")


if __name__ == "__main__":
    main()
