"""Backtest settings as flat parameters, any of which may list several values to try."""

from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from inspect import Parameter, getdoc, signature
from itertools import product
from math import prod
from types import GenericAlias
from typing import Any, Literal, TypeVar, get_args, get_origin

from nextbar.errors import InputError
from nextbar.study import user_code
from nextbar.study.settings import DEFAULT_STYLES, PRESETS, Study
from nextbar.study.trading import CONTROLS, STYLES, BacktestSettings, as_word, names_the_styles

_Result = TypeVar("_Result")

MOST_TRIALS = 500
# Each setting that a sweep can vary, and the parameter that lists its values.
SWEEPS = {"strategy": "sweep_strategies", "threshold": "sweep_thresholds"} | {
    name: f"sweep_{name}" for name in ("band", "top_k", *CONTROLS)
}
# The type of one swept value, for the settings that may also be None.
_OPTIONAL_KINDS = dict.fromkeys(("model", "neutral", "weight_by"), str) | dict.fromkeys(
    ("threshold", "max_weight", "volatility_target"), float
)
# The first release's flow took these, in this order.
_FIRST_PARAMETERS = ["strategy", "threshold", "band", "top_k", "cost_bps", "borrow_bps", "start", "end"]
_FIRST_PARAMETERS += ["sweep_models", "sweep_strategies", "sweep_thresholds"]
# The second release's took these next. Later settings follow them, so that no parameter changes its position.
_SECOND_CONTROLS = ["smoothing", "rebalance", "buffer", "neutral", "sizing", "max_weight"]
_SECOND_PARAMETERS = [*_SECOND_CONTROLS, "spread", "capital", "impact", "participation", "cash_rate", "benchmark"]
_SECOND_PARAMETERS += [f"sweep_{name}" for name in ("band", "top_k", *_SECOND_CONTROLS)]


def study_settings(study: Study, given: Mapping[str, Any]) -> list[BacktestSettings]:
    """The settings to try for a study. If the user names a strategy, a preset's `trading` is not used at all."""
    is_presets = study.trading == PRESETS.get(study.preset or "", {}).get("trading")
    names_a_strategy = any(as_list(given.get(name)) for name in ("strategy", SWEEPS["strategy"]))
    if not names_a_strategy and as_list(given.get("optimiser")) not in ([], ["none"]):
        given, names_a_strategy = {**given, "strategy": "custom"}, True
    tried = settings_to_try({} if is_presets and names_a_strategy else study.trading, given)
    # A book that is neutral to other styles is another trial, so its key must name them.
    own = "" if study.styles == DEFAULT_STYLES else ":" + "+".join(map(user_code.short_name, study.styles))
    return [
        one.model_copy(update={"neutral": STYLES + own})
        if names_the_styles(one.neutral) and (own or ":" in str(one.neutral))
        else one
        for one in (_with_rebalance_for(study, one) for one in tried)
    ]


def _with_rebalance_for(study: Study, settings: BacktestSettings) -> BacktestSettings:
    """One name for each pace. On intraday bars the default is `bar`, and a `daily` that was asked for is `session`."""
    if study.timeline.is_intraday:
        names = {"daily": "session" if settings.was_given("rebalance") else "bar"}
    else:
        names = {"bar": "daily"} | ({"session": "daily"} if study.timeline.is_daily else {})
    name = names.get(settings.rebalance)
    return settings.model_copy(update={"rebalance": name}) if name else settings


def settings_to_try(trading: Mapping[str, Any], given: Mapping[str, Any]) -> list[BacktestSettings]:
    """Every distinct combination of the `given` settings and sweeps. They override `trading`, unless None."""
    fixed = {name: value for name, value in given.items() if value is not None and not _is_blank(value)}
    swept = {name: as_list(fixed.pop(parameter, ())) for name, parameter in SWEEPS.items()}
    # A list in place of one value is a sweep too.
    swept = {name: values or as_list(fixed.get(name, ())) for name, values in swept.items()}
    swept = {name: values for name, values in swept.items() if values}
    if (count := prod(map(len, swept.values()))) > MOST_TRIALS:
        raise InputError(too_many_trials(count))
    fixed = {name: value for name, value in fixed.items() if name not in SWEEPS}
    combinations = (dict(zip(swept, values, strict=True)) for values in product(*swept.values()))
    settings = (BacktestSettings(**{**trading, **fixed, **one}) for one in combinations)
    distinct: dict[str, BacktestSettings] = {}
    for one in settings:
        # Of equal trials, keep the one with the most settings given, so that an ignored one can be reported.
        distinct[one.key()] = max(one, distinct.get(one.key(), one), key=lambda kept: len(kept.model_fields_set))
    return list(distinct.values())


def with_trading_parameters(function: Callable[..., _Result]) -> Callable[..., _Result]:
    """Spell out a function's `**settings` in its signature and docstring, from which forms and notebooks read."""
    fields, own = BacktestSettings.model_fields, list(signature(function).parameters.values())[:-1]
    kinds: dict[str, Any] = {name: field.annotation for name, field in fields.items()}
    kinds["optimiser"] = str  # A form has no field for a function.
    texts = {name: described(name) for name in fields}
    for name, parameter in ({"model": "sweep_models"} | SWEEPS).items():
        kind = _OPTIONAL_KINDS.get(name) or kinds[name]
        kinds[parameter], texts[parameter] = GenericAlias(list, kind), f"Try each of these in place of one {name}."
    added = [
        Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, default=None, annotation=kinds[name] | None)
        for name in dict.fromkeys((*_FIRST_PARAMETERS, *_SECOND_PARAMETERS, *kinds))
    ]
    spelled_out = signature(function).replace(parameters=[*own, *added])

    @wraps(function)
    def with_settings(*arguments: Any, **keywords: Any) -> _Result:
        return function(**dict(zip(spelled_out.parameters, arguments, strict=False)), **keywords)

    with_settings.__signature__ = spelled_out  # type: ignore[attr-defined]
    with_settings.__annotations__ = {
        one.name: one.annotation for one in (*own, *added) if one.annotation is not one.empty
    }
    with_settings.__doc__ = "\n    ".join(
        [getdoc(function) or "", *(f"{one.name}: {texts[one.name]}" for one in added)]
    )
    return with_settings


def described(name: str) -> str:
    """A setting's description, with its choices and its default."""
    field = BacktestSettings.model_fields[name]
    choices = f" One of {', '.join(get_args(field.annotation))}." if get_origin(field.annotation) is Literal else ""
    return f"{field.description}{choices}" + ("" if field.default is None else f" Default: {as_word(field.default)}.")


def as_list(value: Any) -> list[Any]:
    """A flat list from a list, an array, text with commas ("a,b") or a single value."""
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    if value is None:
        return []
    values = value.tolist() if hasattr(value, "tolist") else value
    return [one for part in values for one in as_list(part) or ["none"]] if isinstance(values, Sequence) else [values]


def _is_blank(value: Any) -> bool:
    return isinstance(value, str) and not value.strip()


def too_many_trials(count: int) -> str:
    return f"This sweep has {count:,} trials, and the limit is {MOST_TRIALS}. Try fewer."
