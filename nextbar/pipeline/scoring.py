"""The outcomes of earlier forecasts."""

import pandas as pd

from nextbar.data.market import MarketData
from nextbar.features.labels import choose_label
from nextbar.study.settings import Study
from nextbar.tracking.ledger import Ledger

LINE_SETTINGS = {"label", "horizon", "dead_band"}


def score_forecasts(ledger: Ledger, study: Study, entries: pd.DataFrame, data: MarketData) -> pd.DataFrame:
    """The outcomes that have become known, each from both ends of today's one price basis."""
    waiting = entries[entries["outcome"].isna()]
    outcomes = [waiting[["line", "date", "symbol", "outcome"]][:0]]
    earlier = {line: Study(**settings, interval=study.interval) for line, settings in ledger.lines().items()}
    # A line of another interval waits until the study has bars of that length again.
    for line, settings in (
        {line: one for line, one in earlier.items() if one.line == line} | {study.line: study}
    ).items():
        if len(rows := waiting[waiting["line"] == line]):
            known = (
                data.prices[["date", "symbol"]].join(choose_label(settings).compute(data)).dropna(subset="label_end")
            )
            known["outcome"] = known["label"].map({1.0: "up", 0.0: "down"}).fillna("flat")
            outcomes.append(rows[["line", "date", "symbol"]].merge(known[["date", "symbol", "outcome"]]))
    return pd.concat(outcomes, ignore_index=True)
