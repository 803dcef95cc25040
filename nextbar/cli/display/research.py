"""The results of `run`, `check` and `selfcheck`."""

from itertools import groupby
from typing import Any

from nextbar.cli.display.printing import FINDINGS_SHOWN, number, print_line, print_table, with_interval
from nextbar.cli.terminal import Result
from nextbar.study.workspace import slug

_NOTES_SHOWN = 40


def show_run(result: Result) -> None:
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
    print_line(result["verdict"]["sentence"], "bold")
    print_line()
    role = result["promotion"]["role"].replace("replay", "not promoted")
    print_line(f"* Model:  {result['model_uri']} ({role})")
    print_line(f"Report:   {result['report']}")
    _mlflow(result)
    print_line(f"Next:     nextbar backtest --name {slug(result['name'])}")


def _mlflow(result: Result) -> None:
    print_line(f"MLflow:   {result['link']}")
    print_line(f"All runs: {result['runs_link']}")
    if not result.get("tracking_uri", "").startswith("http"):
        print_line("          (`nextbar up` serves them)", "dim")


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
        row(f"Detections: a rule worth AUC {result['planted_auc']:g}", result["detections"]),
    ]
    print_table(["", "Skill claimed", "Rate (95% interval)", "AUC reached"], rows)
    if result["false_alarms"]["low"] > 0.05:
        print_line(
            "These settings claim skill too often. Do not trust their verdict: look for a leaking feature.", "bold red"
        )
    else:
        print_line("The false alarms are consistent with the 5% that the verdict allows.", "bold")
