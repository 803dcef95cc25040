"""Bars and index members from SQL tables. Name them in a study as `source: sql_source.py:bars`.

The database's URL, with its password, comes from the environment variable PRICES_DATABASE.
"""

import os
from datetime import date

import pandas as pd
import sqlalchemy as sql


def _read(query: str, **values: date) -> pd.DataFrame:
    with sql.create_engine(os.environ["PRICES_DATABASE"], poolclass=sql.NullPool).connect() as connection:
        return pd.read_sql(sql.text(query), connection, params=values)


def bars(start: date | None, end: date | None) -> pd.DataFrame:
    query = "SELECT * FROM bars WHERE date BETWEEN :start AND :end"
    return _read(query, start=start or date.min, end=end or date.max)


def members(start: date | None, end: date | None) -> pd.DataFrame:
    """A row for each spell: symbol, first and last."""
    return _read("SELECT * FROM members")
