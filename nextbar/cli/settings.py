"""The options that describe a study, and the functions that turn them into a `Study`."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date
from functools import reduce
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import click

from nextbar.errors import InputError

if TYPE_CHECKING:
    from nextbar.study.settings import Study
    from nextbar.study.workspace import Workspace

_FILE = r"\.((csv|tsv|txt)(\.\w+)?|xlsx|parquet|feather|zip)$"
_Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def _options(*decorators: _Decorator) -> _Decorator:
    """Combine click decorators into one, keeping their order in --help."""
    return lambda function: reduce(lambda inner, decorator: decorator(inner), reversed(decorators), function)


study_options = _options(
    click.option("--study", "study_file", metavar="FILE", help="A YAML study file. Flags override its settings."),
    click.option("--name", help="The study's name. With no source, picks a saved study.  [default: from the source]"),
    click.option("--preset", metavar="selection", help="A ready-made set of settings. Yours override it."),
    click.option("--label", metavar="NAME", help="What to predict, such as beats_median.  [default: direction]"),
    click.option("--features", metavar="A,B", help="Feature groups or names, or column:NAME.  [default: all]"),
    click.option("--interval", metavar="5m|1h|day|week|month", help="The length of a bar.  [default: day]"),
    click.option("--horizon", metavar="BARS", help="How many bars ahead to predict.  [default: 1]"),
    click.option("--overnight/--no-overnight", default=None, help="Hold past a session's close.  [default: hold]"),
    click.option("--styles", metavar="A,B|none", help="What to attribute results to.  [default: five; see the docs]"),
    click.option("--folds", metavar="N", help="The number of walk-forward folds.  [default: 5]"),
)
runner_option = click.option(
    "--runner", metavar="threads|dask|ADDRESS", help="Where fits run.  [default: as saved, or threads]"
)
model_options = _options(
    click.option("--models", metavar="A,B", help="Model names or import paths.  [default: five; see docs/models.md]"),
    click.option("--tune/--no-tune", default=None, help="Search each model's parameters.  [default: tune]"),
)
source_options = _options(
    click.argument("symbols", nargs=-1),
    click.option(
        "--file", "files", multiple=True, metavar="PATH", help="A price file, folder, glob or URL. Repeatable."
    ),
    click.option("--source", metavar="FILE.py:NAME", help="Your function of (start, end) that returns the bars."),
    click.option("--demo", is_flag=True, default=None, help="Real S&P 500 and Nasdaq bars, with no network."),
    click.option("--start", metavar="DATE", help="Ignore bars before this date, in this run only."),
    click.option("--end", metavar="DATE", help="Ignore bars after this date, in this run only."),
    click.option("--on-error", metavar="exclude|drop|stop", help="What to do with faulty prices.  [default: drop]"),
    click.option("--date-format", metavar="FORMAT", help="The files' date format, such as %d/%m/%Y."),
    click.option("--bar-timezone", metavar="ZONE", help="The zone of intraday stamps that have none, such as UTC."),
    click.option("--stamps", metavar="start|end", help="Which edge of a bar its stamp names.  [default: start]"),
    click.option("--calendar", metavar="NAME", help="The exchange's calendar, such as XNYS.  [default: the bars' own]"),
    click.option("--extended-hours/--regular-hours", default=None, help="Keep bars outside the calendar's sessions."),
    click.option("--decimal", metavar=".|,", help="The files' decimal mark."),
    click.option("--encoding", metavar="NAME", help="The files' text encoding, such as shift_jis.  [default: UTF-8]"),
    click.option("--universe", metavar="FILE", help="Universe membership, as rows of symbol, first date, last date."),
    click.option("--fill", metavar="auto|open|close|same_close", help="Where orders fill.  [default: auto]"),
    click.option("--returns", metavar="COLUMN[,next][,percent]", help="A column of returns, in place of prices."),
    click.option("--holdout", metavar="DATE|none", help="Seal this date and all later ones.  [default: as saved]"),
    click.option(
        "--column", "columns", multiple=True, metavar="close=Last", help="Map a field to a column. Repeatable."
    ),
    click.option("--adjusted-for", metavar="nothing|splits|splits_and_dividends", help="What the closes allow for."),
    click.option("--currency", metavar="CODE", help="The account's currency, such as USD.  [default: not converted]"),
    click.option("--rates", metavar="FILE|yahoo", help="Exchange rates, in columns such as GBPUSD."),
    click.option("--where", multiple=True, metavar="SERIES=EQ", help="Keep only rows with these values. Repeatable."),
)


def column_option(texts: tuple[str, ...], example: str, flag: str = "--column") -> dict[str, str]:
    """The NAME=VALUE pairs of `--column` or a similar flag."""
    if malformed := [text for text in texts if "=" not in text]:
        raise InputError(f"{flag} cannot be {malformed[0]!r}. Write it as {example}.")
    return dict(text.split("=", 1) for text in texts)


def day_option(flag: str, text: str | None) -> date | None:
    from nextbar.study.parsing import parse_date

    try:
        return parse_date(text)
    except ValueError as error:
        raise InputError(f"{flag} cannot be {text!r}: {error}.") from None


def open_study(workspace: str | None, name: str | None) -> tuple["Workspace", "Study"]:
    from nextbar.study.workspace import Workspace

    space = Workspace.open(workspace)
    return space, space.study(name)


def settings_from(flags: dict[str, Any]) -> dict[str, Any]:
    """The settings that the flags give."""
    from nextbar.study.parsing import keyword

    given = {name: value for name, value in flags.items() if value not in (None, ())}
    if not given.get("demo"):
        given.pop("demo", None)
    if files := [text for text in given.get("symbols", ()) if re.search(_FILE, text, re.I)]:
        raise InputError(f"{files[0]} looks like a file, not a Yahoo symbol. Put --file before each, or quote a glob.")
    if "columns" in given:
        given["columns"] = column_option(given["columns"], "close=Last")
    if "where" in given:
        given["where"] = column_option(given["where"], "SERIES=EQ", "--where")

    if keyword(given.get("holdout")) == "none":
        given["holdout"] = None
    return given


def study_from(workspace: str | None, study_file: str | None, *, needs_source: bool = True, **flags: Any) -> "Study":
    """Build a study from the flags, on top of the study file or, if only --name is given, the saved study."""
    from nextbar.study.file import read_study
    from nextbar.study.parsing import validated
    from nextbar.study.settings import NO_SOURCE, Study, with_changes
    from nextbar.study.workspace import Workspace

    given = settings_from(flags)
    has_source = bool(given.keys() & NO_SOURCE.keys())
    if "name" in given and not (study_file or has_source):
        study = with_changes(Workspace.open(workspace).study(given.pop("name")), given)
    else:
        base = read_study(Path(study_file)).model_dump(exclude_unset=True) if study_file else {}
        study = validated(Study, base | (NO_SOURCE if has_source else {}) | given)
    study = study.anchored(Path.cwd())
    if needs_source and not study.has_source:
        raise InputError(
            "There are no bars to use. Give Yahoo symbols, --file PATH or --demo; or --name a saved study."
        )
    return study


@contextmanager
def as_study_file(study: "Study") -> Iterator[str]:
    """A temporary file for a flow to read. Prefect stores a flow's parameters, and limits their size."""
    from nextbar.study.file import write_study

    with TemporaryDirectory() as scratch:
        write_study(path := Path(scratch, "study.yaml"), study)
        yield str(path)
