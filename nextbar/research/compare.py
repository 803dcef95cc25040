"""`nextbar compare`: how two runs differ, and whether one is better on the dates that they share."""

from dataclasses import dataclass
from typing import Any

from nextbar.research.record import ResearchRecord, RunEntry
from nextbar.research.upgrade import comparable_evidence
from nextbar.verdicts.bootstrap import LEVEL
from nextbar.verdicts.comparison import PairedTest, paired_test

_NOT_ABOUT_RESULTS = {"format", "name", "daily_at", "timezone", "retrain_after", "styles", "runner"}


@dataclass(frozen=True)
class Pairing:
    """Two runs, and the test of the difference between them."""

    first: RunEntry
    second: RunEntry
    test: PairedTest | None  # the first run's selected model minus the second's; None if they cannot be paired

    @property
    def changed(self) -> dict[str, list[Any]]:
        """The settings that differ, each with its value in the first run and in the second."""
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
        better, worse = (
            f"{'the experiment on ' * run.is_experiment}{run.name} ({run.run_id[:8]}, {run.selected})" for run in ranked
        )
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


def compare_runs(record: ResearchRecord, first: str, second: str) -> Pairing:
    """`first` and `second` are each a run's id, the start of one, or a study's name."""
    runs = record.find(first), record.find(second)
    if (evidence := comparable_evidence(record, runs)) is None:
        return Pairing(*runs, None)
    return Pairing(*runs, paired_test(evidence[0][runs[0].selected], evidence[1][runs[1].selected], seed=0))
