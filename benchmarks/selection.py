"""`nextbar run --preset selection` beside Qlib, one after the other, on the same bars, label and folds."""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.measure import measure, nextbar, stages

HORIZON, HALF_LIFE, COST = 5, 5, 0.0005
FUNDS = ["XLB", "XLE", "XLF", "XLI", "XLK", "XLP", "XLU", "XLV", "XLY"]
COLUMNS = ["Beyond styles", "Half chosen on", "Other half", "Rank IC", "Rank IC, all rows", "Net Sharpe"]
# The standard error comes from the means of this many days, since the returns of neighbouring days overlap.
BLOCK = 21


def stocks(path, most=None):
    """From 2000, without the sector funds. `most` keeps the first few, alphabetically."""
    bars = pd.read_parquet(path).astype({"symbol": str, "date": "datetime64[ns]"})
    bars = bars[(bars["date"] >= "2000-01-01") & ~bars["symbol"].isin(FUNDS)]
    return bars[bars["symbol"].isin(sorted(bars["symbol"].unique())[:most])].reset_index(drop=True)


def membership(path, like):
    """Dates × symbols. A spell's end is its first day out."""
    inside = pd.DataFrame(False, like.index, like.columns)
    for symbol, first, end in pd.read_csv(path, parse_dates=[1, 2]).itertuples(index=False):
        if symbol in inside:
            inside[symbol] |= (like.index >= first) & ~(like.index >= end)
    return inside


def rank_ic(scores, returns):
    """The mean daily Spearman correlation."""
    both = scores.notna() & returns.notna()
    return scores.where(both).rank(axis=1).corrwith(returns.where(both).rank(axis=1), axis=1).mean()


def styles(bars):
    """Dates × symbols: size, beta, volatility, momentum and long reversal, each as it was known at the day's close."""
    known = bars.assign(value=bars["close"] * bars["volume"], price=bars.get("adj_close", bars["close"]))
    value, price = (known.pivot(index="date", columns="symbol", values=name) for name in ("value", "price"))
    daily = price / price.shift() - 1
    market, year = daily.mean(axis=1), {"window": 252, "min_periods": 63}
    return [
        value.rolling(63, min_periods=21).median(),
        daily.rolling(**year).cov(market).div(market.rolling(**year).var(), axis=0),
        daily.rolling(63, min_periods=21).std(),
        price.shift(21) / price.shift(252),
        price.shift(252) / price.shift(756),
    ]


def centred_ranks(grid):
    """Ranks within each date, from -0.5 to 0.5. What is unknown gets the middle."""
    return (grid.rank(axis=1).sub(0.5).div(grid.count(axis=1), axis=0) - 0.5).fillna(0).to_numpy()


def ics_beyond_styles(scores, returns, by_style):
    """By date: the correlation of the returns' ranks with what a regression on styles leaves of the scores' ranks."""
    both = scores.notna() & returns.notna()
    ours, theirs, size, *others = (
        centred_ranks(grid.reindex_like(both).where(both)) for grid in (scores, returns, *by_style)
    )
    design = np.stack([both.to_numpy(float), size, size**2, size**3, *others], axis=2)
    across = design.transpose(0, 2, 1)
    left = ours - (design @ (np.linalg.pinv(across @ design) @ (across @ ours[..., None])))[..., 0]
    return pd.DataFrame(left).where(both.to_numpy()).corrwith(pd.DataFrame(theirs), axis=1).set_axis(both.index)


def smoothed_sharpe(scores, next_returns):
    """A dollar-neutral book weighted by smoothed rank, traded at each open, after costs and with no borrow fee."""
    ranks = scores.rank(axis=1).sub(0.5).div(scores.count(axis=1), axis=0).ewm(halflife=HALF_LIFE).mean()
    ranks = ranks.where(scores.notna())
    ranks = ranks.sub(ranks.mean(axis=1), axis=0)
    weights = ranks.div(ranks.abs().sum(axis=1), axis=0).fillna(0)
    earned = (weights * next_returns).sum(axis=1) - COST * (weights - weights.shift(fill_value=0)).abs().sum(axis=1)
    return earned.mean() / earned.std() * np.sqrt(252)


def with_error(daily):
    """The mean of a daily series, with its standard error in brackets."""
    daily = daily.dropna()
    return f"{daily.mean():.4f} ({daily.groupby(np.arange(len(daily)) // BLOCK).mean().sem():.4f})"


def table(scores_by_name, bars, members_file):
    """Judged from the bars themselves, by none of nextbar's code, on the rows that every side has scored."""
    adjusted = bars.assign(open=bars["open"] * bars.get("adj_close", bars["close"]) / bars["close"])
    opens, by_style = adjusted.pivot(index="date", columns="symbol", values="open"), styles(bars)
    grids = {
        name: scores.astype({"symbol": str}).pivot(index="date", columns="symbol", values="score").reindex_like(opens)
        for name, scores in scores_by_name.items()
    }
    shared = np.logical_and.reduce([grid.notna() for grid in grids.values()])
    tested = shared.any(axis=1)
    returns, next_returns = ((opens.shift(-1 - bars) / opens.shift(-1) - 1)[tested] for bars in (HORIZON, 1))
    members = membership(members_file, returns) if members_file else returns.notna()
    lines, beyond = [f"| Scores | {' | '.join(COLUMNS)} |", "|---" * (len(COLUMNS) + 1) + "|"], {}
    for name, grid in grids.items():
        scores = grid.where(shared)[tested]
        inside = scores.where(members)
        beyond[name] = ics_beyond_styles(inside, returns, by_style)
        halves = (inside.iloc[:, first::2] for first in (0, 1))
        ics = [ics_beyond_styles(half, returns[half.columns], by_style).mean() for half in halves]
        ics += [rank_ic(inside, returns), rank_ic(scores, returns)]
        cells = [with_error(beyond[name]), *(f"{ic:.4f}" for ic in ics), f"{smoothed_sharpe(inside, next_returns):.2f}"]
        lines.append(f"| {name} | {' | '.join(cells)} |")
    if (peer := beyond.pop("Qlib", None)) is not None:
        lines.append("")
        for name, ours in beyond.items():
            ratio = ours.mean() / peer.mean()
            lines.append(f"Beyond styles, {name} has {ratio:.2f} times Qlib's figure: {with_error(ours - peer)} more.")
    return "\n".join(lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bars", type=Path, help="us350.parquet, or a file like it")
    parser.add_argument("--members", type=Path, help="symbol, first day in, first day out; without it all are members")
    parser.add_argument("--peer-python", help="a Python that has Qlib; without it only nextbar runs")
    parser.add_argument("--peer-threads", type=int, default=2, help="use 1 on a busy machine")
    parser.add_argument("--symbols", type=int, help="try it on only this many")
    parser.add_argument("--keep", type=Path, help="a folder to keep the bars, the workspace and the scores in")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, bars = options.keep or Path(scratch), stocks(options.bars, options.symbols)
        folder.mkdir(parents=True, exist_ok=True)
        bars.to_parquet(file := folder / "stocks.parquet")
        ours = nextbar("run", "--file", file, "--preset", "selection", "--workspace", folder / "workspace")
        print(f"nextbar, the whole run: {ours} | {ours.output['fits']} | {stages(ours)}")
        print(ours.output["verdict"]["sentence"], flush=True)
        predictions = pd.read_parquet(shutil.copy(ours.output["predictions"], folder))
        scores = {
            f"nextbar {name}{', selected' * (name == ours.output['selected'])}": rows.assign(score=rows["probability"])
            for name, rows in predictions.groupby("model", observed=True)
            if name != "baseline"
        }
        if options.peer_python:
            starts = predictions.groupby("fold")["date"].min().dt.strftime("%F")
            job, out = Path(__file__).parent / "peers" / "qlib_job.py", folder / "qlib.parquet"
            peer = measure(options.peer_python, job, file, out, HORIZON, *starts, "--threads", options.peer_threads)
            seconds = sum(peer.output.values())
            print(f"Qlib, features and fits: {seconds:.1f} s | {peer.gigabytes:.2f} GB | {peer.output}")
            print(f"Qlib takes {seconds / ours.seconds:.2f} times as long.")
            scores["Qlib"] = pd.read_parquet(out)
        print(table(scores, bars, options.members))


if __name__ == "__main__":
    main()
