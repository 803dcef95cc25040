"""When a study is trained again, and with what."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from nextbar.data.files.paths import is_there
from nextbar.data.market import MarketData
from nextbar.errors import InputError, some
from nextbar.features.drift import Drift
from nextbar.study.inputs import TableSettings
from nextbar.study.settings import Study
from nextbar.study.timeline import DAY, session_dates
from nextbar.tracking.registry import Registry, Version
from nextbar.train.artifacts import stored_market
from nextbar.train.plan import Plan

DRIFTED_FEATURES, DRIFT_REST_DAYS = 2, 5
MOST_ABSENT = 0.1  # the share of symbols that a retrain may lack
_SOURCE: tuple[str, ...] = (
    "name",
    "symbols",
    "files",
    "demo",
    "columns",
    "date_format",
    "decimal",
    "encoding",
    "calendar",
    "end",
)
_SOURCE += ("adjusted_for", "where", "prefer_ticker", "bar_timezone", "stamps")


@dataclass(frozen=True, eq=False)
class Training:
    """One training run that is to be made."""

    plan: Plan
    data: MarketData | None = None  # None: read the study's sources
    refit_of: Version | None = None
    is_retrain: bool = False  # nobody has looked at its data
    is_experiment: bool = False  # it registers no model


def retrain_reason(
    study: Study, versions: list[Version], bars: pd.DataFrame, drift: list[Drift], day: pd.Timestamp
) -> str | None:
    """Why the study is due for a retrain, or None.

    Age counts from the latest training and not from the champion's, so that a rollback is not undone the next day.
    A training that was killed before all its versions had their roles does not count, and so is tried again.
    With intraday bars, age counts the sessions that are over: those up to the study's `end`.
    """
    cut_short = {one.record.study_run for one in versions if not one.record.role}
    finished = [one.data_end for one in versions if one.data_end <= day and one.record.study_run not in cut_short]
    if not finished:
        return "The last training was cut short."
    trained = max(finished)
    later, timeline, unit = session_dates(bars)[bars["date"] > trained], study.timeline, "dates"
    if timeline.is_intraday:
        later, timeline, unit = later[later <= pd.Timestamp(study.end or day)], DAY, "sessions"
    age = later.nunique()
    if age >= timeline.bars(study.retrain_after):
        return f"The latest model is {age} {unit} old."
    drifted = [one.feature for one in drift if one.drifted]
    if len(drifted) >= DRIFTED_FEATURES and age >= timeline.bars(DRIFT_REST_DAYS):
        return f"These features have drifted: {some(drifted)}."
    return None


def retrainings(registry: Registry, study: Study) -> list[Training]:
    """What a retrain runs: the saved study, and before it the champion's own if the saved one no longer holds it."""
    plan, champion = Plan.from_study(study), registry.holder()
    if champion is None:
        return [Training(plan)]
    key = registry.model_key(champion)
    with_its_model = study.model_copy(update={"models": (*study.models, champion.record.model_setting)})
    for candidate in (study, with_its_model):
        try:
            widened = plan if candidate is study else Plan.from_study(candidate)
        except InputError:  # Its file is gone, or the study has another model of that name.
            continue
        if key in map(widened.model_key, widened.models):
            return [Training(widened, is_retrain=True)]
    if study.end and study.end < champion.record.data_end:
        return [Training(plan)]
    own = Plan.from_study(as_read_today(registry.card(champion).study, study), sources=registry.sources(champion))
    return [Training(own, refit_of=champion, is_retrain=True), Training(plan, is_retrain=True)]


def refit_from_snapshot(registry: Registry, version: Version) -> Training:
    """The same model on the same data, for a version that the installed libraries cannot load."""
    plan = Plan.from_study(registry.card(version).study, sources=registry.sources(version))
    data = stored_market(registry.tracker, version.record.study_run, screened=False)
    return Training(plan, data, refit_of=version)


def as_read_today(trained: Study, saved: Study) -> Study:
    """A model's own study, with its data taken from where the saved study says that it is now."""
    tables = {
        name: table.model_copy(update=saved.tables[name].model_dump(exclude={"lag", "known", "max_age"}))
        if name in saved.tables and _same_source(table, saved.tables[name])
        else table
        for name, table in trained.tables.items()
    }
    universe = trained.universe
    if universe and universe.file and saved.universe and saved.universe.file:
        same_list = universe.file.rpartition("/")[2] == saved.universe.file.rpartition("/")[2]
        universe = universe.model_copy(update={"file": saved.universe.file}) if same_list else universe
    source = {name: getattr(saved, name) for name in _SOURCE}
    if trained.currency and saved.currency:
        source |= {"currencies": saved.currencies, "rates": saved.rates}
    # Today's expectations of the data, but those of the dataset name features, and so stay the model's own.
    expectations = [one for one in saved.expectations if one.on in ("bars", *tables)]
    expectations += [one for one in trained.expectations if one.on == "dataset"]
    inputs = {"tables": tables, "universe": universe, "holdout": saved.holdout, "expectations": tuple(expectations)}
    return trained.model_copy(update=source | inputs)


def _same_source(trained: TableSettings, saved: TableSettings) -> bool:
    """Whether the saved study's table is the one that the model was trained on, at most moved or renamed."""
    if trained.file and saved.file:
        return not is_there(trained.file) or Path(trained.file).name == Path(saved.file).name
    return trained.symbol == saved.symbol
