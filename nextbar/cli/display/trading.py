"""The results of `backtest` and `orders`."""

from typing import Any

from nextbar.cli.display.printing import number, print_line, print_table
from nextbar.cli.terminal import Result

_TRIALS_SHOWN = 10


def show_backtest(result: Result) -> None:
    if len(result["sweep"]) > 1:
        best = sorted(result["sweep"], key=lambda trial: -(trial["sharpe"] if trial["sharpe"] is not None else -1e9))
        rows = [
            (one["trial"], number(one["sharpe"], ".2f"), number(one["cagr"], ".1%")) for one in best[:_TRIALS_SHOWN]
        ]
        print_table([f"Best of {len(best)} trials", "Sharpe", "CAGR"], rows)
        print_line(f"Probability of backtest overfitting: {number(result['overfitting_probability'], '.0%')}")
    settings = result["settings"]
    print_line()
    print_line(
        f"{result['model']}, {settings['strategy']}, {settings['cost_bps']:g} bp a side, "
        f"{settings['start']} to {settings['end']}"
    )
    print_line(result["description"], "dim")
    shown = {
        "CAGR": ("cagr", ".1%"),
        "Volatility": ("volatility", ".1%"),
        "Sharpe": ("sharpe", ".2f"),
        "Worst drawdown": ("max_drawdown", ".1%"),
        "Exposure": ("exposure", ".0%"),
        "Turnover a year": ("turnover", ".1f"),
    }
    sides = [result["statistics"][side] for side in ("strategy", "day_late", "benchmark")]
    figures = [[title, *(number(side[key], form) for side in sides)] for title, (key, form) in shown.items()]
    print_table(["", "Strategy", "A day late", result["benchmark"][0].upper() + result["benchmark"][1:]], figures)
    if sizes := result["capacity"]:
        rows = [(f"{one['capital']:,.0f}", number(one["sharpe"], ".2f"), number(one["cagr"], ".1%")) for one in sizes]
        print_table(["Capital", "Sharpe", "CAGR"], rows)
    print_line(result["verdict"]["sentence"], "bold")
    print_line(f"Run {result['study_run_id'][:8]}: {result['skill']['sentence']}")
    if result["break_even_bps"] is not None:
        print_line(f"It breaks even at a cost of {result['break_even_bps']:.1f} bp a side.")
    print_line()
    print_line(f"Report:   {result['report']}")
    print_line("          (equity.csv, positions.csv and trades.csv are beside it)", "dim")


def show_orders(result: Result) -> None:
    def row(order: dict[str, Any]) -> list[str]:
        numbers = f"{order['shares']:,}", f"{order['price']:,.6g}", f"{order['weight']:.2%}", f"{order['target']:,}"
        reasons = ", ".join(f"{one['feature']} {100 * one['effect']:+.2f}" for one in order.get("features", ()))
        return [order["symbol"], order["side"], *numbers, *[reasons] * explained]

    explained = any("features" in order for order in result["orders"])
    print_line(f"For {result['capital']:,.0f}, from the close of {result['date']}: {result['settings']}")
    if result["orders"]:
        header = ["Symbol", "Side", "Shares", "Last close", "Weight after", "Shares after"]
        print_table([*header, *["Main features (points of probability)"] * explained], map(row, result["orders"]))
    print_line("Nothing has been placed." if result["orders"] else "There is nothing to buy or sell.", "bold")
    if result["exported"]:
        print_line(f"Exported to {result['exported']}")
