"""An oracle for the simulator: a ledger that counts shares and cash, one order at a time."""

import itertools
import math
from collections import deque
from dataclasses import dataclass
from statistics import fmean, median, pstdev
from types import SimpleNamespace

import pandas as pd

from nextbar.data.fills import tradable_prices

ABSENT = {"after_drop": False, "after_gap": False, "volume": math.nan, "high": math.nan, "low": math.nan}
ABSENT |= {"split": 0, "dividend": 0, "known_rate": 1}


@dataclass
class Lot:
    shares: float = 0.0
    exit: tuple = (None, None)  # date and price
    turn: int = 0  # Lots that leave on one bar do so in the order of their tranches, which matters to rounding.


def rows_by_date(bars):
    dates = {}
    for bar in bars.to_dict("records"):
        dates.setdefault(bar["date"], []).append(SimpleNamespace(**ABSENT | bar))
    return dict(sorted(dates.items()))


def in_dollars(bars, rates):
    """Bars as they were traded, for a ledger of real shares. `rates` has a column of dollars a unit for each currency.

    A close is changed at its day's rate, and an open at the last rate before that day.
    """
    rows = []
    for bar in bars.to_dict("records"):
        history = rates[bar["currency"]]
        at_open, at_close = history[history.index < bar["date"]].iloc[-1], history[: bar["date"]].iloc[-1]
        bar |= {name: bar[name] * at_close for name in ("high", "low", "close")} | {"open": bar["open"] * at_open}
        bar["dividend"] *= at_close if math.isnan(bar["open"]) else at_open
        rows.append(bar | {"adj_close": bar["close"], "known_rate": at_open / at_close})
    return pd.DataFrame(rows)


def shares_after_actions(bar):
    """What one share becomes on this bar. It is split, and each new share's dividend buys more at the first price."""
    shares = bar.split or 1
    return shares + shares * bar.dividend / (bar.close if math.isnan(bar.open) else bar.open)


def returns_of(history):
    return [
        later.adj_close * shares_after_actions(later) / earlier.adj_close - 1
        for earlier, later in itertools.pairwise(history)
    ]


def volatility(history):
    returns = returns_of(history)[-63:]
    return pstdev(returns) if len(returns) >= 20 else None


def estimated_spread(history):
    def middle(bar):
        return math.log(math.sqrt(bar.high * bar.low) * bar.adj_close / bar.close)

    products = [
        4 * (math.log(bar.adj_close) - middle(bar)) * (math.log(bar.adj_close) - middle(following))
        for bar, following in itertools.pairwise(history)
    ]
    return math.sqrt(max(fmean(products), 0)) if len(products) >= 20 else None


def or_median(values, among):
    known = [values[symbol] for symbol in among if values[symbol] is not None]
    return {symbol: (median(known) if known else 0) if value is None else value for symbol, value in values.items()}


def rates_at_the_close(histories, open_today, settings):
    """By symbol: half the spread, and the impact of trading one unit of money."""
    spreads = dict.fromkeys(histories, 0)
    if settings and settings.spread:
        measure = estimated_spread if settings.spread == "estimate" else lambda history: history[-1].spread / 1e4
        spreads = or_median({symbol: measure(past) if past else None for symbol, past in histories.items()}, open_today)
    impacts = dict.fromkeys(histories, 0)
    if settings and settings.capital:
        moves = or_median({symbol: volatility(history) for symbol, history in histories.items()}, open_today)
        for symbol, history in histories.items():
            if usual := history and fmean(bar.volume * bar.close * bar.known_rate for bar in history[-21:]):
                impacts[symbol] = settings.impact * moves[symbol] / math.sqrt(usual)
    return {symbol: (spreads[symbol] / 2, impacts[symbol]) for symbol in histories}


def ledger(bars, weights, cost_bps, borrow_bps, settings=None, tranches=1, exits=None):
    """Equity by date, from 1. With `settings` it is a backtest's account, which also minds membership."""
    bars = bars.assign(fill_at_open=tradable_prices(bars)["fill_at_open"])
    symbols, last_date = list(weights), bars.groupby("symbol")["date"].max()
    before_gap = bars[bars["after_gap"].shift(-1, fill_value=False)] if "after_gap" in bars else bars[:0]
    last_bars = set(zip(before_gap["symbol"], before_gap["date"], strict=True))
    last_bars |= {(symbol, date) for symbol, date in last_date.items() if (last_date.max() - date).days > 7}
    exit_of = {} if exits is None else {(row.symbol, row.date): row for row in exits.itertuples()}
    capital = (settings and settings.capital) or 1.0

    shares, marks = dict.fromkeys(symbols, 0.0), dict.fromkeys(symbols, 0.0)
    lots = {symbol: deque(Lot() for _ in range(tranches)) for symbol in symbols}
    histories, waiting, reports_volume = {symbol: [] for symbol in symbols}, {}, set()
    capped, turns = set(), {symbol: itertools.cycle(range(tranches)) for symbol in symbols}
    cash, equity, yesterday, rates, yearly = capital, {}, None, {}, 0

    def worth():
        return cash + sum(shares[symbol] * marks[symbol] for symbol in symbols)

    def buy(symbol, count, price):
        nonlocal cash
        value, (half_spread, impact) = abs(count) * price, rates.get(symbol, (0, 0))
        shares[symbol] += count
        cash -= count * price + value * (cost_bps / 1e4 + half_spread + impact * math.sqrt(value))

    def round_lot(bar):
        """The adjusted shares in one lot, or None if the account holds fractions."""
        size = settings and settings.capital and settings.lot
        return size and (getattr(bar, size) if isinstance(size, str) else size) * bar.close / bar.adj_close

    def in_round_lots(bar, count):
        if not (size := round_lot(bar)):
            return count
        wanted = int(round((shares[bar.symbol] + count) / size, 6))
        return round(round(wanted - shares[bar.symbol] / size, 6)) * size if wanted else -shares[bar.symbol]

    def fill(bar, price, before_costs):
        symbol = bar.symbol
        if round_lot(bar) and symbol not in waiting and symbol not in capped:
            return
        if symbol in waiting:
            weight, exit, member = waiting.pop(symbol)
            lots[symbol].popleft()
            lots[symbol].append(Lot(weight * before_costs / tranches / price, exit, next(turns[symbol])))
            for lot in () if member else lots[symbol]:
                lot.shares = 0
        count = in_round_lots(bar, sum(lot.shares for lot in lots[symbol]) - shares[symbol])
        capped.discard(symbol)
        if settings and settings.capital and bar.volume:
            most = settings.participation * bar.volume * bar.close / bar.adj_close
            most -= most % round_lot(bar) if round_lot(bar) else 0
            capped.update([symbol] if abs(count) > most + 1e-9 else [])
            count = max(min(count, most), -most)
        buy(symbol, count, price)

    def leave_at_barriers(bar):
        for lot in sorted(lots[bar.symbol], key=lambda lot: lot.turn):
            if lot.exit[0] == bar.date:
                unfilled = sum(one.shares for one in lots[bar.symbol]) - shares[bar.symbol]
                never_bought = max(min(unfilled, max(lot.shares, 0)), min(lot.shares, 0))
                buy(bar.symbol, in_round_lots(bar, never_bought - lot.shares) if lot.shares else 0, lot.exit[1])
                lot.shares = 0

    for date, today in rows_by_date(bars).items():
        days = (date - (yesterday or date)).days
        interest = cash * yearly / 100 * days / 365
        for symbol in symbols:
            if (symbol, yesterday) in last_bars:
                cash, shares[symbol] = cash + shares[symbol] * marks[symbol], 0.0
                lots[symbol] = deque(Lot() for _ in range(tranches))
                waiting.pop(symbol, None)
        fee = -sum(min(shares[symbol], 0) * marks[symbol] for symbol in symbols) * borrow_bps / 1e4 * days / 365

        opens, closes, broken, tradable = [], [], set(), set()
        for bar in today:
            history = histories[bar.symbol] = [] if bar.after_gap else histories[bar.symbol]
            if (gained := shares_after_actions(bar)) != 1:
                shares[bar.symbol], marks[bar.symbol] = shares[bar.symbol] * gained, marks[bar.symbol] / gained
                for lot in lots[bar.symbol]:
                    lot.shares *= gained
            if (not history or history[-1].fill_at_open) and not math.isnan(bar.open):
                opens.append((bar, bar.open * bar.adj_close / bar.close))
            closes.append((bar, bar.adj_close))
            history.append(bar)
            broken |= {bar.symbol} if bar.after_drop else set()
            reports_volume |= {bar.symbol} if bar.volume > 0 else set()
            tradable |= {bar.symbol} if bar.symbol not in reports_volume or bar.volume or bar.high > bar.low else set()

        unfilled = set(tradable)
        for prices in (opens, closes):
            for bar, price in prices:
                if bar.symbol in broken:
                    broken.remove(bar.symbol)
                    shares[bar.symbol] *= marks[bar.symbol] / price
                    for lot in lots[bar.symbol]:
                        lot.shares *= marks[bar.symbol] / price
                marks[bar.symbol] = price
            before_costs = worth()
            for bar, price in prices:
                if bar.symbol in unfilled:
                    unfilled.remove(bar.symbol)
                    fill(bar, price, before_costs)
            for bar in today if prices is opens else ():
                if bar.symbol in tradable:
                    leave_at_barriers(bar)
        cash += interest - fee
        equity[date], yesterday = worth() / capital, date

        for symbol, weight in weights.loc[date].dropna().items():
            last = histories[symbol][-1] if histories[symbol] else None
            row = exit_of.get((symbol, date))
            exit = (row.exit_date, row.short_exit_price if weight < 0 else row.exit_price) if row else (None, None)
            waiting[symbol] = weight, exit, getattr(last, "member", True)
        rates = rates_at_the_close(histories, [bar.symbol for bar in today], settings)
        if settings:
            yearly = (
                getattr(today[0], settings.cash_rate) if isinstance(settings.cash_rate, str) else settings.cash_rate
            )
    return pd.Series(equity)
