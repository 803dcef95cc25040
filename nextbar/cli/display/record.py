"""The results of `runs`, `compare` and `holdout`."""

from nextbar.cli.display.printing import number, print_line, print_table
from nextbar.cli.terminal import Result
from nextbar.errors import some


def show_runs(result: Result) -> None:
    rows = [
        (
            run["run_id"][:8],
            run["made_at"][:16].replace("T", " "),
            run["name"],
            f"{run['label']}, {run['horizon']}",
            f"{run['symbols']:,}",
            run["selected"],
            number(run["auc"]),
            number(run["p_value"], ".2g"),
        )
        for run in result["runs"]
    ]
    if not rows:
        print_line("There are no runs yet. Start with `nextbar run`.")
        return
    print_table(["Run", "When (UTC)", "Study", "Label", "Symbols", "Selected", "AUC", "p"], rows)
    print_line("Each p-value is the run's own. The smallest of many is not to be trusted by itself.", "dim")


def show_pairing(result: Result) -> None:
    runs = result["runs"]
    rows = [
        ("selected model", *(run["selected"] for run in runs)),
        ("AUC", *(number(run["auc"]) for run in runs)),
        ("p", *(number(run["p_value"], ".2g") for run in runs)),
        *((name, *map(_setting, values)) for name, values in result["changed"].items()),
    ]
    print_table(["", *(f"{run['name']} ({run['run_id'][:8]})" for run in runs)], rows)
    if not result["changed"]:
        print_line("Their settings are the same.")
    print_line(result["sentence"], "bold")


def _setting(value: object) -> str:
    return "-" if value is None else some(value, 20) if isinstance(value, list) else str(value)


def show_holdout(result: Result) -> None:
    print_line(f"{result['model_uri']} ({result['model']}), from {result['first_date']} to {result['last_date']}")
    print_line(f"Its AUC was {number(result['research_auc'])} in research, and is {number(result['auc'])} here.")
    print_line(result["verdict"]["sentence"], "bold")
    rows = [
        (
            f"Opening {count}",
            one["made_at"][:10],
            one["name"],
            one["selected"],
            number(one["auc"]),
            number(one["p_value"], ".2g"),
        )
        for count, one in enumerate(result["history"], 1)
    ]
    print_table(["", "When", "Study", "Model", "AUC", "p"], rows)
    for note in result["notes"]:
        print_line(note)
