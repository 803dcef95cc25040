"""Features and labels, row for row."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from nextbar.data.loaded import Exclusion
from nextbar.data.prices import adjust
from nextbar.errors import InputError
from nextbar.features.labels import compute_labels
from nextbar.features.matrix import WARM_UP, Recipe, choose_recipe, compute_features
from nextbar.study.settings import Study


@dataclass(frozen=True)
class Dataset:
    keys: pd.DataFrame  # date, symbol, label, label_end; in order of date and then symbol
    features: np.ndarray
    names: tuple[str, ...]
    recipe: Recipe
    close_fill_share: float
    excluded: tuple[Exclusion, ...]
    notes: tuple[str, ...]

    @cached_property
    def fingerprint(self) -> str:
        """Changes with any value that a model could see, whatever code or bar produced it."""
        hashed = hashlib.sha256(repr(self.names).encode())
        hashed.update(self.features.data)
        for column in ("date", "label", "label_end"):
            hashed.update(self.keys[column].to_numpy().tobytes())
        return hashed.hexdigest()

    @property
    def row_losses(self) -> dict[str, int]:
        """Rows that get a prediction but are left out of fitting and scoring, by reason."""
        unknown = int(self.keys["label_end"].isna().sum())
        return {
            "outcome not yet known": unknown,
            "price unchanged or inside the dead band": int(self.keys["label"].isna().sum()) - unknown,
        }


def build_dataset(bars: pd.DataFrame, study: Study, timezones: Mapping[str, str] | None = None) -> Dataset:
    if study.label == "beats_median" and bars["symbol"].nunique() < 2:
        raise InputError("The label beats_median compares symbols, and there is one. Add symbols, or use direction.")
    recipe, notes = choose_recipe(bars, study, timezones or {})
    prices = adjust(bars)
    matrix = compute_features(prices, recipe)
    keys = compute_labels(prices, study).assign(date=prices["date"], symbol=prices["symbol"].astype("category"))
    keys = keys[["date", "symbol", "label", "label_end"]].take(matrix.rows).reset_index(drop=True)
    too_short = keys["symbol"].cat.categories.difference(list(keys["symbol"].unique()))
    excluded = tuple(Exclusion(symbol, f"Features need more than {WARM_UP} bars in a row.") for symbol in too_short)
    at_close = float(1 - prices["fill_at_open"].to_numpy()[matrix.rows].mean()) if len(keys) else 0.0
    return Dataset(keys, matrix.values, matrix.names, recipe, at_close, excluded, tuple(notes))
