"""The phrase for what a model predicts, shared by the report, Prefect, MLflow and the terminal."""

from typing import TYPE_CHECKING

from nextbar.study.timeline import IntervalName

if TYPE_CHECKING:
    from nextbar.features.labels import Label

_BARS = {"day": "trading day", "week": "week", "month": "month"}
# The event of each label in 0.1.0, which did not store it.
FIRST_EVENTS = {"direction": "rises", "beats_median": "beats the median symbol"}


def outcome(event: str, horizon: int, interval: IntervalName) -> str:
    """For example `a symbol rises over the next 5 trading days`, where `event` is `rises`."""
    span = _BARS[interval] if horizon == 1 else f"{horizon} {_BARS[interval]}s"
    return f"a symbol {event} over the next {span}"


def label_outcome(label: "Label") -> str:
    return outcome(label.event, label.study.horizon, label.study.interval)
