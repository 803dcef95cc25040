"""What a finished training run reports."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from nextbar.output.failures import without_password
from nextbar.output.records import records
from nextbar.pipeline.compare import Result
from nextbar.pipeline.naming import describe_training
from nextbar.pipeline.promotion import Decision
from nextbar.pipeline.provenance import PREDICTIONS, REPORT, Provenance
from nextbar.tracking.registry import Version
from nextbar.tracking.store import Tracker


@dataclass(frozen=True, eq=False)
class Trained:
    result: Result
    provenance: Provenance
    folder: Path
    children: dict[str, str]  # each model's MLflow run
    registered: list[tuple[Version, Decision]]  # the selected model first

    @property
    def description(self) -> list[str]:
        return describe_training(self.result, self.result.comparison.selected)

    def registration(self) -> dict[str, Any]:
        version, decision = self.registered[0]
        promotion = {"role": decision.role, "reason": decision.reason}
        return {"run_id": self.provenance.run_id, "model_uri": version.uri, "promotion": promotion}

    def as_json(self, tracker: Tracker) -> dict[str, Any]:
        ready, comparison = self.result.ready, self.result.comparison
        return {
            "name": ready.plan.study.title,
            **self.registration(),
            "tracking_uri": without_password(tracker.uri),
            "link": tracker.link(*(self.children[name] for name in comparison.leaderboard["name"])),
            "runs_link": tracker.link(),
            "report": str(self.folder / REPORT),
            "predictions": str(self.folder / PREDICTIONS),
            "data_hash": self.provenance.read.bars,
            "selected": comparison.selected,
            "verdict": asdict(comparison.verdict),
            "models": records(comparison.leaderboard),
            "inputs": ready.data.inputs,
            "excluded": [asdict(one) for one in ready.remarks.excluded],
            "notes": [*ready.remarks.notes, *self.result.warnings],
            "fits": dict(self.result.fitter.counts),
        }
