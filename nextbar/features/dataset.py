"""The dataset that models are fitted on: a row for each prediction, with its features and label."""

import hashlib
from dataclasses import dataclass
from datetime import date
from functools import cached_property

import numpy as np
import pandas as pd

from nextbar.data import spill
from nextbar.data.fill_notes import fill_remarks
from nextbar.data.loaded import Exclusion
from nextbar.data.market import MarketData
from nextbar.data.remarks import Remarks
from nextbar.features.feature_set import FeatureSet
from nextbar.features.labels import Label, Question
from nextbar.features.matrix import FeatureMatrix, Spread, in_threads
from nextbar.study.timeline import SESSION, SESSION_CLOSE, has_sessions


@dataclass(frozen=True, eq=False)
class Dataset:
    keys: pd.DataFrame  # date, symbol, the columns of `Label.compute`, and any session; by date and then symbol
    matrix: FeatureMatrix
    close_fill_share: float  # the share of rows whose order fills at a close, for want of a usable open
    question: Question

    @property
    def names(self) -> tuple[str, ...]:
        return self.matrix.names

    def take(self, rows: np.ndarray | slice) -> np.ndarray:
        """The features of these rows, as a new array."""
        return self.matrix.take(rows)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of every value that a model could see, whatever code, bar or table produced it."""
        hashed = hashlib.sha256(repr(self.names).encode())
        for values in spill.columns_of(self.matrix.values):
            hashed.update(values.data)
        for _, column in self.keys.assign(symbol=self.keys["symbol"].cat.codes).items():
            hashed.update(column.to_numpy().tobytes())
            spill.release()
        return hashed.hexdigest()

    @property
    def row_losses(self) -> dict[str, int]:
        """Rows that get a prediction but are left out of fitting and scoring, by reason."""
        unknown = int(self.keys["label_end"].isna().sum())
        tied = "at the median, between the extremes" if self.question == "selection" else "price unchanged"
        unfilled = int(self.keys[["label", "forward_return"]].isna().all(axis=1).sum()) - unknown
        return {
            "outcome not yet known": unknown,
            f"{tied} or inside the dead band": int(self.keys["label"].isna().sum()) - unknown - unfilled,
        } | ({"no order could fill": unfilled} if unfilled > 0 else {})


def build_dataset(data: MarketData, features: FeatureSet, label: Label, spread: Spread = in_threads) -> Dataset:
    """The rows that get a prediction, with their features and labels."""
    label.require_symbols(data)
    matrix, prices = features.compute(data, spread), data.prices
    keys = prices[["date"]].assign(symbol=prices["symbol"].astype("category")).join(label.compute(data))
    keys = keys.join(prices[[SESSION, SESSION_CLOSE]]) if has_sessions(prices) else keys
    at_close = float(1 - prices["fill_at_open"].to_numpy()[matrix.rows].mean()) if len(matrix.rows) else 0.0
    spill.release()
    in_order = {name: spill.spilled_series(keys.pop(name).take(matrix.rows)) for name in list(keys)}
    return Dataset(pd.DataFrame(in_order, copy=False), matrix, at_close, label.question)


def dataset_remarks(dataset: Dataset, data: MarketData, asked: FeatureSet, settled: FeatureSet) -> Remarks:
    """Tell the user which symbols got no row, how orders fill, and whether `lag_context` was guessed to be on."""
    symbols = dataset.keys["symbol"]
    members = set(data.bars["symbol"][data.members].unique())
    too_short = f"Features need more than {data.timeline.warm_up} bars in a row."
    excluded = tuple(
        Exclusion(symbol, too_short if symbol in members else "It is never in the universe.")
        for symbol in symbols.cat.categories.difference(list(symbols.unique()))
    )
    notes = []
    if asked.lag_context is None and (lag := settled.lag_context):
        since = f" from {lag} on" if isinstance(lag, date) else ""
        notes.append(
            f"The symbols seem to close at different hours, so cross-symbol features lag one bar{since}. "
            "If they close together, set `lag_context: false`."
        )
    return Remarks(tuple(notes), excluded, assumptions=tuple(notes)) + fill_remarks(data)
