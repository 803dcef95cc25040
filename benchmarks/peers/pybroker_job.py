"""The reference job in PyBroker: BARS.parquet plain|equal. Prints the seconds that each model took, as JSON.

Sixteen features, the direction from the next open, five walk-forward windows, and long while a pooled model says up.
"""

import json
import sys
import time
from functools import partial

import numpy as np
import pandas as pd
import pybroker
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

FOREST = partial(RandomForestClassifier, 100, max_depth=6, n_jobs=2)
SVM_ROWS = 200_000
# name: (estimator, the most rows that it is given)
ESTIMATORS = {
    "plain": {
        "naive_bayes": (GaussianNB(), None),
        "logistic": (LogisticRegression(), None),
        "linear_svm": (LinearSVC(), None),
        "random_forest": (FOREST(min_samples_leaf=100), None),
    },
    "equal": {
        "naive_bayes": (GaussianNB(), None),
        "logistic": (LogisticRegression(C=0.001), None),
        "linear_svm": (LinearSVC(C=0.0001, dual=False, tol=0.01), SVM_ROWS),
        "random_forest": (FOREST(min_samples_leaf=30, max_samples=10_000), None),
    },
}


def describe(symbol):
    price = np.log(symbol[["open", "high", "low", "close"]])
    returns = price["close"].diff()
    moves = {f"return_{span}": price["close"].diff(span) / span**0.5 for span in (1, 2, 5, 10, 21, 63, 126, 252)}
    moves["gap"] = price["open"] - price["close"].shift()
    moves["trend"] = price["close"] - price["close"].rolling(50).mean()
    moves["range"] = price["high"] - price["low"]
    table = pd.DataFrame(moves).div(returns.rolling(21).std(), axis=0)
    for span in (5, 21, 63):
        table[f"volatility_{span}"] = np.log(returns.rolling(span).std() + 1e-5)
    table["turnover"] = np.log1p(symbol["volume"]) - np.log1p(symbol["volume"].rolling(21).mean())
    table["close_in_range"] = (price["close"] - price["low"]) / (moves["range"] + 1e-9)
    return table.where(np.isfinite(table))


def walk_forward(name, estimator, most_rows, bars, columns):
    symbols = sorted(set(bars["symbol"]))

    def fit(_, training, __):
        by_symbol = training.groupby("symbol")["open"]
        rows = training.assign(move=by_symbol.shift(-2) - by_symbol.shift(-1)).dropna(subset="move")
        rows = rows.sample(most_rows, random_state=0) if most_rows and len(rows) > most_rows else rows
        return make_pipeline(StandardScaler(), clone(estimator)).fit(rows[columns], 1 * (rows["move"] > 0)), columns

    def act(context):
        try:
            wanted = context.preds(name)[-1] == 1
        except ValueError:  # PyBroker has no model for a symbol that was listed after the training window.
            return
        held = context.long_pos() is not None
        if wanted and not held:
            context.buy_shares = context.calc_target_shares(1 / len(symbols))
            context.buy_fill_price = pybroker.PriceType.OPEN
        if held and not wanted:
            context.sell_all_shares()
            context.sell_fill_price = pybroker.PriceType.OPEN

    costs = pybroker.StrategyConfig(
        initial_cash=1e7,
        fee_mode=pybroker.FeeMode.ORDER_PERCENT,
        fee_amount=0.05,
        round_fill_price=False,  # Some coins cost less than a cent.
    )
    strategy = pybroker.Strategy(bars, bars["date"].min(), bars["date"].max(), costs)
    strategy.add_execution(act, symbols, models=pybroker.model(name, fit, pooled=True))
    strategy.walkforward(windows=5, lookahead=2, train_size=0.75)


def main(path, estimators):
    bars = pd.read_parquet(path).astype({"symbol": str, "date": "datetime64[ns]"})
    factor = bars["adj_close"] / bars["close"]
    bars = bars.assign(**{column: bars[column] * factor for column in ("open", "high", "low", "close")})
    features = pd.concat([describe(symbol) for _, symbol in bars.groupby("symbol")]).dropna()
    bars = bars.join(features, how="inner")
    pybroker.register_columns(list(features))
    pybroker.disable_logging()
    pybroker.disable_progress_bar()
    seconds = {}
    for name, (estimator, most_rows) in ESTIMATORS[estimators].items():
        started = time.perf_counter()
        walk_forward(name, estimator, most_rows, bars, list(features))
        seconds[name] = round(time.perf_counter() - started, 1)
    print(json.dumps(seconds))


if __name__ == "__main__":
    main(*sys.argv[1:])
