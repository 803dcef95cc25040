"""From a study's sources to market data that features may use.

1. `sources` reads bars, side tables and members, from `files` or `yahoo`, into a `MarketData` (in `market`).
2. `opening.open_market` cuts it at a date, runs the `checks`, and resamples it to weeks or months.
3. `prices` adjusts the bars and says at which price an order fills. `tables` and `universe` join the other inputs to
   the bars as they were known at each close.
4. `stored` keeps it all as `snapshots`, named by their content, so that a run can be repeated.

`sessions` knows when an exchange is open, `simulated` makes markets whose truth is known, and `spill` keeps large
arrays on disk.
"""
