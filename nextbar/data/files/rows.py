"""What a row of text looks like, before anything is known of its table."""

from itertools import islice

from nextbar.data.files.days import looks_like_date
from nextbar.data.files.numbers import looks_like_number
from nextbar.data.files.settings import Settings

Row = list[str]


def is_dated(row: Row, settings: Settings) -> bool:
    """Whether a row has a date and, beside it, a number."""
    date = date_cell(row, settings)
    return date is not None and any(looks_like_number(cell) for at, cell in enumerate(row) if at != date)


def extent(row: Row) -> int:
    """The number of cells up to the last that is not empty."""
    return next((at for at in range(len(row), 0, -1) if row[at - 1].strip()), 0)


def date_cell(row: Row, settings: Settings) -> int | None:
    # A date written as a bare number is believed only in the first column: elsewhere it may be a volume.
    return next((at for at, cell in enumerate(row) if looks_like_date(cell, settings.date_format, at == 0)), None)


def date_columns(rows: list[Row], settings: Settings) -> list[int]:
    """The columns whose first cells are mostly dates."""

    def is_date(cell: str) -> bool:
        # A number of eight digits may be 20240313, but a longer one is as likely to be a company's value as a time.
        return looks_like_date(cell, settings.date_format, bare_numbers=len(cell) == 8)

    columns = [
        list(islice((cell for cell in column if any(map(str.isdigit, cell))), 5)) for column in zip(*rows, strict=True)
    ]
    return [at for at, cells in enumerate(columns) if 2 * sum(map(is_date, cells)) > len(cells)]
