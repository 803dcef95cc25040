"""The currency in which each symbol is quoted, and its rate to the account's currency as known at each bar."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

import numpy as np
import pandas as pd

from nextbar.data.prices import RATE_AT_CLOSE, RATE_AT_OPEN
from nextbar.errors import InputError, counted, some
from nextbar.study.inputs import MINOR_UNITS
from nextbar.study.timeline import DAY, SESSION, Timeline, has_sessions

OLDEST_RATE = pd.Timedelta(days=7)  # The use of an older one is reported.
LARGEST_STEP = 1.25  # So is a larger ratio between one rate and the next.
_ANY_OTHER = "*"
_HOW_TO_GIVE_RATES = "Set `rates` to a file with a column such as GBPUSD, or to yahoo."


def major(unit: str) -> tuple[str, float]:
    """A unit's currency, and what one unit is worth in it: ("GBP", 0.01) for pence."""
    return MINOR_UNITS.get(unit, (unit, 1.0))


@dataclass(frozen=True, eq=False)
class Currencies:
    """Nothing is converted until `account` is set.

    `rates` has the columns symbol, date and close. The symbol GBP/USD is the price of a pound in dollars.
    """

    quoted: Mapping[str, str] = field(default_factory=dict)  # by symbol, where it is known; maybe a minor unit
    rates: pd.DataFrame | None = None
    account: str | None = None

    def with_settings(self, symbols: Iterable[str], account: str | None, stated: Mapping[str, str]) -> "Currencies":
        """Under a study's `currency` and `currencies`. A name beats a pattern, a pattern the source, and that `*`."""
        names = {name.upper(): unit for name, unit in stated.items()}
        patterns = [(name, unit) for name, unit in names.items() if "*" in name and name != _ANY_OTHER]

        def unit_of(symbol: str) -> str | None:
            matching = (unit for pattern, unit in patterns if fnmatchcase(symbol.upper(), pattern))
            return names.get(symbol.upper()) or next(matching, None) or self.quoted.get(symbol, names.get(_ANY_OTHER))

        quoted = {symbol: unit for symbol in symbols if (unit := unit_of(symbol))}
        return replace(self, quoted=quoted, account=account)

    def as_of(self, day: pd.Timestamp) -> "Currencies":
        if self.rates is None:
            return self
        return replace(self, rates=self.rates[self.rates["date"] <= day].reset_index(drop=True))

    @property
    def foreign(self) -> list[str]:
        """The currencies that need a rate."""
        if not self.account:
            return []
        return sorted({major(unit)[0] for unit in self.quoted.values()} - {major(self.account)[0]})

    @property
    def lacks_rates(self) -> bool:
        return any(self._history(currency).empty for currency in self.foreign)

    def by_unit(self, symbols: Iterable[str]) -> dict[str, list[str]]:
        """Those of `symbols` whose currency is known, by the unit of their quotes."""
        groups: dict[str, list[str]] = {}
        for symbol in symbols:
            if symbol in self.quoted:
                groups.setdefault(self.quoted[symbol], []).append(symbol)
        return groups

    def mixture(self, symbols: Iterable[str]) -> str | None:
        """A phrase such as "GBp (BP.L), USD (KO)", if these symbols are in several units and are not converted."""
        groups = self.by_unit(symbols)
        if self.account or len(groups) < 2:
            return None
        return some((f"{unit} ({some(own, 2)})" for unit, own in groups.items()), 8)

    def history(self, unit: str) -> pd.Series:
        """By date, what one `unit` is worth in the account's currency. It must be a foreign one."""
        assert self.account
        currency, size = major(unit)
        found = self._history(currency)
        if found.empty:
            has = "" if self.rates is None else f" The rates are of {some(self.rates['symbol'].unique()) or 'no pair'}."
            raise InputError(
                f"There is no rate from {currency} to {major(self.account)[0]}, which "
                f"{some(self.by_unit(self.quoted)[unit])} needs.{has} {_HOW_TO_GIVE_RATES}"
            )
        return found * size / major(self.account)[1]

    def _history(self, currency: str) -> pd.Series:
        """From a pair of the two currencies or, failing that, through a third that both are paired with."""
        assert self.account
        ours, prices = major(self.account)[0], {}
        for name, rows in () if self.rates is None else self.rates.groupby("symbol"):
            base, _, quote = str(name).partition("/")
            prices[base, quote] = rows.set_index("date")["close"]
            prices.setdefault((quote, base), 1 / prices[base, quote])
        if (currency, ours) in prices:
            return prices[currency, ours]
        crosses = (
            (own * prices[third, ours]).dropna()
            for (base, third), own in prices.items()
            if base == currency and (third, ours) in prices
        )
        return next(crosses, pd.Series(dtype=float))


def with_rates(bars: pd.DataFrame, currencies: Currencies, timeline: Timeline) -> tuple[pd.DataFrame, list[str]]:
    """The bars with `RATE_AT_OPEN` and `RATE_AT_CLOSE`, if any symbol needs converting, and notes.

    A close takes the latest rate up to the bar's last day, and an open the latest before its first day. So a position
    that is opened after a forecast earns no move of the rate that the forecast could have seen.
    """
    account, symbols = currencies.account, bars["symbol"].unique().tolist()
    groups = currencies.by_unit(symbols)
    if not account:
        mixture = currencies.mixture(symbols)
        advice = "Returns and value traded are not converted, and orders are refused. Set the account's `currency`."
        return bars, [f"The prices are in several currencies: {mixture}. {advice}"] if mixture else []
    notes, unknown = [], [symbol for symbol in symbols if symbol not in currencies.quoted]
    # A suffix such as .L names a foreign exchange.
    if unknown and (groups.keys() - {account} or currencies.rates is not None or "." in "".join(unknown)):
        notes.append(f"No currency is known for {some(unknown)}, so {account} is assumed. `currencies` gives it.")
    if not groups.keys() - {account}:
        return bars, notes

    last_days, first_days = timeline.keys(bars["date"]), timeline.first_days(bars["date"])
    if has_sessions(bars):
        first_days = bars[SESSION].to_numpy()
        last_days = first_days - DAY.length.to_timedelta64()
        if any(major(unit)[0] != major(account)[0] for unit in groups):
            notes.append(
                "Rates are daily, so a whole session is converted at the rate of the day before, and each day's move "
                "of a rate lands in the next night's gap. A model may have seen part of that move."
            )
    at_open, at_close = np.ones((2, len(bars)))
    for unit, own in groups.items():
        rows = np.flatnonzero(bars["symbol"].isin(own))
        if major(unit)[0] == major(account)[0]:
            at_open[rows] = at_close[rows] = major(unit)[1] / major(account)[1]
            continue
        history = currencies.history(unit)
        dates, rates = history.index.to_numpy("datetime64[ns]"), history.to_numpy()
        closing, opening = dates.searchsorted(last_days[rows], "right") - 1, dates.searchsorted(first_days[rows]) - 1
        at_close[rows], at_open[rows] = np.where(closing < 0, np.nan, rates[closing]), rates[opening.clip(0)]
        if (closing < 0).all():
            raise InputError(
                f"The rates of {major(unit)[0]} begin on {history.index[0]:%F}, after the last bar of {some(own)}. "
                "Give earlier `rates`, or correct their `date_format`."
            )
        notes += rate_notes(major(unit)[0], history, closing, bars["date"].to_numpy()[rows])
    bars = bars.assign(**{RATE_AT_OPEN: at_open, RATE_AT_CLOSE: at_close})
    return (bars[~np.isnan(at_close)].reset_index(drop=True) if np.isnan(at_close).any() else bars), notes


def rate_notes(currency: str, history: pd.Series, used: np.ndarray, bar_dates: np.ndarray) -> list[str]:
    """What is wrong with the rates that some bars use. `used` has each bar's position in `history`, or -1."""
    notes, dates = [], pd.DatetimeIndex(history.index)
    if early := int((used < 0).sum()):
        notes.append(f"Left out {counted(early, 'bar')} in {currency} before its first rate, of {dates[0]:%F}.")
    is_old = (used >= 0) & (bar_dates - dates.to_numpy()[used] > OLDEST_RATE)
    if is_old.any():
        notes.append(
            f"The rate of {currency} is over {OLDEST_RATE.days} days old on {counted(int(is_old.sum()), 'bar')}, the "
            f"last on {pd.Timestamp(bar_dates[is_old].max()):%F}. Give newer or more frequent `rates`."
        )
    steps = np.log(history.iloc[max(used.min() - 1, 0) : used.max() + 1]).diff().abs()
    if len(jumps := steps.index[steps > np.log(LARGEST_STEP)]):
        days = some(pd.DatetimeIndex(jumps).date)
        notes.append(f"The rate of {currency} jumps by over {LARGEST_STEP - 1:.0%} on {days}. Check that it did.")
    return notes
