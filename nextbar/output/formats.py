"""Text for the Prefect and MLflow UIs, which read it as Markdown."""

import html
import re
from typing import Any

import pandas as pd


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """A dict a row, with dates as YYYY-MM-DD and missing values as None."""
    dates = {column: table[column].dt.strftime("%F") for column in table.select_dtypes("datetime")}
    return table.assign(**dates).astype(object).where(table.notna(), None).to_dict("records")


def as_text(text: str) -> str:
    """On one line, with nothing in a user's names that could become markup."""
    # Entities where MLflow's Markdown knows no backslash escape.
    return re.sub(r"([\\`*_\[\]|#!~])", r"\\\1", html.escape(" ".join(text.split()), quote=False))


def paragraphs(*sentences: str) -> str:
    return "\n\n".join(as_text(one) for one in sentences if one)
