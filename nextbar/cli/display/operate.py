"""The results of `daily` and `status`, and of the commands that tend a workspace."""

from typing import Any

from nextbar.cli.display.printing import FINDINGS_SHOWN, print_line, print_table, with_interval
from nextbar.cli.terminal import Result

_FORECASTS_SHOWN, _DRIFT_SHOWN = 40, 3


def show_daily(result: Result) -> None:
    _forecasts(result)
    if result["verdict"]:
        print_line(result["verdict"], "bold")
    print_line(result["message"])
    _ledger(result)


def show_status(result: Result) -> None:
    champion = result["champion"]
    for role in ("champion", "challenger"):
        if held := result[role]:
            print_line(f"{role.capitalize()}: {held['model_uri']}, {held['kind']}, trained to {held['data_end']}.")
            print_line(f"  {held['reason']}", "dim")
    print_line(
        champion["verdict"]["sentence"] if champion else "There is no champion. `nextbar run` makes one.", "bold"
    )
    _forecasts(result)
    if not result["forecasts"]:
        print_line("There are no forecasts yet. `nextbar daily` makes them.")
    records = {
        "Walk-forward expectation": champion and champion["walk_forward"],
        "Live": result["live"],
        "Made after the fact": result["replayed"],
    }
    rows = [
        (title, record.get("forecasts", ""), with_interval(record, "accuracy", ".1%"), with_interval(record, "auc"))
        for title, record in records.items()
        if record
    ]
    print_table(["", "Scored", "Accuracy (95% interval)", "AUC (95% interval)"], rows)
    _ledger(result)
    if paper := result.get("paper_account"):
        _paper_account(paper)
    if drift := result["drift"]:
        drifted = [one for one in drift if one["drifted"]]
        listed = ", ".join(
            f"{one['feature']} {one['psi']:.2f} (limit {one['limit']:.2f})" for one in drifted or drift[:_DRIFT_SHOWN]
        )
        print_line(f"Drifted features: {listed}" if drifted else f"No feature has drifted. Nearest: {listed}")
    for change in result["restated"][:FINDINGS_SHOWN]:
        print_line(change["message"])
    if result["exported"]:
        print_line(f"Exported to {result['exported']}")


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
        print_line(result["heading"] or "")
        print_table(["Symbol", "From the bar of", "Probability", "Version", ""], rows)


def _ledger(result: Result) -> None:
    print_line(
        f"The ledger holds {result['ledger']['forecasts']:,} forecasts, {result['ledger']['scored']:,} of them scored."
    )


def _paper_account(paper: dict[str, Any]) -> None:
    if "unavailable" in paper:
        print_line(f"The paper account cannot be worked out. {paper['unavailable']}")
    elif not paper["bars"]:
        print_line(f"Paper account: its first orders, from {paper['start']}, have yet to fill.")
    else:
        print_line(
            f"Paper account ({paper['settings']}): {paper['total_return']:+.2%} after costs, "
            f"from {paper['start']} to {paper['end']}."
        )
        if usual := paper["backtest_range"]:
            print_line(f"  In the backtest, 9 in 10 such stretches made {usual['low']:+.2%} to {usual['high']:+.2%}.")
        else:
            print_line("  `nextbar backtest` gives the range to compare it with.", "dim")
        if late := paper["dates_after_the_fact"]:
            print_line(f"  {late:,} of its {paper['forecast_dates']:,} dates were forecast too late to trade.", "dim")
    for note in paper.get("notes", ()):
        print_line(f"  {note}", "dim")


def show_champion(result: Result) -> None:
    print_line(f"The champion of {result['name']} is {result['champion']['model_uri']} ({result['champion']['kind']}).")


def show_restored(result: Result) -> None:
    print_line(result["file"])


def show_prune(result: Result) -> None:
    rows = [
        (one["kind"], f"{one['bytes'] / 1e6:,.1f}", f"{one['prunable_bytes'] / 1e6:,.1f}") for one in result["holdings"]
    ]
    print_table(["", "Held (MB)", "Can go (MB)" if result["dry_run"] else "Deleted (MB)"], rows)
