"""Qlib's Alpha158 with its published LightGBM settings, on our bars, label and folds.

    python qlib_job.py BARS.parquet OUT.parquet HORIZON TEST_START [TEST_START ...] [--threads N]

Writes date, symbol, score for every test row, and prints its seconds as JSON. It needs an environment of its own, on
Python 3.11: pip install pyqlib==0.9.7 lightgbm pyarrow. LightGBM's threads spin on busy cores, so run it alone
or with --threads 1.
"""

import argparse
import json
import sys
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import pandas as pd

PUBLISHED = {
    "objective": "mse", "colsample_bytree": 0.8879, "learning_rate": 0.2, "subsample": 0.8789, "lambda_l1": 205.6999,
    "lambda_l2": 580.9768, "max_depth": 8, "num_leaves": 210, "verbosity": -1,
}  # fmt: skip


def write_store(bars: pd.DataFrame, home: Path) -> pd.DatetimeIndex:
    """Qlib's format: a calendar, a list of instruments, and per field a float32 file led by its first day."""
    days = pd.DatetimeIndex(np.sort(bars["date"].unique()))
    for folder in ("calendars", "instruments"):
        (home / folder).mkdir()
    (home / "calendars/day.txt").write_text("\n".join(days.strftime("%Y-%m-%d")))
    listed = []
    for symbol, one in bars.set_index("date").groupby("symbol"):
        one = one.reindex(days[(days >= one.index.min()) & (days <= one.index.max())])
        factor = one["adj_close"] / one["close"]
        fields = {name: one[name] * factor for name in ("open", "high", "low", "close")}
        fields |= {"volume": one["volume"], "vwap": (fields["high"] + fields["low"] + fields["close"]) / 3}
        folder = home / "features" / symbol.lower()
        folder.mkdir(parents=True)
        for name, values in fields.items():
            np.r_[days.get_loc(one.index[0]), values].astype("<f4").tofile(folder / f"{name}.day.bin")
        listed.append(f"{symbol}\t{one.index[0]:%Y-%m-%d}\t{one.index[-1]:%Y-%m-%d}")
    (home / "instruments/all.txt").write_text("\n".join(listed))
    return days


def main(source: str, out: str, horizon: int, starts: list[pd.Timestamp], threads: int, home: Path) -> dict:
    import lightgbm
    import qlib
    from qlib.contrib.data.handler import Alpha158

    days = write_store(pd.read_parquet(source), home)
    began = time.perf_counter()
    qlib.init(provider_uri=str(home), region="us", kernels=threads)
    label = [f"Ref($open, -{horizon + 1}) / Ref($open, -1) - 1"], ["LABEL0"]
    handler = Alpha158("all", days[0], days[-1], label=label)
    learn, infer = (handler.fetch(col_set=["feature", "label"], data_key=key) for key in ("learn", "infer"))
    del handler  # It holds a third copy of the features.
    featured, scores = time.perf_counter(), []
    for start, stop in zip(starts, [*starts[1:], days[-1] + pd.Timedelta(days=1)], strict=True):
        past = days[days < start][: -horizon - 1]
        cut = len(past) * 7 // 9  # the published run validates on 2 of its 9 years
        train, valid = (learn.loc[part[0] : part[-1]] for part in (past[: cut - horizon - 1], past[cut:]))
        sets = [lightgbm.Dataset(part["feature"].to_numpy(), part["label"].to_numpy()[:, 0]) for part in (train, valid)]
        stopping = lightgbm.early_stopping(50, verbose=False)
        model = lightgbm.train(PUBLISHED | {"num_threads": threads}, sets[0], 1000, sets[1:], callbacks=[stopping])
        test = infer.loc[start : stop - pd.Timedelta(days=1), "feature"]
        scores.append(pd.Series(model.predict(test.to_numpy(), num_threads=threads), test.index, name="score"))
    pd.concat(scores).rename_axis(["date", "symbol"]).reset_index().to_parquet(out)
    return {"features": featured - began, "fits": time.perf_counter() - featured}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source")
    parser.add_argument("out")
    parser.add_argument("horizon", type=int)
    parser.add_argument("starts", type=pd.Timestamp, nargs="+")
    parser.add_argument("--threads", type=int, default=2, help="for LightGBM, and as many processes for the features")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
        seconds = main(**vars(options), home=Path(folder))
    print(json.dumps(seconds))
