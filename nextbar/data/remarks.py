"""What the user must be told about the data: notes, excluded symbols and the findings of the checks."""

from dataclasses import dataclass, field

import pandas as pd

from nextbar.data.checks.findings import findings_of
from nextbar.data.loaded import Exclusion
from nextbar.errors import InputError, some

_LISTED = 5


@dataclass(frozen=True, eq=False)
class Remarks:
    notes: tuple[str, ...] = ()
    excluded: tuple[Exclusion, ...] = ()
    findings: pd.DataFrame = field(default_factory=lambda: findings_of([]))
    assumptions: tuple[str, ...] = ()  # guesses about the data that can change a verdict, which then states them

    def __add__(self, later: "Remarks") -> "Remarks":
        findings = pd.concat([self.findings, later.findings], ignore_index=True)
        return Remarks(
            self.notes + later.notes, self.excluded + later.excluded, findings, self.assumptions + later.assumptions
        )

    @property
    def exclusions(self) -> list[str]:
        """A sentence for each excluded symbol, or for each reason that many share."""
        by_reason: dict[str, list[Exclusion]] = {}
        for exclusion in self.excluded:
            by_reason.setdefault(exclusion.reason, []).append(exclusion)
        sentences = []
        for reason, group in by_reason.items():
            together = f"{len(group):,} symbols are excluded ({some(one.symbol for one in group)}). Each: {reason}"
            sentences += [together] if len(group) > _LISTED else [str(one) for one in group]
        return sentences

    @property
    def other_warnings(self) -> list[str]:
        """The warnings that are about a table, the dataset or one of the study's expectations, and not a symbol."""
        return self.findings.query("severity == 'warning' and symbol == ''")["message"].tolist()

    @property
    def sentences(self) -> list[str]:
        """The warnings to show a caller in Python. Those of the built-in checks are only listed in the findings."""
        unmet = self.findings[
            self.findings["check"].str.startswith("expect_") & (self.findings["severity"] == "warning")
        ]
        return [*self.exclusions, *self.notes, *unmet["message"]]


class FailedGate(InputError):
    """The data failed its checks. The error carries what the checks found, for `nextbar check` to list."""

    def __init__(self, message: str, remarks: Remarks | None = None) -> None:
        super().__init__(message)
        self.remarks = remarks or Remarks()
