"""The setting `where`, which keeps only the rows that have certain values, such as a bhavcopy's shares."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from nextbar.data.files.names import SERIES_HEADERS, find_column, key
from nextbar.data.files.settings import Settings
from nextbar.data.files.table import Body, Selection, Table, distinct, quoted
from nextbar.errors import InputError, counted, some


def read_picked(table: Table, selection: Selection, settings: Settings) -> Body:
    """Reads the selected columns, of the rows that fit every condition in `settings.where`."""
    if not settings.where:
        return table.read(selection)
    columns = {name: find_column(name, selection.header, "to pick rows by", "`where`") for name in settings.where}
    body = table.read(replace(selection, keys=[*selection.keys, *(set(columns.values()) - set(selection.values))]))
    is_picked = np.ones(len(body.columns[selection.keys[0]]), bool)
    conditions = []
    for name, column in columns.items():
        values = settings.values_of(name)
        allowed = set(map(_comparable, values))
        codes, cells = distinct(body.text(column))
        is_picked &= np.array([_comparable(cell) in allowed for cell in cells.to_pylist()], bool)[codes]
        conditions.append(f"{quoted(selection.header[column])} is {' or '.join(values)}")
        if not is_picked.any():
            raise InputError(
                f"it has no row where {' and '.join(conditions)}. Correct `where`: "
                f"that column has {some(filter(None, cells.to_pylist()), 10) or 'no value'}."
            )
    note = f"kept the rows where {' and '.join(conditions)}, and left out {counted((~is_picked).sum(), 'other')}."
    return replace(body.only(is_picked, selection.columns), notes=body.notes + (() if is_picked.all() else (note,)))


def _comparable(cell: str) -> str:
    """Letter case does not matter, and pandas writes the code 10 as 10.0 in a column that has gaps."""
    return cell.strip().casefold().removesuffix(".0")


def series_hint(headers: Iterable[str], settings: Settings) -> str:
    """For rows that conflict: how to pick one series, if a column's name shows that the table holds several."""
    for header in headers:
        if usual_value := SERIES_HEADERS.get(key(header)):
            remedy = settings.remedy("where", f"{header}={usual_value}")
            return f"If {quoted(header)} tells them apart, pick the rows of one kind. {remedy}"
    return ""
