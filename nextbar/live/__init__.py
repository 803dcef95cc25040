"""Uses a study's registered models on new bars: `nextbar daily`, `orders` and `status`. Internal.

1. `today` reads the bars up to the last finished session, or says why there is nothing to forecast.
   Within the day it reads up to the last finished bar, and `timetable` says which bar that should be.
2. `daily` forecasts, and adds the forecasts to the study's ledger. `scoring` finds the outcomes of earlier ones, and
   `feeds` looks for restated prices and for columns that have stopped updating.
3. `orders` lists the trades that bring an account to the strategy's positions. `forecasts` makes the forecasts that
   they follow, from the bars as they stand, and `doubts` names the symbols that must get no order.
   `paper` runs the backtest's account, for orders and on the ledger's record.
4. `status` reports the models and the accuracy of their live forecasts.
5. `overview` puts all that on the study's page, and `health` says which studies need attention.
"""
