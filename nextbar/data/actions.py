"""Declared splits and dividends, applied once to the symbols that have no adjusted close.

A file does not say whether its prices already allow for the actions that it declares. Unadjusted prices fall on the
ex-date by the action's size, and adjusted ones do not, so each action gives a log likelihood ratio:

    evidence = log t((move + fall) / scale) - log t(move / scale)

`move` is the ex-date's log return, overnight where the opens are real. `fall` is the log of the split's ratio, or
-log(1 - dividend / previous close). `t` is Student's density, and `scale` is that of the symbol's nearby moves.
Positive evidence says that the prices are unadjusted.
"""

from dataclasses import dataclass, field, replace
from typing import get_args

import bottleneck
import numpy as np
import pandas as pd

from nextbar.data.prices import SPLITS_APPLIED, UNCHANGED, series_starts
from nextbar.errors import InputError, counted, some, unknown
from nextbar.study.inputs import AdjustedFor
from nextbar.study.timeline import elapsed_days

SMALLEST_YIELD = 0.002  # A smaller dividend can vanish in the rounding of a price.
# Odds of 100 to 1 decide. At 10,000 to 1, a symbol's own evidence overrules that of the other symbols.
DECISIVE, OVERWHELMING = np.log(100), np.log(10_000)

_DEGREES_OF_FREEDOM, _MEDIAN_OF_T = 4, 0.741  # the second is the median of |t| at the first
_NEARBY = np.delete(np.arange(-30, 31), 30)  # bars on either side of an ex-date
_SMALLEST_SCALE, _UNKNOWN_SCALE = 0.002, 0.02
_LONGEST_WEEKEND = 5  # days
_CENTS_WINDOW, _FEWEST_PRICES, _MOSTLY = 20, 4, 0.8
_REMEDY = (
    "Say what the prices already allow for with `adjusted_for` (--adjusted-for): nothing, splits or "
    "splits_and_dividends. Or add an adjusted close."
)


@dataclass(frozen=True, eq=False)
class Actions:
    """What applying the declared actions changes in some bars, and what the user must be told."""

    columns: dict[str, pd.Series] = field(default_factory=dict)  # to assign to the bars
    notes: tuple[str, ...] = ()
    doubtful: np.ndarray | None = None  # True for each bar whose action was decided on too little evidence
    doubt: str | None = None  # names those symbols and the setting that settles it


def apply_actions(bars: pd.DataFrame, adjusted_for: AdjustedFor | None = None) -> Actions:
    """The columns `adj_close` and `SPLITS_APPLIED` for the symbols that declare an action and have no adjusted close.

    Prices are adjusted forwards, so that no bar's value depends on a later action. `bars` are sorted by symbol and
    date, with one bar a date and positive prices. `adjusted_for` says what they allow for; None works it out.
    """
    if adjusted_for not in (None, *get_args(AdjustedFor)):
        raise InputError(unknown("adjusted_for", str(adjusted_for), get_args(AdjustedFor)))
    if "split" not in bars and "dividend" not in bars:
        return Actions()
    history = _History(bars)
    splits, dividends = history.declared_splits(), history.declared_dividends()
    if not len(splits) + len(dividends):
        return Actions()

    ratios = _judge_splits(history, splits, adjusted_for)
    amounts, payments = _judge_dividends(history, dividends, ratios, adjusted_for)
    # No vendor adjusts for dividends and not for splits, so the evidence on one kind bears on the other.
    implied = ratios.is_undecided & np.isin(history.codes[splits], history.codes[dividends[payments.odds <= -DECISIVE]])
    ratios = replace(ratios, odds=np.where(implied, -DECISIVE, ratios.odds))
    history.split_steps[splits[implied]] = 1.0

    # A symbol's undecided dividends are left alone if all are too small to matter.
    is_large = history.by_symbol(dividends, amounts / history.close[dividends] > SMALLEST_YIELD) > 0
    is_small = payments.is_undecided & ~is_large[history.codes[dividends]]
    is_raw, is_owed = ratios.odds > 0, (payments.odds > 0) & ~is_small
    symbols = np.union1d(history.codes[splits], history.codes[dividends])
    columns, mixed = history.adjusted(symbols, dividends[is_owed], amounts[is_owed]), history.on_two_bases()
    if mixed.any():
        columns |= {name: bars[name].mask(mixed) for name in ("open", "high", "low") if name in bars}

    small = f"of under {SMALLEST_YIELD:.1%}, too small to tell whether the prices allow for them"
    notes = [
        *history.sentence("Applied {}, which the prices did not allow for", splits[is_raw], dividends[is_owed]),
        *history.sentence("The prices already allow for {}", splits[~is_raw], dividends[~is_owed & ~is_small]),
        *history.sentence(
            "Rescaled {} by the later splits, which the prices allow for and the amounts seem not to",
            splits[:0],
            dividends[is_owed & (amounts != history.column("dividend")[dividends])],
        ),
        *history.sentence(f"Without `adjusted_for`, returns may lack {{}} {small}", splits[:0], dividends[is_small]),
        *history.sentence(
            f"The setting was followed, though the prices contradict `adjusted_for: {adjusted_for}` at {{}}",
            splits[ratios.is_contradicted],
            dividends[payments.is_contradicted],
        ),
        *history.sentence(
            "Kept only the close of the weekly or monthly bars that span {}", np.flatnonzero(mixed), dividends[:0]
        ),
    ]
    unsure = splits[ratios.is_undecided], dividends[payments.is_undecided & ~is_small]
    doubt = history.sentence("It cannot be told whether the prices already allow for {}", *unsure)
    doubtful = np.zeros(len(bars), bool)
    doubtful[np.concatenate(unsure)] = True
    return Actions(columns, tuple(notes), doubtful, f"{doubt[0]} {_REMEDY}" if doubt else None)


@dataclass(frozen=True, eq=False)
class _Judged:
    """Actions of one kind, with the log odds that the prices do not allow for each. A setting makes them infinite."""

    rows: np.ndarray
    evidence: np.ndarray  # of a split alone, or of all the symbol's dividends
    odds: np.ndarray

    @property
    def is_undecided(self) -> np.ndarray:
        return np.abs(self.odds) < DECISIVE

    @property
    def is_contradicted(self) -> np.ndarray:
        return self.evidence * np.sign(self.odds) <= -OVERWHELMING


def _judge_splits(history: "_History", rows: np.ndarray, adjusted_for: AdjustedFor | None) -> _Judged:
    """Also sets `history.split_steps`, so that the dividends are judged on prices that allow for the splits."""
    ratios = history.column("split")[rows]
    evidence = history.evidence(rows, np.log(ratios))
    odds = np.full(len(rows), np.inf if adjusted_for == "nothing" else -np.inf) if adjusted_for else _pooled(evidence)
    history.split_steps[rows] = np.where(odds > 0, ratios, 1.0)
    return _Judged(rows, evidence, odds)


def _judge_dividends(
    history: "_History", rows: np.ndarray, splits: _Judged, adjusted_for: AdjustedFor | None
) -> tuple[np.ndarray, _Judged]:
    """Also returns each dividend on the basis of its close. A symbol's dividends are judged together."""
    amounts, evidence = _dividends(history, rows, splits.rows[splits.odds <= 0])
    codes, odds = history.codes[rows], np.zeros(history.symbols)
    if adjusted_for:
        odds[:] = -np.inf if adjusted_for == "splits_and_dividends" else np.inf
    else:
        evidence += DECISIVE * (history.by_symbol(splits.rows, splits.odds >= DECISIVE) > 0)
        odds[np.unique(codes)] = _pooled(evidence[np.unique(codes)])
    return amounts, _Judged(rows, evidence[codes], odds[codes])


def _pooled(evidence: np.ndarray) -> np.ndarray:
    """The log odds that each case is unadjusted. All are taken to be alike, unless some plainly differ."""
    is_plain = np.abs(evidence) >= OVERWHELMING
    if len(np.unique(np.sign(evidence[is_plain]))) > 1 and not _mostly_one_sign(evidence[is_plain]):
        return evidence.copy()
    return np.where(is_plain, evidence, evidence.sum())


def _mostly_one_sign(evidence: np.ndarray) -> bool:
    """Whether the exceptions are as rare as a vendor's mistakes: under one in twenty."""
    return bool(abs(np.sign(evidence).mean()) > 0.9)


def _dividends(history: "_History", rows: np.ndarray, allowed_for: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each dividend on the basis of its close, and each symbol's evidence that its prices fall by them.

    Some vendors adjust prices for the splits at `allowed_for`, and leave earlier dividends as they were paid.
    """
    steps = np.ones(len(history.close))
    steps[allowed_for] = history.column("split")[allowed_for]
    running = pd.Series(steps).groupby(history.codes).cumprod()
    later = (running.groupby(history.codes).transform("last") / running).to_numpy()[rows]
    before = history.close[rows - 1] / history.split_steps[rows]

    def evidence(amounts: np.ndarray) -> np.ndarray:
        falls = -np.log1p(-np.minimum(amounts / before, 0.99))
        # A bar with no trades only repeats an earlier price.
        each = history.evidence(rows, falls) * (history.column("volume")[rows] != 0)
        return history.by_symbol(rows, each)

    given = history.column("dividend")[rows]
    as_given, rebased = evidence(given), evidence(given / later)
    is_old_basis = rebased - as_given >= DECISIVE
    amounts = np.where(is_old_basis[history.codes[rows]], given / later, given)
    scaled = history.scaled_before_last_dividend(rows)
    return amounts, np.where(is_old_basis, rebased, as_given) - 2 * OVERWHELMING * scaled


class _History:
    """Bars as arrays. `split_steps` holds the ratio on the ex-date of each split that is being applied, else 1."""

    def __init__(self, bars: pd.DataFrame) -> None:
        self.bars, self.starts = bars, series_starts(bars[["symbol"]])
        self.codes = np.cumsum(self.starts, dtype=np.int32) - 1
        self.symbols, self.close = int(self.starts.sum()), self.column("close")
        self.split_steps = np.ones(len(bars))
        self._days = elapsed_days(bars["date"])
        has_no_adjusted = np.bincount(self.codes, self.column("adj_close") > 0) == 0
        # An action on a symbol's first bar changes no return.
        self._counts = has_no_adjusted[self.codes] & ~self.starts & (self.close > 0) & (np.roll(self.close, 1) > 0)

    def column(self, name: str) -> np.ndarray:
        return self.bars[name].to_numpy(float) if name in self.bars else np.broadcast_to(np.nan, len(self.bars))

    def declared_splits(self) -> np.ndarray:
        """Their rows. Vendors write 0 or 1 for no split."""
        ratio = self.column("split")
        return np.flatnonzero(self._counts & (ratio > 0) & (ratio != 1) & np.isfinite(ratio))

    def declared_dividends(self) -> np.ndarray:
        amount = self.column("dividend")
        return np.flatnonzero(self._counts & (amount > 0) & np.isfinite(amount))

    def by_symbol(self, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.codes[rows], values, self.symbols).astype(float)

    def evidence(self, rows: np.ndarray, falls: np.ndarray) -> np.ndarray:
        """The log likelihood ratio that the price at each of `rows` fell by `falls`, beyond the splits applied."""
        near, is_own = self._window(rows, _NEARBY)
        is_own &= ~self.starts[near]

        def moves_to(prices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            with np.errstate(divide="ignore", invalid="ignore"):
                own, others = (np.log(prices[at] * self.split_steps[at] / self.close[at - 1]) for at in (rows, near))
            return own, bottleneck.nanmedian(np.where(is_own, np.abs(others), np.nan), axis=1)

        (gap, usual_gap), (move, usual_move) = moves_to(self.column("open")), moves_to(self.close)
        # The night's move is the smaller, and so the better test. An open that repeats the last close shows nothing.
        overnight = np.isfinite(gap) & (np.abs(gap) > UNCHANGED) & (usual_gap > UNCHANGED) & self._is_daily(rows)
        move, usual = np.where(overnight, gap, move), np.where(overnight, usual_gap, usual_move)
        scale = np.maximum(np.nan_to_num(usual / _MEDIAN_OF_T, nan=_UNKNOWN_SCALE), _SMALLEST_SCALE)
        return _log_density((move + falls) / scale) - _log_density(move / scale)

    def scaled_before_last_dividend(self, dividends: np.ndarray) -> np.ndarray:
        """For each symbol, whether its prices are whole cents from its last dividend on, and were not before it.

        Prices trade in whole ticks, and an adjustment multiplies the earlier ones by a number such as 0.9953.
        """
        last = dividends[np.diff(self.codes[dividends], append=-1) != 0]

        def share_in_cents(offsets: np.ndarray) -> np.ndarray:
            near, is_own = self._window(last, offsets)
            cents = 100 * np.hstack([self.column(name)[near] for name in ("open", "high", "low", "close")])
            counted_here = np.tile(is_own, 4) & np.isfinite(cents)
            is_whole = np.abs(cents - cents.round()) <= 2e-7 * cents  # Yahoo's prices are in single precision.
            count = counted_here.sum(axis=1)
            return np.where(count >= _FEWEST_PRICES, (is_whole & counted_here).sum(axis=1) / count.clip(1), np.nan)

        near, is_own = self._window(last, np.arange(-_CENTS_WINDOW, _CENTS_WINDOW))
        ratios = self.column("split")[near]
        has_split = (is_own & (ratios > 0) & (ratios != 1)).any(axis=1)
        before, after = share_in_cents(np.arange(-_CENTS_WINDOW, 0)), share_in_cents(np.arange(_CENTS_WINDOW))
        return self.by_symbol(last, (before <= 1 - _MOSTLY) & (after >= _MOSTLY) & ~has_split) > 0

    def adjusted(self, symbols: np.ndarray, dividends: np.ndarray, amounts: np.ndarray) -> dict[str, pd.Series]:
        """The new columns. A dividend buys more shares at the ex-date's first price, so the holder gets it in full."""
        opens = self.column("open")[dividends]
        first_price = np.where((opens > 0) & self._is_daily(dividends), opens, self.close[dividends])
        steps = self.split_steps.copy()
        steps[dividends] *= 1 + amounts / first_price
        shares, from_splits = (
            pd.Series(values, self.bars.index).groupby(self.codes).cumprod() for values in (steps, self.split_steps)
        )
        is_own = np.isin(self.codes, symbols)
        return {
            "adj_close": (shares * self.close).where(is_own, self.column("adj_close")),
            SPLITS_APPLIED: from_splits.where(is_own),
        }

    def on_two_bases(self) -> np.ndarray:
        """The weekly or monthly bars in which an applied split fell, so that the open may be from before it."""
        flagged, rows = np.zeros(len(self.close), bool), np.flatnonzero(self.split_steps != 1)
        flagged[rows] = ~self._is_daily(rows) & np.isfinite(self.column("open")[rows])
        return flagged

    def sentence(self, text: str, splits: np.ndarray, dividends: np.ndarray) -> list[str]:
        """The text with the counts of these actions in its braces, and their symbols. Empty if there are none."""
        counts = [counted(len(rows), noun) for noun, rows in (("split", splits), ("dividend", dividends)) if len(rows)]
        symbols = self.bars["symbol"].iloc[np.union1d(splits, dividends)].unique()
        return [f"{text.format(' and '.join(counts))}: {some(symbols)}."] if counts else []

    def _window(self, rows: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows at `offsets` from each of `rows`, and whether each is a bar of the same symbol."""
        wanted = rows[:, None] + offsets
        near = wanted.clip(0, len(self.close) - 1)
        return near, (near == wanted) & (self.codes[near] == self.codes[rows, None])

    def _is_daily(self, rows: np.ndarray) -> np.ndarray:
        near, is_own = self._window(rows, np.arange(-2, 3))
        steps = np.where(is_own & ~self.starts[near], self._days[near], np.nan)
        return bottleneck.nanmedian(steps, axis=1) < _LONGEST_WEEKEND


def _log_density(errors: np.ndarray) -> np.ndarray:
    """Of Student's t, less a constant."""
    return -(_DEGREES_OF_FREEDOM + 1) / 2 * np.log1p(errors**2 / _DEGREES_OF_FREEDOM)


def without_dividends(bars: pd.DataFrame, adjusted_for: AdjustedFor | None) -> list[str]:
    """A note that names the symbols whose returns may lack dividends, for bars that `apply_actions` has seen."""
    if adjusted_for == "splits_and_dividends":
        return []
    known = bars["adj_close"].notna() if "adj_close" in bars else pd.Series(False, bars.index)
    if SPLITS_APPLIED in bars:
        known &= bars[SPLITS_APPLIED].isna()
    if "dividend" in bars:
        known |= bars["dividend"].notna()
    if known.all():
        return []
    has_any = known.groupby(bars["symbol"], observed=True).any()
    if has_any.all():
        return []
    unless = "" if adjusted_for else " unless the closes already allow for them"
    return [
        f"The bars of {some(has_any.index[~has_any])} have no adjusted close and no dividends, so their returns lack "
        f"any dividends{unless}: a long position earns none, and a short one pays none."
    ]
