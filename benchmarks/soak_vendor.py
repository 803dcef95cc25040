"""A vendor's price file as it stands each evening: re-based by dividends and splits, and at times wrong."""

from dataclasses import dataclass

import exchange_calendars
import numpy as np
import pandas as pd

from nextbar.data.simulated import simulate_market

PRICES = ["open", "high", "low", "close"]
# Faults in the file, and faults of the machine.
FILE_FAULTS = ("symbols vanish", "bars skipped", "session skipped", "future bar", "wrong prices", "bad split")
FILE_FAULTS += ("file not updated", "file empty")
MACHINE_FAULTS = ("killed in the snapshot", "killed in the ledger", "snapshot damaged", "no run")
_LONGEST = {"symbols vanish": 3, "bars skipped": 14, "session skipped": 4, "wrong prices": 6, "bad split": 3}


@dataclass(frozen=True)
class Fault:
    kind: str
    day: pd.Timestamp
    mended: pd.Timestamp  # the first evening on which it is gone
    symbols: tuple[str, ...]


class Vendor:
    def __init__(self, symbols: int, history: int, days: int, every: int, seed: int) -> None:
        """A fault begins on one day in `every`, and each kind takes its turn. All are mended before the last day."""
        rng = np.random.default_rng(seed)
        bars = simulate_market(symbols, history + days, seed=seed).bars
        sessions = exchange_calendars.get_calendar("XNYS", start="1990-01-01", end="2024-12-31").sessions
        self.dates = sessions[-history - days :].as_unit("ns")
        self.days = self.dates[history:]
        self.true = bars.assign(date=np.tile(self.dates, symbols))
        names = bars["symbol"].unique()
        quarterly = (bars.index + np.repeat(rng.integers(63, size=symbols), len(self.dates))) % 63 == 0
        self._payouts = pd.Series(np.where(quarterly, rng.uniform(0.002, 0.01, len(bars)), 0))
        self._splits = pd.Series(np.where(rng.random(len(bars)) < 1 / 2500, 2.0, 1))

        starts = range(1, days - 1, every)
        kinds = FILE_FAULTS + MACHINE_FAULTS
        turns = np.concatenate([rng.permutation(len(kinds)) for _ in range(len(starts) // len(kinds) + 1)])
        self.faults = {}
        for start, turn in zip(starts, turns, strict=False):
            end = min(start + rng.integers(_LONGEST.get(kinds[turn], 1)) + 1, days - 1)
            count = rng.integers(1, symbols * 0.4 + 1) if kinds[turn] in ("symbols vanish", "bars skipped") else 1
            hit = tuple(sorted(rng.choice(names, count, replace=False)))
            self.faults[self.days[start]] = Fault(kinds[turn], self.days[start], self.days[end], hit)

    def clean(self, day: pd.Timestamp) -> pd.DataFrame:
        """The true prices are total returns. As published, each dividend and split has rescaled all earlier bars."""
        bars = self.true[self.true["date"] <= day]

        def since(factors: pd.Series) -> pd.Series:
            return factors[bars.index].groupby(bars["symbol"]).cumprod()

        paid, split = since(1 - self._payouts), since(self._splits)
        all_paid, all_split = (one.groupby(bars["symbol"]).transform("last") for one in (paid, split))
        prices = bars[PRICES].mul(paid / all_split, axis=0)
        return bars.assign(**prices, adj_close=bars["close"] * all_paid / all_split, volume=bars["volume"] * all_split)

    def published(self, day: pd.Timestamp) -> pd.DataFrame:
        bars, prices = self.clean(day), [*PRICES, "adj_close"]
        for fault in (one for one in self.faults.values() if one.day <= day < one.mended):
            hit, on_the_day = bars["symbol"].isin(fault.symbols), bars["date"] == fault.day
            match fault.kind:
                case "symbols vanish":
                    bars = bars[~hit]
                case "bars skipped":
                    bars = bars[~(hit & on_the_day)]
                case "session skipped" | "file not updated":
                    bars = bars[~on_the_day]
                case "future bar":
                    bars = pd.concat([bars, bars[-1:].assign(date=pd.Timestamp("2132-01-02"))], ignore_index=True)
                case "wrong prices":
                    bars.loc[hit & on_the_day, prices] *= 1.1
                case "bad split":
                    bars.loc[hit & (bars["date"] >= fault.day), prices] /= 10
                case "file empty":
                    bars = bars[:0]
        return bars
