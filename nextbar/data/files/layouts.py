"""Finds the header of a price table, and decides which column holds which field of which symbol.

A header is flat (`Date,Open,Close` or `Date,Close_KO`), stacked (yfinance's two rows), wide (`Date,KO,MSFT`),
in blocks side by side (`Date,KO,,Date,MSFT`, as Bloomberg's add-in writes), or absent.
"""

import re
from dataclasses import replace
from statistics import median

from nextbar.data.files.dates import date_cell, date_columns, is_dated
from nextbar.data.files.names import (
    CURRENCIES,
    HEADERLESS,
    LETTER_HEADERS,
    field_of,
    is_named,
    key,
    match_fields,
    permno_beside_tickers,
)
from nextbar.data.files.numbers import looks_like_number
from nextbar.data.files.settings import FIELDS, HEAD_ROWS, Settings, check_limit
from nextbar.data.files.table import Layout, NoTableError, Row, Series, Table, quoted, row_width, title_notes
from nextbar.data.files.wide_tables import NOT_FOR, refuse_measures, stated_closes, wide_layout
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
_RETURNS = re.compile(r"(?<![a-z])(mth|dly|ex)?ret(x|urns?)?(?![a-z])", re.IGNORECASE)
_TICKER_LABELS = ("ticker", "tickers", "symbol", "symbols")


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
    for row_number in range(2) if header_rows == 2 else ():
        if stacked_header := stacked_layout(rows[:2], row_number, sample, settings):
            return [stacked_header[1]]
    raise InputError("columns with several levels need dates in the index, one level of fields and one of symbols.")


def _file_layouts(rows: list[Row], settings: Settings) -> list[Layout]:
    """The layouts of a text file or sheet, whose header may be below titles, or absent."""
    if not any(map(any, rows)):
        raise NoTableError("it is empty. Export or download it again.")
    are_bars = [is_dated(row, settings) for row in rows]
    header_row = _header_row(rows, are_bars, settings)
    if header_row is None:
        top = are_bars.index(True)
        layouts = [_headerless_layout(rows[top], top, settings)]
    elif blocks := _find_blocks(rows[header_row], rows[header_row + 1 :], settings):
        top = header_row
        layouts = _block_layouts(rows[header_row], header_row + 1, blocks, settings)
    else:
        sample = next((row for row, is_bar in zip(rows[header_row:], are_bars[header_row:], strict=True) if is_bar), [])
        stacked = stacked_layout(rows, header_row, sample, settings)
        top, layout = stacked or (header_row, _flat_layout(rows[header_row], header_row + 1, sample, settings))
        layouts = [layout]
    return [replace(layout, notes=(*title_notes(rows[:top]), *layout.notes)) for layout in layouts]


def _header_row(rows: list[Row], are_bars: list[bool], settings: Settings) -> int | None:
    """The row that names the most fields, or else the last row of names above the bars. None if there is neither."""
    bars = [row for row, is_bar in zip(rows, are_bars, strict=True) if is_bar]
    least_width = max(2, median(map(row_width, bars)) / 2) if bars else 2
    others = (row_number for row_number, is_bar in enumerate(are_bars) if not is_bar)
    names = [
        row_number
        for row_number in others
        if row_width(rows[row_number]) >= least_width and date_cell(rows[row_number], settings) is None
    ]
    stated_fields = {key(str(header)): field for field, header in settings.columns.items() if key(str(header))}

    def score(row_number: int) -> tuple[bool, int, int]:
        # Beside numbers, a lone letter is a code and not the name of a field.
        shortest = 2 if any(map(looks_like_number, rows[row_number])) else 1
        cells = {cell for cell in rows[row_number] if len(cell) >= shortest and not cell.isdigit()}
        fields = {stated_fields.get(key(cell)) or field_of(cell) for cell in cells} - {None}
        return "close" in fields, len(fields), sum(map(bool, rows[row_number]))

    best_row = max(names, key=score, default=None)
    if best_row is not None and score(best_row)[1] and (score(best_row)[1] > 1 or not bars or any(are_bars[best_row:])):
        return best_row
    if not bars:
        raise NoTableError(
            f"no table of dates and prices starts in its first {HEAD_ROWS} rows. It begins "
            f"{quoted(' '.join(next(filter(any, rows))).strip())}. If it holds prices, name its columns. "
            + settings.remedy("columns", "date=HEADER --column close=HEADER")
            + NOT_FOR
        )
    first = are_bars.index(True)
    return max(
        (row_number for row_number in names if row_number < first),
        key=lambda row_number: (sum(map(bool, rows[row_number])), row_number),
        default=None,
    )


def _headerless_layout(row: Row, start: int, settings: Settings) -> Layout:
    header = [f"column {column + 1}" for column in range(row_width(row))]
    cells = "|".join(row[: len(header)])
    known_layouts = [(name, order) for name, (shape, order) in HEADERLESS.items() if re.fullmatch(shape, cells)]
    fields = {field: column for column, field in enumerate(known_layouts[0][1]) if field} if known_layouts else {}
    notes: tuple[str, ...] = ()
    if "close" in settings.columns:
        fields = match_fields([""] * len(header), settings)
        fields.setdefault("date", date_cell(row, settings) or 0)
    elif known_layouts:
        notes = (f"it has no header, and was read as {known_layouts[0][0]}: {', '.join(fields)}.",)
    if "close" not in fields:
        raise InputError(
            "it has no header, and its layout is not a known one. Add a header, or give the columns by number. "
            + settings.remedy("columns", "date=1 --column close=5")
        )
    return Layout(start, header, fields["date"], fields.get("symbol"), {None: _value_fields(fields)}, notes)


def _missing_column(field: str, header: Row, settings: Settings) -> InputError:
    if field == "close" and (returns := next((cell for cell in header if _RETURNS.search(cell)), None)):
        return InputError(
            f"no close column among {some(filter(None, header), 15)}. If {quoted(returns)} holds returns in place of "
            f"prices, pass --returns {returns} (`returns` in a study or in Python). Otherwise name the close. "
            + settings.remedy("columns", "close=HEADER")
        )
    has_prices = any(field_of(cell) in VALUE_COLUMNS for cell in header)
    return InputError(
        f"no {field} column among {some(filter(None, header), 15)}. "
        + settings.remedy("columns", f"{field}=HEADER")
        + ("" if has_prices else NOT_FOR)
    )


def _value_fields(fields: dict[str, int]) -> dict[str, int]:
    values = {field: fields[field] for field in VALUE_COLUMNS if field in fields}
    # The adjusted close stands in for the close only when alone: it cannot be compared with an unadjusted open.
    if "adj_close" in values and not values.keys() & {"open", "high", "low", "close"}:
        values["close"] = values["adj_close"]
    return values


def _flat_layout(header: Row, start: int, sample: Row, settings: Settings) -> Layout:
    """A header of fields, of fields joined to symbols, or of symbols alone. `sample` is the first bar, if any."""
    has_pattern = stated_closes(header, settings) is not None
    if has_pattern:
        ignored_fields = {field: "" for field in FIELDS if field != "date"}
        fields = match_fields(header, replace(settings, columns={**settings.columns, **ignored_fields}))
    elif _is_lettered(header):
        letters = {LETTER_HEADERS[cell]: cell for cell in header if LETTER_HEADERS.get(cell)}
        named_fields = match_fields(header, settings)
        fields = {
            field: header.index(cell) for field, cell in letters.items() if field not in settings.columns
        } | named_fields
    else:
        fields = match_fields(_blank_tickers(header, settings), settings)
    date = fields.get("date")
    date_in_sample = date_cell(sample, settings)
    # DAY and DATA are tickers too.
    if date is None or (date_in_sample == 0 and not header[0] and "date" not in settings.columns):
        date = date_in_sample
    if date is None:
        error = _missing_column("date", header, settings)
        raise error if len(fields) > 2 else NoTableError(str(error))
    fields = {field: column for field, column in fields.items() if column != date}
    values = _value_fields(fields)
    symbol = fields.get("symbol")
    if "close" in values:
        notes = _permno_notes(header, fields, settings)
        if header[date] and field_of(header[date]) != "date" and "date" not in settings.columns:
            notes.append(f"took the dates from {quoted(header[date])}.")
        if "close" not in fields:
            notes.append(f"there is no plain close, so {quoted(header[values['close']])} serves as the close.")
        return Layout(start, header, date, symbol, {None: values}, tuple(notes))
    if values or symbol is not None:
        raise _missing_column("close", header, settings)
    if not has_pattern and (joined_series := _flattened_series(header)):
        return Layout(start, header, date, None, joined_series)
    names = {column: cell for column, cell in enumerate(header) if is_named(cell) and column != date}
    if not names or (settings.in_memory and not has_pattern):
        raise _missing_column("close", header, settings)
    if re.match(r"\d+[-/.]\d", header[date]):
        raise InputError(f"it has no header, and {quoted(header[date])} is not a date. Correct it.")
    [(column, name), *others] = names.items()
    if not others and not has_pattern and (name != name.upper() or name == "VALUE"):
        refuse_measures([name], settings)
        return Layout(start, header, date, None, {None: {"close": column}}, (f"took {quoted(name)} for the close.",))
    return wide_layout(header, start, date, names, sample, settings)


def _is_lettered(header: Row) -> bool:
    """Whether the header is Polygon's o, h, l, c and the like. Those letters are tickers too, so all else must fit."""
    all_known = all(field_of(cell) or cell in LETTER_HEADERS or not is_named(cell) for cell in header)
    return all_known and {"o", "h", "l", "c"} <= set(header)


def _permno_notes(header: Row, fields: dict[str, int], settings: Settings) -> list[str]:
    permno = permno_beside_tickers(header, fields, settings)
    if permno is None:
        return []
    reason = "a company can change its ticker, and another can take the old one"
    if permno == fields["symbol"]:
        return [
            f"took the symbols from {quoted(header[permno])}, since {reason}. To go by ticker, name its column: "
            "--column symbol=TICKER (`columns` in a study or in Python)."
        ]
    return [
        f"kept the symbols under {quoted(header[fields['symbol']])}, as the study's `prefer_ticker` says. "
        f"But {reason}, so one company may be split and two spliced. To go by {quoted(header[permno])}, "
        f"run the study under a new name, with --column symbol={header[permno]}."
    ]


def _blank_tickers(header: Row, settings: Settings) -> Row:
    """If the header is a row of tickers, blanks those that look like a field, such as LOW, OPEN and C."""
    names = [cell for cell in header[1:] if cell and field_of(cell) != "date"]
    fields = [cell for cell in names if field_of(cell)]
    lone_letters = all(len(cell) == 1 for cell in fields) and not {"o", "h", "l", "c"} <= set(map(key, fields))
    one_case = all(cell == cell.upper() for cell in names) or all(cell == cell.lower() for cell in names)
    are_short = all(len(cell) <= 4 and key(cell) not in ("last", "vol", "tic") and cell.isascii() for cell in fields)
    has_range = {"open", "high", "low"} <= {field_of(cell) for cell in fields if len(cell) > 1}
    is_long_table = "symbol" in map(field_of, header[:1])
    are_tickers = (
        one_case
        and are_short
        and not has_range
        and not is_long_table
        and (len(fields) < len(names) or "low" in map(key, fields))
    )
    if (lone_letters or are_tickers) and not settings.columns.keys() - {"date"}:
        return [cell if column == 0 or cell not in fields else "" for column, cell in enumerate(header)]
    return header


def _flattened_series(header: Row) -> Series:
    """Parses headers like Close_AAPL or AAPL.Close, which flattened yfinance tables and quantmod have."""
    series: Series = {}
    matches = ([pattern.fullmatch(cell) for cell in header] for pattern in _FLAT_NAMES)
    for column, match in enumerate(max(matches, key=lambda row: sum(map(bool, row)))):
        if match and not field_of(match[0]):
            series.setdefault(match["symbol"], {})[str(field_of(match["field"]))] = column
    series = {symbol: _value_fields(fields) for symbol, fields in series.items()}
    return series if all("close" in fields for fields in series.values()) else {}


def stacked_layout(rows: list[Row], field_row: int, sample: Row, settings: Settings) -> tuple[int, Layout] | None:
    """If `rows[field_row]` has fields and a neighbouring row has symbols: the upper row's number, and the layout."""
    date = date_cell(sample, settings)
    if date is None:
        return None
    for other in (field_row + 1, field_row - 1):
        if not 0 <= other < len(rows) or date_cell(rows[other], settings) is not None:
            continue
        # A workbook merges the repeated cells of the upper row.
        names = _fill_merged_cells(rows[field_row], rows[other], date) if field_row < other else rows[field_row]
        symbols = _fill_merged_cells(rows[other], rows[field_row], date) if other < field_row else rows[other]
        columns = [column for column in range(date + 1, len(names)) if names[column] and symbols[column]]
        if not _are_symbols(rows[other][date], names, symbols, columns, date):
            continue
        groups: dict[str | None, list[int]] = {}
        for column in columns:
            groups.setdefault(symbols[column], []).append(column)
        value_settings = replace(
            settings, columns={f: name for f, name in settings.columns.items() if f in VALUE_COLUMNS}
        )
        series: Series = {}
        for symbol, group in groups.items():
            fields = _value_fields(match_fields([names[column] for column in group], value_settings))
            if "close" not in fields:
                raise _missing_column("close", [f"{symbol} {names[column]}" for column in group], settings)
            series[symbol] = {field: group[position] for field, position in fields.items()}
        start = max(field_row, other) + 1
        if start < len(rows) and row_width(rows[start]) == date + 1 and field_of(rows[start][date]):
            start += 1
        header = [f"{symbol} {name}".strip() for symbol, name in zip(symbols, names, strict=True)]
        symbol_headers = {symbol: {column: names[column] for column in group} for symbol, group in groups.items()}
        return min(field_row, other), Layout(start, header, date, None, series, symbol_headers=symbol_headers)
    return None


def _fill_merged_cells(upper: Row, lower: Row, date: int) -> Row:
    cells = list(upper)
    for column in range(date + 2, len(cells)):
        if lower[column] and not cells[column]:
            cells[column] = cells[column - 1]
    return cells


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
    date_headers = {column for column, cell in enumerate(header) if key(cell) in ("date", "dates")}
    dated_columns = date_columns(below, settings)
    if _has_field_names(header) or "close" in settings.columns:
        # Where the header names fields, a second date column with its own header is an expiry or the like, not a block.
        dated_columns = [
            column
            for column in dated_columns
            if column == dated_columns[0] or not header[column] or not header[column - 1]
        ]
    starts = sorted({*date_headers, *dated_columns})
    spans = [range(column, end) for column, end in zip(starts, [*starts[1:], len(header)], strict=False)]
    blocks = [span for span in spans if any(looks_like_number(row[column]) for row in below for column in span[1:])]
    return blocks if len(blocks) > 1 else []


def _block_layouts(header: Row, start: int, blocks: list[range], settings: Settings) -> list[Layout]:
    """A layout for each block of closes headed by symbols, or for the one block whose close the user named."""
    picked_columns = stated_closes(header, settings)
    if settings.columns.get("close") and picked_columns is None:
        return [_stated_block(header, start, blocks, settings)]
    names = [{column: header[column] for column in block[1:] if is_named(header[column])} for block in blocks]
    symbols = [name for block in names for name in block.values()]
    if not all(names) or len(set(symbols)) < len(symbols) or _has_field_names(header):
        raise _side_by_side_error(header, blocks, settings)
    if picked_columns is None:
        refuse_measures(symbols, settings)
    pairs = [
        (block, block_names)
        for block, block_names in zip(blocks, names, strict=True)
        if not picked_columns or block_names.keys() & set(picked_columns)
    ]
    note = f"read {len(pairs)} tables of closes side by side, each with its own dates."
    return [
        replace(wide_layout(header, start, block[0], block_names, [], settings), notes=(note,))
        for block, block_names in pairs
    ]


def _stated_block(header: Row, start: int, blocks: list[range], settings: Settings) -> Layout:
    stated_fields = match_fields(header, replace(settings, columns=dict.fromkeys(FIELDS, "") | dict(settings.columns)))
    block = next((block for block in blocks if stated_fields["close"] in block), range(0))
    if not block or any(column >= blocks[0][0] and column not in block for column in stated_fields.values()):
        raise _side_by_side_error(header, blocks, settings)
    block_header = [cell if column in block or column < blocks[0][0] else "" for column, cell in enumerate(header)]
    layout = _flat_layout(
        block_header, start, [], replace(settings, columns={"date": str(block[0] + 1), **settings.columns})
    )
    note = f"read only columns {block[0] + 1} to {block[-1] + 1}, one of {len(blocks)} tables side by side."
    return replace(layout, notes=(*layout.notes, note))


def _has_field_names(header: Row) -> bool:
    # LOW and C are tickers too.
    return any(field_of(cell) not in (None, "date") and not (cell.isupper() and len(cell) <= 4) for cell in header)


def _side_by_side_error(header: Row, blocks: list[range], settings: Settings) -> InputError:
    second = blocks[1]
    close = next((column for column in second if field_of(header[column]) == "close"), second[1])
    return InputError(
        f"it has {len(blocks)} tables side by side: column {second[0] + 1} ({quoted(header[second[0]])}) has dates of "
        "its own. Put each on a sheet named after its symbol, or read one. "
        + settings.remedy("columns", f"date={second[0] + 1} --column close={close + 1}")
    )
