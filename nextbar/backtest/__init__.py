"""Trades a model's out-of-sample predictions on past bars, after costs. `runner.sweep` runs these steps:

1. `grid` and `market` lay the bars and the predictions out as arrays of dates × symbols.
2. `strategies` turns each close's probabilities into target weights.
3. `order_plan` moves each target to the symbol's next tradable bar, where it fills.
4. `account` fills the orders date by date, charges costs, and records the outcome in a `Book`.
5. `performance` measures the book against a benchmark, `description` puts it in words, and `results` holds both.

`simulate` is the public entry to step 4, for a user's own weights. The rest is internal.
"""
