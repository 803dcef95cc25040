"""Finds the header of a price table, and decides which column holds which field of which symbol.

A header is flat (`Date,Open,Close` or `Date,Close_KO`), stacked (yfinance's two rows), wide (`Date,KO,MSFT`),
in blocks side by side (`Date,KO,,Date,MSFT`, as Bloomberg's add-in writes), or absent.
"""

import re
from dataclasses import replace
from itertools import combinations
from statistics import median

import numpy as np

from nextbar.data.files.dates import date_cell, date_columns, is_dated
from nextbar.data.files.names import CURRENCIES, HEADERLESS, MEASURES, field_of, is_named, key, match_fields
from nextbar.data.files.numbers import Numbers, looks_like_number
from nextbar.data.files.settings import FIELDS, HEAD_ROWS, Settings, check_limit
from nextbar.data.files.table import Layout, NoTableError, Row, Series, Table, quoted, row_width, title_notes
from nextbar.data.loaded import VALUE_COLUMNS
from nextbar.errors import InputError, some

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
    """The table's layout, or one for each block where several tables stand side by side."""
    rows = table.first_rows()
    layouts = _frame_layouts(rows, table.header_rows, settings) if table.header_rows else _file_layouts(rows, settings)
    check_limit(sum(len(layout.series) for layout in layouts), "symbols")
    return layouts


def _frame_layouts(rows: list[Row], header_rows: int, settings: Settings) -> list[Layout]:
    """The layouts of a DataFrame or Parquet file, whose header rows are known."""
    sample = next((row for row in rows[header_rows:] if date_cell(row, settings) is not None), [])
    if header_rows == 1:
        if not settings.in_memory and (blocks := _find_blocks(rows[0], rows[1:], settings)):
            return _block_layouts(rows[0], 1, blocks, settings)
        return [_flat_layout(rows[0], 1, sample, settings)]
    for at in range(2) if header_rows == 2 else ():
        if found := stacked_layout(rows[:2], at, sample, settings):
            return [found[1]]
    raise InputError("columns with several levels need dates in the index, one level of fields and one of symbols.")


def _file_layouts(rows: list[Row], settings: Settings) -> list[Layout]:
    """The layouts of a text file or sheet, whose header may be below titles, or absent."""
    if not any(map(any, rows)):
        raise NoTableError("it is empty. Export or download it again.")
    dated = [is_dated(row, settings) for row in rows]
    at = _header_row(rows, dated, settings)
    if at is None:
        top = dated.index(True)
        layouts = [_headerless_layout(rows[top], top, settings)]
    elif blocks := _find_blocks(rows[at], rows[at + 1 :], settings):
        top, layouts = at, _block_layouts(rows[at], at + 1, blocks, settings)
    else:
        sample = next((row for row, is_bar in zip(rows[at:], dated[at:], strict=True) if is_bar), [])
        stacked = stacked_layout(rows, at, sample, settings)
        top, layout = stacked or (at, _flat_layout(rows[at], at + 1, sample, settings))
        layouts = [layout]
    return [replace(layout, notes=(*title_notes(rows[:top]), *layout.notes)) for layout in layouts]


def _header_row(rows: list[Row], dated: list[bool], settings: Settings) -> int | None:
    """The row that names the most fields, or else the last row of names above the bars. None if there is neither."""
    bars = [row for row, is_bar in zip(rows, dated, strict=True) if is_bar]
    least = max(2, median(map(row_width, bars)) / 2) if bars else 2
    others = (at for at, is_bar in enumerate(dated) if not is_bar)
    names = [at for at in others if row_width(rows[at]) >= least and date_cell(rows[at], settings) is None]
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
        raise NoTableError(
            f"no table of dates and prices starts in its first {HEAD_ROWS} rows. It begins "
            f"{quoted(' '.join(next(filter(any, rows))).strip())}. If it holds prices, name its columns. "
            + settings.remedy("columns", "date=HEADER --column close=HEADER")
        )
    first = dated.index(True)
    return max((at for at in names if at < first), key=lambda at: (sum(map(bool, rows[at])), at), default=None)


def _headerless_layout(row: Row, start: int, settings: Settings) -> Layout:
    header = [f"column {at + 1}" for at in range(row_width(row))]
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
    return Layout(start, header, fields["date"], fields.get("symbol"), {None: _value_fields(fields)}, notes)


def _missing_column(field: str, header: Row, settings: Settings) -> InputError:
    return InputError(
        f"no {field} column among {some(filter(None, header), 15)}. " + settings.remedy("columns", f"{field}=HEADER")
    )


def _value_fields(fields: dict[str, int]) -> dict[str, int]:
    values = {field: fields[field] for field in VALUE_COLUMNS if field in fields}
    # The adjusted close stands in for the close only when alone: it cannot be compared with an unadjusted open.
    if "adj_close" in values and not values.keys() & {"open", "high", "low", "close"}:
        values["close"] = values["adj_close"]
    return values


def _flat_layout(header: Row, start: int, sample: Row, settings: Settings) -> Layout:
    """A header of fields, of fields joined to symbols, or of symbols alone. `sample` is the first bar, if any."""
    patterned = _stated_closes(header, settings) is not None
    if patterned:
        ignored = {field: "" for field in FIELDS if field != "date"}
        fields = match_fields(header, replace(settings, columns={**settings.columns, **ignored}))
    else:
        fields = match_fields(_blank_tickers(header, settings), settings)
    date, seen = fields.get("date"), date_cell(sample, settings)
    # DAY and DATA are tickers too.
    if date is None or (seen == 0 and not header[0] and "date" not in settings.columns):
        date = seen
    if date is None:
        error = _missing_column("date", header, settings)
        raise error if len(fields) > 2 else NoTableError(str(error))
    fields = {field: at for field, at in fields.items() if at != date}
    values, symbol = _value_fields(fields), fields.get("symbol")
    if "close" in values:
        notes = []
        if header[date] and field_of(header[date]) != "date" and "date" not in settings.columns:
            notes.append(f"took the dates from {quoted(header[date])}.")
        if "close" not in fields:
            notes.append(f"there is no plain close, so {quoted(header[values['close']])} serves as the close.")
        return Layout(start, header, date, symbol, {None: values}, tuple(notes))
    if values or symbol is not None:
        raise _missing_column("close", header, settings)
    if not patterned and (joined := _flattened_series(header)):
        return Layout(start, header, date, None, joined)
    names = {at: cell for at, cell in enumerate(header) if is_named(cell) and at != date}
    if not names or (settings.in_memory and not patterned):
        raise _missing_column("close", header, settings)
    if re.match(r"\d+[-/.]\d", header[date]):
        raise InputError(f"it has no header, and {quoted(header[date])} is not a date. Correct it.")
    [(at, name), *others] = names.items()
    if not others and not patterned and (name != name.upper() or name == "VALUE"):
        _refuse_measures([name], settings)
        return Layout(start, header, date, None, {None: {"close": at}}, (f"took {quoted(name)} for the close.",))
    return _wide_layout(header, start, date, names, sample, settings)


def _blank_tickers(header: Row, settings: Settings) -> Row:
    """If the header is a row of tickers, blanks those that look like a field, such as LOW, OPEN and C."""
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


def _flattened_series(header: Row) -> Series:
    """Parses headers like Close_AAPL or AAPL.Close, which flattened yfinance tables and quantmod have."""
    series: Series = {}
    matches = ([pattern.fullmatch(cell) for cell in header] for pattern in _FLAT_NAMES)
    for at, found in enumerate(max(matches, key=lambda row: sum(map(bool, row)))):
        if found and not field_of(found[0]):
            series.setdefault(found["symbol"], {})[str(field_of(found["field"]))] = at
    series = {symbol: _value_fields(fields) for symbol, fields in series.items()}
    return series if all("close" in fields for fields in series.values()) else {}


def stacked_layout(rows: list[Row], at: int, sample: Row, settings: Settings) -> tuple[int, Layout] | None:
    """If `rows[at]` has fields and a neighbouring row has symbols: the upper row's number, and the layout."""
    date = date_cell(sample, settings)
    if date is None:
        return None
    for other in (at + 1, at - 1):
        if not 0 <= other < len(rows) or date_cell(rows[other], settings) is not None:
            continue
        # A workbook merges the repeated cells of the upper row.
        names = _fill_merged_cells(rows[at], rows[other], date) if at < other else rows[at]
        symbols = _fill_merged_cells(rows[other], rows[at], date) if other < at else rows[other]
        columns = [column for column in range(date + 1, len(names)) if names[column] and symbols[column]]
        if not _are_symbols(rows[other][date], names, symbols, columns, date):
            continue
        groups: dict[str | None, list[int]] = {}
        for column in columns:
            groups.setdefault(symbols[column], []).append(column)
        named = replace(settings, columns={f: name for f, name in settings.columns.items() if f in VALUE_COLUMNS})
        series: Series = {}
        for symbol, group in groups.items():
            fields = _value_fields(match_fields([names[column] for column in group], named))
            if "close" not in fields:
                raise _missing_column("close", [f"{symbol} {names[column]}" for column in group], settings)
            series[symbol] = {field: group[position] for field, position in fields.items()}
        start = max(at, other) + 1
        if start < len(rows) and row_width(rows[start]) == date + 1 and field_of(rows[start][date]):
            start += 1
        header = [f"{symbol} {name}".strip() for symbol, name in zip(symbols, names, strict=True)]
        own = {symbol: {column: names[column] for column in group} for symbol, group in groups.items()}
        return min(at, other), Layout(start, header, date, None, series, symbol_headers=own)
    return None


def _fill_merged_cells(upper: Row, lower: Row, date: int) -> Row:
    filled = list(upper)
    for at in range(date + 2, len(filled)):
        if lower[at] and not filled[at]:
            filled[at] = filled[at - 1]
    return filled


def _are_symbols(label: str, names: Row, symbols: Row, columns: list[int], date: int) -> bool:
    """Whether the row `symbols` holds symbols, and is not a title, a row of units or a row of group names."""
    closes = [column for column in columns if field_of(names[column]) in ("close", "adj_close")]
    if not closes or any(field_of(name) == "symbol" for name in names):
        return False
    if key(label) in _TICKER_LABELS or len({names[column] for column in closes}) < len(closes):
        return True
    ticker = symbols[closes[0]]
    return (
        not label
        and all(symbols[column] == ticker for column in range(date + 1, row_width(names)))
        and ticker == ticker.upper()
        and any(character.isalnum() for character in ticker)
        and not re.fullmatch(CURRENCIES, ticker.lower())
    )


def _find_blocks(header: Row, below: list[Row], settings: Settings) -> list[range]:
    """The columns of each side-by-side table (dates, then numbers). Empty unless there are at least two."""
    plain = {at for at, cell in enumerate(header) if key(cell) in ("date", "dates")}
    dated = date_columns(below, settings)
    if _has_field_names(header) or "close" in settings.columns:
        # Where the header names fields, a second date column with its own header is an expiry or the like, not a block.
        dated = [at for at in dated if at == dated[0] or not header[at] or not header[at - 1]]
    starts = sorted({*plain, *dated})
    spans = [range(at, end) for at, end in zip(starts, [*starts[1:], len(header)], strict=False)]
    blocks = [span for span in spans if any(looks_like_number(row[at]) for row in below for at in span[1:])]
    return blocks if len(blocks) > 1 else []


def _block_layouts(header: Row, start: int, blocks: list[range], settings: Settings) -> list[Layout]:
    """A layout for each block of closes headed by symbols, or for the one block whose close the user named."""
    picked = _stated_closes(header, settings)
    if settings.columns.get("close") and picked is None:
        return [_stated_block(header, start, blocks, settings)]
    names = [{at: header[at] for at in block[1:] if is_named(header[at])} for block in blocks]
    symbols = [name for block in names for name in block.values()]
    if not all(names) or len(set(symbols)) < len(symbols) or _has_field_names(header):
        raise _side_by_side_error(header, blocks, settings)
    if picked is None:
        _refuse_measures(symbols, settings)
    pairs = [(block, own) for block, own in zip(blocks, names, strict=True) if not picked or own.keys() & set(picked)]
    note = f"read {len(pairs)} tables of closes side by side, each with its own dates."
    return [replace(_wide_layout(header, start, block[0], own, [], settings), notes=(note,)) for block, own in pairs]


def _stated_block(header: Row, start: int, blocks: list[range], settings: Settings) -> Layout:
    stated = match_fields(header, replace(settings, columns=dict.fromkeys(FIELDS, "") | dict(settings.columns)))
    block = next((block for block in blocks if stated["close"] in block), range(0))
    if not block or any(at >= blocks[0][0] and at not in block for at in stated.values()):
        raise _side_by_side_error(header, blocks, settings)
    own = [cell if at in block or at < blocks[0][0] else "" for at, cell in enumerate(header)]
    layout = _flat_layout(own, start, [], replace(settings, columns={"date": str(block[0] + 1), **settings.columns}))
    note = f"read only columns {block[0] + 1} to {block[-1] + 1}, one of {len(blocks)} tables side by side."
    return replace(layout, notes=(*layout.notes, note))


def _has_field_names(header: Row) -> bool:
    # LOW and C are tickers too.
    return any(field_of(cell) not in (None, "date") and not (cell.isupper() and len(cell) <= 4) for cell in header)


def _side_by_side_error(header: Row, blocks: list[range], settings: Settings) -> InputError:
    second = blocks[1]
    close = next((at for at in second if field_of(header[at]) == "close"), second[1])
    return InputError(
        f"it has {len(blocks)} tables side by side: column {second[0] + 1} ({quoted(header[second[0]])}) has dates of "
        "its own. Put each on a sheet named after its symbol, or read one. "
        + settings.remedy("columns", f"date={second[0] + 1} --column close={close + 1}")
    )


def _stated_closes(header: Row, settings: Settings) -> list[int] | None:
    """The columns that a pattern such as close="* Equity" picks, or None if there is no pattern."""
    stated = str(settings.columns.get("close", ""))
    if "*" not in stated or (key(stated) and key(stated) in map(key, header)):  # Yahoo heads a column Close*.
        return None
    pattern = re.compile(".*".join(map(re.escape, re.split(r"\*+", stated))), re.IGNORECASE)
    return [at for at, cell in enumerate(header) if pattern.fullmatch(cell)]


def _wide_layout(header: Row, start: int, date: int, names: dict[int, str], sample: Row, settings: Settings) -> Layout:
    """The layout of a table with one column of closes for each symbol. `names` are the candidate headers."""
    if (picked := _stated_closes(header, settings)) is not None:
        if not (chosen := {at: names[at] for at in picked if at in names}):
            raise InputError(
                f"no header fits {settings.columns['close']!r}. Correct --column (`columns`): "
                f"the file has {some(names.values(), 15)}."
            )
        return Layout(start, header, date, None, _close_series(chosen))
    if sample and sum(name == name.upper() for name in names.values()) > 1:
        # Among upper-case tickers, a column of text under a header such as Notes is not a symbol.
        names = {
            at: name
            for at, name in names.items()
            if name == name.upper() or not sample[at] or looks_like_number(sample[at])
        }
    _refuse_measures(list(names.values()), settings)
    notes = [f"no column is named as a close, so each was read as one symbol's closes: {some(names.values())}."]
    if unused := [header[at] or at + 1 for at, cell in enumerate(sample) if cell and at != date and at not in names]:
        notes.append(f"left out columns that are not one symbol's prices: {some(unused)}.")
    return Layout(start, header, date, None, _close_series(names), tuple(notes), wide=True)


def _close_series(names: dict[int, str]) -> Series:
    series: Series = {}
    for at, name in names.items():
        if series.setdefault(name, {"close": at})["close"] != at:
            raise InputError(f"two columns are headed {quoted(name)}. Remove or rename one.")
    return series


def _refuse_measures(names: list[str], settings: Settings) -> None:
    """Refuses headers such as `KO Dividend Yield` or `Return`, which must not be taken for symbols."""
    endings: dict[str, str] = {}
    for name in names:
        words = re.split(r"[ _]+", name.replace("/", ""))
        ticker = name.isupper() and len(name) <= 4
        # After "KO US Equity", "KO Implied Move" is about the same symbol.
        again = words[0].isupper() and endings.setdefault(words[0], words[-1]) != words[-1] and not name.isupper()
        if again or "%" in name or (not ticker and MEASURES.intersection(map(key, words))):
            others = {other.split()[-1] for other in names if " " in other and other != name}
            patterns = (f"* {word}" for word in ("Equity", "Index", "Curncy", "Comdty") if word in others)
            raise _wide_error(f"{quoted(name)} does not sound like one", settings, next(patterns, "*.US"))


def refuse_non_closes(layout: Layout, numbers: dict[int, Numbers], days: np.ndarray, settings: Settings) -> None:
    """Refuses a wide table whose cells look like a long table, like returns, or like one symbol's bars."""
    days = days[~np.isnat(days)]
    if len(numbers) > 1 and 2 * len(np.unique(days)) <= len(days):
        raise _wide_error("its dates repeat, as when each symbol has rows of its own", settings)
    for at, column in numbers.items():
        if (column.values < 0).sum() > max(1, _NEGATIVE_SHARE * (~np.isnan(column.values)).sum()):
            raise _wide_error(f"{quoted(layout.header[at])} is often negative", settings)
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


def _wide_error(sign: str, settings: Settings, pattern: str = "*.US") -> InputError:
    return InputError(
        f"no column is named as a close. Each could be one symbol's closes, but {sign}. Name the close, or pick the "
        "columns of closes by a pattern, in which * is any text. "
        + settings.remedy("columns", f"close=HEADER, 'close={pattern}' or, for all of them, 'close=*'")
    )
