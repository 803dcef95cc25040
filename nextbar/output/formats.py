"""Converts tables for JSON, and escapes text for the Prefect and MLflow UIs, which read it as Markdown."""

import html
import re
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd


def records(table: "pd.DataFrame") -> list[dict[str, Any]]:
    """Return one dict for each row, with dates as YYYY-MM-DD, instants in UTC, and missing values as None."""
    dates = {column: table[column].dt.strftime("%F") for column in table.select_dtypes("datetime")}
    for column in table.select_dtypes("datetimetz"):
        dates[column] = table[column].dt.tz_convert("UTC").dt.strftime("%FT%T+00:00")
    return table.assign(**dates).astype(object).where(table.notna(), None).to_dict("records")


def as_text(text: str) -> str:
    """Put the text on one line, and escape anything that Markdown or HTML would read as markup."""
    # <, > and & become HTML entities, because MLflow's Markdown has no backslash escape for them.
    return re.sub(r"([\\`*_\[\]|#!~])", r"\\\1", html.escape(" ".join(text.split()), quote=False))


def paragraphs(*sentences: str) -> str:
    return "\n\n".join(as_text(one) for one in sentences if one)


def shares_text(count: float) -> str:
    """1,200 or 0.00005, as a broker's form takes it: never 5e-05."""
    return f"{count:,.9f}".rstrip("0").rstrip(".")
