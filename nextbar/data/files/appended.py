"""Adds a file's new lines to its earlier reading, so that a day costs about its new bars."""

import re
from dataclasses import replace

import numpy as np

from nextbar.data.files.reading import Reading
from nextbar.data.files.settings import Settings
from nextbar.data.files.table import quoted

MOST_LINES = 60
_DAY, _NUMBER = re.compile(r"(19|20)\d\d-\d\d-\d\d"), re.compile(r"\d+(\.\d+)?")


def with_appended(reading: Reading, content: bytes, size_read: int, settings: Settings) -> Reading | None:
    """`reading` is of the first `size_read` bytes. None unless it and the new lines leave nothing to work out.

    That is one symbol's prices under a header, with commas, ISO dates in order, and a plain number in every cell.
    """
    if reading.notes or reading.excluded or len(reading.parts) != 1 or settings.date_format or settings.decimal:
        return None
    (part,) = reading.parts
    header = [quoted(cell) for cell in content[: content.index(b"\n")].decode(settings.codec).rstrip("\r").split(",")]
    fields_alone = sorted(header) == sorted(part.sources[field] for field in ("date", *part.values))
    # From the last line that was read, which must come out as it did then.
    tail = content[content.rfind(b"\n", 0, size_read - 1) + 1 :]
    if not fields_alone or content[size_read - 1 : size_read] != b"\n" or tail.count(b"\n") > MOST_LINES:
        return None
    try:
        rows = (line.decode("ascii").split(",") for line in tail.splitlines())
        cells = dict(zip(header, zip(*rows, strict=True), strict=True))
        days = _parsed(cells[part.sources["date"]], _DAY, part.days.dtype)
        values = {field: _parsed(cells[part.sources[field]], _NUMBER, np.dtype(float)) for field in part.values}
    except (ValueError, KeyError):
        return None
    as_before = days[0] == part.days[-1] and all(new[0] == part.values[field][-1] for field, new in values.items())
    if not as_before or (days[1:] <= days[:-1]).any():
        return None
    rows_now = len(part.days) + len(days) - 1
    longer = replace(
        part,
        days=np.append(part.days, days[1:]),
        codes=np.resize(part.codes, rows_now),
        values={field: np.append(part.values[field], new[1:]) for field, new in values.items()},
    )
    return Reading([longer])


def _parsed(cells: tuple[str, ...], form: re.Pattern[str], dtype: np.dtype) -> np.ndarray:
    if not all(map(form.fullmatch, cells)):
        raise ValueError("not a plain cell")
    return np.array(cells, dtype)
