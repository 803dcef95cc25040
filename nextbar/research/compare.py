"""`nextbar compare`: how two runs differ, and whether one is the better on the dates that they share."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from nextbar.research.upgrade import stored_evidence
from nextbar.tracking.store import Tracker
from nextbar.tracking.tries import ResearchRecord, RunEntry
from nextbar.verdicts.bootstrap import LEVEL
from nextbar.verdicts.comparison import PairedTest, paired_test

_NOT_ABOUT_RESULTS = {"format", "name", "daily_at", "timezone", "retrain_after"}


@dataclass(frozen=True)
class Pairing:
    first: RunEntry
    second: RunEntry
    test: PairedTest | None  # of the first run's selected model, less the second's

    @property
    def changed(self) -> dict[str, list[Any]]:
        """By setting: its value in the first run and in the second."""
        ours, theirs = self.first.settings, self.second.settings
        names = [name for name in ours | theirs if name not in _NOT_ABOUT_RESULTS]
        return {name: [ours.get(name), theirs.get(name)] for name in names if ours.get(name) != theirs.get(name)}

    @property
    def sentence(self) -> str:
        if not self.test:
            return (
                "These runs cannot be paired: they share too few dates, or differ in their question or their bars' "
                "length. Compare runs on the same data and kind of label."
            )
        ranked = (self.first, self.second) if self.test.difference > 0 else (self.second, self.first)
        better, worse = (f"{run.name} ({run.run_id[:8]}, {run.selected})" for run in ranked)
        figures = f"on {self.test.dates:,} shared dates (a correlation {abs(self.test.difference):.4f} higher, "
        figures += f"p = {self.test.p_value:.2g})"
        if self.test.p_value < LEVEL:
            sentence = f"A real difference: {better} beat {worse} {figures}."
        else:
            sentence = f"No difference shown: {better} cannot be told apart from {worse} {figures}."
        if self.first.symbols != self.second.symbols or self.changed.keys() & {"label", "horizon"}:
            sentence += " They predict different things, so the better forecast need not be the more useful."
        return sentence

    def as_json(self) -> dict[str, Any]:
        shown = {"run_id", "name", "selected", "auc", "p_value"}
        return {
            "runs": [run.model_dump(mode="json", include=shown) for run in (self.first, self.second)],
            "changed": self.changed,
            "difference": self.test and self.test.difference,
            "p_value": self.test and self.test.p_value,
            "dates": self.test.dates if self.test else 0,
            "sentence": self.sentence,
        }


def pair(record: ResearchRecord, first: str, second: str) -> Pairing:
    """Each is a run's id, its start, or a study's name."""
    runs = record.find(first), record.find(second)
    makers = {run.made_by for run in runs}

    def evidence(run: RunEntry) -> pd.DataFrame:
        # The first release kept labels but no returns, so beside one of its runs the other goes by labels too.
        if run.made_by == "run" and "first release" in makers:
            return stored_evidence(Tracker(record.workspace, run.name), run.run_id)[0][run.selected]
        return record.evidence(run)[run.selected]

    if makers == {"first release", "evaluate"}:
        return Pairing(*runs, None)
    return Pairing(*runs, paired_test(evidence(runs[0]), evidence(runs[1]), seed=0))
