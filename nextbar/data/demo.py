"""Real daily bars of the S&P 500 and the Nasdaq Composite, 1999 to 2018, which the `arch` package ships."""

import pandas as pd

from nextbar.data.files import as_bars
from nextbar.data.loaded import Loaded


def load_demo() -> Loaded:
    from arch.data import nasdaq, sp500

    tables = [
        source.load().reset_index().rename(columns=lambda name: name.lower().replace(" ", "_")).assign(symbol=symbol)
        for symbol, source in (("NASDAQ", nasdaq), ("SP500", sp500))
    ]
    return as_bars(pd.concat(tables, ignore_index=True))
