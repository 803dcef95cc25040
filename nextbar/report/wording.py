"""What a model predicts, in the words that the report, the two UIs and the terminal share."""

from typing import TYPE_CHECKING

from nextbar.study.timeline import IntervalName

if TYPE_CHECKING:
    from nextbar.features.labels import Label

_BARS = {"day": "trading day", "week": "week", "month": "month"}
# The labels of the first release, which stored no event.
FIRST_EVENTS = {"direction": "rises", "beats_median": "beats the median symbol"}


def outcome(event: str, horizon: int, interval: IntervalName) -> str:
    """To follow "whether" or "the probability that". `event` is a label's."""
    span = _BARS[interval] if horizon == 1 else f"{horizon} {_BARS[interval]}s"
    return f"a symbol {event} over the next {span}"


def label_outcome(label: "Label") -> str:
    return outcome(label.event, label.study.horizon, label.study.interval)
