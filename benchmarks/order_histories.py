"""Random histories of commands and faults, which must not change the orders: `python -m benchmarks.order_histories`.

After every step, the orders must be those of an account that had no trouble and the same models. While the last daily
run saw a fault, they must instead leave out a symbol whose last bar is late or a bad tick, and name it. Each history
ends with a run on the true bars, after which no refusal is accepted.
"""

import argparse
import json
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import pandas as pd
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test
from mlflow import MlflowClient

from benchmarks import order_desk
from benchmarks.order_desk import DATES, FAULTS, FIRST_DAY, MEMBERS, SYMBOLS, Desk, Fault
from nextbar.errors import InputError
from nextbar.live.daily import CATCH_UP_DATES
from nextbar.study.workspace import Workspace
from nextbar.tracking.database import ready_database
from nextbar.tracking.ledger import Ledger
from nextbar.tracking.registry import Registry

STRATEGIES = (
    {"strategy": "rank", "smoothing": 5},
    {"strategy": "sized", "smoothing": 2},
    {"strategy": "top_bottom", "buffer": 1, "rebalance": "weekly"},
    {"strategy": "long_short", "band": 0},
)
# A kill lands on the first call of one of these.
KILLS = {
    "before the ledger is written": (Ledger, "append"),
    "after a version is registered": (Registry, "assign"),
    "after the alias has moved": (MlflowClient, "set_model_version_tag"),
    "before the new champion forecasts": (order_desk, "revise_after_retrain"),
}
EVENING, NEXT_MORNING = pd.Timedelta(hours=19), pd.Timedelta(hours=10)
symbols, strategies = st.sampled_from(SYMBOLS), st.sampled_from(STRATEGIES)


class Killed(BaseException):
    pass


def clock(now: pd.Timestamp) -> AbstractContextManager:
    """Stop the clock at a time in New York."""
    now = now.tz_localize("America/New_York")
    return patch.object(pd.Timestamp, "now", lambda tz=None: now.tz_convert(tz))


@contextmanager
def one_mlflow(root: Path) -> Iterator[None]:
    """All histories share a database, which is then checked once and not by every command."""
    with patch.dict(os.environ, MLFLOW_TRACKING_URI=ready_database(Workspace.open(root / "workspace", create=True))):
        yield


class History(RuleBasedStateMachine):
    def __init__(self, root: Path, tally: Counter) -> None:
        super().__init__()
        self.root, self.tally, self.desk, self.time = root, tally, None, ExitStack()
        self.day, self.fault = FIRST_DAY, None

    @initialize(trading=strategies)
    def go_live(self, trading: dict) -> None:
        self.desk = Desk(self.root, trading=trading)
        self.read, self.read_fault, self.rows = None, None, self.desk.ledger.rows()
        self._move_to(DATES[self.day] + EVENING)
        self.desk.train()
        self._daily()

    @rule(days=st.sampled_from([1, 1, 2, 6, 40]), fault=st.none() | st.sampled_from(FAULTS), symbol=symbols)
    def later_day(self, days: int, fault: str | None, symbol: str) -> None:
        """An earlier fault stays in the data, unless there is a new one."""
        self.day += days
        self.fault = Fault(fault, symbol, DATES[self.day]) if fault else self.fault
        self.tally.update({"pauses": days > 1, "faults": bool(fault)})
        self._move_to(DATES[self.day] + EVENING)
        self._daily()

    @rule(fault=st.sampled_from(FAULTS), symbol=symbols, days_ago=st.sampled_from([0, 0, 2]), in_time=st.booleans())
    def fault_and_correction(self, fault: str, symbol: str, days_ago: int, in_time: bool) -> None:
        self.day += 1
        self.fault = Fault(fault, symbol, DATES[self.day - days_ago])
        self._move_to(DATES[self.day] + EVENING)
        self._daily()
        self.orders_ignore_the_history()
        self.fault = None
        self.tally.update(["faults", "corrections"])
        self._move_to(DATES[self.day] + EVENING if in_time else DATES[self.day + 1] + NEXT_MORNING)
        self._daily()

    @rule(where=st.sampled_from(list(KILLS)))
    def killed_on_a_retrain_day(self, where: str) -> None:
        self.day, self.fault = self.day + self.desk.study.retrain_after, None
        self._move_to(DATES[self.day] + EVENING)
        self._daily(kill=where)

    @rule(days_ago=st.sampled_from([1, 4, 20, None]))
    def replay(self, days_ago: int | None) -> None:
        """With no `days_ago`, from before the first model, so that one is trained for it."""
        self.tally["replays"] += 1
        self._daily(as_of=DATES[self.day - days_ago if days_ago else FIRST_DAY - 70])

    @rule(symbol=symbols, ratio=st.sampled_from([2, 10]))
    def split(self, symbol: str, ratio: int) -> None:
        self.tally["splits"] += 1
        self.desk.split(symbol, ratio)
        self.later_day(1, None, symbol)

    @rule()
    def retrain_by_hand(self) -> None:
        self.day += 1
        self._move_to(DATES[self.day] + EVENING)
        self.desk.train()

    @rule(number=st.none() | st.integers(0, 9))
    def promote_or_roll_back(self, number: int | None) -> None:
        registry = self.desk.registry
        self.tally["promotions and rollbacks"] += 1
        if number is not None:
            versions = registry.versions()
            registry.assign(versions[number % len(versions)], "champion", "By hand.")
            return
        try:
            registry.roll_back()
        except InputError as refusal:
            assert "no earlier champion" in str(refusal)

    @rule(trading=strategies)
    def change_strategy(self, trading: dict) -> None:
        self.desk.trade(trading)

    def _move_to(self, now: pd.Timestamp) -> None:
        self.time.close()
        self.time.enter_context(clock(now))
        self.desk.publish(DATES[self.day], self.fault)

    def _daily(self, as_of: pd.Timestamp | None = None, kill: str | None = None) -> None:
        desk, day = self.desk, as_of or DATES[self.day]
        self.tally["daily runs"] += 1
        try:
            with patch.object(*KILLS[kill], side_effect=Killed) if kill else nullcontext():
                assert desk.daily(as_of).day.skipped is None
        except Killed:
            self.tally["kills"] += 1
            if kill == "before the ledger is written":
                return
        if self.read is None or day >= self.read["date"].max():
            before = day if self.read is None else self.read["date"].max()
            self.read, self.read_fault = desk.bars[desk.bars["date"] <= day].copy(), self.fault
            if not self.fault and DATES.get_loc(day) - DATES.get_loc(before) <= CATCH_UP_DATES:
                self._check_caught_up(before)
        if not (kill or as_of or self.fault):
            # Whatever was killed before, the last training that reached its role is recent.
            trained = max(one.data_end for one in desk.registry.versions() if one.record.role)
            assert self.day - DATES.get_loc(trained) < desk.study.retrain_after

    def _check_caught_up(self, since: pd.Timestamp) -> None:
        members = self.read[self.read["date"] >= since].merge(MEMBERS).query("date >= first")
        members = members[members["date"].isin(self.read["date"].unique()[-CATCH_UP_DATES:])]
        assert len(members.merge(self.desk.ledger.entries(), on=["date", "symbol"])) == len(members)

    @invariant()
    def orders_ignore_the_history(self) -> None:
        made, day, fault = self.desk.orders(), self.read["date"].max(), self.read_fault
        assert made["date"] == f"{day:%F}"
        assert any("is stale" in note for note in made["notes"]) == (day < DATES[self.day])
        if not fault:
            expected = self.desk.untroubled_orders(self.read)
            found = pd.DataFrame(made["orders"], columns=expected.columns)
            for name in ("symbol", "side", "shares", "price"):
                assert found[name].tolist() == expected[name].tolist(), f"{name}:\n{found}\nand not\n{expected}"
            self.tally.update({"order lists equal": 1, "orders in them": len(found)})
        elif fault.day == day and fault.kind in ("late bar", "bad tick", "halved bar"):
            assert fault.symbol not in [order["symbol"] for order in made["orders"]]
            assert any(note.startswith(f"No order for {fault.symbol}") for note in made["notes"]), made["notes"]
            self.tally["orders withheld and named"] += 1

    @invariant()
    def the_record_only_grows_and_has_no_hindsight(self) -> None:
        ledger, columns = self.desk.ledger, ["date", "symbol", "probability", "model_version", "made_at"]
        rows, before = ledger.rows(), self.rows
        assert Counter(before[columns].itertuples(index=False)) <= Counter(rows[columns].itertuples(index=False))
        made_at = pd.to_datetime(rows["made_at"]).dt.tz_convert("America/New_York").dt.tz_localize(None)
        is_late = made_at > DATES[DATES.get_indexer(rows["date"]) + 1] + pd.Timedelta(hours=8)
        np.testing.assert_array_equal(rows["after_the_fact"], is_late)
        last_in_time = rows[~is_late].groupby(["date", "symbol"]).tail(1)
        live = ledger.entries().query("not after_the_fact")
        np.testing.assert_array_equal(live[columns], last_in_time[columns])
        assert ledger.first_day(self.desk.study.target) == DATES[FIRST_DAY]
        self.rows = rows

    def teardown(self) -> None:
        with self.time:
            if self.desk:
                self.day, self.fault = self.day + 1, None
                self._move_to(DATES[self.day] + EVENING)
                self._daily()
                self.orders_ignore_the_history()
                self.tally.update({"histories": 1, "models trained": len(self.desk.models)})


def run_histories(root: Path, *, histories: int = 7, steps: int = 14, seed_number: int = 1) -> Counter:
    """Raises on the first history that fails, with its steps. Returns how often each thing happened."""
    tally = Counter()
    # No shrinking: it would replay a failing history hundreds of times.
    limits = settings(
        max_examples=histories,
        stateful_step_count=steps,
        phases=[Phase.generate],
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    with one_mlflow(root):
        run_state_machine_as_test(seed(seed_number)(lambda: History(root, tally)), settings=limits)
    return tally


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in run_histories.__kwdefaults__.items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=int, default=default)
    with TemporaryDirectory() as scratch:
        print(json.dumps(run_histories(Path(scratch), **vars(parser.parse_args())), indent=1, sort_keys=True))
