"""Daily bars from Yahoo Finance, through yfinance."""

from nextbar.data.yahoo.loading import load_yahoo

__all__ = ["load_yahoo"]
