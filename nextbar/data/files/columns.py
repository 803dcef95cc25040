"""What the columns under one row of names hold."""

import re
from dataclasses import replace

from nextbar.data.files.aliases import PRICES, Vocabulary, field_of, is_named, key, meaning
from nextbar.data.files.rows import Row, date_cell
from nextbar.data.files.settings import FIELDS, Settings
from nextbar.data.files.table import Layout, NoTable, Series, quoted
from nextbar.data.files.wide import refuse_measures, stated_closes, wide_layout
from nextbar.data.loaded import VALUE_COLUMNS
from nextbar.errors import InputError, counted, some

_FLAT_FIELD = r"(?P<field>adj[ _.]?close|adjusted|open|high|low|close|volume)"
_FLAT_NAMES = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"(\(')?{_FLAT_FIELD}([ _.]|', ')(?P<symbol>[^ ']+)('\))?",
        rf"(\(')?(?P<symbol>[^ ']+?)([ _.]|', '){_FLAT_FIELD}('\))?",
    )
]


def match_fields(header: Row, settings: Settings, vocabulary: Vocabulary = PRICES) -> dict[str, int]:
    """The column of each field: the stated one, or else the one with the field's best-known name."""
    fields = {field: _stated(field, str(name), header, settings) for field, name in settings.columns.items() if name}
    ranked: dict[str, list[tuple[int, int]]] = {}
    for at, cell in enumerate(header):
        found = meaning(cell, vocabulary)
        if found and found[0] not in settings.columns and at not in fields.values():
            ranked.setdefault(found[0], []).append((found[1], at))
    for field, choices in ranked.items():
        (rank, at), *others = sorted(choices)
        if others and others[0][0] == rank:
            raise InputError(
                f"columns {at + 1} ({quoted(header[at])}) and {others[0][1] + 1} ({quoted(header[others[0][1]])}) "
                f"could both be the {field}. " + settings.remedy("columns", f"{field}={at + 1}")
            )
        fields[field] = at
    return fields


def _stated(field: str, name: str, header: Row, settings: Settings) -> int:
    if name.strip() in header:
        return header.index(name.strip())
    if key(name) and key(name) in (keys := [key(cell) for cell in header]):
        return keys.index(key(name))
    if name.isdecimal() and 1 <= int(name) <= len(header):
        return int(name) - 1
    setting = "--column (`columns`)" if settings.reads == "bars" else "`known`" if field == "published" else "`columns`"
    raise InputError(
        f"it has no column {name!r} to read as {field}. Correct {setting}: "
        f"the file has {some(filter(None, header), 15) or counted(len(header), 'unnamed column')}."
    )


def missing(field: str, header: Row, settings: Settings) -> InputError:
    return InputError(
        f"no {field} column among {some(filter(None, header), 15)}. " + settings.remedy("columns", f"{field}=HEADER")
    )


def value_fields(fields: dict[str, int]) -> dict[str, int]:
    values = {field: fields[field] for field in VALUE_COLUMNS if field in fields}
    # Beside a raw open, an adjusted close would put every bar on two bases.
    if "adj_close" in values and not values.keys() & {"open", "high", "low", "close"}:
        values["close"] = values["adj_close"]
    return values


def flat_layout(header: Row, start: int, sample: Row, settings: Settings) -> Layout:
    """A header of fields, of fields joined to symbols, or of symbols alone. `sample` is the first bar, if any."""
    patterned = stated_closes(header, settings) is not None
    if patterned:
        ignored = {field: "" for field in FIELDS if field != "date"}
        fields = match_fields(header, replace(settings, columns={**settings.columns, **ignored}))
    else:
        fields = match_fields(_ticker_blind(header, settings), settings)
    date, seen = fields.get("date"), date_cell(sample, settings)
    # DAY and DATA are tickers too.
    if date is None or (seen == 0 and not header[0] and "date" not in settings.columns):
        date = seen
    if date is None:
        error = missing("date", header, settings)
        raise error if len(fields) > 2 else NoTable(str(error))
    fields = {field: at for field, at in fields.items() if at != date}
    values, symbol = value_fields(fields), fields.get("symbol")
    if "close" in values:
        notes = []
        if header[date] and field_of(header[date]) != "date" and "date" not in settings.columns:
            notes.append(f"took the dates from {quoted(header[date])}.")
        if "close" not in fields:
            notes.append(f"there is no plain close, so {quoted(header[values['close']])} serves as the close.")
        return Layout(start, header, date, symbol, {None: values}, tuple(notes))
    if values or symbol is not None:
        raise missing("close", header, settings)
    if not patterned and (joined := _joined(header)):
        return Layout(start, header, date, None, joined)
    names = {at: cell for at, cell in enumerate(header) if is_named(cell) and at != date}
    if not names or (settings.in_memory and not patterned):
        raise missing("close", header, settings)
    if re.match(r"\d+[-/.]\d", header[date]):
        raise InputError(f"it has no header, and {quoted(header[date])} is not a date. Correct it.")
    [(at, name), *others] = names.items()
    if not others and not patterned and (name != name.upper() or name == "VALUE"):
        refuse_measures([name], settings)
        return Layout(start, header, date, None, {None: {"close": at}}, (f"took {quoted(name)} for the close.",))
    return wide_layout(header, start, date, names, sample, settings)


def _ticker_blind(header: Row, settings: Settings) -> Row:
    """The header without the tickers that spell a field, such as LOW, OPEN and C, if it is a row of tickers."""
    named = [cell for cell in header[1:] if cell and field_of(cell) != "date"]
    fields = [cell for cell in named if field_of(cell)]
    lone_letters = all(len(cell) == 1 for cell in fields) and not {"o", "h", "l", "c"} <= set(map(key, fields))
    one_case = all(cell == cell.upper() for cell in named) or all(cell == cell.lower() for cell in named)
    short = all(len(cell) <= 4 and key(cell) not in ("last", "vol", "tic") and cell.isascii() for cell in fields)
    priced = {"open", "high", "low"} <= {field_of(cell) for cell in fields if len(cell) > 1}
    long = "symbol" in map(field_of, header[:1])
    tickers = one_case and short and not priced and not long and (len(fields) < len(named) or "low" in map(key, fields))
    if (lone_letters or tickers) and not settings.columns.keys() - {"date"}:
        return [cell if at == 0 or cell not in fields else "" for at, cell in enumerate(header)]
    return header


def _joined(header: Row) -> Series:
    """Columns named like Close_AAPL or AAPL.Close, as flattened yfinance tables and quantmod have them."""
    series: Series = {}
    matches = ([pattern.fullmatch(cell) for cell in header] for pattern in _FLAT_NAMES)
    for at, found in enumerate(max(matches, key=lambda row: sum(map(bool, row)))):
        if found and not meaning(found[0]):
            series.setdefault(found["symbol"], {})[str(field_of(found["field"]))] = at
    series = {symbol: value_fields(fields) for symbol, fields in series.items()}
    return series if all("close" in fields for fields in series.values()) else {}
