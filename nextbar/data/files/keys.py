"""Finds the header of a table that holds no bars, and the columns of its symbols and dates."""

from dataclasses import dataclass
from itertools import pairwise
from statistics import median

from nextbar.data.files.aliases import HOLDINGS, MEMBERS, SIDE_TABLE, Vocabulary, field_of, key
from nextbar.data.files.columns import match_fields
from nextbar.data.files.extras import choose
from nextbar.data.files.header import title_notes
from nextbar.data.files.numbers import looks_like_number
from nextbar.data.files.rows import Row, date_cell, date_columns, extent
from nextbar.data.files.settings import Settings
from nextbar.data.files.stacked import stacked_layout
from nextbar.data.files.table import NoTable, Table, quoted
from nextbar.errors import InputError, some

TABLE_KEYS = ("date", "symbol", "published")


@dataclass(frozen=True)
class Keys:
    """Where things are in such a table. Columns count from 0, and go by the names that they will have."""

    start: int  # the first row below the header
    header: Row
    symbol: int | None
    dates: dict[str, int]
    values: dict[str, int]
    notes: list[str]

    @property
    def columns(self) -> list[int]:
        return [*self.dates.values(), *([] if self.symbol is None else [self.symbol])]


def table_keys(table: Table, settings: Settings) -> Keys:
    """A side table's. `settings.columns` has the header of its publication dates under "published"."""
    start, header, notes = _download_header(table, settings) or _header(table, SIDE_TABLE, settings)
    dated = date_columns(table.first_rows()[start:], settings)
    for first, at in pairwise(dated):
        if at > first + 1 and (
            not header[at - 1] or key(header[at]).removesuffix("s") == key(header[first]).removesuffix("s")
        ):
            raise InputError(
                f"it has tables side by side: column {at + 1} ({quoted(header[at])}) has dates of its own. "
                "Save each as a table of its own."
            )
    fields = match_fields(header, settings, SIDE_TABLE)
    dated = [at for at in dated if at not in fields.values()]
    if "date" not in settings.columns and dated:
        if "date" not in fields and not header[dated[0]]:
            fields["date"] = dated.pop(0)  # A saved index.
        if rivals := [at for at in dated if "date" not in fields or field_of(header[at], SIDE_TABLE) == "date"]:
            name = header[rivals[0]] or rivals[0] + 1
            raise InputError(
                f"the dates under {quoted(name)} may or may not be the dates of its rows. "
                + settings.remedy("columns", f"date={name}")
                + (
                    f" Or name {quoted(header[fields['date']])}."
                    if "date" in fields
                    else " If they are not, use {date: ''}."
                )
                + ("" if "published" in fields else " If they tell when a row was published, name them under `known`.")
            )
        if dated and "published" not in fields:
            notes.append(
                f"{quoted(header[dated[0]])} also holds dates. If rows were published then, name it under `known`."
            )
    if not fields.keys() & set(TABLE_KEYS):
        raise NoTable(
            f"no date or symbol column among {some(filter(None, header), 15)}. "
            + settings.remedy("columns", "date=HEADER, symbol=HEADER")
        )
    renamed = {name: at for name, at in fields.items() if name not in TABLE_KEYS}
    spare = {at: name for at, name in enumerate(header) if at not in fields.values()}
    values = renamed | choose(spare, settings.extra, (*TABLE_KEYS, *settings.columns), notes)
    dates: dict[str, int] = {name: fields[name] for name in ("date", "published") if name in fields}
    if settings.extra.others and not values:
        raise InputError(f"it has no column of values, only {some(filter(None, header))}. Add one.")
    return Keys(start, header, fields.get("symbol"), dates, dict(sorted(values.items(), key=lambda v: v[1])), notes)


def member_keys(table: Table, settings: Settings) -> Keys:
    start, header, notes = _header(table, MEMBERS, settings)
    remedy = settings.remedy("columns", "symbol=HEADER, first=HEADER, last=HEADER")
    fields = _required(header, MEMBERS, settings, f"Are they there under other names? {remedy}")
    return Keys(start, header, fields.pop("symbol"), {name: fields[name] for name in ("first", "last")}, {}, notes)


def holding_keys(table: Table, settings: Settings) -> Keys:
    start, header, notes = _header(table, HOLDINGS, settings)
    fields = _required(header, HOLDINGS, settings, "A short position has negative shares.")
    return Keys(start, header, fields.pop("symbol"), {}, {"shares": fields["shares"]}, notes)


def _required(header: Row, vocabulary: Vocabulary, settings: Settings, hint: str) -> dict[str, int]:
    fields = match_fields(header, settings, vocabulary)
    needed = dict.fromkeys(field for field, _ in vocabulary.values())
    if lacking := [field for field in needed if field not in fields]:
        raise (InputError if fields else NoTable)(
            f"no {lacking[0]} column among {some(filter(None, header), 15)}. Head its columns {some(needed)}. {hint}"
        )
    return fields


def _header(table: Table, vocabulary: Vocabulary, settings: Settings) -> tuple[int, Row, list[str]]:
    """The first row below the header, the header, and notes. Of the rows that name the most, it is the first."""
    rows = table.first_rows()
    if not any(map(any, rows)):
        raise NoTable("it is empty. Export or download it again.")
    if table.header_rows:
        if table.header_rows > 1:
            raise InputError("its columns have several levels. Give it one, with the symbols in a column.")
        return 1, rows[0], []
    stated = {key(str(header)): field for field, header in settings.columns.items() if header}
    least = max(2, median(extent(row) for row in rows if any(row)) / 2)

    def score(at: int) -> tuple[int, int]:
        fields = {stated.get(key(cell)) or field_of(cell, vocabulary) for cell in rows[at]} - {None}
        return len(fields), sum(bool(cell) and not looks_like_number(cell) for cell in rows[at])

    names = [at for at, row in enumerate(rows) if extent(row) >= least and date_cell(row, settings) is None]
    at = max(names, key=score, default=None)
    if at is None:
        first = " ".join(next(filter(any, rows))).strip()
        raise NoTable(f"it has no header of two or more columns, and begins {quoted(first)}. Add one.")
    return at + 1, rows[at], title_notes(rows[:at])


def _download_header(table: Table, settings: Settings) -> tuple[int, Row, list[str]] | None:
    """yfinance's header of two rows over one symbol, such as ^VIX, as a header of one."""
    rows = table.first_rows()
    sample = next((row for row in rows if date_cell(row, settings) is not None), [])
    for at in range(min(2, len(rows))):
        if found := stacked_layout(rows, at, sample, Settings(date_format=settings.date_format)):
            layout = found[1]
            if len(layout.own) > 1:
                raise InputError("it has a column for each symbol. Give it a row for each symbol and date instead.")
            [names] = layout.own.values()
            return layout.start, [(names | {layout.date: "Date"}).get(at, "") for at in range(len(sample))], []
    return None
