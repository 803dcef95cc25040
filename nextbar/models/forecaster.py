"""A fitted model with everything it needs to go from market data to probabilities, and its form on disk."""

import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self
from weakref import WeakKeyDictionary

import cloudpickle
import numpy as np
import pandas as pd
from sklearn.exceptions import InconsistentVersionWarning
from sklearn.pipeline import Pipeline

from nextbar.data.currencies import Currencies
from nextbar.data.files import column_key
from nextbar.data.files.paths import is_there
from nextbar.data.loaded import CURRENCY, Extra
from nextbar.data.market import MarketData
from nextbar.data.opening import open_market
from nextbar.data.remarks import Remarks
from nextbar.data.sources import Frames, load_rates, load_table, load_universe, read_market
from nextbar.data.stored import BARS, CURRENCIES, MEMBERS, RATES, TABLE, StoredMarket
from nextbar.data.tables import SideTable
from nextbar.data.universe import Universe
from nextbar.errors import DataWarning, InputError, NextbarError, some
from nextbar.features.drift import DRIFT_DATES, Drift, measure_drift, reference
from nextbar.features.feature_set import FeatureSet
from nextbar.features.matrix import FeatureMatrix
from nextbar.models.captured_output import capturing
from nextbar.models.card import Card, Recipe
from nextbar.models.fitting import Fit, calibration_for
from nextbar.models.fold_data import FoldData
from nextbar.models.scores import raw_scores
from nextbar.study import user_code
from nextbar.study.timeline import session_dates

# A day's forecasts, orders and paper account need the same features, and so do the refits of one model.
# For each market that is still in use: a recipe, the first date, and its rows.
_LATEST_FEATURES: WeakKeyDictionary[MarketData, tuple[object, pd.Timestamp, tuple[pd.DataFrame, FeatureMatrix]]]
_LATEST_FEATURES = WeakKeyDictionary()


class UnloadableModel(NextbarError):
    """The installed libraries cannot restore the fitted pipeline. Its card is still readable."""


@dataclass(frozen=True, eq=False, repr=False)
class Forecaster:
    """One model, refitted on all the data. `predict` is its public method."""

    card: Card
    pipeline: Pipeline
    features: FeatureSet
    sources: Mapping[str, bytes] = field(default_factory=dict)  # the user's files, by import path
    tables: tuple[SideTable, ...] = ()  # as they were in training
    universe: Universe | None = None
    currencies: Currencies = field(default_factory=Currencies)

    @classmethod
    def of(
        cls,
        name: str,
        fits: list[Fit],
        folds: FoldData,
        features: FeatureSet,
        data: MarketData,
        sources: Mapping[str, bytes],
    ) -> Self:
        """From a model's fits on every fold, the refit last."""
        dataset, study, refit = folds.dataset, folds.study, fits[folds.folds.refit.number]
        assert refit.pipeline is not None and features.lag_context is not None
        keys, window = dataset.keys, data.timeline.bars(DRIFT_DATES, least=data.timeline.warm_up)
        references = reference(dataset.matrix.values, keys["date"], seed=study.seed, window_dates=window)
        built_in = tuple(one.key for one in features.features if not one.setting)
        card = Card(
            model=name,
            study=study,
            recipe=Recipe(built_in, tuple(one.key for one in features.features if one.setting), features.lag_context),
            features=dict(zip(dataset.names, references, strict=True)),
            scaler=refit.scaler,
            calibration=calibration_for(folds, fits, folds.folds.refit),
            code={path: f"code/{at}/{Path(str(user_code.source_file(path))).name}" for at, path in enumerate(sources)},
            symbols=tuple(sorted(keys["symbol"].unique())),
            latest_symbols=tuple(keys.loc[keys["date"] == keys["date"].iloc[-1], "symbol"]),
            data_end=keys["date"].iloc[-1].date(),
            up_rate=refit.up_rate,
            functions_see_traded=True,
        )
        return cls(card, refit.pipeline, features, sources, data.tables, data.universe, data.currencies)

    def __repr__(self) -> str:
        return f"<Forecaster {self.card.model}, trained to {self.card.data_end}>"

    def save(self, folder: Path) -> None:
        (folder / "tables").mkdir(parents=True)
        (folder / "card.json").write_text(self.card.model_dump_json(), encoding="utf-8")
        (folder / "pipeline.pickle").write_bytes(cloudpickle.dumps(self.pipeline))
        for path, copy in self.card.code.items():
            (folder / copy).parent.mkdir(parents=True)
            (folder / copy).write_bytes(self.sources[path])

        def write_frame(name: str, frame: pd.DataFrame) -> str:
            if name != BARS:  # The caller of `predict` brings those.
                frame.to_parquet(folder / _file_of(name), compression="zstd")
            return _file_of(name)

        StoredMarket.write(
            MarketData(pd.DataFrame(), self.tables, self.universe, currencies=self.currencies), write_frame
        )

    @classmethod
    def load(cls, folder: Path) -> Self:
        card = Card.load(folder)
        try:
            with warnings.catch_warnings():
                # scikit-learn does not promise that another version's pickle predicts correctly.
                warnings.simplefilter("error", InconsistentVersionWarning)
                pipeline = cloudpickle.loads((folder / "pipeline.pickle").read_bytes())
        except Exception as error:
            raise UnloadableModel(
                f"The installed libraries cannot load this model ({type(error).__name__}). "
                "`nextbar daily` refits it from its snapshot; or install the versions in its requirements.txt."
            ) from error
        sources, recipe = card.sources(folder), card.recipe
        keys, timeline = (*recipe.built_in, *recipe.custom), card.study.timeline
        features = FeatureSet.of(keys, timeline, recipe.lag_context, sources=sources, exact=True)
        files = {name: _file_of(name) for name in (MEMBERS, *(TABLE + name for name in card.study.tables))}
        files |= {name: _file_of(name) for name in (CURRENCIES, RATES) if (folder / _file_of(name)).exists()}
        stored = StoredMarket.of(card.study, files | {BARS: ""})
        inputs = stored.read(lambda file: pd.read_parquet(folder / file) if file else pd.DataFrame())
        return cls(card, pipeline, features, sources, inputs.tables, inputs.universe, inputs.currencies)

    @property
    def needs(self) -> list[str]:
        """The fields of the bars, beyond the close, that its features are made from."""
        return sorted({need for feature in self.features.features for need in feature.needs})

    @property
    def extra(self) -> Extra:
        """The user's own columns that it reads."""
        numbers, categories = self.features.numbers, self.features.categories
        # All the others too, since a feature may name a column by one word of its header, and a function by none.
        others = bool(numbers or categories) or (self.features.has_functions and self.card.functions_see_columns)
        return Extra(numbers, categories, others, either=(CURRENCY,) if self.card.study.currency else ())

    def probabilities(self, features: np.ndarray) -> np.ndarray:
        if not len(features):
            return np.empty(0)
        with user_code.without_exit(), capturing(output=not type(self.pipeline[-1]).__module__.startswith("sklearn.")):
            scores = raw_scores(self.pipeline[-1], self.pipeline[:-1].transform(features))
        return self.card.calibration(self.card.scaler(scores))

    def forecast(self, data: MarketData, since: pd.Timestamp | None = None) -> tuple[pd.DataFrame, list[Drift]]:
        """Date, symbol and probability for screened data from `since` on, and the drift up to its last date."""
        window, first = data.timeline.bars(DRIFT_DATES, least=data.timeline.warm_up), None
        if since is not None:
            first = data.dates[max(data.dates.searchsorted(since) - window, 0)]
        keys, matrix = self.feature_rows(data, first)
        wanted = slice(0 if since is None else int(keys["date"].searchsorted(since)), None)
        forecasts = keys.iloc[wanted].assign(probability=self.probabilities(matrix.take(wanted)))
        return forecasts.reset_index(drop=True), measure_drift(matrix.values, keys["date"], self.card.features, window)

    def feature_rows(self, data: MarketData, since: pd.Timestamp | None) -> tuple[pd.DataFrame, FeatureMatrix]:
        """Each row's date and symbol, and its features, from `since` on or from an earlier date."""
        if since is None:
            return self._feature_rows(data, None)
        card = self.card
        recipe = (card.recipe, self.sources, [*card.features], card.functions_see_traded, card.functions_see_columns)
        known = _LATEST_FEATURES.get(data)
        if not (known and known[0] == recipe and known[1] <= since):
            known = _LATEST_FEATURES[data] = recipe, since, self._feature_rows(data, since)
        return known[2]

    def _feature_rows(self, data: MarketData, since: pd.Timestamp | None) -> tuple[pd.DataFrame, FeatureMatrix]:
        if missing := [column for column in self.needs if column not in data.bars]:
            raise InputError(f"The model needs {', '.join(missing)}, which these bars lack. Add them, or train again.")
        if not self.card.functions_see_traded and self.features.has_functions:
            data = replace(data, shows_traded=False)
        if not self.card.functions_see_columns:
            own = [column.header for column in data.columns if not column.table]
            data = replace(data, bars=data.bars.drop(columns=own), tables=(), delisting_return=0.0)
        if since is None:
            matrix = self.features.compute(data)
        else:
            data, matrix = self.features.compute_recent(data, since)
        if not len(matrix.rows):
            raise InputError(f"There are too few bars to compute features. Pass each symbol's last {self.lookback:,}.")
        if matrix.names != tuple(self.card.features):
            raise InputError("The feature functions return other columns than the model was trained on. Train again.")
        keys = data.bars[["date", "symbol"]].take(matrix.rows).astype({"date": "datetime64[ns]"})
        return keys.reset_index(drop=True), matrix

    @property
    def lookback(self) -> int:
        """The bars that each symbol needs for every feature to be as it was in training."""
        return 1 + max(self.card.study.timeline.warm_up, *(one.lookback for one in self.features.features))

    def predict(
        self, bars: pd.DataFrame, *, tables: Mapping[str, Any] | None = None, universe: Any = None, rates: Any = None
    ) -> pd.DataFrame:
        """Give the probability of the label 1 (up) for each bar, once its symbol has enough history for the features.

        On dates that the model was trained on, the probabilities are in-sample and not fit to trade.

        Args:
            bars: Bars of all the study's symbols, with the columns that it used.
            tables: A newer frame or file for any of the study's tables, keyed by the table's name.
            universe: A newer frame or file of the universe's members.
            rates: A newer frame or file of exchange rates, if the study has a `currency`.

        Returns:
            A frame with the columns date, symbol and probability.

        Raises:
            InputError: The bars are too few, or lack a column or a symbol that the model needs.
        """
        # The study's dates and expectations are about its own source, and not about bars that are handed to its model.
        cleared: dict[str, Any] = dict.fromkeys(("start", "end", "holdout", "universe"))
        # Bars whose rows were already picked may lack the column that they were picked by.
        headers = {column_key(str(header)) for header in getattr(bars, "columns", ())}
        cleared["where"] = {name: kept for name, kept in self.card.study.where.items() if column_key(name) in headers}
        study = self.card.study.model_copy(update=cleared | {"expectations": (), "tables": {}, "delisting_return": 0.0})
        read = read_market(study.model_copy(update={"currency": None, "rates": None}), self.extra, frames=Frames(bars))
        # Screened first, so that the days of an unfinished week or month do not pass for later bars.
        data = open_market(study, read=self._with_rates(self._from_training_start(read), rates))
        data = self._with_other_inputs(data, tables or {}, universe)
        self._require_the_same_symbols(data)
        notes = data.remarks.sentences
        if (dates := len(data.dates)) < self.lookback:
            notes.append(f"The features look back {self.lookback:,} bars and there are {dates:,}, so some will differ.")
        for note in notes:
            warnings.warn(note, DataWarning, stacklevel=2)
        return data.timeline.zoned(self.forecast(data)[0])

    def _from_training_start(self, data: MarketData) -> MarketData:
        """A user's function may draw on all the history that it gets, so it gets what it had in training."""
        start, dates = self.card.study.start, session_dates(data.bars).dt.date
        if not (start and self.features.has_functions and dates.min() < start <= dates.max()):
            return data
        note = f"The bars before {start} are left out, since the model's feature functions were trained without them."
        return data.between(start, None).noting(Remarks((note,)))

    def _with_rates(self, data: MarketData, given: Any) -> MarketData:
        """Add the symbols' currencies, and the rates: those given, or the training copy, reloaded for later bars."""
        study = self.card.study
        if not study.currency:
            if given is not None:
                raise InputError("The model's study has no `currency`, so it reads no rates. Leave them out.")
            return replace(data, currencies=Currencies())
        quoted = {**self.currencies.quoted, **data.currencies.quoted}
        data = replace(data, currencies=replace(self.currencies, quoted=quoted))
        if given is not None:
            return load_rates(study, data, given)
        if self.card.data_end and data.bars["date"].max().date() > self.card.data_end:
            with suppress(NextbarError):  # Then the training copy serves, and `open_market` says how old it is.
                return load_rates(study, data)
        return data

    def _with_other_inputs(self, data: MarketData, given: Mapping[str, Any], members: Any) -> MarketData:
        """Add the tables and universe: those given, or else the training copies, reloaded if the bars are later."""
        if unknown := given.keys() - {table.name for table in self.tables}:
            raise InputError(f"The model has no table {some(unknown)}. Leave it out.")
        is_later = bool(self.card.data_end and len(data.bars) and data.bars["date"].max().date() > self.card.data_end)
        tables, universe = [], self.universe
        for table in self.tables:
            if table.name in given or (is_later and table.dated_by and self._reads(table, data)):
                try:
                    table = load_table(table.name, table.settings, data.bars, self.extra, given.get(table.name))[0]
                except InputError as error:
                    if table.name in given:
                        raise
                    raise InputError(
                        f"The model's copy of the table {table.name} ends with its training, on {self.card.data_end}. "
                        f"Pass a newer one, or add its columns to the bars as they were known. {error}"
                    ) from error
            tables.append(table)
        if universe and universe.spells is not None:
            if members is not None or (is_later and is_there(str(universe.settings.file))):
                universe = load_universe(universe.settings, data.bars, members)[0]
            elif is_later:
                warnings.warn(f"The members are taken to be those of {self.card.data_end}.", DataWarning, stacklevel=3)
        return replace(data, tables=tuple(tables), universe=universe)

    def _reads(self, table: SideTable, data: MarketData) -> bool:
        complete = replace(data, tables=self.tables)
        columns = (*self.features.numbers, *self.features.categories)
        return self.features.has_functions or any(complete.find(name).table is table for name in columns)

    def _require_the_same_symbols(self, data: MarketData) -> None:
        """Features that compare symbols mean something else among other symbols."""
        if not self.features.across_symbols:
            return
        given, card = set(data.bars["symbol"].unique()), self.card
        left_out = {one.symbol for one in data.remarks.excluded}
        missing = sorted(set(card.latest_symbols or card.study.symbols) - given - left_out)
        # Earlier bars cannot hold the symbols that were listed later.
        is_current = card.data_end is None or data.bars["date"].max().date() >= card.data_end
        if len(given) < 2 or (missing and is_current and card.latest_symbols):
            raise InputError(
                f"This model compares symbols, so its answers change without {some(missing) or 'the others'}. "
                "Pass the bars of all the study's symbols, or train one without the `market` features."
            )
        unknown = sorted(given.difference(card.symbols, data.bars["symbol"][~data.members])) if card.symbols else []
        for symbols, how in ((missing, "lack"), (unknown, "add")):
            if symbols:
                message = f"These bars {how} {some(symbols)}, which changes the features that compare symbols."
                warnings.warn(message, DataWarning, stacklevel=3)


def _file_of(frame: str) -> str:
    """Where in a model's folder a frame of `StoredMarket` is kept."""
    return frame.replace(TABLE, "tables/", 1) + ".parquet"
