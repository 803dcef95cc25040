"""All that the user must be told about the data, gathered stage by stage."""

from dataclasses import dataclass, field

import pandas as pd

from nextbar.data.loaded import Exclusion
from nextbar.errors import InputError

_FINDING_TYPES = {"symbol": "str", "date": "datetime64[ns]", "check": "str", "severity": "str", "message": "str"}


def _no_findings() -> pd.DataFrame:
    return pd.DataFrame(columns=list(_FINDING_TYPES)).astype(_FINDING_TYPES)


@dataclass(frozen=True, eq=False)
class Remarks:
    notes: tuple[str, ...] = ()
    excluded: tuple[Exclusion, ...] = ()
    findings: pd.DataFrame = field(default_factory=_no_findings)

    def __add__(self, later: "Remarks") -> "Remarks":
        findings = pd.concat([self.findings, later.findings], ignore_index=True)
        return Remarks(self.notes + later.notes, self.excluded + later.excluded, findings)

    @property
    def sentences(self) -> list[str]:
        return [*map(str, self.excluded), *self.notes]


class FailedGate(InputError):
    """The data may not go on. It carries what the checks found, for `nextbar check` to list."""

    def __init__(self, message: str, remarks: Remarks | None = None) -> None:
        super().__init__(message)
        self.remarks = remarks or Remarks()
