# The study that nextbar 0.2.0 saves for `--file prices.csv --preset selection`.
format: 1
name: null
preset: selection
symbols: []
files:
- prices.csv
demo: false
start: null
end: null
columns: {}
date_format: null
decimal: null
encoding: null
calendar: null
on_error: drop
interval: day
fill: auto
tables: {}
universe: null
expectations: []
holdout: null
features:
- selection
regimes: false
lag_context: null
label: beats_median
horizon: 5
dead_band: 0.0
extremes: 0.3
barrier: 1.0
large_move: null
weights:
- size
models:
- logistic
- gradient_boosting
- ensemble
params:
  logistic:
    C: 5.0e-05
search: {}
most_rows: {}
tune: false
folds: 5
window: null
seed: 0
trading:
  strategy: rank
  smoothing: 10
  neutral: beta
daily_at: '18:00:00'
timezone: America/New_York
retrain_after: 21
