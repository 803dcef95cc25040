"""Resolves a study's `features` setting to a `FeatureSet`, which computes them for training and for forecasts."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from itertools import compress
from typing import Any, Self

import numpy as np
import pandas as pd

from nextbar.data.market import MarketData
from nextbar.data.opening import needed_for
from nextbar.data.prices import series_starts, symbols_of
from nextbar.errors import InputError, some, unknown
from nextbar.features.catalogue import BUNDLES, GROUPS_IN_ALL, GROUPS_OF_THE_DATE, catalogue
from nextbar.features.columns import EVERY_COLUMN, category_feature, column_feature
from nextbar.features.feature import Feature, FeatureInputs
from nextbar.features.functions import function_feature
from nextbar.features.matrix import FeatureMatrix, Spread, compute_matrix, in_threads
from nextbar.study import user_code
from nextbar.study.parsing import keyword
from nextbar.study.timeline import Timeline

# Features that the user names: each value is a function, or a setting such as "rank:momentum".
NamedFeatures = Mapping[str, str | Callable[..., Any]]

# An absence counts as a holiday if it lasts at most 5 dates and a third of the symbols that were trading share it.
LONGEST_HOLIDAY, SHARE_SHUT = 5, 1 / 3
# A symbol keeps another calendar once it has had 6 such holidays, which cover over 1% of its dates.
FEWEST_HOLIDAYS, HOLIDAY_SHARE = 6, 0.01
_LONG_HISTORY_DAYS = 1500


@dataclass(frozen=True)
class FeatureSet:
    features: tuple[Feature, ...]
    # Whether comparisons across symbols lag a bar, or the date from which they do. None: judge it from the data.
    lag_context: bool | date | None = None
    asked_for: tuple[str, ...] = ()  # the settings that chose them

    @classmethod
    def of(
        cls,
        settings: Iterable[str],
        timeline: Timeline,
        lag_context: bool | date | None = None,
        *,
        named: NamedFeatures | None = None,
        sources: Mapping[str, bytes] | None = None,
        exact: bool = False,
    ) -> Self:
        """The features that a study's settings stand for: the built-in ones first, in the catalogue's order.

        `sources` stand in for the files of users' functions. With `exact`, each setting is one feature's key.
        """
        settings, built_in = tuple(settings), catalogue(timeline)
        chooser = _Chooser(built_in, timeline, sources or {}, exact)
        chosen = {feature.key: feature for setting in settings for feature in chooser.expand(setting)}
        features = [built_in[name] for name in built_in if name in chosen and not exact]
        features += [feature for key, feature in chosen.items() if exact or key not in built_in]
        for name, given in (named or {}).items():
            found = chooser.expand(given) if isinstance(given, str) else [function_feature(name, given)]
            features += [
                replace(one, name=name if len(found) == 1 else f"{name}.{one.name}", setting=one.key) for one in found
            ]
            settings += (given,) if isinstance(given, str) else ()
        names = pd.Index([feature.name for feature in features])
        for name in names.intersection(["date", "symbol", "label"]):
            raise InputError(f"A feature cannot be named {name}, which is a column beside the features. Rename it.")
        if names.has_duplicates:
            raise InputError(f"Two features are named {names[names.duplicated()][0]}. Rename one.")
        return cls(tuple(features), lag_context, settings)

    @property
    def has_functions(self) -> bool:
        return any(feature.function for feature in self.features)

    @property
    def numbers(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(column for feature in self.features for column in feature.numbers))

    @property
    def categories(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(column for feature in self.features for column in feature.categories))

    @property
    def across_symbols(self) -> bool:
        return any(feature.across_symbols for feature in self.features)

    def with_columns(self, names: Sequence[str], timeline: Timeline) -> "FeatureSet":
        """A copy in which each `column:*` is replaced by these columns, under the same prefixes."""
        expanded: dict[str, Feature] = {}
        for feature in self.features:
            settings = [feature.key.removesuffix(EVERY_COLUMN) + name for name in names]
            found = self.of(settings, timeline).features if EVERY_COLUMN in feature.numbers else (feature,)
            expanded |= {one.name: one for one in found}
        return replace(self, features=tuple(expanded.values()))

    def supported_by(self, data: MarketData) -> tuple["FeatureSet", list[str]]:
        """The features that this data can support, and notes on the rest."""
        bars = data.bars
        present = {name for name in ("open", "high", "low", "volume") if name in bars and (bars[name] > 0).any()}
        is_panel = len(symbols_of(bars)) > 1
        kept, left_out = list[Feature](), list[Feature]()
        for feature in self.features:
            lacks = [*sorted(set(feature.needs) - present), *["other symbols"] * (feature.across_symbols > is_panel)]
            if lacks and (feature.function or (feature.key in self.asked_for and feature.key != feature.group)):
                raise InputError(f"The feature {feature.name} needs {some(lacks)}, which the bars lack. Leave it out.")
            (left_out if lacks else kept).append(feature)
        # With one symbol the group `market` is always left out. Say so only if the study named that group.
        unsaid = {feature.group for feature in kept} | ({"market"} - set(self.asked_for))
        if not data.has_prices:  # One note has already said what needs prices.
            unsaid |= {feature.group for feature in left_out if feature.needs}
        groups = ", ".join(dict.fromkeys(feature.group for feature in left_out if feature.group not in unsaid))
        notes = [f"Feature groups left out, as these bars cannot support them: {groups}."] if groups else []
        if not kept:
            raise InputError(
                " ".join([*notes, "No feature is left. Add the group `returns`, which needs only closes."])
            )
        return replace(self, features=tuple(kept)), notes

    def settled_on(self, data: MarketData) -> "FeatureSet":
        """A copy with `lag_context` decided from the data, so that a model forecasts with its training lag."""
        if self.lag_context is not None:
            return self
        first = closes_differ_from(data) if self.across_symbols else None
        if first is None:
            return replace(self, lag_context=False)
        return replace(self, lag_context=True if first == data.bars["date"].min() else first.date())

    def compute(
        self, data: MarketData, spread: Spread = in_threads, since: pd.Timestamp | None = None
    ) -> FeatureMatrix:
        """The features of every bar that is past its symbol's warm-up and in the universe, from `since` on."""
        lag = self.settled_on(data).lag_context
        lag_from = pd.Timestamp(lag) if isinstance(lag, date) else pd.Timestamp.min if lag else None
        return compute_matrix(self.features, data.as_quoted(), lag_from, spread, since)

    def compute_recent(self, data: MarketData, since: pd.Timestamp) -> tuple[MarketData, FeatureMatrix]:
        """`compute` from no more history than each feature needs. Returns the data that the matrix's `rows` are in."""
        settled = self.settled_on(data)
        if self.has_functions:  # How far back a user's function looks cannot be known.
            return data, settled.compute(data, since=since)

        def computed(features: Sequence[Feature]) -> tuple[MarketData, FeatureMatrix]:
            recent = needed_for(data, since, max(data.timeline.warm_up, *(one.lookback for one in features)) + 1)
            return recent, replace(settled, features=tuple(features)).compute(recent, since=since)

        # A few seasonal features look back ten years, and nearly all the rest two. A universe's members may depend on
        # where the bars begin, and so must be found once.
        longest = max(one.lookback for one in self.features)
        is_long = np.array([one.lookback > longest / 4 for one in self.features])
        if data.universe or is_long.all() or longest < data.timeline.bars(_LONG_HISTORY_DAYS):
            return computed(self.features)
        values = computed([*compress(self.features, is_long)])[1].values
        recent, matrix = computed([*compress(self.features, ~is_long)])
        joined = np.empty((len(values), len(is_long)), np.float32, order="F")
        joined[:, is_long], joined[:, ~is_long] = values, matrix.values
        names = tuple(one.name for one in self.features)
        return recent, replace(matrix, values=joined, names=names, sources=self.features)


@dataclass(frozen=True)
class _Chooser:
    built_in: Mapping[str, Feature]
    timeline: Timeline
    sources: Mapping[str, bytes]
    exact: bool

    def expand(self, setting: str) -> list[Feature]:
        if setting in BUNDLES:
            return [feature for part in BUNDLES[setting](self.timeline) for feature in self.expand(part)]
        if prefix := user_code.PEERS_PREFIX.match(setting):
            inner, within = self.expand(keyword(setting[prefix.end() :])), prefix["within"]
            comparable = [one for one in inner if one.group not in GROUPS_OF_THE_DATE] or inner
            return [among_peers(prefix["how"].lower(), feature, within and within.strip()) for feature in comparable]
        if prefix := user_code.COLUMN_PREFIX.match(setting):
            make = column_feature if prefix["kind"].lower() == "column" else category_feature
            return [make(setting[prefix.end() :].strip())]
        if user_code.is_import_path(setting):
            code = user_code.load(setting, self.sources.get(setting))
            return [function_feature(code.name, code.target, code)]
        groups = GROUPS_IN_ALL if setting == "all" else (setting,)
        in_groups = [feature for feature in self.built_in.values() if feature.group in groups]
        if setting in self.built_in and (self.exact or not in_groups):
            return [self.built_in[setting]]
        if not in_groups:
            known = ("all", *BUNDLES, *dict.fromkeys(feature.group for feature in self.built_in.values()))
            raise InputError(
                unknown("feature or group", setting, known, also=self.built_in)
                + " Or give one feature's name, column:NAME, category:NAME, or a function as file.py:name."
            )
        return in_groups


def closes_differ_from(data: MarketData) -> pd.Timestamp | None:
    """Guess the date from which the symbols close at different hours, from earlier bars alone. None if they do not.

    The signs are different time zones or ticker suffixes or, where neither names an exchange, different holidays.
    Weekly and monthly bars always give None: lagging a whole bar for a few hours would discard their latest news.
    """
    if not data.timeline.is_daily:
        return None
    first_bars = data.bars[["symbol", "date"]][series_starts(data.bars[["symbol"]])]
    listed = first_bars.set_index("symbol")["date"].sort_values(kind="stable")
    venues = [(data.timezones.get(symbol), _market_suffix(symbol)) for symbol in listed.index]
    found = [day for day, venue in zip(listed, venues, strict=True) if venue != venues[0]][:1]
    if venues and not any(venues[0]) and (day := _other_holidays_from(data.bars)) is not None:
        found.append(day)
    return min(found, default=None)


def _other_holidays_from(bars: pd.DataFrame) -> pd.Timestamp | None:
    """The first date on which a symbol resumes trading after enough holidays that other symbols did not take."""
    day, dates = pd.factorize(bars["date"], sort=True)
    starts, missed = series_starts(bars[["symbol"]]), np.diff(day, prepend=0) - 1
    resumes, first_rows = np.flatnonzero((missed > 0) & (missed <= LONGEST_HOLIDAY) & ~starts), np.flatnonzero(starts)
    trading, last_seen = np.bincount(day), day[resumes - 1]
    resumes = resumes[trading[last_seen] - trading[last_seen + 1] >= SHARE_SHUT * trading[last_seen]]
    first_row = first_rows[first_rows.searchsorted(resumes) - 1]
    absences, dates_listed = pd.Series(missed[resumes]).groupby(first_row), day[resumes] - day[first_row]
    recurring = (absences.cumcount() + 1 >= FEWEST_HOLIDAYS) & (absences.cumsum() > HOLIDAY_SHARE * dates_listed)
    return dates[day[resumes[recurring]].min()] if recurring.any() else None


def _market_suffix(symbol: str) -> str:
    # .A, .B and .C are share classes, not exchanges.
    found = re.search(r"(=[XF]|-(USDT?|EUR|BTC)|\.(?![ABC]$)[A-Z]{1,3})$", symbol.upper())
    return found[0] if found else ""


def among_peers(how: str, feature: Feature, within: str | None) -> Feature:
    """`feature`'s rank among its peers, their mean, or its value net of that mean.

    Its peers are the date's members, or those in the same category of the column `within`.
    """
    if feature.is_category:
        raise InputError(f"{feature.name} has no order to {how} by. To work within it, write {how}(COLUMN):FEATURE.")
    prefix = f"{how}({within}):" if within else f"{how}:"
    return replace(
        feature,
        name=prefix + feature.name,
        setting=prefix + feature.key,
        compute=partial(_compared, how, feature, within),
        across_symbols=True,
        categories=feature.categories + ((within,) if within else ()),
    )


def _compared(
    how: str, feature: Feature, within: str | None, inputs: FeatureInputs
) -> np.ndarray | dict[str, np.ndarray]:
    together = inputs.simultaneous

    def compare(values: np.ndarray) -> np.ndarray:
        if how == "rank":
            return inputs.when_known(together.rank_by_date(values, within))
        mean = together.mean_by_date(values, within)
        return inputs.when_known(mean if how == "mean" else values - mean)

    computed = feature.compute(together)
    if isinstance(computed, Mapping):
        return {suffix: compare(column) for suffix, column in computed.items()}
    return compare(computed)
