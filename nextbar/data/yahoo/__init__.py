"""Daily bars from Yahoo Finance, through yfinance."""

from nextbar.data.yahoo.download import cached_instruments, load_yahoo

__all__ = ["cached_instruments", "load_yahoo"]
