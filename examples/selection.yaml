# Which of these stocks will beat the others over the next week?
#
#   nextbar run --study examples/selection.yaml                        downloads the symbols below from Yahoo
#   nextbar run --study examples/selection.yaml --file prices.parquet  uses your own bars, offline
#
# The demo's two indices are too few to choose among. These thirty are today's giants, and so survivors: they show how
# it works, and flatter any backtest. A few hundred symbols with a `universe` serve better.
name: selection
preset: selection
start: 2000-01-01
symbols: [AAPL, AMGN, AMZN, AXP, BA, CAT, CSCO, CVX, DIS, GS, HD, HON, IBM, INTC, JNJ,
          JPM, KO, MCD, MMM, MRK, MSFT, NKE, NVDA, PFE, PG, TRV, UNH, VZ, WMT, XOM]

# With your own files beside this one:
# universe: members.csv                # symbol, first date, last date
# tables:
#   sectors: {file: sectors.csv}       # symbol, sector
# features: [selection, "rank:net(sector):residual_return_5", "rank:mean(sector):momentum"]
