"""Tables with a column of closes for each symbol. No header says so, and any sign against it is a refusal."""

import re
from dataclasses import replace
from itertools import combinations
from statistics import median

import numpy as np

from nextbar.data.files import limits
from nextbar.data.files.aliases import (
    CURRENCIES,
    HEADERLESS,
    MEASURES,
    PRICES,
    Vocabulary,
    field_of,
    is_named,
    key,
    meaning,
)
from nextbar.data.files.cells import Row, date_cell, date_columns, extent, is_dated
from nextbar.data.files.numbers import Numbers, looks_like_number
from nextbar.data.files.settings import FIELDS, Settings
from nextbar.data.files.table import Layout, NoTable, Series, Table, quoted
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
_TICKER_LABELS = ("ticker", "tickers", "symbol", "symbols")
# A price can fall below zero for a day, as oil's did. Returns are below it about half the time.
_NEGATIVE_SHARE = 0.1


def find_layouts(table: Table, settings: Settings) -> list[Layout]:
    """One layout, unless tables stand side by side."""
    rows = table.first_rows()
    layouts = _declared(rows, table.header_rows, settings) if table.header_rows else _searched(rows, settings)
    limits.require(sum(len(layout.series) for layout in layouts), limits.SYMBOLS, "symbols")
    return layouts


def _declared(rows: list[Row], header_rows: int, settings: Settings) -> list[Layout]:
    sample = next((row for row in rows[header_rows:] if date_cell(row, settings) is not None), [])
    if header_rows == 1:
        if not settings.in_memory and (blocks := find_blocks(rows[0], rows[1:], settings)):
            return block_layouts(rows[0], 1, blocks, settings)
        return [flat_layout(rows[0], 1, sample, settings)]
    for at in range(2) if header_rows == 2 else ():
        if found := stacked_layout(rows[:2], at, sample, settings):
            return [found[1]]
    raise InputError("columns with several levels need dates in the index, one level of fields and one of symbols.")


def _searched(rows: list[Row], settings: Settings) -> list[Layout]:
    if not any(map(any, rows)):
        raise NoTable("it is empty. Export or download it again.")
    dated = [is_dated(row, settings) for row in rows]
    at = _header_row(rows, dated, settings)
    if at is None:
        top = dated.index(True)
        layouts = [_headerless(rows[top], top, settings)]
    elif blocks := find_blocks(rows[at], rows[at + 1 :], settings):
        top, layouts = at, block_layouts(rows[at], at + 1, blocks, settings)
    else:
        sample = next((row for row, is_bar in zip(rows[at:], dated[at:], strict=True) if is_bar), [])
        stacked = stacked_layout(rows, at, sample, settings)
        top, layout = stacked or (at, flat_layout(rows[at], at + 1, sample, settings))
        layouts = [layout]
    return [replace(layout, notes=(*title_notes(rows[:top]), *layout.notes)) for layout in layouts]


def title_notes(above: list[Row]) -> list[str]:
    titles = [next(filter(None, row)) for row in above if any(row)]
    return [f"skipped {counted(len(titles), 'row')} above the table, starting with {quoted(t)}." for t in titles[:1]]


def _header_row(rows: list[Row], dated: list[bool], settings: Settings) -> int | None:
    """The row that names the most fields, or else the last row of names above the bars. None if there is neither."""
    bars = [row for row, is_bar in zip(rows, dated, strict=True) if is_bar]
    least = max(2, median(map(extent, bars)) / 2) if bars else 2
    others = (at for at, is_bar in enumerate(dated) if not is_bar)
    names = [at for at in others if extent(rows[at]) >= least and date_cell(rows[at], settings) is None]
    stated = {key(str(header)): field for field, header in settings.columns.items() if key(str(header))}

    def score(at: int) -> tuple[bool, int, int]:
        # Beside numbers, a lone letter is a code and not the name of a field.
        shortest = 2 if any(map(looks_like_number, rows[at])) else 1
        cells = {cell for cell in rows[at] if len(cell) >= shortest and not cell.isdigit()}
        fields = {stated.get(key(cell)) or field_of(cell) for cell in cells} - {None}
        return "close" in fields, len(fields), sum(map(bool, rows[at]))

    best = max(names, key=score, default=None)
    if best is not None and score(best)[1] and (score(best)[1] > 1 or not bars or any(dated[best:])):
        return best
    if not bars:
        raise NoTable(
            f"no table of dates and prices starts in its first {limits.HEAD_ROWS} rows. It begins "
            f"{quoted(' '.join(next(filter(any, rows))).strip())}. If it holds prices, name its columns. "
            + settings.remedy("columns", "date=HEADER --column close=HEADER")
        )
    first = dated.index(True)
    return max((at for at in names if at < first), key=lambda at: (sum(map(bool, rows[at])), at), default=None)


def _headerless(row: Row, start: int, settings: Settings) -> Layout:
    header = [f"column {at + 1}" for at in range(extent(row))]
    cells = "|".join(row[: len(header)])
    known = [(name, order) for name, (shape, order) in HEADERLESS.items() if re.fullmatch(shape, cells)]
    fields = {field: at for at, field in enumerate(known[0][1]) if field} if known else {}
    notes: tuple[str, ...] = ()
    if "close" in settings.columns:
        fields = match_fields([""] * len(header), settings)
        fields.setdefault("date", date_cell(row, settings) or 0)
    elif known:
        notes = (f"it has no header, and was read as {known[0][0]}: {', '.join(fields)}.",)
    if "close" not in fields:
        raise InputError(
            "it has no header, and its layout is not a known one. Add a header, or give the columns by number. "
            + settings.remedy("columns", "date=1 --column close=5")
        )
    return Layout(start, header, fields["date"], fields.get("symbol"), {None: value_fields(fields)}, notes)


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
    if not patterned and (joined := _joined_names(header)):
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


def _joined_names(header: Row) -> Series:
    """Columns named like Close_AAPL or AAPL.Close, as flattened yfinance tables and quantmod have them."""
    series: Series = {}
    matches = ([pattern.fullmatch(cell) for cell in header] for pattern in _FLAT_NAMES)
    for at, found in enumerate(max(matches, key=lambda row: sum(map(bool, row)))):
        if found and not meaning(found[0]):
            series.setdefault(found["symbol"], {})[str(field_of(found["field"]))] = at
    series = {symbol: value_fields(fields) for symbol, fields in series.items()}
    return series if all("close" in fields for fields in series.values()) else {}


def stacked_layout(rows: list[Row], at: int, sample: Row, settings: Settings) -> tuple[int, Layout] | None:
    """yfinance's header, and its top row: a row of fields, with a row of symbols above or below it."""
    date = date_cell(sample, settings)
    if date is None:
        return None
    for other in (at + 1, at - 1):
        if not 0 <= other < len(rows) or date_cell(rows[other], settings) is not None:
            continue
        # A workbook merges the repeated cells of the upper row.
        names = _spread(rows[at], rows[other], date) if at < other else rows[at]
        symbols = _spread(rows[other], rows[at], date) if other < at else rows[other]
        columns = [column for column in range(date + 1, len(names)) if names[column] and symbols[column]]
        if not _are_symbols(rows[other][date], names, symbols, columns, date):
            continue
        groups: dict[str | None, list[int]] = {}
        for column in columns:
            groups.setdefault(symbols[column], []).append(column)
        named = replace(settings, columns={f: name for f, name in settings.columns.items() if f in VALUE_COLUMNS})
        series: Series = {}
        for symbol, group in groups.items():
            fields = value_fields(match_fields([names[column] for column in group], named))
            if "close" not in fields:
                raise missing("close", [f"{symbol} {names[column]}" for column in group], settings)
            series[symbol] = {field: group[position] for field, position in fields.items()}
        start = max(at, other) + 1
        if start < len(rows) and extent(rows[start]) == date + 1 and meaning(rows[start][date]):
            start += 1
        header = [f"{symbol} {name}".strip() for symbol, name in zip(symbols, names, strict=True)]
        own = {symbol: {column: names[column] for column in group} for symbol, group in groups.items()}
        return min(at, other), Layout(start, header, date, None, series, own=own)
    return None


def _spread(upper: Row, lower: Row, date: int) -> Row:
    filled = list(upper)
    for at in range(date + 2, len(filled)):
        if lower[at] and not filled[at]:
            filled[at] = filled[at - 1]
    return filled


def _are_symbols(label: str, names: Row, symbols: Row, columns: list[int], date: int) -> bool:
    """Tells a row of symbols from a title, a row of units and a row of group names."""
    closes = [column for column in columns if field_of(names[column]) in ("close", "adj_close")]
    if not closes or any(field_of(name) == "symbol" for name in names):
        return False
    if key(label) in _TICKER_LABELS:
        return True
    if len({names[column] for column in closes}) < len(closes):
        return True
    ticker = symbols[closes[0]]
    return (
        not label
        and all(symbols[column] == ticker for column in range(date + 1, extent(names)))
        and ticker == ticker.upper()
        and any(character.isalnum() for character in ticker)
        and not re.fullmatch(CURRENCIES, ticker.lower())
    )


def find_blocks(header: Row, below: list[Row], settings: Settings) -> list[range]:
    """The columns of each block, or none if there is only one. A block is a column of dates, then some numbers."""
    plain = {at for at, cell in enumerate(header) if key(cell) in ("date", "dates")}
    dated = date_columns(below, settings)
    if _names_fields(header) or "close" in settings.columns:
        # Among fields, a second column of dates with a name of its own is an expiry or the like.
        dated = [at for at in dated if at == dated[0] or not header[at] or not header[at - 1]]
    starts = sorted({*plain, *dated})
    spans = [range(at, end) for at, end in zip(starts, [*starts[1:], len(header)], strict=False)]
    blocks = [span for span in spans if any(looks_like_number(row[at]) for row in below for at in span[1:])]
    return blocks if len(blocks) > 1 else []


def block_layouts(header: Row, start: int, blocks: list[range], settings: Settings) -> list[Layout]:
    """Each block of closes under symbols, or the one block whose close is stated."""
    picked = stated_closes(header, settings)
    if settings.columns.get("close") and picked is None:
        return [_stated_block(header, start, blocks, settings)]
    names = [{at: header[at] for at in block[1:] if is_named(header[at])} for block in blocks]
    symbols = [name for block in names for name in block.values()]
    if not all(names) or len(set(symbols)) < len(symbols) or _names_fields(header):
        raise _side_by_side(header, blocks, settings)
    if picked is None:
        refuse_measures(symbols, settings)
    pairs = [(block, own) for block, own in zip(blocks, names, strict=True) if not picked or own.keys() & set(picked)]
    note = f"read {len(pairs)} tables of closes side by side, each with its own dates."
    return [replace(wide_layout(header, start, block[0], own, [], settings), notes=(note,)) for block, own in pairs]


def _stated_block(header: Row, start: int, blocks: list[range], settings: Settings) -> Layout:
    stated = match_fields(header, replace(settings, columns=dict.fromkeys(FIELDS, "") | dict(settings.columns)))
    block = next((block for block in blocks if stated["close"] in block), range(0))
    if not block or any(at >= blocks[0][0] and at not in block for at in stated.values()):
        raise _side_by_side(header, blocks, settings)
    own = [cell if at in block or at < blocks[0][0] else "" for at, cell in enumerate(header)]
    layout = flat_layout(own, start, [], replace(settings, columns={"date": str(block[0] + 1), **settings.columns}))
    note = f"read only columns {block[0] + 1} to {block[-1] + 1}, one of {len(blocks)} tables side by side."
    return replace(layout, notes=(*layout.notes, note))


def _names_fields(header: Row) -> bool:
    # LOW and C are tickers too.
    return any(field_of(cell) not in (None, "date") and not (cell.isupper() and len(cell) <= 4) for cell in header)


def _side_by_side(header: Row, blocks: list[range], settings: Settings) -> InputError:
    second = blocks[1]
    close = next((at for at in second if field_of(header[at]) == "close"), second[1])
    return InputError(
        f"it has {len(blocks)} tables side by side: column {second[0] + 1} ({quoted(header[second[0]])}) has dates of "
        "its own. Put each on a sheet named after its symbol, or read one. "
        + settings.remedy("columns", f"date={second[0] + 1} --column close={close + 1}")
    )


def stated_closes(header: Row, settings: Settings) -> list[int] | None:
    """The columns that a pattern such as close="* Equity" picks, or None if there is no pattern."""
    stated = str(settings.columns.get("close", ""))
    if "*" not in stated or (key(stated) and key(stated) in map(key, header)):  # Yahoo heads a column Close*.
        return None
    pattern = re.compile(".*".join(map(re.escape, re.split(r"\*+", stated))), re.IGNORECASE)
    return [at for at, cell in enumerate(header) if pattern.fullmatch(cell)]


def wide_layout(header: Row, start: int, date: int, names: dict[int, str], sample: Row, settings: Settings) -> Layout:
    """`names` are the headers that may be symbols."""
    if (picked := stated_closes(header, settings)) is not None:
        if not (chosen := {at: names[at] for at in picked if at in names}):
            raise InputError(
                f"no header fits {settings.columns['close']!r}. Correct --column (`columns`): "
                f"the file has {some(names.values(), 15)}."
            )
        return Layout(start, header, date, None, _series(chosen))
    if sample and sum(name == name.upper() for name in names.values()) > 1:
        # Among tickers, a column of words under a word is someone's remarks.
        names = {
            at: name
            for at, name in names.items()
            if name == name.upper() or not sample[at] or looks_like_number(sample[at])
        }
    refuse_measures(list(names.values()), settings)
    notes = [f"no column is named as a close, so each was read as one symbol's closes: {some(names.values())}."]
    if unused := [header[at] or at + 1 for at, cell in enumerate(sample) if cell and at != date and at not in names]:
        notes.append(f"left out columns that are not one symbol's prices: {some(unused)}.")
    return Layout(start, header, date, None, _series(names), tuple(notes), wide=True)


def _series(names: dict[int, str]) -> Series:
    series: Series = {}
    for at, name in names.items():
        if series.setdefault(name, {"close": at})["close"] != at:
            raise InputError(f"two columns are headed {quoted(name)}. Remove or rename one.")
    return series


def refuse_measures(names: list[str], settings: Settings) -> None:
    """A yield or a return must not pass for a symbol."""
    endings: dict[str, str] = {}
    for name in names:
        words = re.split(r"[ _]+", name.replace("/", ""))
        ticker = name.isupper() and len(name) <= 4
        # After "KO US Equity", "KO Implied Move" is about the same symbol.
        again = words[0].isupper() and endings.setdefault(words[0], words[-1]) != words[-1] and not name.isupper()
        if again or "%" in name or (not ticker and MEASURES.intersection(map(key, words))):
            others = {other.split()[-1] for other in names if " " in other and other != name}
            ending = next((word for word in ("Equity", "Index", "Curncy", "Comdty") if word in others), None)
            raise _in_doubt(f"{quoted(name)} does not sound like one", settings, f"* {ending}" if ending else "*.US")


def refuse_other_values(layout: Layout, numbers: dict[int, Numbers], days: np.ndarray, settings: Settings) -> None:
    """What the cells show: a long table, returns, or one symbol's prices under names that are not known."""
    days = days[~np.isnat(days)]
    if len(numbers) > 1 and 2 * len(np.unique(days)) <= len(days):
        raise _in_doubt("its dates repeat, as when each symbol has rows of its own", settings)
    for at, column in numbers.items():
        if (column.values < 0).sum() > max(1, _NEGATIVE_SHARE * (~np.isnan(column.values)).sum()):
            raise _in_doubt(f"{quoted(layout.header[at])} is often negative", settings)
    if len(numbers) > 12 or all(name == name.upper() for name in map(str, layout.series)):
        return
    for four in combinations(numbers, 4):
        prices = np.array([numbers[at].values[:200] for at in four])
        prices = prices[:, ~np.isnan(prices).any(axis=0)]
        if prices.shape[1] < 2:
            continue
        highs, lows = (prices == prices.max(axis=0)).all(axis=1), (prices == prices.min(axis=0)).all(axis=1)
        if highs.any() and lows.any() and np.median(prices.max(axis=0)) < 1.1 * np.median(prices.min(axis=0)):
            raise InputError(
                f"{some(layout.header[at] for at in four)} look like one symbol's open, high, low and close, under "
                "names that are not known. " + settings.remedy("columns", "close=HEADER --column open=HEADER")
            )


def _in_doubt(sign: str, settings: Settings, pattern: str = "*.US") -> InputError:
    return InputError(
        f"no column is named as a close. Each could be one symbol's closes, but {sign}. Name the close, or pick the "
        "columns of closes by a pattern, in which * is any text. "
        + settings.remedy("columns", f"close=HEADER, 'close={pattern}' or, for all of them, 'close=*'")
    )
