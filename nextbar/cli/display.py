"""Each command's result, as the terminal shows it."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from nextbar.cli.terminal import Result, printable
from nextbar.errors import some
from nextbar.study.workspace import slug

_FINDINGS_PER_CHECK, _FORECASTS_SHOWN, _TRIALS_SHOWN, _DRIFT_SHOWN = 5, 40, 10, 3
_NOTES_SHOWN = 40


def _console() -> Console:
    console = Console(markup=False, highlight=False, emoji=False)
    return console if console.is_terminal else Console(markup=False, highlight=False, emoji=False, width=160)


def _line(text: str = "", style: str = "") -> None:
    # Unwrapped, so that paths and links can be copied.
    _console().print(Text(printable(text), style), soft_wrap=True)


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for number, title in enumerate(header):
        table.add_column(Text(printable(title)), justify="right" if number else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    _console().print(table)


def _number(value: float | None, form: str = ".3f") -> str:
    return "-" if value is None else format(value, form)


def _interval(values: dict[str, Any], name: str, form: str = ".3f") -> str:
    low, high = values.get(f"{name}_low"), values.get(f"{name}_high")
    return _number(values[name], form) + ("" if low is None else f" ({low:{form}} to {high:{form}})")


def _mlflow(result: Result) -> None:
    _line(f"MLflow:   {result['link']}")
    _line(f"All runs: {result['runs_link']}")
    if not result.get("tracking_uri", "").startswith("http"):
        _line("          (`nextbar up` serves them)", "dim")


def show_run(result: Result) -> None:
    def row(model: dict[str, Any]) -> list[str]:
        if model["error"]:
            return [model["name"], "failed", "", "", ""]
        name = model["name"] + (" *" if model["name"] == result["selected"] else "")
        scores = (
            _number(model["accuracy"], ".1%"),
            _number(model["log_loss"], ".4f"),
            _number(model["statistic"], ".2f"),
        )
        return [name, _interval(model, "auc"), *scores]

    _table(["Model", "AUC (95% interval)", "Accuracy", "Log loss", "Evidence (t)"], map(row, result["models"]))
    _line(result["verdict"]["sentence"], "bold")
    _line()
    role = result["promotion"]["role"].replace("replay", "not promoted")
    _line(f"* Model:  {result['model_uri']} ({role})")
    _line(f"Report:   {result['report']}")
    _mlflow(result)
    _line(f"Next:     nextbar backtest --name {slug(result['name'])}")


def show_runs(result: Result) -> None:
    rows = [
        (
            run["run_id"][:8],
            run["made_at"][:16].replace("T", " "),
            run["name"],
            f"{run['label']}, {run['horizon']}",
            f"{run['symbols']:,}",
            run["selected"],
            _number(run["auc"]),
            _number(run["p_value"], ".2g"),
        )
        for run in result["runs"]
    ]
    if not rows:
        _line("There are no runs yet. Start with `nextbar run`.")
        return
    _table(["Run", "When (UTC)", "Study", "Label", "Symbols", "Selected", "AUC", "p"], rows)
    _line("Each p-value is the run's own. The smallest of many is not to be trusted by itself.", "dim")


def show_pairing(result: Result) -> None:
    runs = result["runs"]
    rows = [
        ("selected model", *(run["selected"] for run in runs)),
        ("AUC", *(_number(run["auc"]) for run in runs)),
        ("p", *(_number(run["p_value"], ".2g") for run in runs)),
        *((name, *map(_setting, values)) for name, values in result["changed"].items()),
    ]
    _table(["", *(f"{run['name']} ({run['run_id'][:8]})" for run in runs)], rows)
    if not result["changed"]:
        _line("Their settings are the same.")
    _line(result["sentence"], "bold")


def _setting(value: object) -> str:
    return "-" if value is None else some(value, 20) if isinstance(value, list) else str(value)


def show_holdout(result: Result) -> None:
    _line(f"{result['model_uri']} ({result['model']}), from {result['first_date']} to {result['last_date']}")
    _line(f"Its AUC was {_number(result['research_auc'])} in research, and is {_number(result['auc'])} here.")
    _line(result["verdict"]["sentence"], "bold")
    rows = [
        (
            f"Opening {number}",
            one["made_at"][:10],
            one["name"],
            one["selected"],
            _number(one["auc"]),
            _number(one["p_value"], ".2g"),
        )
        for number, one in enumerate(result["history"], 1)
    ]
    _table(["", "When", "Study", "Model", "AUC", "p"], rows)
    for note in result["notes"]:
        _line(note)


def show_check(result: Result) -> None:
    _line(f"{result['bars']:,} bars of {result['symbols']:,} symbols, {result['first_date']} to {result['last_date']}")
    for sentence in (*result["fields"][:_FINDINGS_PER_CHECK], *result["inputs"]):
        _line(sentence, "dim")
    ordered = sorted(result["findings"], key=lambda found: (found["severity"], found["check"]))
    for (severity, check), group in groupby(ordered, lambda found: (found["severity"], found["check"])):
        findings = list(group)
        _line()
        _line(f"{severity.capitalize()}: {check} ({len(findings):,})", "red" if severity == "error" else "yellow")
        for found in findings[:_FINDINGS_PER_CHECK]:
            where = " ".join(filter(None, (found["symbol"], found["date"])))
            _line(f"  {where}{': ' if where else ''}{found['message']}")
        if len(findings) > _FINDINGS_PER_CHECK:
            _line(f"  and {len(findings) - _FINDINGS_PER_CHECK:,} more; --json lists all", "dim")
    _line()
    excluded = [f"{one['symbol']} is excluded: {one['reason']}" for one in result["excluded"]]
    for notes in (excluded, result["notes"]):
        for note in notes[:_NOTES_SHOWN]:
            _line(note)
        if len(notes) > _NOTES_SHOWN:
            _line(f"and {len(notes) - _NOTES_SHOWN:,} more; --json lists all", "dim")
    losses = [(loss["reason"], f"-{loss['rows']:,}" if loss["rows"] else 0) for loss in result["losses"]]
    _table(
        ["Step", "Rows"],
        [("read", f"{result['bars']:,}"), *losses, ("left to fit and score", f"{result['usable_rows']:,}")],
    )
    _line(result["error"] or "No errors.", "bold")


def show_backtest(result: Result) -> None:
    if len(result["sweep"]) > 1:
        best = sorted(result["sweep"], key=lambda trial: -(trial["sharpe"] if trial["sharpe"] is not None else -1e9))
        rows = [
            (one["trial"], _number(one["sharpe"], ".2f"), _number(one["cagr"], ".1%")) for one in best[:_TRIALS_SHOWN]
        ]
        _table([f"Best of {len(best)} trials", "Sharpe", "CAGR"], rows)
        _line(f"Probability of backtest overfitting: {_number(result['overfitting_probability'], '.0%')}")
    settings = result["settings"]
    _line()
    _line(
        f"{result['model']}, {settings['strategy']}, {settings['cost_bps']:g} bp a side, "
        f"{settings['start']} to {settings['end']}"
    )
    _line(result["description"], "dim")
    shown = {
        "CAGR": ("cagr", ".1%"),
        "Volatility": ("volatility", ".1%"),
        "Sharpe": ("sharpe", ".2f"),
        "Worst drawdown": ("max_drawdown", ".1%"),
        "Exposure": ("exposure", ".0%"),
        "Turnover a year": ("turnover", ".1f"),
    }
    sides = [result["statistics"][side] for side in ("strategy", "day_late", "benchmark")]
    figures = [[title, *(_number(side[key], form) for side in sides)] for title, (key, form) in shown.items()]
    _table(["", "Strategy", "A day late", result["benchmark"][0].upper() + result["benchmark"][1:]], figures)
    if sizes := result["capacity"]:
        rows = [(f"{one['capital']:,.0f}", _number(one["sharpe"], ".2f"), _number(one["cagr"], ".1%")) for one in sizes]
        _table(["Capital", "Sharpe", "CAGR"], rows)
    _line(result["verdict"]["sentence"], "bold")
    _line(f"Run {result['study_run_id'][:8]}: {result['skill']['sentence']}")
    if result["break_even_bps"] is not None:
        _line(f"It breaks even at a cost of {result['break_even_bps']:.1f} bp a side.")
    _line()
    _line(f"Report:   {result['report']}")
    _line("          (equity.csv, positions.csv and trades.csv are beside it)", "dim")


def show_orders(result: Result) -> None:
    def row(order: dict[str, Any]) -> list[str]:
        numbers = f"{order['shares']:,}", f"{order['price']:,.6g}", f"{order['weight']:.2%}", f"{order['target']:,}"
        reasons = ", ".join(f"{one['feature']} {100 * one['effect']:+.2f}" for one in order.get("features", ()))
        return [order["symbol"], order["side"], *numbers, *[reasons] * explained]

    explained = any("features" in order for order in result["orders"])
    _line(f"For {result['capital']:,.0f}, from the close of {result['date']}: {result['settings']}")
    if result["orders"]:
        header = ["Symbol", "Side", "Shares", "Last close", "Weight after", "Shares after"]
        _table([*header, *["Main features (points of probability)"] * explained], map(row, result["orders"]))
    _line("Nothing has been placed." if result["orders"] else "There is nothing to buy or sell.", "bold")
    if result["exported"]:
        _line(f"Exported to {result['exported']}")


def _paper_account(paper: dict[str, Any]) -> None:
    if "unavailable" in paper:
        _line(f"The paper account cannot be worked out. {paper['unavailable']}")
    elif not paper["bars"]:
        _line(f"Paper account: its first orders, from {paper['start']}, have yet to fill.")
    else:
        _line(
            f"Paper account ({paper['settings']}): {paper['total_return']:+.2%} after costs, "
            f"from {paper['start']} to {paper['end']}."
        )
        if usual := paper["backtest_range"]:
            _line(f"  In the backtest, 9 in 10 such stretches made {usual['low']:+.2%} to {usual['high']:+.2%}.")
        else:
            _line("  `nextbar backtest` gives the range to compare it with.", "dim")
        if late := paper["dates_after_the_fact"]:
            _line(f"  {late:,} of its {paper['forecast_dates']:,} dates were forecast too late to trade.", "dim")
    for note in paper.get("notes", ()):
        _line(f"  {note}", "dim")


def show_selfcheck(result: Result) -> None:
    def row(title: str, rate: dict[str, Any]) -> list[str]:
        return [
            title,
            f"{rate['claimed']} of {rate['markets']}",
            f"{rate['rate']:.0%} ({rate['low']:.0%} to {rate['high']:.0%})",
            f"{rate['auc']:.3f}",
        ]

    _line(f"Simulated markets of {result['symbols']} symbols and {result['days']:,} days")
    rows = [
        row("False alarms: no edge", result["false_alarms"]),
        row(f"Detections: a rule worth AUC {result['planted_auc']:g}", result["detections"]),
    ]
    _table(["", "Skill claimed", "Rate (95% interval)", "AUC reached"], rows)
    if result["false_alarms"]["low"] > 0.05:
        _line(
            "These settings claim skill too often. Do not trust their verdict: look for a leaking feature.", "bold red"
        )
    else:
        _line("The false alarms are consistent with the 5% that the verdict allows.", "bold")


def _forecasts(result: Result) -> None:
    ranked = sorted(result["forecasts"], key=lambda one: -one["probability"])
    rows = [
        (
            one["symbol"],
            one["date"],
            f"{one['probability']:.1%}",
            one["model_version"],
            "after the fact" * one["after_the_fact"],
        )
        for one in ranked
    ]
    if len(rows) > _FORECASTS_SHOWN:
        half = _FORECASTS_SHOWN // 2
        rows = [*rows[:half], (f"({len(rows) - 2 * half:,} more in --json)", "", "", "", ""), *rows[-half:]]
    if rows:
        _line(result["heading"] or "")
        _table(["Symbol", "From the bar of", "Probability", "Version", ""], rows)


def _ledger(result: Result) -> None:
    _line(
        f"The ledger holds {result['ledger']['forecasts']:,} forecasts, {result['ledger']['scored']:,} of them scored."
    )


def show_daily(result: Result) -> None:
    _forecasts(result)
    if result["verdict"]:
        _line(result["verdict"], "bold")
    _line(result["message"])
    _ledger(result)


def show_status(result: Result) -> None:
    champion = result["champion"]
    for role in ("champion", "challenger"):
        if held := result[role]:
            _line(f"{role.capitalize()}: {held['model_uri']}, {held['kind']}, trained to {held['data_end']}.")
            _line(f"  {held['reason']}", "dim")
    _line(champion["verdict"]["sentence"] if champion else "There is no champion. `nextbar run` makes one.", "bold")
    _forecasts(result)
    if not result["forecasts"]:
        _line("There are no forecasts yet. `nextbar daily` makes them.")
    records = {
        "Walk-forward expectation": champion and champion["walk_forward"],
        "Live": result["live"],
        "Made after the fact": result["replayed"],
    }
    rows = [
        (title, record.get("forecasts", ""), _interval(record, "accuracy", ".1%"), _interval(record, "auc"))
        for title, record in records.items()
        if record
    ]
    _table(["", "Scored", "Accuracy (95% interval)", "AUC (95% interval)"], rows)
    _ledger(result)
    if paper := result.get("paper_account"):
        _paper_account(paper)
    if drift := result["drift"]:
        drifted = [one for one in drift if one["drifted"]]
        listed = ", ".join(
            f"{one['feature']} {one['psi']:.2f} (limit {one['limit']:.2f})" for one in drifted or drift[:_DRIFT_SHOWN]
        )
        _line(f"Drifted features: {listed}" if drifted else f"No feature has drifted. Nearest: {listed}")
    for change in result["restated"][:_FINDINGS_PER_CHECK]:
        _line(change["message"])
    if result["exported"]:
        _line(f"Exported to {result['exported']}")


def show_champion(result: Result) -> None:
    _line(f"The champion of {result['name']} is {result['champion']['model_uri']} ({result['champion']['kind']}).")


def show_restored(result: Result) -> None:
    _line(result["file"])


def show_prune(result: Result) -> None:
    rows = [
        (one["kind"], f"{one['bytes'] / 1e6:,.1f}", f"{one['prunable_bytes'] / 1e6:,.1f}") for one in result["holdings"]
    ]
    _table(["", "Held (MB)", "Can go (MB)" if result["dry_run"] else "Deleted (MB)"], rows)
