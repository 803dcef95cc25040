"""The commands `run`, `experiment`, `check` and `selfcheck`, each after the function that prints its result."""

from dataclasses import asdict
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import click

from nextbar.cli.harness import command, flow_runner
from nextbar.cli.settings import (
    as_study_file,
    day_option,
    model_options,
    open_study,
    runner_option,
    settings_from,
    source_options,
    study_from,
    study_options,
)
from nextbar.cli.terminal import (
    FINDINGS_SHOWN,
    Result,
    number,
    print_attribution,
    print_line,
    print_table,
    with_interval,
)

_NOTES_SHOWN = 40


def show_run(result: Result) -> None:
    from nextbar.study.workspace import slug

    def row(model: dict[str, Any]) -> list[str]:
        if model["error"]:
            return [model["name"], "failed", "", "", ""]
        name = model["name"] + (" *" if model["name"] == result["selected"] else "")
        scores = (
            number(model["accuracy"], ".1%"),
            number(model["log_loss"], ".4f"),
            number(model["statistic"], ".2f"),
        )
        return [name, with_interval(model, "auc"), *scores]

    print_table(["Model", "AUC (95% interval)", "Accuracy", "Log loss", "Evidence (t)"], map(row, result["models"]))
    print_attribution(result.get("attribution", ()), "rank_ic", f"Rank IC of {result['selected']}", "z.4f")
    print_line(result["verdict"]["sentence"], "bold")
    print_line()
    role = result["promotion"]["role"].replace("replay", "not promoted")
    print_line(f"* Model:  {result['model_uri']} ({role})" if result["model_uri"] else "* The selected model")
    if rule := result.get("best_rule"):
        print_line(f"Rule:     {rule['name']} (t = {rule['statistic']:z.2f}; name it in --models to backtest it)")
    print_line(f"Report:   {result['report']}")
    print_line(f"MLflow:   {result['link']}")
    print_line(f"All runs: {result['runs_link']}")
    if not result.get("tracking_uri", "").startswith("http"):
        print_line("          (start `nextbar up` to open these links)", "dim")
    print_line(f"Next:     nextbar backtest --name {slug(result['name'])} --run {result['run_id'][:8]}")


@command(show_run, runs_flow=True)
@source_options
@study_options
@model_options
@runner_option
def run(workspace: str | None, start: str | None, end: str | None, **options: Any) -> Result:
    """Compare classifiers on Yahoo SYMBOLS or your files, and test whether the best one beats luck."""
    from nextbar.research.seal import note_seal_origin, with_saved_seal
    from nextbar.study.workspace import Workspace

    study_from(workspace, start=start, end=end, **options)  # Checks the dates, which are not saved with the study.
    study = study_from(workspace, **options)
    dates = {"start": day_option("--start", start), "end": day_option("--end", end)}
    space = Workspace.open(workspace, create=True)
    if options["holdout"] or (options["study_file"] and study.holdout):
        note_seal_origin(space, study, by_flag=bool(options["holdout"]))
    if "holdout" not in study.model_fields_set:
        study = with_saved_seal(space, study, is_whole=bool(options["study_file"]))
    with flow_runner(space, checks_data=True) as run_flow, as_study_file(study) as file:
        from nextbar.train.plan import Plan

        Plan.from_study(study)  # Refuses bad settings without waiting for the server.
        from nextbar.flows import train

        return run_flow(train.train, name=study.title, study_file=file, runner=options["runner"], **dates)


def show_experiment(result: Result) -> None:
    show_run(result)
    print_line()
    print_line(result["comparison"]["sentence"], "bold")
    print_line(result["adopt"])


@command(show_experiment, runs_flow=True)
@source_options
@study_options
@model_options
@runner_option
@click.option("--adopt", is_flag=True, help="Save the variant as the study, and register its model.")
def experiment(
    workspace: str | None, name: str | None, study_file: str | None, runner: str | None, adopt: bool, **flags: Any
) -> Result:
    """Try the flags as changes to a saved study, and test the variant against it. The study stays as it is."""
    from nextbar.research.experiment import variant_of
    from nextbar.study.file import read_study

    space, saved = open_study(workspace, name)
    of_file = read_study(Path(study_file)).model_dump(exclude_unset=True) if study_file else {}
    variant = variant_of(saved, of_file | settings_from(flags)).anchored(Path.cwd())
    with flow_runner(space, checks_data=True) as run_flow, as_study_file(variant) as file:
        from nextbar.flows import experiment

        return run_flow(experiment.experiment, name=saved.title, study_file=file, runner=runner, adopt=adopt)


def show_check(result: Result) -> None:
    print_line(
        f"{result['bars']:,} bars of {result['symbols']:,} symbols, {result['first_date']} to {result['last_date']}"
    )
    for sentence in (*result["fields"][:FINDINGS_SHOWN], *result["inputs"]):
        print_line(sentence, "dim")
    ordered = sorted(result["findings"], key=lambda found: (found["severity"], found["check"]))
    for (severity, check), group in groupby(ordered, lambda found: (found["severity"], found["check"])):
        findings = list(group)
        print_line()
        print_line(f"{severity.capitalize()}: {check} ({len(findings):,})", "red" if severity == "error" else "yellow")
        for found in findings[:FINDINGS_SHOWN]:
            where = " ".join(filter(None, (found["symbol"], found["date"])))
            print_line(f"  {where}{': ' if where else ''}{found['message']}")
        if len(findings) > FINDINGS_SHOWN:
            print_line(f"  and {len(findings) - FINDINGS_SHOWN:,} more; --json lists all", "dim")
    print_line()
    excluded = [f"{one['symbol']} is excluded: {one['reason']}" for one in result["excluded"]]
    for notes in (excluded, result["notes"]):
        for note in notes[:_NOTES_SHOWN]:
            print_line(note)
        if len(notes) > _NOTES_SHOWN:
            print_line(f"and {len(notes) - _NOTES_SHOWN:,} more; --json lists all", "dim")
    losses = [(loss["reason"], f"-{loss['rows']:,}" if loss["rows"] else 0) for loss in result["losses"]]
    print_table(
        ["Step", "Rows"],
        [("read", f"{result['bars']:,}"), *losses, ("left to fit and score", f"{result['usable_rows']:,}")],
    )
    print_line(result["error"] or "No errors.", "bold")


@command(show_check)
@source_options
@study_options
def check(workspace: str | None, **options: Any) -> Result:
    """Check the data as `run` would, fit nothing, and show how many rows each step drops. Exits 2 on an error."""
    study = study_from(workspace, **options)

    from nextbar.data.sources import read_market
    from nextbar.research.seal import warn_if_unsealing, with_saved_seal
    from nextbar.study.workspace import Workspace
    from nextbar.train.check import check_study
    from nextbar.train.plan import Plan

    if Workspace.exists(workspace):
        space = Workspace.open(workspace)
        if "holdout" not in study.model_fields_set:
            study = with_saved_seal(space, study, is_whole=bool(options["study_file"]))
        study = space.with_saved_symbols(study)
        warn_if_unsealing(space, study, "The check reads them, but scores no model and saves nothing.")
    plan = Plan.from_study(study)
    downloads = study.symbols or any(table.symbol for table in study.tables.values())
    cache = Workspace.open(workspace, create=True).cache if downloads or Workspace.exists(workspace) else None
    data = read_market(study, plan.extra, cache=cache)
    return check_study(data, plan).as_json()


def show_selfcheck(result: Result) -> None:
    def row(title: str, rate: dict[str, Any]) -> list[str]:
        return [
            title,
            f"{rate['claimed']} of {rate['markets']}",
            f"{rate['rate']:.0%} ({rate['low']:.0%} to {rate['high']:.0%})",
            f"{rate['auc']:.3f}",
        ]

    print_line(f"Simulated markets of {result['symbols']} symbols and {result['days']:,} days")
    rows = [
        row("False alarms: no edge", result["false_alarms"]),
        row("False alarms: survivors with no edge", result["false_alarms_on_survivors"]),
        row(f"Detections: a rule worth AUC {result['planted_auc']:g}", result["detections"]),
    ]
    print_table(["", "Skill claimed", "Rate (95% interval)", "AUC reached"], rows)
    if max(result[name]["low"] for name in ("false_alarms", "false_alarms_on_survivors")) > 0.05:
        print_line(
            "These settings claim skill too often. Do not trust their verdict: look for a leaking feature.", "bold red"
        )
    else:
        print_line("The false alarms are consistent with the 5% that the verdict allows.", "bold")


@command(show_selfcheck)
@study_options
@model_options
@click.option("--markets", type=click.IntRange(1, 10_000), default=20, show_default=True, help="Markets per test.")
@click.option("--symbols", "width", type=click.IntRange(1, 1000), default=10, show_default=True, help="Per market.")
@click.option("--days", type=click.IntRange(1, 20_000), default=3000, show_default=True, help="Days per market.")
@click.option("--auc", type=click.FloatRange(0.501, 0.6), default=0.53, show_default=True, help="The planted edge.")
def selfcheck(workspace: str | None, markets: int, width: int, days: int, auc: float, **options: Any) -> Result:
    """Run your settings on simulated markets, to see how often they claim false skill and find a real edge."""
    study = study_from(workspace, needs_source=False, **options)

    from nextbar.output import progress
    from nextbar.train.plan import Plan
    from nextbar.train.selfcheck import claim_rate, planted_edge

    plan = Plan.from_study(study)
    first = study.seed * 2 * markets
    rate = partial(claim_rate, plan, symbols=width, days=days)
    progress.logger.info(
        "Simulating %d markets each with no edge, of survivors with no edge, and with an edge", markets
    )
    false_alarms = rate(
        seeds=range(first, first + markets), edge="none", progress=partial(progress.count, "Simulated with no edge:")
    )
    on_survivors = rate(
        seeds=range(first, first + markets),
        edge="none",
        survivors=True,
        progress=partial(progress.count, "Simulated survivors:"),
    )
    edge, strength = planted_edge(plan, auc)
    detections = rate(
        seeds=range(first + markets, first + 2 * markets),
        edge=edge,
        strength=strength,
        progress=partial(progress.count, "Simulated with an edge:"),
    )
    shape = {"question": plan.label.question, "symbols": width, "days": days, "planted_auc": auc}
    rates = {"false_alarms": false_alarms, "false_alarms_on_survivors": on_survivors, "detections": detections}
    return shape | {name: asdict(one) for name, one in rates.items()}
