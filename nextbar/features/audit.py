"""The look-ahead audit: cut or rewrite the data after a date, and require that no value up to that date changes."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from nextbar.data.market import MarketData
from nextbar.data.prices import session_starts
from nextbar.errors import InputError, some
from nextbar.features.feature import Feature
from nextbar.features.feature_set import FeatureSet
from nextbar.features.functions import wants_panel
from nextbar.features.matrix import FeatureMatrix
from nextbar.study.timeline import SESSION

AUDITED_SYMBOLS, AUDITED_DATES = 6, 5  # on which every feature is audited
LABEL_SYMBOLS, LABEL_ENDS = 2, 10  # on which a label function is audited
CONSECUTIVE_DATES, SCATTERED_DATES = 31, 20  # on which a user's function is audited as well
PANEL_ROWS, FEWEST_PANEL_DATES = 100_000, 600  # the data that a panel function is audited on
INTRADAY_DATES = 10_000  # the latest, on which intraday bars are audited

_Leaks = dict[str, pd.Timestamp]  # by feature: the first cut-off date at which it changed

# A real signal's rank correlation with a coming return is about 0.05, so a much higher one suggests a leak.
SUSPICIOUS_CORRELATION, STANDARD_ERRORS = 0.25, 5
BARS_AHEAD, SAMPLED_ROWS = 5, 50_000
_REST_OF_SESSION = "the return over the rest of its session"

_SPREAD = 0.5  # the standard deviation of the log factors that rewrite later prices: far beyond any real move


def audit_features(data: MarketData, features: FeatureSet, *, seed: int) -> list[str]:
    """Raise InputError naming every feature that leaks. Return warnings about functions that use price levels."""
    rng = np.random.default_rng(seed)
    # `min_price` uses later splits to recover the traded price. That is no leak, so the audit leaves splits out.
    data = replace(data, bars=data.bars.drop(columns="split", errors="ignore"))
    data = _latest(data, INTRADAY_DATES) if data.timeline.is_intraday else data
    counts = data.bars["symbol"][data.members].value_counts().sort_index()
    symbols = rng.permutation(counts.index[counts > data.timeline.warm_up + 1].to_numpy())[:AUDITED_SYMBOLS]

    def only(chosen: Iterable[Feature]) -> FeatureSet:
        return replace(features, features=tuple(chosen))

    of_panel = only(filter(wants_panel, features.features))
    others = only(feature for feature in features.features if not wants_panel(feature))
    functions = only(feature for feature in others.features if feature.function)
    leaks: _Leaks = {}
    levels = []
    if others.features and len(symbols):
        leaks |= _leaks_at_a_few_dates(sample := data.only(list(symbols)), others, rng)
        if functions.features:
            # A rank among one symbol never changes.
            longest = sample if functions.across_symbols else data.only([counts.idxmax()])
            leaks |= _leaks_on_rare_dates(longest, functions, rng)
            levels += _price_levels(sample, functions)
    if of_panel.features:
        # A panel function may refer to any symbol, so it gets every symbol, over fewer dates.
        recent = _latest(data, max(PANEL_ROWS // data.bars["symbol"].nunique(), FEWEST_PANEL_DATES))
        leaks |= _leaks_at_a_few_dates(recent, of_panel, rng) | _leaks_on_rare_dates(recent, of_panel, rng)
        levels += _price_levels(recent, of_panel)
    if leaks:
        first, cut = next(iter(leaks.items()))
        raise InputError(
            f"Look-ahead in {some(leaks)}: {first} changes on or before {data.timeline.text(cut)} when only later "
            "data changes. Use trailing windows alone: no negative shift, centred window, back-fill or whole-sample "
            "statistic."
        )
    return [price_level_warning(name) for name in levels]


def price_level_warning(name: str) -> str:
    return f"{name} depends on the price level, which later splits and dividends rewrite. Make it a ratio."


def _leaks_at_a_few_dates(data: MarketData, features: FeatureSet, rng: np.random.Generator) -> _Leaks:
    original = _values(data, features)
    dates = _dates(original)
    # No cut in the first quarter, where a correct function may need more bars than would be left.
    cuts = _scattered(dates[len(dates) // 4 :], AUDITED_DATES, rng)
    trials = ((cut, other) for cut in cuts for other in (data.as_of(cut), other_futures(data, cut, rng)[0]))
    return _leaks(original, features, trials)


def _leaks_on_rare_dates(data: MarketData, features: FeatureSet, rng: np.random.Generator) -> _Leaks:
    """Catch leaks on few dates, such as month ends: cut at the first date, a run of dates and scattered ones."""
    original = _values(data, features)
    dates = _dates(original)
    cuts = (*dates[:1], *dates[len(dates) // 2 :][:CONSECUTIVE_DATES], *_scattered(dates, SCATTERED_DATES, rng))
    return _leaks(original, features, ((cut, other) for cut in cuts for other in other_futures(data, cut, rng)))


def _leaks(original: pd.DataFrame, features: FeatureSet, trials: Iterator[tuple[pd.Timestamp, MarketData]]) -> _Leaks:
    leaks: _Leaks = {}
    for cut, altered in trials:
        leaks = dict.fromkeys(_changed(original.loc[:cut], _values(altered, features)), cut) | leaks
        if leaks and len(leaks) == original.shape[1]:
            break
    return leaks


def _price_levels(data: MarketData, features: FeatureSet) -> list[str]:
    # Rescale each symbol's prices by its own factor, so that a ranking by price changes too.
    factor = 0.5 * 0.2 ** (pd.factorize(data.bars["symbol"])[0] % 3)
    rebased = replace(data, bars=data.bars.assign(adj_close=data.bars.get("adj_close", data.bars["close"]) * factor))
    return _changed(_values(data, features), _values(rebased, features), tolerance=1e-3)


def _latest(data: MarketData, dates: int) -> MarketData:
    first = data.dates[-dates:][0]
    return replace(data, bars=data.bars[data.bars["date"] >= first].reset_index(drop=True))


def _values(data: MarketData, features: FeatureSet) -> pd.DataFrame:
    matrix = features.compute(data)
    index = pd.MultiIndex.from_frame(data.prices[["date", "symbol"]].take(matrix.rows))
    return pd.DataFrame(matrix.values, index=index, columns=matrix.names)


def _dates(values: pd.DataFrame) -> pd.Index:
    """The dates at which the data can be cut: all but the last."""
    return values.index.get_level_values("date").unique()[:-1]


def _scattered(dates: pd.Index, count: int, rng: np.random.Generator) -> list[pd.Timestamp]:
    """One random date from each of `count` equal stretches."""
    return [dates[rng.choice(stretch)] for stretch in np.array_split(np.arange(len(dates)), count) if len(stretch)]


def _changed(before: pd.DataFrame, after: pd.DataFrame, tolerance: float = 1e-6) -> list[str]:
    aligned = after.reindex(index=before.index, columns=before.columns).to_numpy()
    same = np.isclose(before.to_numpy(), aligned, rtol=tolerance, atol=tolerance * 1e-3, equal_nan=True)
    return before.columns[~same.all(axis=0)].tolist()


def foresight_warnings(matrix: FeatureMatrix, keys: pd.DataFrame, data: MarketData, *, seed: int) -> list[str]:
    """Warn of users' columns and functions that predict returns too well, are price levels, or read files."""
    warnings = [
        f"{name} reads {some(sorted(files))} for itself, so the audit cannot tell when those values were known. "
        "Declare the file under `tables`, with a `lag` or a publication date."
        for name, files in matrix.files_read.items()
        if files
    ]
    own = [at for at, one in enumerate(matrix.sources) if (one.function or one.numbers) and not one.is_category]
    if not own:
        return warnings
    sampled = np.sort(np.random.default_rng(seed).permutation(len(matrix.rows))[:SAMPLED_ROWS])
    by_series = np.log(data.prices["close"]).groupby(data.prices["series"])
    returns = {"the return that it is to predict": keys["forward_return"].to_numpy()[sampled]}
    for ahead in range(1, BARS_AHEAD + 1):
        step = by_series.shift(-ahead) - by_series.shift(1 - ahead)
        returns[f"the return {ahead} bar{'s' * (ahead > 1)} later"] = step.to_numpy()[matrix.rows[sampled]]
    dates = dict.fromkeys(returns, keys["date"].to_numpy()[sampled])
    if data.timeline.is_intraday:
        # A daily figure that was copied onto each of its session's bars says little of any one of them.
        last_close = data.prices["close"].groupby(np.cumsum(session_starts(data.prices))).transform("last")
        returns[_REST_OF_SESSION] = (last_close / data.prices["close"]).to_numpy()[matrix.rows[sampled]]
        dates[_REST_OF_SESSION] = keys[SESSION].to_numpy()[sampled]

    for at in own:
        name, values = matrix.names[at], pd.Series(matrix.values[:, at])
        # A level hides a leak that its changes show: tomorrow's VIX is much like today's.
        changes = values.groupby(keys["symbol"], observed=True).diff().replace(0, np.nan)
        strongest, said = 0.0, ""
        for what, signal in (("it has", values), ("its changes have", changes)):
            for when, outcome in returns.items():
                correlation = _clear_correlation(signal.to_numpy()[sampled], outcome, dates[when])
                if abs(correlation) > max(strongest, SUSPICIOUS_CORRELATION):
                    strongest, said = abs(correlation), f"{what} a rank correlation of {correlation:.2f} with {when}"
        if said:
            warnings.append(
                f"{name} seems to know the future: {said}, where honest signals stay under 0.1. "
                "Check when its values were really known, and put it in a table with that `lag` or publication date."
            )
        if (feature := matrix.sources[at]).numbers and _is_a_price(data.column(feature.numbers[0]), data):
            warnings.append(price_level_warning(name))
    return warnings


def _clear_correlation(signal: np.ndarray, outcome: np.ndarray, dates: np.ndarray) -> float:
    """Spearman's correlation r, or 0 unless |r| x sqrt(dates) > 5. Rows of one date are not independent."""
    known = np.isfinite(signal) & np.isfinite(outcome)
    ranks = [pd.Series(values[known]).rank() for values in (signal, outcome)]
    if not all(one.std() > 0 for one in ranks):
        return 0.0
    correlation = float(np.corrcoef(ranks)[0, 1])
    return correlation if abs(correlation) * np.sqrt(len(np.unique(dates[known]))) > STANDARD_ERRORS else 0.0


def _is_a_price(values: pd.Series, data: MarketData) -> bool:
    """Whether a column stays near the close or the adjusted close, as a VWAP or a moving average does."""
    logs = np.log(values.where(values > 0))
    for close in (np.log(data.bars["close"]), np.log(data.prices["close"])):
        gap = logs - close
        if gap.abs().median() < 0.3 and gap.std() < 0.6 * close.std():
            return True
    return False


def audit_label(name: str, compute: Callable[[MarketData], pd.DataFrame], data: MarketData, *, seed: int) -> None:
    """Raise InputError if a label, its end or its weight changes when only the data after its stated end does."""
    rng, audited = np.random.default_rng(seed), ["label", "label_end", "weight"]
    for symbol in rng.permutation(data.bars["symbol"].unique().tolist())[:LABEL_SYMBOLS]:
        one = data.only([symbol])
        original = compute(one)[audited].dropna()
        ends = original["label_end"].drop_duplicates()
        for cut in ends.sample(min(len(ends), LABEL_ENDS), random_state=rng):
            ended = original[original["label_end"] <= cut]
            for other in other_futures(one, cut, rng):
                again = compute(other).loc[ended.index, audited]
                same = (again == ended).assign(weight=np.isclose(again["weight"], ended["weight"]))
                if not same.all(axis=None):
                    row, column = same.all(axis=1).idxmin(), str(same.all().idxmin()).removeprefix("label_")
                    decided, end = map(data.timeline.text, (one.bars["date"][row], ended["label_end"][row]))
                    raise InputError(
                        f"Look-ahead in the label function {name}: for {symbol} on {decided}, "
                        f"`{column}` changes with bars after its end, {end}. "
                        "Return as `end` the last bar that it depends on, and use no whole-sample statistic."
                    )


def other_futures(data: MarketData, cut: pd.Timestamp, rng: np.random.Generator) -> list[MarketData]:
    """Two versions of `data` in which every input after `cut` is rewritten.

    They mirror each other, so a function that reads only the sign of a later move differs in at least one.
    """
    seed = rng.integers(2**32)
    return [_rewritten(data, cut, np.random.default_rng(seed), direction) for direction in (1, -1)]


def _rewritten(data: MarketData, cut: pd.Timestamp, rng: np.random.Generator, direction: int) -> MarketData:
    bars, later = data.bars, (data.bars["date"] > cut).to_numpy()

    def factor() -> np.ndarray:
        return np.where(later, np.exp(direction * rng.normal(0, _SPREAD, len(bars))), 1)

    # Each price has its own factor: one for the whole bar would leave ratios such as close over open as they were.
    changed = {name: bars[name] * factor() for name in ("open", "close", "volume") if name in bars}
    if "adj_close" in bars:
        changed["adj_close"] = bars["adj_close"] * (changed["close"] / bars["close"]) * factor() ** 0.1
    body = (changed["close"], changed.get("open", changed["close"]))
    for name, edge, outwards in (("high", np.fmax(*body), 1), ("low", np.fmin(*body), -1)):
        if name in bars:
            changed[name] = bars[name].mask(later, edge * np.exp(outwards * np.abs(np.log(factor()))))
    changed |= {
        column.header: _scrambled(bars[column.header], later, rng, direction)
        for column in data.columns
        if not column.table
    }

    tables, last_day = [], data.last_day_known(cut)
    for table in data.tables:
        rows = table.rows
        if table.dated_by:
            after = (rows[table.dated_by] > last_day).to_numpy()
            rows = rows.assign(**{name: _scrambled(rows[name], after, rng, direction) for name in table.columns})
        tables.append(replace(table, rows=rows))
    universe = data.universe and data.universe.as_of(last_day)
    # A scrambled column of delisting returns would be refused, and nothing that is audited depends on them.
    return replace(data, bars=bars.assign(**changed), tables=tuple(tables), universe=universe, delisting_return=0.0)


def _scrambled(values: pd.Series, later: np.ndarray, rng: np.random.Generator, direction: int) -> pd.Series:
    if not pd.api.types.is_numeric_dtype(values):
        return values.mask(later, values.to_numpy()[rng.permutation(len(values))])
    if values.dropna().isin([0, 1]).all():  # It may be a label, which can only be 0 or 1.
        return values.mask(later, 1 - values.fillna(0) if direction > 0 else rng.integers(2, size=len(values)))
    size = np.nan_to_num(values.abs().mean()) or 1.0
    return values.mask(later, values.fillna(0) + direction * rng.normal(0, 10 * size, len(values)))
