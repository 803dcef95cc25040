import numpy as np
import pandas as pd
import pytest

from nextbar import InputError
from nextbar.models.folds import walk_forward
from nextbar.models.training import inner_split
from nextbar.study.settings import Study

DAYS = pd.date_range("2024-01-01", periods=200)
KEYS = pd.DataFrame({"date": DAYS.repeat(2), "label": [0.0, 1.0] * 200})
KEYS["label_end"] = KEYS["date"].shift(-6)  # three days on


def spans(fold):
    train, test = KEYS["date"].iloc[fold.training_rows(KEYS)], KEYS["date"].iloc[fold.test]
    return [f"{day:%m-%d}" for part in (train, test) if len(part) for day in (part.min(), part.max())]


def test_folds_expand_and_are_purged():
    assert [spans(fold) for fold in walk_forward(KEYS, Study(folds=2))] == [
        ["01-01", "02-11", "02-15", "02-29"],
        ["01-01", "02-26", "03-01", "05-09"],
        ["01-01", "05-06", "05-10", "07-18"],
        ["01-01", "07-15"],
    ]


def test_a_window_rolls():
    assert spans(walk_forward(KEYS, Study(folds=2, window=60)).tested[1]) == ["03-11", "05-06", "05-10", "07-18"]


def test_the_search_is_purged_too():
    fit, validate = inner_split(KEYS["date"].to_numpy(), KEYS["label_end"].to_numpy())
    assert (KEYS["date"][fit].max(), KEYS["date"][validate].min()) == (DAYS[146], DAYS[150])


def test_a_fold_with_one_class_is_named():
    keys = KEYS.assign(label=np.where(KEYS["date"] >= "2024-05-10", 1, KEYS["label"]))
    with pytest.raises(InputError, match="Fold 2 has only one class in its test window, 2024-05-10 to 2024-07-18"):
        walk_forward(keys, Study(folds=2))
