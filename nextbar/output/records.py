"""Frames as plain values, for JSON and for templates."""

from typing import Any

import pandas as pd


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """A dict a row, with dates as YYYY-MM-DD and missing values as None."""
    dates = {column: table[column].dt.strftime("%F") for column in table.select_dtypes("datetime")}
    return table.assign(**dates).astype(object).where(table.notna(), None).to_dict("records")
