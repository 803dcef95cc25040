"""How much memory and disk a run will take. The factors are fitted to the runs in docs/performance.md."""

from dataclasses import dataclass
from typing import Self

from nextbar.errors import counted
from nextbar.models.model import MOST_ROWS
from nextbar.output import capacity, progress, spill
from nextbar.pipeline.plan import Plan

_LIBRARIES = 0.7 * capacity.GB
_FLOAT32 = 4
_WORKING_BYTES_A_BAR = 130
_STORED_BYTES_A_BAR = 150
_BYTES_A_SCORE = 16
# Two folds are held at once, and each model that is being fitted has its own copy.
_COPIES_OF_A_FOLD = 4


@dataclass(frozen=True)
class Footprint:
    memory: float
    disk: float

    @classmethod
    def of(cls, bars: int, plan: Plan) -> Self:
        row = _FLOAT32 * len(plan.features.features)
        trained_on = min(bars, max(MOST_ROWS, *plan.study.most_rows.values(), 0))
        scores = _BYTES_A_SCORE * len(plan.models)
        memory = _LIBRARIES + bars * (_WORKING_BYTES_A_BAR + scores) + trained_on * row * _COPIES_OF_A_FOLD
        stored = bars * (_STORED_BYTES_A_BAR + row + scores)
        return cls(memory, stored) if bars >= spill.MANY_ROWS else cls(memory + bars * row, 0)


def require_room(bars: int, plan: Plan) -> None:
    needs = Footprint.of(bars, plan)
    features, models = counted(len(plan.features.features), "feature"), counted(len(plan.models), "model")
    work = f"A run on {bars:,} bars with {features} and {models}"
    lower = ", or lower `most_rows`" if max(plan.study.most_rows.values(), default=0) > MOST_ROWS else ""
    remedy = f"Use a later `start`, or fewer symbols, features or models{lower}."
    capacity.require_memory(needs.memory, work, remedy)
    if needs.disk:
        capacity.require_disk(needs.disk, spill.spill_folder(), work, remedy)
        memory, disk = needs.memory / capacity.GB, needs.disk / capacity.GB
        progress.say(f"Expect to use about {memory:.0f} GB of memory and {disk:.0f} GB of disk")
