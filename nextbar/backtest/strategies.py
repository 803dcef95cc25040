"""Probabilities to target weights. Arrays are dates × symbols, and a row reads nothing later than its date."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd

from nextbar.backtest.grid import PriceGrid, by_dates
from nextbar.backtest.leverage import borrowing_notes, scaled_book
from nextbar.backtest.market import Market, Signals, date_median, or_median
from nextbar.backtest.neutral import MOST_CATEGORIES, capped_without_styles, neutral_to, symbols_needed, without_styles
from nextbar.backtest.optimiser import optimised_weights
from nextbar.errors import InputError
from nextbar.features.ranking import ranks_by_line
from nextbar.features.styles import StyleValues
from nextbar.study.timeline import DAY, MONTH, WEEK, Timeline, timeline_of
from nextbar.study.trading import BETA, BacktestSettings

_PERIODS = {"hourly": timeline_of("1h"), "session": DAY, "weekly": WEEK, "monthly": MONTH, "quarterly": MONTH}
FULL_SIZE_EDGE = 0.05  # `sized` holds a full position this far from the threshold.
# A price that hardly moves is more often stale than safe. No volatility counts as less than this share of the median.
VOLATILITY_FLOOR = 0.25


def bars_between_rebalances(settings: BacktestSettings, timeline: Timeline) -> int:
    period = _PERIODS.get(settings.rebalance, timeline)
    if period.length < timeline.length:
        length = timeline.name if timeline.is_intraday else f"a {timeline.name}"
        raise InputError(
            f"rebalance={settings.rebalance} needs shorter bars, and this study's are {length} long. "
            f"Set rebalance to {'monthly' if timeline == MONTH else 'bar'}."
        )
    if not timeline.overnight and period.length > DAY.length:
        raise InputError(
            f"rebalance={settings.rebalance} holds for days, and this study has `overnight: false`. "
            "Set rebalance to bar, hourly or session."
        )
    if period.is_intraday:
        return period.length // timeline.length
    return timeline.bars(period.trading_days * (3 if settings.rebalance == "quarterly" else 1))


def rebalance_dates(dates: pd.DatetimeIndex, settings: BacktestSettings, timeline: Timeline) -> np.ndarray:
    """Whether weights are decided at each close: every Friday's, or that of a month's or quarter's last weekday.

    Only the calendar is used, never a later bar. If that day is a holiday, the first close after it decides.
    """
    if bars_between_rebalances(settings, timeline) == 1:
        return np.ones(len(dates), dtype=bool)
    if settings.rebalance in ("hourly", "session"):
        period = dates.floor("h") if settings.rebalance == "hourly" else dates
        return np.concatenate([[True], period[1:] > period[:-1]])
    return _PERIODS[settings.rebalance].ends_a_period(dates, quarterly=settings.rebalance == "quarterly")


def _rebalance_clock(grid: PriceGrid, settings: BacktestSettings) -> pd.DatetimeIndex:
    """What `rebalance_dates` goes by. A day counts once its session has closed or, if nights are flat, has opened."""
    if settings.rebalance == "hourly":
        return grid.dates
    return grid.closed_days if grid.timeline.overnight else grid.days


def count_tranches(settings: BacktestSettings, horizon: int, timeline: Timeline) -> int:
    """How many parts hold each decision for about the horizon."""
    return 1 if settings.moves_whole_book else math.ceil(horizon / bars_between_rebalances(settings, timeline))


def target_weights(
    market: Market,
    signals: Signals,
    settings: BacktestSettings,
    deciding: slice | np.ndarray = slice(None),
    tranches: int = 1,
    notes: list[str] | None = None,
) -> np.ndarray:
    """The share of equity wanted in each symbol, decided at each close. NaN is no order: the shares are kept.

    Backtests, orders and the paper account all trade these. The steps are: smooth the signal, choose sides, size,
    cap, balance, and scale the whole book. Only the `deciding` rows place orders, and the first of them is always
    a rebalance. What the user must be told about the sizes is added to `notes`.
    """
    grid, notes = market.grid, [] if notes is None else notes
    active, due = np.zeros((2, len(grid.dates)), dtype=bool)
    clock = _rebalance_clock(grid, settings)[deciding]
    active[deciding], due[deciding] = True, rebalance_dates(clock, settings, grid.timeline)
    has_bar = grid.has_bar & active[:, None]
    if settings.is_neutral:
        weights = _neutral_weights(market, signals, settings, due)
    elif settings.strategy == "long_top":
        weights = _capped(_long_top_weights(market, signals, settings, due), settings)
    elif settings.strategy == "custom":
        scores = _smoothed(signals.probability, market, signals, settings.smoothing)
        weights = optimised_weights(market, scores, due, settings.loaded_optimiser, notes)
    else:
        weights = _capped(_timing_weights(market, signals, settings), settings)
    if settings.weight_by:
        unknown = (weights != 0) & due[:, None] & np.isnan(_weight_column(market, settings.weight_by))
        notes += [f"No {settings.weight_by}, so sized as the median symbol: {grid.names(unknown)}."] * bool(
            unknown.any()
        )
    if settings.is_scaled:
        weights = scaled_book(weights, grid, due, tranches, settings, notes)
        notes += borrowing_notes(weights[due], settings)
    leaving = ~signals.admitted
    if not grid.timeline.overnight:
        weights, leaving = np.where(grid.too_late_to_hold, 0, weights), leaving | grid.too_late_to_hold
    if bars_between_rebalances(settings, grid.timeline) == 1:
        # Every bar places an order, if only for nothing: that is what closes its oldest tranche.
        return np.where(has_bar, weights, np.nan)
    # A symbol that leaves the universe is sold without waiting for the next rebalance.
    return np.where(due[:, None] | (has_bar & leaving), weights, np.nan)


def buy_and_hold(listed: np.ndarray) -> np.ndarray:
    """Equal weights on the first date and whenever a symbol joins or leaves, and no order in between."""
    changed = np.diff(listed, axis=0, prepend=False).any(axis=1, keepdims=True)
    return np.where(changed, _unit_gross(listed), np.nan)


def _timing_weights(market: Market, signals: Signals, settings: BacktestSettings) -> np.ndarray:
    """Give each symbol a share of the equity, held long, short or in cash by its probability less the threshold."""
    threshold = signals.up_rate if settings.threshold is None else settings.threshold
    edge = np.nan_to_num(_smoothed(signals.probability - threshold, market, signals, settings.smoothing))
    if settings.strategy == "long_flat":
        side = edge > 0
    elif settings.strategy == "long_short":
        # Rounded, so that 0.51 is on the edge of a 0.01 band around 0.5 and not a hair outside it.
        side = np.sign(edge) * (np.abs(edge).round(12) > settings.band)
    else:
        side = np.clip(edge / FULL_SIZE_EDGE, -1, 1)
    return side * _unit_gross(signals.eligible * _sizes(market, signals, settings))


def _long_top_weights(market: Market, signals: Signals, settings: BacktestSettings, due: np.ndarray) -> np.ndarray:
    """Long the `top_k` best ranks. With too few symbols to fill those places, the empty ones stay in cash."""
    scores = signals.probability
    if settings.smoothing:
        scores = _smoothed(centred_ranks(scores), market, signals, settings.smoothing)
    if (most := int((~np.isnan(scores)).sum(axis=1).max())) <= settings.top_k:
        raise InputError(
            f"long_top with top_k={settings.top_k} would hold every symbol, since no date has predictions for "
            f"more than {most}. " + ("Choose a smaller top_k." if most > 1 else "Choose another strategy.")
        )
    places = places_wanted(scores, settings.top_k)
    picks = (
        _pick_with_buffer(-scores, places, places * (1 + settings.buffer), due)
        if settings.buffer
        else _pick_lowest(-scores, places)
    )
    return picks.sum(axis=1, keepdims=True) / places * _unit_gross(picks * _sizes(market, signals, settings))


def _neutral_weights(market: Market, signals: Signals, settings: BacktestSettings, due: np.ndarray) -> np.ndarray:
    """Long the better ranks and short the worse, with half the equity on each side."""
    scores = signals.probability
    if settings.smoothing or settings.strategy == "rank":
        scores = _smoothed(by_dates(centred_ranks, scores), market, signals, settings.smoothing)
    neutral = neutral_to(market, settings)
    categories = None if neutral.column is None else market.categories(neutral.column)
    _refuse_too_few(scores, categories, settings)
    if neutral.styles:
        scores = _scores_without_styles(market, neutral.styles, scores, settings)
        if settings.strategy == "rank":
            return _rank_weights_without_styles(
                market, neutral.styles, scores, _sizes(market, signals, settings), settings
            )

    weights = np.zeros(scores.shape)
    for columns, own in each_category(scores, categories):
        if settings.strategy == "top_bottom":
            places = places_wanted(own, settings.top_k)
            weights[:, columns] += top_less_bottom(own, places, settings.buffer, due)
        elif settings.neutral == BETA:
            weights = by_dates(beta_residuals, market.beta, own)
        else:
            weights[:, columns] += demeaned(own)

    def balanced(weights: np.ndarray) -> np.ndarray:
        if settings.neutral == BETA:
            return by_dates(lambda own, beta: _balanced(own, None, beta), weights, market.beta)
        return _balanced(weights, categories, 1.0)

    # With too few symbols to fill top_k places a side, the empty places stay in cash.
    gross: float | np.ndarray = 1.0
    if settings.strategy == "top_bottom" and categories is None:
        gross = np.abs(weights).sum(axis=1, keepdims=True) / (2 * places_wanted(scores, settings.top_k))
    if settings.sizing != "equal" or settings.weight_by or settings.neutral == BETA:
        weights = balanced(weights * _sizes(market, signals, settings))
    weights = gross * _unit_gross(weights)
    return balanced(_capped(weights, settings)) if settings.max_weight else weights


def _scores_without_styles(
    market: Market, styles: StyleValues, scores: np.ndarray, settings: BacktestSettings
) -> np.ndarray:
    present = ~np.isnan(scores)
    if (most := int(present.sum(axis=1).max())) < (needed := symbols_needed(styles)):
        raise InputError(
            f"neutral={settings.neutral} needs {needed} symbols, but no date has predictions for more than {most}. "
            "Be neutral to fewer styles or to beta, or set neutral to none."
        )
    ranks = scores if settings.smoothing or settings.strategy == "rank" else centred_ranks(scores)
    return np.where(present, without_styles(market, styles, ranks, present), np.nan)


def _rank_weights_without_styles(
    market: Market, styles: StyleValues, scores: np.ndarray, sizes: float | np.ndarray, settings: BacktestSettings
) -> np.ndarray:
    """`scores` are neutral already. Sizing and the cap each bring styles back, so they are taken out again."""
    present, weights = ~np.isnan(scores), np.nan_to_num(scores)
    weights = _unit_gross(without_styles(market, styles, weights * sizes, present) if np.ndim(sizes) else weights)
    cap = settings.max_weight
    return capped_without_styles(market, styles, weights, present, cap) if cap else weights


def _smoothed(values: np.ndarray, market: Market, signals: Signals, half_life: float) -> np.ndarray:
    """An exponentially weighted mean of each symbol's values so far, with a half-life in its own bars.

    It needs no history to begin, and restarts when a symbol rejoins the universe or is listed again.
    """
    if not half_life:
        return values
    decay = 0.5 ** (1 / half_life)
    fresh = signals.predicted & ~np.isnan(values)
    total, count = np.zeros((2, values.shape[1]))
    smoothed = np.full(values.shape, np.nan)
    continues = signals.eligible & ~market.grid.after_gap
    for row in range(int(fresh.any(axis=1).argmax()), len(values)):
        # A bar with no prediction ages the earlier ones too.
        kept = np.where(market.grid.has_bar[row], decay, 1) * continues[row]
        total, count = kept * total + np.where(fresh[row], values[row], 0), kept * count + fresh[row]
        np.divide(total, count, out=smoothed[row], where=(count > 0) & ~np.isnan(values[row]))
    return smoothed.round(12)


def _sizes(market: Market, signals: Signals, settings: BacktestSettings) -> float | np.ndarray:
    """Relative position sizes: 1 or the `weight_by` column, which `inverse_volatility` divides by the volatility."""
    sizes: float | np.ndarray = 1.0
    if settings.weight_by:
        sizes = np.nan_to_num(or_median(_weight_column(market, settings.weight_by), signals.eligible), nan=1.0)
    if settings.sizing == "equal":
        return sizes
    floor = np.maximum(VOLATILITY_FLOOR * date_median(market.volatility, signals.eligible), 1e-6)
    return sizes * np.nan_to_num(1 / np.maximum(or_median(market.volatility, signals.eligible), floor), nan=1.0)


def _weight_column(market: Market, column: str) -> np.ndarray:
    """The column's latest value at each close."""
    values = market.numbers("weight_by", column)
    if values.min() < 0:
        raise InputError(
            f"weight_by={column} has values down to {values.min():g}, and a size cannot be negative. "
            "Name a column such as the market value."
        )
    return market.carried_forward(values.groupby(market.data.prices["series"]).ffill())


def _capped(weights: np.ndarray, settings: BacktestSettings) -> np.ndarray:
    return np.clip(weights, -settings.max_weight, settings.max_weight) if settings.max_weight else weights


def _balanced(weights: np.ndarray, categories: np.ndarray | None, per_unit: float | np.ndarray) -> np.ndarray:
    """Shrink the heavier side of each category until its exposure is zero. No weight grows, so a cap still holds."""
    result = weights.copy()
    for columns, exposure in each_category(weights * per_unit, categories):
        long, short = (np.nansum(np.maximum(side * exposure, 0), axis=1, keepdims=True) for side in (1, -1))
        lighter = np.minimum(long, short)
        for heavier, on_this_side in ((long, exposure > 0), (short, exposure < 0)):
            result[:, columns] *= np.where(on_this_side, lighter / np.where(heavier > 0, heavier, 1), 1)
    return result


def _unit_gross(sizes: np.ndarray) -> np.ndarray:
    """Scale each date's weights so that their absolute values sum to 1."""
    total = np.abs(sizes).sum(axis=1, keepdims=True)
    return sizes / np.where(total > 0, total, 1)


def _refuse_too_few(scores: np.ndarray, categories: np.ndarray | None, settings: BacktestSettings) -> None:
    if categories is not None and (count := len(pd.unique(categories[~np.isnan(scores)]))) > MOST_CATEGORIES:
        raise InputError(
            f"neutral={settings.neutral} has {count:,} different values, and the limit is {MOST_CATEGORIES}. "
            "Name a column of categories, such as a sector."
        )
    groups = each_category(scores, categories)
    most = max(int((~np.isnan(own)).sum(axis=1).max()) for _, own in groups)
    by_count = settings.strategy == "top_bottom" and settings.top_k >= 1
    needed = 2 * int(settings.top_k) if by_count else 2
    if most < needed:
        subject = f"top_k={settings.top_k}" if by_count else settings.strategy
        where = "" if categories is None else f" in one category of {settings.neutral}"
        other = "Choose another strategy." if categories is None else "Name a column that symbols share."
        raise InputError(
            f"{subject} needs {needed} symbols to rank{where}, but no date has predictions for more than {most}. "
            + (f"Set top_k to {most // 2} or less." if most > 1 else other)
        )


def centred_ranks(values: np.ndarray) -> np.ndarray:
    """Each date's ranks, from about -0.5 to 0.5 however many symbols it has. Ties share their mean rank."""
    count = np.maximum((~np.isnan(values)).sum(axis=1, keepdims=True), 1)
    return (ranks_by_line(values) - (count + 1) / 2) / count


def each_category(values: np.ndarray, categories: np.ndarray | None) -> Iterator[tuple[np.ndarray | slice, np.ndarray]]:
    """For each category, the columns that are ever in it, and their values with NaN on dates when they are not."""
    if categories is None:
        yield slice(None), values
        return
    for category in pd.unique(categories[~np.isnan(values)]):
        inside = categories == category
        columns = np.flatnonzero(inside.any(axis=0))
        yield columns, np.where(inside[:, columns], values[:, columns], np.nan)


def demeaned(scores: np.ndarray) -> np.ndarray:
    """Each score less its date's mean, and 0 where there is none."""
    known = ~np.isnan(scores)
    mean = np.nansum(scores, axis=1, keepdims=True) / np.maximum(known.sum(axis=1, keepdims=True), 1)
    # Rounded, so that equal scores hold nothing and not their rounding errors scaled up to a whole book.
    return np.nan_to_num(scores - mean).round(12)


def beta_residuals(beta: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The residuals of each date's least-squares regression of the scores on the betas."""
    x, y = demeaned(np.where(np.isnan(scores), np.nan, beta)), demeaned(scores)
    slope = (x * y).sum(axis=1, keepdims=True) / np.maximum((x * x).sum(axis=1, keepdims=True), 1e-12)
    return (y - slope * x).round(9)


def places_wanted(scores: np.ndarray, top_k: float) -> np.ndarray:
    """How many symbols each side holds on each date, as a column. A share is rounded down, to no less than 1."""
    if top_k >= 1:
        return np.full((len(scores), 1), int(top_k))
    return np.maximum((top_k * (~np.isnan(scores)).sum(axis=1, keepdims=True) + 1e-9).astype(int), 1)


def top_less_bottom(scores: np.ndarray, places: np.ndarray, buffer: float, due: np.ndarray) -> np.ndarray:
    """1 for the highest scores and -1 for the lowest.

    With a `buffer`, a symbol held on the last `due` date stays while within `places` × (1 + buffer) of that
    end, and on that side of the middle. Only the places that fall free go to the best of the others.
    """
    if not buffer:
        return _pick_lowest(-scores, places) - _pick_lowest(scores, places)
    half = (~np.isnan(scores)).sum(axis=1, keepdims=True) // 2
    reach = np.maximum(np.minimum(places * (1 + buffer), half), places)
    return _pick_with_buffer(-scores, places, reach, due) - _pick_with_buffer(scores, places, reach, due)


def _pick_with_buffer(values: np.ndarray, places: np.ndarray, reach: np.ndarray, due: np.ndarray) -> np.ndarray:
    """Like `_pick_lowest` on each `due` date, but the last picks stay while they are among the `reach` lowest."""
    ranks, reach = ranks_by_line(values), np.floor(reach + 1e-9)
    picks, held = np.zeros(values.shape), np.zeros(values.shape[1])
    for row in np.flatnonzero(due):
        keeps = (held > 0) & (ranks[row] <= reach[row])
        # Ranks run from 1 to the number of symbols, so taking that number off puts a holder ahead of all others.
        held = picks[row] = _pick_lowest((ranks[row] - keeps * values.shape[1])[None], places[[row]])[0]
    return picks


def _pick_lowest(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    """1 for each row's lowest values. Those tied for the last places share them, so that names decide nothing."""
    ordered = np.sort(np.where(np.isnan(values), np.inf, values), axis=1)
    cut = np.take_along_axis(ordered, np.minimum(places, values.shape[1]) - 1, axis=1)
    inside, tied = values < cut, values == cut
    places_left = np.minimum(places, values.shape[1]) - inside.sum(axis=1, keepdims=True)
    return inside + tied * places_left / np.maximum(tied.sum(axis=1, keepdims=True), 1)
