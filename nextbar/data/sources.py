"""A study's bars, from whichever source it names."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd

from nextbar.data.demo import load_demo
from nextbar.data.files import load_files
from nextbar.data.loaded import Exclusion, Loaded
from nextbar.errors import InputError
from nextbar.output import progress
from nextbar.study.settings import Study


def load_source(study: Study, cache: Path) -> Loaded:
    if study.symbols:
        from nextbar.data.yahoo import load_yahoo

        counter = partial(progress.count, "Downloaded")
        loaded = load_yahoo(study.symbols, start=study.start, end=study.end, cache=cache / "yahoo", progress=counter)
    elif study.files:
        loaded = load_files(
            study.files, columns=study.columns or None, date_format=study.date_format, decimal=study.decimal
        )
    else:
        loaded = load_demo()
    return within(loaded, study)


def within(loaded: Loaded, study: Study) -> Loaded:
    """The bars from `start` to `end`, both included."""
    if not (study.start or study.end):
        return loaded
    dates = loaded.bars["date"]
    span = f"between {study.start or 'the start'} and {study.end or 'the end'}"
    inside = dates.between(pd.Timestamp(study.start or dates.min()), pd.Timestamp(study.end or dates.max()))
    if not inside.any():
        raise InputError(
            f"No bars lie {span}: they run from {dates.min():%Y-%m-%d} to {dates.max():%Y-%m-%d}. "
            "Choose dates in that range."
        )
    bars = loaded.bars[inside].reset_index(drop=True)
    outside = sorted(set(loaded.bars["symbol"].unique()) - set(bars["symbol"].unique()))
    excluded = tuple(Exclusion(symbol, f"It has no bars {span}.") for symbol in outside)
    return replace(loaded, bars=bars, excluded=loaded.excluded + excluded)
