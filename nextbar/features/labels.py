"""Labels: what is to be predicted. Each starts from `forward_moves`, the return that could have been traded."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd

from nextbar.data.fills import FREE, LAST_CLOSE, round_trips
from nextbar.data.market import MarketData
from nextbar.data.prices import UNCHANGED, symbols_of
from nextbar.errors import InputError, some, unknown
from nextbar.features.audit import audit_label
from nextbar.features.functions import from_function
from nextbar.features.time_of_day import day_shapes
from nextbar.features.windows import change, realised
from nextbar.study import user_code
from nextbar.study.settings import Study
from nextbar.study.timeline import SESSION_CLOSE

# The default threshold of `large_move` is this times the square root of the days that a label spans.
LARGE_DAILY_MOVE = 0.015

FEWEST_SYMBOLS, FEW_SYMBOLS = 5, 30  # on a median date: selection is refused below 5, and gets a note below 30
RARE = 0.01  # barriers or large moves are refused if under this share of rows reach them, or miss them

Question = Literal["timing", "selection"]


def forward_moves(data: MarketData, horizon: int) -> pd.DataFrame:
    """What a position decided at each bar's close goes on to earn. No return spans a break in a symbol's bars.

    - `forward_return`: from the next bar's fill to the fill `horizon` bars later, on the date `label_end`. NaN if
      no position could be opened. `round_trips` has the rules for locked bars and delistings.
    - `volatility`: the trailing volatility of a return over `horizon` bars. For intraday bars it allows for the times
      of day, and the nights, that the position spans.
    - `weight`: how much the row counts in fitting.
    """
    prices = data.prices
    trips = round_trips(prices, 1, 1 + horizon, timeline=data.timeline)
    ends, returns = map(np.concatenate, zip(*((part.end, part.growth - 1) for part in trips), strict=True))
    if data.timeline.is_intraday:
        volatility = [shape.volatility_ahead(horizon) for _, shape in day_shapes(prices, data.timeline)]
    else:
        series = np.split(np.log(prices["close"].to_numpy()), np.flatnonzero(np.diff(prices["series"].to_numpy())) + 1)
        volatility = [realised(change(close, 1), data.timeline.warm_up) * np.sqrt(horizon) for close in series]
    columns = {"label_end": ends, "forward_return": returns, "volatility": np.concatenate(volatility), "weight": 1.0}
    return pd.DataFrame(columns, copy=False)


def sign_of(move: pd.Series, dead_band: float) -> pd.Series:
    return (move > 0).astype(float).where(move.abs() > max(dead_band, UNCHANGED))


def triple_barrier(moves: pd.DataFrame, data: MarketData, study: Study) -> pd.DataFrame:
    """The triple-barrier label (Lopez de Prado, 2018, Advances in Financial Machine Learning, chapter 3).

    The barriers are fill x (1 +/- barrier x volatility), and the label is the sign of the return at the exit. Where a
    barrier is touched, `label_end` and `forward_return` are those of that exit, and the exit_ columns are set.
    A bar that touches both does not tell which came first: it has no label, and each side is taken to have lost.
    """
    prices = data.prices
    dates, trips = prices["date"].to_numpy(), round_trips(prices, 1, 1 + study.horizon, timeline=data.timeline)
    entry_row, entry = map(np.concatenate, zip(*((part.entry_row, part.entry_price) for part in trips), strict=True))
    # Equal in money, not in logarithms, so that a fair price is as likely to reach either.
    width = study.barrier * moves["volatility"].to_numpy() * entry
    upper, lower = entry + width, entry - width

    exit_row, long_exit, short_exit = _first_touches(prices, entry_row, upper, lower, study.horizon)
    touched = exit_row >= 0
    if not data.timeline.overnight:
        # A position that filled at an open has left by the open of its session's closing bar.
        closes, at_open = (
            prices[SESSION_CLOSE].to_numpy(),
            prices["fill_at_open"].to_numpy() & (LAST_CLOSE not in prices),
        )
        touched &= np.where(at_open, dates[exit_row] < closes, dates[exit_row] <= closes)
        long_exit[~touched] = short_exit[~touched] = np.nan
    at_barrier = (long_exit + short_exit) / 2 / entry - 1
    move = moves["forward_return"].mask(touched, at_barrier)
    exit_date = pd.Series(dates[exit_row]).where(touched)
    return moves.assign(
        label=sign_of(move, study.dead_band).where(~np.isnan(width)),
        label_end=moves["label_end"].mask(touched, exit_date),
        forward_return=move,
        exit_date=exit_date,
        exit_price=long_exit,
        short_exit_price=short_exit,
    )


def _first_touches(
    prices: pd.DataFrame, entry_row: np.ndarray, upper: np.ndarray, lower: np.ndarray, horizon: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each bar's position: the row of its first touch (-1 for none), and where a long and a short would leave."""
    opens, close, at_open = (prices[name].to_numpy() for name in ("open", "close", "fill_at_open"))
    high, low = np.fmax(prices["high"].to_numpy(), close), np.fmin(prices["low"].to_numpy(), close)
    exit_row, (long_exit, short_exit) = np.full(len(close), -1), np.full((2, len(close)), np.nan)
    open_is_free, close_is_free = (prices[name].to_numpy() == FREE for name in ("open_block", "close_block"))
    following = np.diff(prices["series"].to_numpy(), append=-1) == 0
    held = np.flatnonzero(~np.isnan(upper))
    for ahead in range(1, horizon + 2):
        held = held[following[held + ahead - 1]]
        # A position filled at the open is exposed to its first bar but not its last. At the close, the reverse.
        is_exposed = (held + ahead + at_open[held] > entry_row[held]) & ~(at_open[held] & (ahead > horizon))
        rows = held[is_exposed & open_is_free[held + ahead]]
        bar, top, bottom = rows + ahead, upper[rows], lower[rows]
        opening = np.where(at_open[rows], opens[bar], np.nan)
        gapped, above, below = (opening >= top) | (opening <= bottom), high[bar] >= top, low[bar] <= bottom
        # If the whole bar lies beyond a barrier, that price never traded, so the exit is at the close.
        gain, loss = np.where(low[bar] <= top, top, close[bar]), np.where(high[bar] >= bottom, bottom, close[bar])
        at_close = (low[bar] > top) | (high[bar] < bottom)
        ends = gapped | ((above | below) & (close_is_free[bar] | ~at_close))
        exit_row[rows[ends]] = bar[ends]
        long_exit[rows[ends]] = np.select([gapped, below], [opening, loss], gain)[ends]
        short_exit[rows[ends]] = np.select([gapped, above], [opening, gain], loss)[ends]
        held = held[exit_row[held] < 0]
    return exit_row, long_exit, short_exit


@dataclass(frozen=True)
class Label:
    """A prediction target and its properties. Other code branches on these attributes, never on the name.

    `formula` gets the frame of `forward_moves`, and returns it with a `label` and any other column changed.
    """

    name: str
    question: Question
    event: str  # completes the phrase "the probability that it ..."
    formula: Callable[[pd.DataFrame, MarketData, Study], pd.DataFrame]
    # Gets the rows whose label has ended. Raises InputError if the label does not suit them, or returns notes.
    checks: Callable[["Label", pd.DataFrame, MarketData], list[str]] = lambda label, keys, data: []
    directional: bool = True  # a 1 means that a long position gains, so forecasts can be traded
    is_sign_of_return: bool = False  # so the verdict may count a larger move for more
    is_size_of_return: bool = False  # so weights by size would give the label away
    exits_early: bool = False  # a position may end before the horizon, at the prices in the exit_ columns
    study: Study = field(default_factory=Study)
    function: Callable[..., Any] | None = None  # the user's function, if the label is one
    code: user_code.UserCode | None = None  # that function's file

    @property
    def key(self) -> str:
        """Equal for labels whose forecasts can be compared."""
        return self.study.target

    def compute(self, data: MarketData) -> pd.DataFrame:
        """Row for row with the bars: the columns of `forward_moves`, and `label`.

        A label is 1, 0, or NaN where it is not yet known or there was no clear move.
        """
        if data.timeline.overnight != self.study.overnight:
            data = replace(data, timeline=replace(data.timeline, overnight=self.study.overnight))
        return self.formula(forward_moves(data, self.study.horizon), data, self.study)

    def check(self, keys: pd.DataFrame, data: MarketData) -> list[str]:
        """Raise InputError if the label does not suit a dataset's `keys`. Otherwise return notes for the user."""
        ended = keys[keys["label_end"].notna()]
        return self.checks(self, ended, data) if len(ended) else []

    def require_symbols(self, data: MarketData) -> None:
        """Raise InputError if the label compares symbols and the bars hold only one."""
        if self.question == "selection" and len(symbols_of(data.bars)) < 2:
            raise InputError(
                f"The label {self.name} compares symbols, and there is one. Add symbols, or use direction."
            )

    def require_direction(self) -> None:
        """Raise InputError if the label's probabilities cannot become positions."""
        if not self.directional:
            remedy = "Use them to size positions, or trade a study with another label."
            if self.study.label_column:
                remedy = "To trade a column of coming returns, give it as `returns`, with `period: next`."
            elif self.function:
                remedy = "If its 1 means a rise, set the function's attribute `directional` to True."
            raise InputError(
                f"The label {self.name} does not say which way a price goes, so its forecasts are not traded. {remedy}"
            )


def _direction(moves: pd.DataFrame, data: MarketData, study: Study) -> pd.DataFrame:
    return moves.assign(label=sign_of(moves["forward_return"], study.dead_band))


def _beats_median(moves: pd.DataFrame, data: MarketData, study: Study) -> pd.DataFrame:
    dates = data.prices["date"]
    move, end = moves["forward_return"].where(data.members), moves["label_end"].where(data.members)
    return moves.assign(
        label=sign_of(move - move.groupby(dates).transform("median"), study.dead_band),
        # The median is known only when the slowest symbol's window has closed.
        label_end=end.groupby(dates).transform("max").where(end.notna()),
    )


def _top_vs_bottom(moves: pd.DataFrame, data: MarketData, study: Study) -> pd.DataFrame:
    """`beats_median` with zero weight between the extremes. Those rows are still scored, or hindsight would pick."""
    by_date = moves["forward_return"].where(data.members).groupby(data.prices["date"])
    rank, count = by_date.rank(), by_date.transform("count")
    from_an_end = np.minimum(rank, count + 1 - rank)
    is_extreme = from_an_end <= np.maximum(np.floor(study.extremes * count + 0.5), 1)
    return _beats_median(moves, data, study).assign(weight=is_extreme.astype(float))


def _large_move(moves: pd.DataFrame, data: MarketData, study: Study) -> pd.DataFrame:
    """1 if |return| exceeds a fixed size. A size set by trailing volatility would show skill even on a random walk."""
    size = study.large_move or LARGE_DAILY_MOVE * np.sqrt(study.horizon * data.timeline.trading_days)
    move = moves["forward_return"]
    return moves.assign(label=(move.abs() > size).astype(float).where(move.notna()))


def _from_column(moves: pd.DataFrame, data: MarketData, study: Study) -> pd.DataFrame:
    """The user's 0/1 column. A value is known `horizon` dates later, even if its symbol has no more bars by then."""
    if (values := data.label_values(str(study.label_column))) is None:
        own = some((column.header for column in data.columns if not column.table), 20)
        raise InputError(
            f"The label is the column {study.label_column}, and {data.origin} has none of that name. "
            + (f"Choose from: {own}." if own else "Add it to the bars.")
        )
    if len(others := values[values.notna() & ~values.isin([0, 1])]):
        raise InputError(
            f"The label's column {study.label_column} holds {some(others.unique(), 3)}. Use 1 and 0, and leave a cell "
            f"empty where there is no label. For coming returns, set `returns: {{column: {study.label_column}, "
            "period: next}` instead."
        )
    day, dates = pd.factorize(data.prices["date"], sort=True)
    end = pd.Series(dates).shift(-study.horizon).to_numpy()[day]
    return moves.assign(
        label=values.astype(float).where(~np.isnat(end)),
        label_end=end,
        forward_return=moves["forward_return"].where(~np.isnat(end)),
    )


def _check_function(label: Label, keys: pd.DataFrame, data: MarketData) -> list[str]:
    audit_label(label.name, label.compute, data, seed=label.study.seed)
    dates = np.unique(keys[["date", "label_end"]].to_numpy())
    usual = int(np.quantile(dates.searchsorted(keys["label_end"]) - dates.searchsorted(keys["date"]), 0.9))
    if usual <= label.study.horizon + 1:
        return []
    return [
        f"Labels from {label.name} often last {usual} bars, and the horizon is {label.study.horizon}. "
        f"Set `horizon: {usual}`, since the AUC's interval, the live record and backtests go by it."
    ]


def _check_symbols(label: Label, keys: pd.DataFrame, data: MarketData, *, strict: bool = False) -> list[str]:
    usual, study = int(keys.groupby("date").size().median()), label.study
    # Without a preset, beats_median works on as few as two symbols.
    what = label.name if strict else study.preset and f"The preset {study.preset}"
    if what and usual < FEWEST_SYMBOLS:
        raise InputError(
            f"{what} ranks symbols against each other, and a usual date has only {usual}. It needs {FEWEST_SYMBOLS} "
            f"symbols, and works best with {FEW_SYMBOLS} or more. Add symbols, or time these with the label direction."
        )
    if usual >= FEW_SYMBOLS:
        return []
    return [f"A usual date has only {usual} symbols to choose among, so only a large edge can show."]


def _check_barriers(label: Label, keys: pd.DataFrame, data: MarketData) -> list[str]:
    barrier, touched = label.study.barrier, keys["exit_date"].notna().mean()
    if not RARE <= touched <= 1 - RARE:
        fault, remedy = ("never", "Lower") if touched < RARE else ("always", "Raise")
        raise InputError(
            f"Barriers at {barrier:g} volatilities are nearly {fault} touched: {touched:.1%} of positions reach one. "
            f"{remedy} `barrier`; near 1, about half do."
        )
    both = (keys["exit_price"] < keys["short_exit_price"]).mean()
    return [
        f"{touched:.0%} of positions reach a barrier before their time is up. {both:.1%} touch both in one bar: "
        "those have no label, and a backtest takes them as lost."
    ]


def _check_large_moves(label: Label, keys: pd.DataFrame, data: MarketData) -> list[str]:
    if not RARE <= (large := keys["label"].mean()) <= 1 - RARE:
        suggested = np.nanquantile(keys["forward_return"].abs(), 0.75)
        raise InputError(
            f"{large:.1%} of the moves count as large, so there is little to tell apart. "
            f"Set `large_move`, as a fraction: at {suggested:.2g}, a quarter would."
        )
    return []


LABELS = {
    label.name: label
    for label in (
        Label("direction", "timing", "rises", _direction, is_sign_of_return=True),
        Label("beats_median", "selection", "beats the median symbol", _beats_median, _check_symbols),
        Label(
            "top_vs_bottom",
            "selection",
            "beats the median symbol",
            _top_vs_bottom,
            partial(_check_symbols, strict=True),
        ),
        Label(
            "triple_barrier",
            "timing",
            "gains before a barrier or its time ends the trade",
            triple_barrier,
            _check_barriers,
            exits_early=True,
        ),
        Label(
            "large_move",
            "timing",
            "makes a large move, up or down",
            _large_move,
            _check_large_moves,
            directional=False,
            is_size_of_return=True,
        ),
    )
}


def function_label(name: str, function: Callable[..., Any], study: Study) -> Label:
    return Label(
        name,
        "timing",
        f"gets a 1 from {name}",
        partial(from_function, name, function),
        _check_function,
        directional=bool(getattr(function, "directional", False)),
        study=study,
        function=function,
    )


def choose_label(study: Study, sources: Mapping[str, bytes] | None = None) -> Label:
    """The label that a study names. `sources` holds stored copies of users' files, which replace those on disk."""
    if study.label_column:
        event = f"gets a 1 in the column {study.label_column}"
        return Label(study.label, "timing", event, _from_column, directional=False, study=study)
    if user_code.is_import_path(study.label):
        code = user_code.load(study.label, (sources or {}).get(study.label))
        return replace(function_label(code.name, code.target, study), code=code)
    if study.label not in LABELS:
        raise InputError(unknown("label", study.label, LABELS) + " Or give column:NAME, or a function as file.py:name.")
    if LABELS[study.label].is_size_of_return and "size" in study.weights:
        raise InputError(
            f"Weights by size would favour the label {study.label}'s own 1s. Leave `size` out of `weights`."
        )
    return replace(LABELS[study.label], study=study)
