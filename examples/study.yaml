# nextbar run --study examples/study.yaml
name: example
demo: true                       # or `symbols: [AAPL, MSFT]`, or `files: prices/*.csv`
calendar: XNYS
start: 2005-01-01

features: [all, signals.py:days_since_high]
regimes: true
horizon: 5
dead_band: 0.001

models: [logistic, decision_tree, sklearn.ensemble:ExtraTreesClassifier]
params:
  decision_tree: {criterion: entropy}
  sklearn.ensemble:ExtraTreesClassifier: {n_estimators: 50, min_samples_leaf: 50}
search:
  logistic: {C: [0.0001, 0.01]}
