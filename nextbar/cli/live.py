"""The commands `daily`, `status`, `orders`, `promote` and `rollback`, each after the function that prints it."""

import re
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click

from nextbar.cli.harness import command, flow_runner, name_option
from nextbar.cli.settings import column_option, day_option, open_study
from nextbar.cli.terminal import FINDINGS_SHOWN, Result, print_line, print_table, with_interval
from nextbar.errors import InputError, counted, some
from nextbar.output.formats import shares_text

_FORECASTS_SHOWN, _DRIFT_SHOWN = 40, 3


def show_daily(result: Result) -> None:
    _show_forecasts(result)
    if result["verdict"]:
        print_line(result["verdict"], "bold")
    print_line(result["message"])
    _show_ledger(result)
    print_line(f"The study's page: {result['page']}")


@command(show_daily, runs_flow=True)
@name_option
@click.option("--as-of", metavar="DATE", help="Replay a past day, or an instant in UTC, using no later data.")
@click.option("--new-ledger", is_flag=True, help="Start a new ledger, if the study's was lost.")
def daily(workspace: str | None, name: str | None, as_of: str | None, new_ledger: bool) -> Result:
    """Fetch new bars, score earlier forecasts, make today's forecasts, and retrain when due."""
    day = day_option("--as-of", as_of)
    space, study = open_study(workspace, name)

    from nextbar.live.timetable import require_live_interval

    require_live_interval(study)
    if as_of and study.timeline.is_intraday and re.search(r"\d[:T]\d|\d\s*[AP]M", as_of, re.IGNORECASE):
        day = _instant(as_of)
    with flow_runner(space, checks_data=True) as run_flow:
        from nextbar.flows import daily

        return run_flow(daily.daily, name=study.title, as_of=day, new_ledger=new_ledger)


def _instant(text: str) -> datetime:
    try:
        moment = datetime.fromisoformat(text.strip().removesuffix(" UTC"))
    except ValueError:
        raise InputError(f"--as-of cannot be {text!r}: write 2024-03-28T14:30 in UTC, or add -04:00.") from None
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def _when(text: str) -> str:
    """A date of the JSON, for a sentence or a table: 2024-03-28, or 2024-03-28 14:30 UTC."""
    return re.sub(r"T(\d\d:\d\d).*", r" \1 UTC", text)


def show_status(result: Result) -> None:
    champion = result["champion"]
    for role in ("champion", "challenger"):
        if held := result[role]:
            trained = _when(held["data_end"])
            print_line(f"{role.capitalize()}: {held['model_uri']}, {held['kind']}, trained to {trained}.")
            print_line(f"  {held['reason']}", "dim")
    print_line(
        champion["verdict"]["sentence"] if champion else "There is no champion. `nextbar run` makes one.", "bold"
    )
    _show_forecasts(result)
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
    _show_ledger(result)
    if paper := result.get("paper_account"):
        _show_paper_account(paper)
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


@command(show_status)
@name_option
@click.option("--export", metavar="FILE.csv", help="Also write the whole forecast ledger to this file.")
def status(workspace: str | None, name: str | None, export: str | None) -> Result:
    """Show the champion (the model in use), its forecasts and live accuracy, the paper account and feature drift."""
    space, study = open_study(workspace, name)

    from nextbar.live.paper import paper_status
    from nextbar.live.status import export_ledger, study_status

    if export:
        export_ledger(space, study, Path(export))
    return study_status(space, study) | {
        "paper_account": paper_status(space, study),
        "exported": export and str(Path(export).resolve()),
    }


def _show_forecasts(result: Result) -> None:
    ranked = sorted(result["forecasts"], key=lambda one: -one["probability"])
    rows = [
        (
            one["symbol"],
            _when(one["date"]),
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


def _show_ledger(result: Result) -> None:
    print_line(
        f"The ledger holds {result['ledger']['forecasts']:,} forecasts, {result['ledger']['scored']:,} of them scored."
    )


def _show_paper_account(paper: dict[str, Any]) -> None:
    if "unavailable" in paper:
        print_line(f"The paper account cannot be worked out. {paper['unavailable']}")
    elif not paper["bars"]:
        print_line(f"Paper account: its first orders, from {_when(paper['start'])}, have yet to fill.")
    else:
        print_line(
            f"Paper account ({paper['settings']}): {paper['total_return']:+.2%} after costs, "
            f"from {_when(paper['start'])} to {_when(paper['end'])}."
        )
        if usual := paper["backtest_range"]:
            print_line(f"  In the backtest, 9 in 10 such stretches made {usual['low']:+.2%} to {usual['high']:+.2%}.")
        else:
            print_line("  `nextbar backtest` gives the range to compare it with.", "dim")
        if late := paper["dates_after_the_fact"]:
            print_line(f"  {late:,} of its {paper['forecast_dates']:,} dates were forecast too late to trade.", "dim")
    for note in paper.get("notes", ()):
        print_line(f"  {note}", "dim")


def show_orders(result: Result) -> None:
    def row(order: dict[str, Any]) -> list[str]:
        numbers = (
            shares_text(order["shares"]),
            f"{order['price']:,.6g}",
            f"{order['weight']:.2%}",
            shares_text(order["target"]),
        )
        reasons = ", ".join(f"{one['feature']} {100 * one['effect']:+.2f}" for one in order.get("features", ()))
        quote = [f"{order['quoted_price']:,.6g} {order['quoted_currency']}"] if converted else []
        return [order["symbol"], order["side"], *numbers, *quote, *[reasons] * explained]

    explained = any("features" in order for order in result["orders"])
    converted = any("quoted_price" in order for order in result["orders"])
    capital = f"{result['capital']:,.0f} {result['currency'] or ''}".strip()
    print_line(f"For {capital}, from the close of {_when(result['date'])}: {result['settings']}")
    if result["holdings"] is not None:
        held = [f"{one['symbol']} {shares_text(one['shares'])}" for one in result["holdings"]]
        shorts = sum(one["shares"] < 0 for one in result["holdings"])
        print_line(f"Read {counted(len(held), 'holding')}, {shorts:,} short: {some(held, _FORECASTS_SHOWN) or 'none'}.")
    if result["orders"]:
        header = ["Symbol", "Side", "Shares", "Last close", "Weight after", "Shares after", *["As quoted"] * converted]
        print_table([*header, *["Main features (points of probability)"] * explained], map(row, result["orders"]))
    print_line("Nothing has been placed." if result["orders"] else "There is nothing to buy or sell.", "bold")
    if result["exported"]:
        print_line(f"Exported to {result['exported']}")


@command(show_orders)
@name_option
@click.option("--capital", metavar="AMOUNT", help="The account's value: cash plus positions in the study's symbols.")
@click.option("--holdings", metavar="FILE", help="Your positions: a broker's export, or rows of symbol and shares.")
@click.option("--column", "columns", multiple=True, metavar="shares=Qty", help="The holdings' symbol, shares or side.")
@click.option("--decimal", metavar=".|,", help="The holdings' decimal mark.")
@click.option("--encoding", metavar="NAME", help="The holdings' text encoding.  [default: UTF-8]")
@click.option("--explain", is_flag=True, help="Also give the features that moved each symbol's probability most.")
@click.option("--export", "--csv", "export", metavar="FILE.csv", help="Also write the orders to this file.")
def orders(workspace: str | None, name: str | None, columns: tuple[str, ...], **options: Any) -> Result:
    """List what to buy and sell, from the latest forecasts and the study's `trading` settings. Places no order."""
    space, study = open_study(workspace, name)

    from nextbar.live.orders import make_orders

    return make_orders(space, study, columns=column_option(columns, "shares=Qty"), **options)


def show_champion(result: Result) -> None:
    print_line(f"The champion of {result['name']} is {result['champion']['model_uri']} ({result['champion']['kind']}).")


@command(show_champion, runs_flow=True)
@click.argument("version", type=int)
@name_option
def promote(workspace: str | None, name: str | None, version: int) -> Result:
    """Make a registered VERSION the champion: the model that `daily` forecasts with."""
    return _make_champion(workspace, name, version)


@command(show_champion, runs_flow=True)
@name_option
def rollback(workspace: str | None, name: str | None) -> Result:
    """Make the previous champion the champion again."""
    return _make_champion(workspace, name, None)


def _make_champion(workspace: str | None, name: str | None, version: int | None) -> Result:
    space, study = open_study(workspace, name)
    with flow_runner(space) as run_flow:
        from nextbar.flows import promote

        return run_flow(promote.promote, name=study.title, version=version)
