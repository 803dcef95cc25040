"""A caller's frame as bars."""

import pandas as pd

from nextbar.data.loaded import VALUE_COLUMNS, Loaded
from nextbar.errors import InputError


def as_bars(frame: pd.DataFrame) -> Loaded:
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"Bars must be a pandas DataFrame, not {type(frame).__name__}.")
    frame = frame.rename(columns=lambda name: str(name).strip().lower().replace(" ", "_"))
    if "date" not in frame and isinstance(frame.index, pd.DatetimeIndex):
        frame = frame.rename_axis("date").reset_index()
    for name in ("date", "close"):
        if name not in frame:
            raise InputError(f"The bars have no {name} column.")
    dates = pd.to_datetime(frame["date"].astype("str").str[:10]) if frame["date"].dtype.kind != "M" else frame["date"]
    bars = pd.DataFrame(
        {
            "date": dates.dt.tz_localize(None).dt.normalize().dt.as_unit("ns"),
            "symbol": frame["symbol"].astype("str") if "symbol" in frame else "SYMBOL",
            **{name: frame[name].astype(float) for name in VALUE_COLUMNS if name in frame},
        }
    )
    kept = bars[bars["close"].notna()].sort_values(["symbol", "date"], ignore_index=True)
    return Loaded(kept, (f"Dropped {len(bars) - len(kept):,} rows with no close.",) if len(kept) < len(bars) else ())
