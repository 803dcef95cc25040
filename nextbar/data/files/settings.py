"""What a user can state about a file that does not explain itself."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime

from nextbar.data.loaded import VALUE_COLUMNS
from nextbar.errors import InputError, unknown

FIELDS = ("date", "symbol", *VALUE_COLUMNS)

_FRAME_REMEDIES = {
    "columns": "Rename the frame's columns: bars need date and close.",
    "date_format": "Convert the column with pandas.to_datetime first.",
    "decimal": "Convert the column with pandas.to_numeric first.",
}


@dataclass(frozen=True)
class Settings:
    columns: Mapping[str, str] = field(default_factory=dict)
    date_format: str | None = None
    decimal: str | None = None
    in_memory: bool = False  # a caller's frame, for which there are no settings to pass

    def __post_init__(self) -> None:
        if not isinstance(self.columns, Mapping):
            raise InputError(f"columns must map our names to the file's, like {{'close': 'Last'}}: {self.columns!r}.")
        for name in self.columns:
            if name not in FIELDS:
                raise InputError(f"{unknown('column', str(name), FIELDS)} Ours comes first: --column close=Last.")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"decimal must be '.' or ',', not {self.decimal!r}.")
        if self.date_format is not None and not _spells_a_day(self.date_format):
            raise InputError(
                f"date_format {self.date_format!r} does not spell a day, a month and a year. "
                "Use strftime codes, such as '%d/%m/%Y'."
            )

    def remedy(self, setting: str, example: str) -> str:
        """The sentence that tells the user how to settle a doubt."""
        if self.in_memory:
            return _FRAME_REMEDIES[setting]
        flag = "--column" if setting == "columns" else "--" + setting.replace("_", "-")
        return f"Pass {flag} {example} (`{setting}` in a study or in Python)."


def _spells_a_day(date_format: str) -> bool:
    day = datetime(2013, 11, 25, tzinfo=UTC)
    try:
        return datetime.strptime(day.strftime(date_format), date_format).date() == day.date()
    except Exception:  # A repeated code raises re.error, an unknown one ValueError, and a number TypeError.
        return False
