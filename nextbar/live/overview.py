"""A study's current page, which every daily run writes, and its live record as MLflow metrics by date.

Both go to one MLflow run for each target of the study, so that a link to the page stays right.
"""

import json
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pandas as pd
from mlflow.entities import Metric, Run

from nextbar.errors import NextbarError, some
from nextbar.features.labels import choose_label
from nextbar.live.daily import DayRecord
from nextbar.live.doubts import doubtful_symbols
from nextbar.live.health import LIVE_RUN, PAGE, Health, page_link
from nextbar.live.orders import cautions
from nextbar.live.paper import AtHand, open_live, paper_status, wanted_weights
from nextbar.live.status import study_status, unsealed
from nextbar.live.today import Today
from nextbar.output.credentials import masked
from nextbar.output.formats import as_text, records
from nextbar.output.storage import write_text
from nextbar.report.chart import Axis, Chart, Line, Lines, days
from nextbar.report.html import study_page
from nextbar.study.settings import Study
from nextbar.study.workspace import Workspace
from nextbar.tracking.ledger import Ledger
from nextbar.tracking.registry import Registry
from nextbar.tracking.store import Tracker

_LOGGED_TO = "nextbar.logged_to"  # a tag of the run: each metric's last step
_SMALLEST_TRADE = 5e-5  # A smaller share of the capital would show as 0.00%.


def problems_of(record: DayRecord) -> list[str]:
    problems = [record.message] if record.day.skipped == "stale" else []
    problems += [f"There is no bar, and so no forecast, for {some(record.absent)}."] if record.absent else []
    problems += [feed.message for feed in record.dead_feeds]
    restated = [change.symbol for change in record.restated if change.kind == "restated"]
    return problems + ([f"The source changed past returns of {some(restated)}."] if restated else [])


def publish_overview(registry: Registry, study: Study, problems: list[str], today: Today | None = None) -> str:
    """Write the page, the metrics and the study's health. `problems` are the day's own. Returns the page's link."""
    tracker, workspace, now = registry.tracker, registry.tracker.workspace, datetime.now(UTC)
    health = Health(name=study.title, checked_at=now, problems=[*map(masked, problems)], page=page_link(tracker))
    health.save(workspace)  # Saved first too, since MLflow or the ledger may be what failed.
    status, paper = study_status(workspace, study, registry), paper_status(workspace, study, (registry, today))
    trades = _trades(workspace, study, (registry, today))
    health.problems += [*_shortfalls(status, paper or {}), *trades.pop("problems")]
    series = _series_by_date(unsealed(Ledger.of(workspace, study.title).entries(), study), study, paper or {})
    page = study_page(_charts(series, study), health=health, status=status, paper=paper, trades=trades)
    write_text(workspace.folder(study.title) / PAGE, page)

    run = _live_run(tracker, study)
    tracker.log_files(run.info.run_id, {PAGE: page.encode()})
    _log_by_date(tracker, run, series, "%Y%m%d%H%M" if study.timeline.is_intraday else "%Y%m%d")
    health.page = link = tracker.file_link(run.info.run_id, PAGE)
    note = f"{health.state} on {now:%F}. {as_text(' '.join(health.problems))[:4000]}\n\n[The study's page]({link})"
    tracker.log(run.info.run_id, tags={"mlflow.note.content": note})
    tracker.set_tag(LIVE_RUN, run.info.run_id)
    # The experiment's description is left alone once a user has written one.
    if (tracker.tag("mlflow.note.content") or "[The study's page]").startswith("[The study's page]"):
        tracker.set_tag("mlflow.note.content", f"[The study's page]({link}) has its health, orders and live record.")
    health.save(workspace)
    return link


def _shortfalls(status: Mapping[str, Any], paper: Mapping[str, Any]) -> list[str]:
    """Drift, and live results that luck does not explain."""
    found, live, champion = [], status["live"], status["champion"]
    if drifted := [one["feature"] for one in status["drift"] if one["drifted"]]:
        found.append(f"These features have drifted: {some(drifted)}.")
    if live and champion and (live["auc_high"] or 1) < (expected := champion["walk_forward"]["auc_low"] or 0):
        found.append(f"The live AUC is at most {live['auc_high']:.3f}, and at least {expected:.3f} was expected.")
    if (usual := paper.get("backtest_range")) and paper["total_return"] < usual["low"]:
        found.append(f"The paper account's {paper['total_return']:+.1%} is worse than 19 in 20 backtested stretches.")
    return found


def _trades(workspace: Workspace, study: Study, at_hand: AtHand) -> dict[str, Any]:
    """The strategy's weights before and after its next orders. Shares need the user's capital and holdings."""
    try:
        if not choose_label(study).directional or (live := open_live(workspace, study, at_hand)) is None:
            return {"rows": None, "notes": [], "problems": []}
        account = live.account()
        grid, version = account.market.grid, int(live.forecasts["model_version"].iloc[-1])
        told = cautions(study, live, used := live.registry.version(version), grid.dates[-1])
        notes = [*(note.removesuffix(used.record.verdict) for note in told), *live.notes]
        doubts = doubtful_symbols(account.market, account.market)
    except NextbarError as error:
        return {"rows": None, "notes": [], "problems": [f"There are no orders. {error}"]}
    weights = pd.DataFrame({"symbol": grid.symbols, "held": account.book.weights()[-1]})
    weights = weights.assign(wanted=wanted_weights(account)[0]).eval("change = wanted - held")
    weights = weights[(weights[["wanted", "change"]].abs().max(axis=1) >= _SMALLEST_TRADE)]
    withheld = weights["symbol"].isin(doubts)
    return {
        "rows": records(weights[~withheld].sort_values("change", key=np.abs, ascending=False, kind="stable")),
        "date": study.timeline.text(grid.dates[-1]),
        "settings": live.settings.key(),
        "notes": notes,
        "problems": [f"No order for {symbol}. {doubts[symbol]}" for symbol in weights["symbol"][withheld][:10]],
    }


def _series_by_date(entries: pd.DataFrame, study: Study, paper: Mapping[str, Any]) -> dict[str, pd.Series]:
    own = entries[entries["line"] == study.target]
    series = {"forecasts": own.groupby("date").size()}
    scored = own[own["outcome"].isin(["up", "down"])]
    for name, rows in (("live", scored[~scored["after_the_fact"]]), ("replayed", scored[scored["after_the_fact"]])):
        hits = ((rows["probability"] > 0.5) == (rows["outcome"] == "up")).groupby(rows["date"])
        series[f"{name}_accuracy"] = hits.mean()
        series[f"{name}_accuracy_so_far"] = hits.sum().cumsum() / hits.size().cumsum()
    if equity := paper.get("equity"):
        dates = pd.to_datetime([one["date"] for one in equity], utc=True).tz_convert(None)
        series["paper_equity"] = pd.Series([one["equity"] for one in equity], dates)
    return {name: values for name, values in series.items() if len(values)}


def _charts(series: Mapping[str, pd.Series], study: Study) -> dict[str, Chart]:
    if len(equity := series.get("paper_equity", pd.Series())) < 2:
        return {}
    x = Axis(unit="instant" if study.timeline.is_intraday else "date")
    panel = Lines(x, Axis(unit="percent"), [Line.of("Paper account", days(equity.index), equity - 1)], guide="zero")
    return {"paper": Chart("Return after costs", "What following every order since the first has earned.", [panel])}


def _live_run(tracker: Tracker, study: Study) -> Run:
    for run in tracker.finished_runs("live"):
        if run.data.tags["nextbar.line"] == study.target:
            return run
    with tracker.run(f"live {study.target}", "live", {"nextbar.line": study.target}) as run_id:
        return tracker.client.get_run(run_id)


def _log_by_date(tracker: Tracker, run: Run, series: Mapping[str, pd.Series], step_format: str) -> None:
    """Log the dates that are new. A point's step spells its date, and its time is that date."""
    logged, points = json.loads(run.data.tags.get(_LOGGED_TO, "{}")), []
    for name, values in series.items():
        dates = pd.DatetimeIndex(values.index)
        for step, milliseconds, value in zip(
            dates.strftime(step_format), dates.as_unit("ms").asi8, values, strict=True
        ):
            if int(step) > logged.get(name, 0):
                points.append(Metric(name, float(value), max(int(milliseconds), 0), int(step)))
                logged[name] = int(step)
    tracker.client.log_batch(run.info.run_id, points)
    tracker.log(run.info.run_id, tags={_LOGGED_TO: json.dumps(logged)})
