"""Downloads bars from Yahoo Finance through yfinance, and caches them.

1. `download` checks each symbol's cached bars, and decides whether to fetch nothing, the last days or everything.
2. `client` makes the requests, retries failures and leaves out the bar of a session that is still open.
3. `history` appends new bars only if Yahoo has not adjusted the cached prices since, and writes the cache file.
4. `intraday` takes the place of 1 and 3 for bars within the day, of which Yahoo serves only the recent ones.
"""

from nextbar.data.yahoo.download import cached_instruments, load_yahoo

__all__ = ["cached_instruments", "load_yahoo"]
