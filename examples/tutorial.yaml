# The study of docs/tutorial.md: stock selection with a side table and a universe.
name: stocks
preset: selection
start: 2005-01-01
symbols: [AAPL, AMGN, AMZN, AXP, BA, CAT, CSCO, CVX, DIS, GS, HD, HON, IBM, INTC, JNJ,
          JPM, KO, MCD, MMM, MRK, MSFT, NKE, NVDA, PFE, PG, TRV, UNH, VZ, WMT, XOM]

tables:
  vix: {symbol: ^VIX, lag: 1}          # or {file: vix.csv, lag: 1}
universe: {top: 25}                    # by value traded. Or members.csv: symbol, first date, last date
features: [selection, "column:vix"]
