"""Frames as the JSON that flows return and `--json` prints."""

import json
from typing import Any

import pandas as pd


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """A dict a row, with dates as YYYY-MM-DD and missing values as None."""
    dates = {column: table[column].dt.strftime("%F") for column in table.select_dtypes("datetime")}
    return json.loads(table.assign(**dates).to_json(orient="records", double_precision=15))
