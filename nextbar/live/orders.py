"""Why a model gave a symbol its probability."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nextbar.backtest.orders import ORDER_COLUMNS, orders_for
from nextbar.data.files import read_holdings
from nextbar.data.market import MarketData
from nextbar.data.sessions import Sessions
from nextbar.data.sources import respell
from nextbar.errors import InputError
from nextbar.features.labels import choose_label
from nextbar.live.export import refuse_own_files
from nextbar.live.paper import LiveState, open_live
from nextbar.models.forecaster import Forecaster
from nextbar.output.formats import records
from nextbar.output.progress import warn
from nextbar.output.storage import write_csv
from nextbar.study.settings import Study
from nextbar.study.sweeps import study_settings
from nextbar.study.trading import BacktestSettings
from nextbar.study.workspace import Workspace
from nextbar.tracking.registry import Version


def make_orders(
    workspace: Workspace,
    study: Study,
    capital: str | float | None,
    holdings: str | None = None,
    *,
    explain: bool = False,
    export: str | None = None,
) -> dict[str, Any]:
    """The `orders` command's result. It changes nothing but the `export` file."""
    amount = BacktestSettings(capital=capital).capital or study_settings(study, {})[0].capital
    if amount is None:
        raise InputError("Orders need the size of the account. Pass --capital, such as --capital 100000.")
    if export:
        _refuse_to_overwrite(Path(export), holdings, workspace)
    read = read_holdings(holdings) if holdings else None
    live = open_live(workspace, study)
    if live is None:
        raise InputError(f"The study {study.title} has no forecasts to trade yet. Run `nextbar daily` first.")

    held, notes = {}, [*live.notes]
    if read:
        symbols, respelled = respell(read.rows["symbol"], pd.Index(live.data.bars["symbol"].unique()), read.origin)
        held = read.rows["shares"].groupby(symbols.to_numpy()).sum().to_dict()
        notes += [*read.notes, *respelled]
    made = orders_for(live.account(held), amount, held)
    latest = live.forecasts[live.forecasts["date"] == made.date].set_index("symbol")
    version = live.registry.version(int(latest["model_version"].max()))
    notes = [*_cautions(study, live, version, made.date), *notes, *made.notes]

    table = made.orders.assign(probability=made.orders["symbol"].map(latest["probability"]).astype(float))
    rows = records(table)
    if explain:
        reasons = main_features(live.registry.forecaster(version), live.data)
        rows = [row | {"features": [asdict(one) for one in reasons.get(row["symbol"], ())]} for row in rows]
        table["features"] = [_in_words(reasons.get(symbol, [])) for symbol in table["symbol"]]
    if export:
        write_csv(Path(export).expanduser(), table.assign(date=made.date))
    for note in notes:
        warn(note)
    return {
        "name": study.title,
        "date": f"{made.date:%F}",
        "capital": amount,
        "settings": live.settings.key(),
        "model_uri": version.uri,
        "orders": rows,
        "notes": notes,
        "exported": export and str(Path(export).expanduser().resolve()),
    }


def _cautions(study: Study, live: LiveState, version: Version, day: pd.Timestamp) -> list[str]:
    notes = []
    due = Sessions(study, {}, None, pd.Timestamp.now("UTC")).last_due()
    if due >= study.timeline.next_close(day):
        notes.append(
            f"The forecast is stale: it is from the close of {day:%F}, and so are the prices, but {due:%F} has "
            "closed. Unless the market was shut since, run `nextbar daily` first."
        )
    if not version.record.skill:
        notes.append(f"The model has shown no skill, so these orders may only cost money. {version.record.verdict}")
    champion = live.registry.holder()
    if champion and champion.number != version.number:
        notes.append(f"These forecasts are version {version.number}'s. The champion is version {champion.number}.")
    if not study.trading:
        notes.append("The study has no `trading` block, so the strategy is the default, long_flat.")
    if choose_label(study).exits_early and live.settings.strategy != "rank":
        notes.append("The backtest leaves positions at the label's barriers. These orders hold them for the horizon.")
    return notes


def _in_words(reasons: list["Reason"]) -> str:
    return "; ".join(f"{one.feature} {100 * one.effect:+.2f}" for one in reasons)


def _refuse_to_overwrite(path: Path, holdings: str | None, workspace: Workspace) -> None:
    """Only an earlier export of orders is ever replaced, and none is put where a study would read it."""
    path = path.expanduser().resolve()
    if holdings and path == Path(holdings).expanduser().resolve():
        raise InputError(f"{path} is the holdings file, and orders would overwrite it. Choose another file.")
    refuse_own_files(workspace, path)
    if path.exists() and not _holds_orders(path):
        raise InputError(f"{path} exists and holds no orders of nextbar's, so it was left alone. Choose another file.")


def _holds_orders(path: Path) -> bool:
    header = ",".join(ORDER_COLUMNS).encode()
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(header)) == header


MAIN_FEATURES = 3


@dataclass(frozen=True)
class Reason:
    feature: str
    value: float | None
    usual: float | None  # its median over all symbols in the last year
    effect: float  # the probability, less what it would be with this one feature at its usual value


def main_features(forecaster: Forecaster, data: MarketData) -> dict[str, list[Reason]]:
    """By symbol, for the last date of screened data: the features that move its probability most, largest first."""
    matrix = forecaster.features.compute(data)
    keys = data.prices[["date", "symbol"]].take(matrix.rows)
    last = keys["date"].iloc[-1]
    today, year = (int(keys["date"].searchsorted(day)) for day in (last, last - pd.Timedelta(days=365)))
    rows, usual = matrix.take(slice(today, None)), pd.DataFrame(matrix.take(slice(year, None))).median().to_numpy()

    # One call for all features: a model's fixed cost per call exceeds its cost for this many rows.
    copies = np.tile(rows, (len(usual) + 1, 1, 1))
    for column, value in enumerate(usual):
        copies[column + 1, :, column] = value
    probabilities = forecaster.probabilities(copies.reshape(-1, len(usual))).reshape(len(copies), -1)
    effects = (probabilities[0] - probabilities[1:]).T
    return {
        symbol: [
            Reason(matrix.names[column], _finite(values[column]), _finite(usual[column]), float(own[column]))
            for column in np.argsort(-np.abs(own), kind="stable")[:MAIN_FEATURES]
            if abs(own[column]) > 1e-12
        ]
        for symbol, values, own in zip(keys["symbol"].iloc[today:], rows, effects, strict=True)
    }


def _finite(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None
