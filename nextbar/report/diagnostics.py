"""The charts that are stored with a training run, so that a later backtest's report can show any model's."""

from dataclasses import dataclass
from typing import Self

from pydantic import TypeAdapter
from pydantic_core import to_json

from nextbar.report.chart import Chart

CHARTS = "charts.json"


@dataclass(frozen=True)
class Diagnostics:
    overview: dict[str, Chart]  # of all the models together, by the chart's name
    models: dict[str, dict[str, Chart]]  # by model, then by the chart's name

    def to_json(self) -> bytes:
        return to_json(self, inf_nan_mode="strings")

    @classmethod
    def from_json(cls, content: bytes) -> Self:
        return TypeAdapter(cls).validate_json(content)
