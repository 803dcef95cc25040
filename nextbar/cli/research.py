"""The commands for research: run, check and selfcheck."""

from dataclasses import asdict
from functools import partial
from typing import Any

import click

from nextbar.cli.harness import command, run_flow
from nextbar.cli.settings import day_option, model_options, source_options, study_from, study_options
from nextbar.cli.terminal import Result
from nextbar.errors import InputError


@command("show_run")
@source_options
@study_options
@model_options
@click.option("--runner", default="threads", metavar="threads|dask|ADDRESS", help="Where fits run.  [default: threads]")
def run(workspace: str | None, start: str | None, end: str | None, runner: str, **options: Any) -> Result:
    """Compare classifiers on Yahoo SYMBOLS or your files, and judge the best against luck."""
    from nextbar.study.workspace import Workspace

    if runner not in ("threads", "dask") and ":" not in runner:
        raise InputError(f"--runner cannot be {runner!r}. Choose threads, dask, or an address such as tcp://host:8786.")
    study_from(workspace, start=start, end=end, **options)
    study = study_from(workspace, **options)

    def refuse_early() -> None:
        from nextbar.train.plan import Plan

        Plan.from_study(study)

    return run_flow(
        "train",
        Workspace.open(workspace, create=True),
        refuse_early,
        name=study.title,
        settings=study.model_dump(mode="json"),
        start=day_option("--start", start),
        end=day_option("--end", end),
        runner=runner,
    )


@command("show_check")
@source_options
@study_options
def check(workspace: str | None, **options: Any) -> Result:
    """Do all that a run does before its first fit, and say how many rows each step would lose. Exits 2 on an error."""
    study = study_from(workspace, **options)

    from nextbar.data.sources import read_market
    from nextbar.study.workspace import Workspace
    from nextbar.train.check import inspect
    from nextbar.train.plan import Plan

    plan = Plan.from_study(study)
    downloads = study.symbols or any(table.symbol for table in study.tables.values())
    data = read_market(study, plan.extra, cache=Workspace.open(workspace, create=True).cache if downloads else None)
    return inspect(data, plan).as_json()


@command("show_selfcheck")
@study_options
@model_options
@click.option("--markets", type=click.IntRange(1, 10_000), default=20, show_default=True, help="Of each kind.")
@click.option("--symbols", "width", type=click.IntRange(1, 1000), default=10, show_default=True, help="In each market.")
@click.option("--days", type=click.IntRange(1, 20_000), default=3000, show_default=True, help="In each market.")
@click.option("--auc", type=click.FloatRange(0.501, 0.6), default=0.53, show_default=True, help="Of the planted rule.")
def selfcheck(workspace: str | None, markets: int, width: int, days: int, auc: float, **options: Any) -> Result:
    """Run your settings on simulated markets, and print how often skill is claimed falsely and found truly."""
    study = study_from(workspace, needs_source=False, **options)

    from nextbar.output import progress
    from nextbar.train.plan import Plan
    from nextbar.train.selfcheck import claim_rate, planted_edge

    plan = Plan.from_study(study)
    first = study.seed * 2 * markets
    rate = partial(claim_rate, plan, symbols=width, days=days)
    progress.logger.info("Simulating %d markets with no edge and %d with one", markets, markets)
    false_alarms = rate(
        seeds=range(first, first + markets), edge="none", progress=partial(progress.count, "Simulated with no edge:")
    )
    edge, strength = planted_edge(plan, auc)
    detections = rate(
        seeds=range(first + markets, first + 2 * markets),
        edge=edge,
        strength=strength,
        progress=partial(progress.count, "Simulated with an edge:"),
    )
    shape = {"question": plan.label.question, "symbols": width, "days": days, "planted_auc": auc}
    return shape | {"false_alarms": asdict(false_alarms), "detections": asdict(detections)}


COMMANDS = (run, check, selfcheck)
