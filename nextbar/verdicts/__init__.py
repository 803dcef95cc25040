"""Internal: the statistical tests that tell skill and profit from luck. docs/verdict.md gives their error rates.

1. `outcomes` turns each out-of-sample row's return or label into a number that averages zero.
2. `evidence` multiplies a model's scores by those outcomes and averages by date, giving one series per statistic.
3. `bootstrap` resamples blocks of dates to test whether the best series has a mean above zero.
4. `skill` words the result as a `Verdict`. `profit` puts a backtest's returns through the same bootstrap.

`comparison` holds a run's results and tests one model against another. `auc` and `factors` only describe.
Scores arrive as a mapping by model. Look up one model at a time: the caller may free memory between look-ups.
"""
