"""Parts a notebook's arguments into a study, which is text, and the objects that text cannot hold."""

import uuid
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cloudpickle
import pandas as pd

from nextbar.api.backtest import Backtester, Traded
from nextbar.data.sources import Frames, read_market
from nextbar.errors import DataWarning, InputError
from nextbar.models.forecaster import Forecaster
from nextbar.research.record import ResearchRecord
from nextbar.research.tries import open_record, record_try
from nextbar.study import user_code
from nextbar.study.parsing import keyword, validated
from nextbar.study.settings import NO_SOURCE, Study
from nextbar.study.sweeps import with_trading_parameters
from nextbar.study.timeline import without_zone
from nextbar.study.workspace import Workspace
from nextbar.train.fit import TrainingResult, fit_and_judge
from nextbar.train.plan import Plan
from nextbar.train.prepare import prepare
from nextbar.verdicts.best_rule import BestRule
from nextbar.verdicts.comparison import Comparison
from nextbar.verdicts.factors import FactorAnalysis
from nextbar.verdicts.skill import Verdict

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_Feature = str | Callable[[pd.DataFrame], Any]
_A_FRAME = "frame"  # stands in the study for a file's name


@dataclass(frozen=True)
class Evaluation:
    """What `evaluate` found. docs/python.md lists the columns of each frame."""

    leaderboard: pd.DataFrame = field(repr=False)
    predictions: pd.DataFrame = field(repr=False)
    verdict: Verdict
    selected: str
    findings: pd.DataFrame = field(repr=False)
    importance: pd.DataFrame | None = field(repr=False)
    _result: TrainingResult = field(repr=False, compare=False)
    _record: ResearchRecord | None = field(default=None, repr=False, compare=False)
    _run_id: str = field(default="unrecorded", repr=False, compare=False)

    # A result holds lambdas, which plain pickle refuses.
    def __getstate__(self) -> bytes:
        return cloudpickle.dumps(self.__dict__)

    def __setstate__(self, state: bytes) -> None:
        self.__dict__.update(cloudpickle.loads(state))

    @cached_property
    def features(self) -> pd.DataFrame:
        """Date, symbol, label and a column a feature, before imputing and scaling. A category shows as its text."""
        ready = self._result.ready
        matrix, keys = ready.dataset.matrix, ready.dataset.keys[["date", "symbol", "label"]]
        values = pd.DataFrame(matrix.values, columns=matrix.names, copy=True)
        for name, feature in zip(matrix.names, matrix.sources, strict=True):
            if feature.is_category:
                values[name] = ready.data.column(feature.categories[0]).take(matrix.rows).to_numpy()
        return ready.data.timeline.zoned(pd.concat([keys.astype({"symbol": "str"}), values], axis=1))

    @property
    def inputs(self) -> list[str]:
        """A sentence for each input, and when its values count as known."""
        return self._result.ready.data.inputs

    @property
    def factors(self) -> FactorAnalysis | None:
        """Frames of rank IC, returns by quantile and decay, for each model. None unless the label ranks symbols."""
        return self._result.factors

    @property
    def attribution(self) -> pd.DataFrame | None:
        """The selected model's rank IC, split into a row a style and the rest. None unless the label ranks symbols."""
        return self._result.comparison.attributions.get(self.selected)

    @property
    def by_liquidity(self) -> pd.DataFrame:
        """The selected model's evidence in each third of the symbols by value traded. Empty without volume."""
        return self._result.comparison.liquidity.table

    @property
    def features_ic(self) -> pd.DataFrame:
        """Each numeric feature's own out-of-sample `rank_ic`, with a 95% interval from `low` to `high`."""
        return self._result.comparison.features_ic

    @property
    def best_rule(self) -> BestRule | None:
        """The best one-line rule, and whether the selected model beats it. None if no feature is a number."""
        return self._result.comparison.best_rule

    @property
    def group_importance(self) -> pd.DataFrame | None:
        """As `importance`, but with each group of features shuffled whole."""
        if self.importance is None:
            return None
        comparison = self._result.comparison
        return _by_model(comparison, comparison.group_importance)

    def forecaster(self, model: str | None = None) -> Forecaster:
        """A model, by default the selected one, refitted on all the data. Its `predict(bars)` gives probabilities."""
        return self._result.forecaster(model)

    @with_trading_parameters
    def backtest(self, model: str | Sequence[str] | None = None, **settings: Any) -> Traded:
        """Trade the out-of-sample predictions, after costs. The verdict allows for every backtest of this result.

        If `evaluate` was given a workspace, it also allows for those there that share its symbols and dates.

        A setting that is left out comes from `trading`, or else takes its default. A list of values makes a sweep.

        Args:
            model: One model, several, or "all". Default: the selected one.
        """
        return self._backtester(without_zone(self.predictions), model, settings)

    @cached_property
    def _backtester(self) -> Backtester:
        return Backtester(self._result, self._record, self._run_id)

    def plot(self, name: str = "roc", model: str | None = None) -> "Figure":
        """A figure such as "roc", "reliability" or "auc_by_year". An unknown name lists them all."""
        # Imported here, as matplotlib is slow to load.
        from nextbar.report.figures import plot

        return plot(self._result.comparison, name, model, factors=self.factors)

    def _repr_html_(self) -> str:
        from nextbar.report.html import evaluation_view

        return evaluation_view(self._result.comparison)


def evaluate(
    bars: pd.DataFrame,
    *,
    models: str | Sequence[Any] | Mapping[str, Any] | None = None,
    features: _Feature | Sequence[_Feature] | Mapping[str, _Feature] | None = None,
    label: str | Callable[[pd.DataFrame], Any] | None = None,
    horizon: int | None = None,
    dead_band: float | None = None,
    weights: str | Sequence[str] | None = None,
    preset: str | None = None,
    tables: Mapping[str, Any] | None = None,
    universe: Any = None,
    interval: str | None = None,
    fill: str | None = None,
    start: date | str | None = None,
    end: date | str | None = None,
    holdout: date | str | None = None,
    folds: int | None = None,
    window: int | None = None,
    tune: bool | None = None,
    params: Mapping[str, Mapping[str, Any]] | None = None,
    search: Mapping[str, Mapping[str, Sequence[Any]]] | None = None,
    regimes: bool | None = None,
    lag_context: bool | None = None,
    on_error: str | None = None,
    seed: int | None = None,
    importance: bool = False,
    name: str | None = None,
    workspace: str | Path | None = None,
    adjusted_for: str | None = None,
    currency: str | None = None,
    currencies: str | Mapping[str, str] | None = None,
    rates: Any = None,
    styles: _Feature | Sequence[_Feature] | Mapping[str, _Feature] | None = None,
    bar_timezone: str | None = None,
    stamps: str | None = None,
    extended_hours: bool | None = None,
    returns: str | Mapping[str, str] | None = None,
    overnight: bool | None = None,
    **settings: Any,
) -> Evaluation:
    """Compare classifiers on `bars` by purged walk-forward, and judge the best against luck.

    An argument that is left out takes its default, or the preset's value. Excluded symbols, dropped rows and failed
    models are each reported with a `DataWarning`.

    Args:
        bars: Date, symbol and close; open, high, low, adj_close and volume where you have them; and your own columns.
        models: Names, import paths or scikit-learn-compatible estimators, in a list or by name. "rule:FEATURE" uses a
            feature as the score, and "rule:-FEATURE" reverses it. {"rule:NAME": function} makes a function a rule.
        features: Groups, single features, "column:NAME", "category:NAME" or functions of one symbol's bars, in a list
            or by name. `"column:*"` is every numeric column. Default: "all".
        label: What to predict, by name, as "column:NAME" or as a function of one symbol's bars. Default: "direction".
        horizon: The bars that a label spans. Default: 1.
        dead_band: Moves within this fraction get no label.
        weights: How much a training row counts: by any of "size", "uniqueness" and "age". Default: all alike.
        preset: A bundle of settings, such as "selection".
        tables: Side tables by name, each as {"file": frame_or_path, "lag": 1} or {"file": ..., "known": "published"}.
        universe: A frame or file of symbol, first date and last date; or a rule such as {"top": 500, "min_price": 5}.
        interval: The length of a bar: from "1m" to "12h", "day", "week" or "month". Shorter bars are resampled.
        bar_timezone: The zone of intraday stamps that have none, such as "UTC" or "America/New_York".
        stamps: Which edge of an intraday bar its stamp names: "start", the default, or "end".
        extended_hours: Whether to keep intraday bars outside the regular session of the `calendar`. Default: no.
        overnight: False ends each label and position on intraday bars by its session's close.
        fill: Where orders fill: "auto", the next bar's "open" or "close", or the "same_close" that they are decided on.
        start: The first bar.
        end: The last bar.
        holdout: Seal this date and all later ones.
        folds: Walk-forward folds. Default: 5.
        window: Train on only this many of the latest dates.
        tune: Whether to search each model's parameters. Default: yes.
        params: By model, parameters to fix.
        search: By model, lists of values to search.
        regimes: Add market regimes as features.
        lag_context: Whether features that compare symbols lag a bar. Default: judged from the symbols.
        on_error: What a faulty price does: "drop", "exclude" or "stop".
        seed: The same bars, settings and libraries give the same predictions.
        importance: Also measure what each feature adds.
        name: What to call this try in the workspace.
        workspace: Record this try there, and allow for the tries that it already holds.
        styles: What results are attributed to, given as `features` are. No model sees them. Default: "size", "beta",
            "volatility", "momentum" and "long_reversal".
        adjusted_for: What prices with no adjusted close already allow for: "nothing", "splits" or
            "splits_and_dividends". Default: worked out from the bars' `split` and `dividend` columns.
        currency: The account's currency, to which returns and value traded are converted.
        currencies: Each symbol's currency, such as `{"*.L": "GBp"}`. Default: the bars' `currency` column.
        rates: A frame or file of exchange rates, with dates and a column such as GBPUSD for each pair; or "yahoo".
        returns: A column of returns that stands in for prices, such as {"column": "ret", "period": "past"}. With the
            period "next", a row holds the coming bar's return. A "unit" may be "fractions" or "percent".
        settings: Any other setting of a study file, such as `columns`, `calendar`, `trading` or `barrier`.
    """
    given = {
        key: value for key, value in locals().items() if key not in ("bars", "importance", "workspace", "settings")
    }
    plan, frames = plan_and_frames(bars, {key: value for key, value in (given | settings).items() if value is not None})
    space = None if workspace is None else Workspace.open(workspace, create=True)
    ready = prepare(read_market(plan.study, plan.extra, cache=space.cache if space else None, frames=frames), plan)
    result = fit_and_judge(ready, explain=importance)
    record, run_id = open_record(space) if space else None, uuid.uuid4().hex
    if record:
        result = record_try(record, result, run_id, "evaluate")
    for note in (*result.ready.remarks.sentences, *result.warnings):
        warnings.warn(note, DataWarning, stacklevel=2)
    comparison, zoned = result.comparison, ready.data.timeline.zoned
    return Evaluation(
        comparison.leaderboard,
        zoned(comparison.predictions().astype({"symbol": "str", "model": "str"})),
        comparison.verdict,
        comparison.selected,
        zoned(ready.remarks.findings),
        _by_model(comparison, comparison.importance) if importance else None,
        result,
        record,
        run_id,
    )


def _by_model(comparison: Comparison, table_of: Callable[[str], pd.DataFrame]) -> pd.DataFrame:
    """Join the models' importance tables, with `model` as the fourth column. A rule has no rows."""
    table = pd.concat(table_of(one).assign(model=one) for one in comparison.fits).dropna(subset="importance")
    table.insert(3, "model", table.pop("model"))
    return table


def plan_and_frames(bars: pd.DataFrame, settings: Mapping[str, Any]) -> tuple[Plan, Frames]:
    """Split the arguments of `evaluate` into a study, which is text, and the frames and objects that it cannot hold."""
    settings = dict(settings)
    if any(settings.get(source) for source in NO_SOURCE):
        raise InputError("evaluate works on the bars that you pass. Leave out symbols, files, source and demo.")
    plain_features, features = _features(settings.pop("features", None))
    plain_styles, styles = _features(settings.pop("styles", None))
    if styles or plain_styles is not None:
        settings["styles"] = plain_styles or ()
    plain_models, models = _models(settings.pop("models", None))
    settings |= {
        name: given for name, given in (("features", plain_features), ("models", plain_models)) if given is not None
    }

    label = settings["label"] if callable(settings.get("label")) else None
    if label:
        # The prefix keeps a function called `direction` apart from the built-in label.
        settings["label"] = f"own_{_function_name(label, 'label')}"

    tables, members = {}, None
    if isinstance(given := settings.get("tables"), Mapping):
        parted = {name: _without_frame(table) for name, table in given.items()}
        settings["tables"] = {name: block for name, (block, _) in parted.items()}
        tables = {name: frame for name, (_, frame) in parted.items() if frame is not None}
    if "universe" in settings:
        settings["universe"], members = _without_frame(settings["universe"])

    rates = None
    if "rates" in settings:
        settings["rates"], rates = _without_frame(settings["rates"])

    study = validated(Study, settings).anchored(Path.cwd())
    if features and plain_features is None:
        study = study.model_copy(update={"features": ()})
    plan = Plan.from_study(study, features=features, models=models, label=label, styles=styles)
    return plan, Frames(bars, tables, members, rates)


def _features(given: Any) -> tuple[Any, dict[str, str | Callable[..., Any]]]:
    """Split `features` into the names that a study can hold, and the functions and renamed features by name."""
    if isinstance(given, Mapping) and given:
        for name, feature in given.items():
            if not (isinstance(feature, str) or callable(feature)):
                raise InputError(
                    f"The feature {name} is a {type(feature).__name__}. Give a name or a function; "
                    f"or make it a column of the bars, and write 'column:{name}'."
                )
        return None, {str(name): _setting(feature, user_code.anchor_feature) for name, feature in given.items()}
    listed = [given] if callable(given) else given
    if not isinstance(listed, list | tuple) or not any(map(callable, listed)):
        return given, {}
    functions = _by_name([one for one in listed if callable(one)], _function_name)
    return [one for one in listed if not callable(one)] or None, functions


def _models(given: Any) -> tuple[Any, dict[str, Any]]:
    """Split `models` into the names that a study can hold or, if any is an estimator, all of them by name."""
    if isinstance(given, Mapping) and given:
        return None, {str(name): _setting(model) for name, model in given.items()}
    listed = [given] if hasattr(given, "fit") else given
    if not isinstance(listed, list | tuple) or all(isinstance(one, str) for one in listed):
        return given, {}
    return None, _by_name([_setting(one) for one in listed], _model_name)


def _setting(given: Any, anchor: Callable[[str, Path], str] = user_code.anchor) -> Any:
    return anchor(keyword(given), Path.cwd()) if isinstance(given, str) else given


def _function_name(function: Any, unnamed: str = "feature") -> str:
    name = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
    return unnamed if name == "<lambda>" else name


def _model_name(model: Any) -> str:
    return user_code.short_name(model) if isinstance(model, str) else getattr(model, "__name__", type(model).__name__)


def _by_name(objects: list[Any], name_of: Callable[[Any], str]) -> dict[str, Any]:
    """The objects by name. Those that share a name get a number after it."""
    names = [name_of(one) for one in objects]
    return {
        name if names.count(name) == 1 else f"{name}_{names[: at + 1].count(name)}": one
        for at, (name, one) in enumerate(zip(names, objects, strict=True))
    }


def _without_frame(block: Any) -> tuple[Any, pd.DataFrame | None]:
    """The settings of a table, a universe or rates, and the frame that was given as its file."""
    if isinstance(block, pd.DataFrame | pd.Series | PathLike):
        block = {"file": block}
    file = block.get("file") if isinstance(block, Mapping) else None
    if isinstance(file, pd.DataFrame | pd.Series):
        return {**block, "file": _A_FRAME}, pd.DataFrame(file)
    return ({**block, "file": str(file)} if isinstance(file, PathLike) else block), None
