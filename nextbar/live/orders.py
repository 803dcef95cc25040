"""`nextbar orders`: the trades that bring a user's holdings to the strategy's positions."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nextbar.backtest.lots import lot_notes, lot_sizes, shares_in_lots
from nextbar.backtest.market import Market
from nextbar.data.files import read_holdings
from nextbar.data.market import MarketData
from nextbar.data.sessions import Sessions
from nextbar.errors import InputError, some
from nextbar.features.labels import choose_label
from nextbar.live.doubts import doubtful_symbols
from nextbar.live.health import health_of
from nextbar.live.holdings import match_holdings
from nextbar.live.paper import LiveState, PaperAccount, open_live, wanted_weights
from nextbar.live.quotes import account_currency, currency_notes, require_one_currency, split_notes, with_quotes
from nextbar.live.status import refuse_own_files
from nextbar.live.timetable import Timetable, require_live_interval
from nextbar.models.forecaster import Forecaster
from nextbar.output.formats import records
from nextbar.output.progress import warn
from nextbar.output.storage import write_csv
from nextbar.study.settings import Study
from nextbar.study.sweeps import study_settings
from nextbar.study.trading import BacktestSettings
from nextbar.study.workspace import Workspace
from nextbar.tracking.registry import Version

# Between rebalances, a holding this close to its target has only drifted, and is left alone.
DRIFT = 0.25
ORDER_COLUMNS = ["symbol", "side", "shares", "price", "weight", "held", "target"]
MAIN_FEATURES = 3


@dataclass(frozen=True, eq=False)
class OrderList:
    """A table of `ORDER_COLUMNS`, sales first. `shares` is positive, and `price` is the last unadjusted close.

    `weight` is the share of the capital wanted after the order, and `target` is that in whole lots. `price` is in the
    account's currency; `quotes.with_quotes` adds it as quoted.
    """

    date: pd.Timestamp  # the close at which they are decided
    orders: pd.DataFrame
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Reason:
    """How much one feature moved a symbol's probability."""

    feature: str
    value: float | None
    usual: float | None  # its median over all symbols in the last year
    effect: float  # the probability, less what it would be with this one feature at its usual value

    def __str__(self) -> str:
        return f"{self.feature} {100 * self.effect:+.2f}"


def make_orders(
    workspace: Workspace,
    study: Study,
    capital: str | float | None,
    holdings: str | None = None,
    *,
    explain: bool = False,
    export: str | None = None,
    **reading: Any,
) -> dict[str, Any]:
    """The `orders` command's result. `reading` is for `read_holdings`. It changes nothing but the `export` file."""
    require_live_interval(study)
    amount = BacktestSettings(capital=capital).capital or study_settings(study, {})[0].capital
    if amount is None:
        raise InputError("Orders need the size of the account. Pass --capital, such as --capital 100000.")
    if export:
        _refuse_to_overwrite(Path(export), holdings, workspace)
    if not holdings and any(reading.values()):
        raise InputError("--column, --decimal and --encoding say how to read your positions. Pass --holdings too.")
    read = read_holdings(holdings, **reading) if holdings else None
    live = open_live(workspace, study)
    if live is None:
        remedy = "Run `nextbar daily` first."
        if problems := health_of(workspace, study.title).problems:
            remedy = f"Its last daily run said: {problems[0]} Correct that, or replay a past day with `daily --as-of`."
        raise InputError(f"The study {study.title} has no forecasts to trade yet. {remedy}")

    matched = match_holdings(read, pd.Index(live.data.bars["symbol"].unique())) if read else None
    held, notes = (matched.shares, [*live.notes, *matched.notes]) if matched else ({}, [*live.notes])
    made = orders_for(live.account(held), amount, held, live.latest)
    latest = live.forecasts[live.forecasts["date"] == made.date].set_index("symbol")
    version = live.registry.version(int(latest["model_version"].max()))
    notes = [*cautions(study, live, version, made.date), *notes, *made.notes]

    table = made.orders.assign(probability=made.orders["symbol"].map(latest["probability"]).astype(float))
    rows = records(table)
    if explain:
        reasons = main_features(live.registry.forecaster(version), live.data)
        rows = [row | {"features": [asdict(one) for one in reasons.get(row["symbol"], ())]} for row in rows]
        table["features"] = ["; ".join(map(str, reasons.get(symbol, ()))) for symbol in table["symbol"]]
    if export:
        write_csv(Path(export).expanduser(), study.timeline.zoned(table.assign(date=made.date)))
    for note in notes:
        warn(note)
    return {
        "name": study.title,
        "date": study.timeline.iso(made.date),
        "capital": amount,
        "currency": account_currency(live.data),
        "settings": live.settings.key(),
        "model_uri": version.uri,
        "holdings": matched and matched.rows,
        "orders": rows,
        "notes": notes,
        "exported": export and str(Path(export).expanduser().resolve()),
    }


def orders_for(
    account: PaperAccount, capital: float, holdings: Mapping[str, float], latest: MarketData | None = None
) -> OrderList:
    """The orders from `holdings` to the targets. Targets ignore holdings, so once filled, a rerun orders nothing.

    `latest` has the daily bars of a weekly or monthly study, whose last closes size the orders.
    """
    market, symbols = account.market, account.market.grid.symbols
    require_one_currency(market.data, symbols)
    weight, has_order = wanted_weights(account)
    priced = Market(latest, symbols) if latest else market
    price, is_mid_period = priced.unadjusted_close[-1], priced.grid.dates[-1] > market.grid.dates[-1]
    has_order &= not is_mid_period
    held = np.array([holdings.get(symbol, 0.0) for symbol in symbols])
    settings = account.plan.settings
    lot, unit = lot_sizes(market, settings.lot)[-1], "lot" if settings.lot else "share"
    # Towards zero, so that the positions never need more than the capital.
    target = shares_in_lots(weight * capital / price, lot)
    drifted = ~has_order & (np.abs(target - held) <= DRIFT * np.abs(target))
    change = np.where(drifted, 0, shares_in_lots(target - held, lot))
    doubts = doubtful_symbols(market, priced)
    in_doubt = symbols.isin(doubts)
    withheld = _withheld_notes(symbols[in_doubt & ((change != 0) | (held != 0))], doubts)
    change = np.where(in_doubt, 0, change)

    columns = symbols, np.where(change > 0, "buy", "sell"), np.abs(change), price, weight, held, target
    orders = pd.DataFrame(dict(zip(ORDER_COLUMNS, columns, strict=True)))[change != 0]
    usual = market.usual_value_traded[-1]
    participation = settings.participation
    by_symbol = {
        f"The capital is too small for one {unit} of": (weight != 0) & (target == 0) & ~in_doubt,
        f"Orders are in whole {unit}s, so a fraction of a {unit} is left in": (held / lot).round(6) % 1 != 0,
        "No bar on the last date, so the price is an older close for": (change != 0) & ~priced.grid.has_bar[-1],
        "The last bar was locked at a price limit, so the order may not fill for": (
            (change != 0) & priced.grid.locked[-1] & ~priced.grid.can_fill(-1, change)
        ),
        f"The order is over {100 * participation:g}% of a bar's usual volume for": (
            np.abs(change) * price > participation * usual
        ),
    }
    notes = [f"{text} {some(symbols[where])}." for text, where in by_symbol.items() if where.any()]
    notes += lot_notes(market, settings.lot, (change != 0)[None], slice(-1, None))
    before_orders = account.book.held[-1] / (account.book.equity[-1] or np.inf) * capital / price
    notes += split_notes(priced.data, *(pd.Series(shares, symbols) for shares in (held, target, before_orders)))
    notes += [*currency_notes(priced.data, symbols), *priced.data.remarks.assumptions]
    if is_mid_period:
        notes.append(
            f"The {market.grid.timeline.name} is under way, so the weights of {market.grid.dates[-1]:%F} are sized at "
            f"the closes of {priced.grid.dates[-1]:%F}. A holding within {DRIFT:.0%} of its target is left alone."
        )
    if outside := [symbol for symbol, shares in holdings.items() if shares and symbol not in symbols]:
        notes.append(f"Held, but outside the study, so left alone and not counted in the capital: {some(outside, 20)}.")
    return OrderList(
        date=market.grid.dates[-1],
        orders=with_quotes(orders, priced.data).sort_values("side", ascending=False, kind="stable", ignore_index=True),
        notes=(*withheld, *notes, *_schedule_notes(account), *account.plan.sizing_notes),
    )


def _withheld_notes(symbols: pd.Index, doubts: Mapping[str, str]) -> list[str]:
    by_reason = symbols.groupby(symbols.map(doubts))
    return [f"No order for {some(named, 20)}. {reason}" for reason, named in by_reason.items()]


def _schedule_notes(account: PaperAccount) -> list[str]:
    plan, notes = account.plan, []
    settings, tranches = plan.settings, plan.orders.tranches
    # A rebalance orders every symbol. Otherwise only those that have left the universe get an order.
    decisions = (~np.isnan(plan.decided) & plan.listed).any(axis=1)
    if not settings.trades_every_bar and not decisions[-1]:
        notes.append(
            f"No {settings.rebalance} rebalance is due. A holding within {DRIFT:.0%} of its target is left alone, "
            f"and the others are brought to the targets of {plan.grid.timeline.text(plan.grid.dates[decisions][-1])}."
        )
    if decisions.sum() < tranches:
        notes.append(f"The portfolio is built in {tranches} tranches, and has {decisions.sum()} of them so far.")
    if (bars := len(decisions)) < 2 * settings.smoothing:
        notes.append(
            f"Smoothing has {bars} of the {2 * settings.smoothing:.0f} or so bars of forecasts that it needs "
            "to settle, so the first orders turn over more than the backtest's."
        )
    return notes


def cautions(study: Study, live: LiveState, version: Version, day: pd.Timestamp) -> list[str]:
    notes, now, timeline = [], pd.Timestamp.now("UTC"), study.timeline
    if timeline.is_intraday:
        due = Timetable.of(study, live.data, now.tz_convert(None)).last_due(now.tz_convert(None))
    else:
        due = Sessions(study, {}, None, now).last_due()
    if due > day if timeline.is_intraday else due >= timeline.next_close(day):
        notes.append(
            f"The forecast is stale: it is from the close of {timeline.text(day)}, and so are the prices, but "
            f"{timeline.text(due)} has closed. Unless the market was shut since, run `nextbar daily` first."
        )
    elif live.latest and live.latest.timeline.is_daily and due > (priced_on := live.latest.bars["date"].max()):
        notes.append(
            f"The prices are stale: they are from {priced_on:%F}, but {due:%F} has closed. "
            "Unless the market was shut since, run `nextbar daily` first."
        )
    if not version.record.skill:
        notes.append(f"The model has shown no skill, so these orders may only cost money. {version.record.verdict}")
    champion = live.registry.holder()
    if champion and champion.number != version.number:
        notes.append(f"These forecasts are version {version.number}'s. The champion is version {champion.number}.")
    if not study.trading:
        notes.append("The study has no `trading` block, so the strategy is the default, long_flat.")
    if choose_label(study).exits_early and not live.settings.moves_whole_book:
        notes.append("The backtest leaves positions at the label's barriers. These orders hold them for the horizon.")
    return notes


def _refuse_to_overwrite(path: Path, holdings: str | None, workspace: Workspace) -> None:
    """Refuse a path that a study reads, and any existing file but an earlier export of orders."""
    path = path.expanduser().resolve()
    if holdings and path == Path(holdings).expanduser().resolve():
        raise InputError(f"{path} is the holdings file, and orders would overwrite it. Choose another file.")
    refuse_own_files(workspace, path)
    header = ",".join(ORDER_COLUMNS).encode()
    if path.is_file():
        with path.open("rb") as file:
            if file.read(len(header)) == header:
                return
    if path.exists():
        raise InputError(f"{path} exists and holds no orders of nextbar's, so it was left alone. Choose another file.")


def main_features(forecaster: Forecaster, data: MarketData) -> dict[str, list[Reason]]:
    """For each symbol on the last date, the features that move its probability most, largest first."""
    keys, matrix = forecaster.feature_rows(data, data.bars["date"].max() - pd.Timedelta(days=365))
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
