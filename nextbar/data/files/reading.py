"""Reads one file of prices. What cannot be read is excluded with its cause."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from nextbar.data.files import limits
from nextbar.data.files.bars import Part, read_table
from nextbar.data.files.opening import open_file
from nextbar.data.files.settings import Settings
from nextbar.data.files.symbols import clean_symbol, symbol_of
from nextbar.data.files.table import NoTable, Table
from nextbar.data.loaded import Exclusion
from nextbar.errors import InputError, some


@dataclass
class Reading:
    parts: list[Part] = field(default_factory=list)
    notes: list[tuple[str, str]] = field(default_factory=list)  # each after the label of its file or sheet
    excluded: list[Exclusion] = field(default_factory=list)


def read_file(file: Path, label: str, settings: Settings) -> Reading:
    symbol = symbol_of(file)
    try:
        tables = open_file(file, settings)
        if len(tables) != 1:
            return _read_sheets(tables, symbol, label, settings)
        parts = read_table(tables[0], symbol, label, settings)
    except limits.PastLimit as error:
        raise InputError(f"{label}: {error}") from None
    except InputError as error:
        return Reading(excluded=[Exclusion(symbol, f"{label}: {error}")])
    except OSError as error:
        return Reading(excluded=[Exclusion(symbol, f"{label}: it cannot be opened: {error.strerror}.")])
    return Reading(parts, notes_of(parts))


def notes_of(parts: list[Part]) -> list[tuple[str, str]]:
    return list(dict.fromkeys((part.label, note) for part in parts for note in part.notes))


def _read_sheets(sheets: list[Table], symbol: str, label: str, settings: Settings) -> Reading:
    parts, skipped, failed = [], [], []
    for sheet in sheets:
        name = clean_symbol(sheet.sheet)
        where = f"{label}, sheet {name}"
        try:
            parts += read_table(sheet, name, where, settings)
        except limits.PastLimit:
            raise
        except NoTable:
            skipped += [name] if any(map(any, sheet.head)) else []
        except InputError as error:
            failed.append(Exclusion(name, f"{where}: {error}"))
    if not parts and not failed:
        raise InputError(
            "no sheet has a table of dates and prices. "
            + settings.remedy("columns", "date=HEADER --column close=HEADER")
        )
    notes = notes_of(parts)
    if skipped:
        notes.append((label, f"skipped sheets with no table of prices: {some(skipped)}."))
    if len(parts) == 1 and not failed and not parts[0].named:
        parts = [replace(parts[0], symbols=[symbol])]
    elif by_sheet := [part.symbols[0] for part in parts if not part.named]:
        notes.append((label, f"took the sheets' names for symbols: {some(by_sheet)}."))
    return Reading(parts, notes, failed)
