"""Each flow run's page in the Prefect UI: its conclusion, its dates, the training run behind it, and links."""

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any
from uuid import UUID

from prefect import get_client
from prefect.artifacts import create_markdown_artifact
from prefect.client.schemas.actions import ArtifactCreate, ArtifactUpdate
from prefect.client.schemas.filters import ArtifactFilter
from prefect.logging import get_run_logger
from prefect.runtime import flow_run

from nextbar.errors import counted, some
from nextbar.live.health import page_link, studies_by_health
from nextbar.output.credentials import is_url
from nextbar.output.formats import as_text, records, shares_text
from nextbar.study.settings import Study
from nextbar.study.workspace import Workspace
from nextbar.tasks.context import role_sentence
from nextbar.tracking.registry import Registry, Version
from nextbar.tracking.store import Tracker
from nextbar.train.artifacts import REPORT

if TYPE_CHECKING:  # Each flow loads only its own libraries.
    from nextbar.backtest.results import ProfitVerdict, Sweep
    from nextbar.live.daily import DayRecord
    from nextbar.report.summary import RunSummary
    from nextbar.research.compare import Pairing
    from nextbar.train.record import Trained

MOST_ROWS = 1_000
Row = Mapping[str, object]


def publish_page(
    key: str,
    name: str,
    sentences: Sequence[str],
    links: Mapping[str, str],
    table: Sequence[Row] = (),
    *,
    names_run: bool = True,
    whole_table: bool = False,
) -> None:
    """Rename the flow run to `name`, and write the conclusion to its log (which the UI opens first) and an artifact.

    `links` maps titles to URLs. A table of over MOST_ROWS keeps its first and last rows, unless `whole_table`.
    """
    if names_run:
        with get_client(sync_client=True) as client:
            client.update_flow_run(flow_run.id, name=name)
    addresses = [f"{title}: {address}" for title, address in links.items() if is_url(address)]
    get_run_logger().info("\n".join([*sentences, *addresses]))
    create_markdown_artifact(
        page_text(sentences, links, table, len(table) if whole_table else MOST_ROWS),
        key=re.sub(r"[^a-z0-9]+", "-", key.lower()).strip("-"),
        description=as_text(name),
    )


def page_text(sentences: Sequence[str], links: Mapping[str, str], table: Sequence[Row], most: int = MOST_ROWS) -> str:
    paragraphs = [*map(as_text, sentences)]
    if links:
        paragraphs.append(" · ".join(f"[{as_text(title)}]({address})" for title, address in links.items()))
    if len(table) > most:
        half = most // 2
        paragraphs.append(f"These are the first {half:,} and the last {half:,} of {len(table):,} rows.")
        table = [*table[:half], *table[-half:]]
    if table:
        rows = [list(table[0]), *(row.values() for row in table)]
        header, *body = ("| " + " | ".join(map(_cell, row)) + " |" for row in rows)
        paragraphs.append("\n".join([header, "|" + " --- |" * len(table[0]), *body]))
    return "\n\n".join(paragraphs)


def _cell(value: object) -> str:
    return "" if value is None else f"{value:.4f}" if isinstance(value, float) else as_text(str(value))


def train_page(tracker: Tracker, trained: "Trained", *, names_run: bool = True) -> None:
    """Pass `names_run=False` for a retrain within a daily run, which must keep its own name."""
    comparison, run_id = trained.result.comparison, trained.provenance.run_id
    sentence = comparison.verdict.sentence
    roles = [role_sentence(version, decision.role, decision.reason) for version, decision in trained.registered]
    headings = {"name": "Model", "statistic": "Evidence", "auc": "AUC", "rank_ic": "Rank IC", "error": "Failure"}
    board = comparison.leaderboard.filter(list(headings)).dropna(axis=1, how="all").rename(columns=headings)
    publish_page(
        f"{tracker.server_name}-train",
        f"{tracker.name} to {comparison.rows['date'].iloc[-1]:%F}: {_answer(sentence)}",
        [sentence, *trained.description, *roles, f"This is training run {run_id}."],
        _links(tracker, run_id) | {"Compare the models": tracker.link(*reversed(trained.children.values()))},
        records(board),
        names_run=names_run,
    )


def backtest_page(
    tracker: Tracker, run_id: str, source: "RunSummary", result: "Sweep", verdict: "ProfitVerdict"
) -> None:
    best, tried = result.backtest, len(result.table)
    picked = f", the best of {tried:,} by Sharpe ratio" if tried > 1 else ""
    sides = {
        "strategy": best.strategy,
        "a bar late": best.day_late,
        f"benchmark: {best.benchmark_name}": best.benchmark,
    }
    publish_page(
        f"{tracker.server_name}-backtest",
        f"{tracker.name} {best.settings.strategy}: {_answer(verdict.sentence)}",
        [
            verdict.sentence,
            f"It traded {result.best}{picked}, from {best.start:%F} to {best.end:%F}. {best.description}",
            f"The predictions are those of training run {source.run_id}. {source.verdict.sentence}",
            *best.notes,
            *best.attribution.notes,
        ],
        _links(tracker, run_id) | {"Training run": tracker.link(source.run_id)},
        [
            {
                "After costs": name,
                "Total return": f"{side.total_return:z,.1%}",
                "Sharpe ratio": None if side.sharpe is None else f"{side.sharpe:z.2f}",
                "Worst drawdown": f"{side.max_drawdown:z.1%}",
            }
            for name, side in sides.items()
        ],
    )


def daily_page(registry: Registry, study: Study, record: "DayRecord", study_page: str | None = None) -> None:
    """Published even on a day with no forecasts, so that a successful run always says what it did."""
    tracker, day, count = registry.tracker, record.day, len(record.forecasts)
    when = study.timeline.text(day.date)
    sentences, links = [f"{when}. {record.message}"], {"The study's runs": tracker.link()}
    if record.absent:
        sentences.append(f"There is no forecast for {some(record.absent)}.")
    if version := record.version or registry.holder():
        sentences += [version.record.forecast_heading(study)] if count else []
        sentences += [_model_origin(version), version.record.verdict]
        links = _version_links(tracker, version)
    links = _study_links(tracker, study_page) | links
    ranked = record.forecasts.sort_values("probability", ascending=False, kind="stable")
    publish_page(
        f"{tracker.server_name}-daily",
        f"{tracker.name} {when}: " + (f"{day.skipped}, nothing added" if day.skipped else f"{count:,} forecasts"),
        sentences,
        links,
        [
            {"Symbol": one["symbol"], "Probability": f"{one['probability']:.1%}"}
            | {"Version": one["model_version"], "Made": "after the fact" if one["after_the_fact"] else "in time"}
            for one in records(ranked)
        ],
    )


def experiment_page(tracker: Tracker, trained: "Trained", pairing: "Pairing", adopting: str) -> None:
    verdict, changes = trained.result.comparison.verdict, pairing.changed
    publish_page(
        f"{tracker.server_name}-experiment",
        f"{tracker.name} with other {some(changes, 3) or 'data'}: {_answer(pairing.sentence)}",
        [pairing.sentence, verdict.sentence, adopting, f"To backtest it, give the run {pairing.first.run_id}."],
        _links(tracker, pairing.first.run_id)
        | {"Beside the saved study": tracker.link(pairing.first.run_id, pairing.second.run_id)},
        [
            {"Setting": name, "The experiment": _setting(ours), "The saved study": _setting(theirs)}
            for name, (ours, theirs) in changes.items()
        ],
    )


def _setting(value: object) -> str:
    return "none" if value in (None, []) else some(value, 20) if isinstance(value, list) else str(value)


def orders_page(tracker: Tracker, made: Mapping[str, Any]) -> None:
    """`made` is the JSON of `nextbar orders`."""
    capital = f"{made['capital']:,.0f} {made['currency'] or ''}".strip()
    held = [f"{one['symbol']} {shares_text(one['shares'])}" for one in made["holdings"] or ()]
    publish_page(
        f"{tracker.server_name}-orders",
        f"{tracker.name} {made['date']}: {counted(len(made['orders']), 'order')}",
        [
            f"For {capital}, from the close of {made['date']}: {made['settings']}. Nothing has been placed.",
            f"Read {counted(len(held), 'holding')}: {some(held, 40)}." if held else "The account holds only cash.",
            *made["notes"],
        ],
        _study_links(tracker, page_link(tracker)),
        [
            {"Symbol": one["symbol"], "Side": one["side"], "Shares": shares_text(one["shares"])}
            | {"Last close": f"{one['price']:,.6g}", "Weight after": f"{one['weight']:.2%}"}
            | {"Shares after": shares_text(one["target"])}
            for one in made["orders"]
        ],
        whole_table=True,
    )


def index_page(workspace: Workspace) -> UUID:
    """One artifact that lists the workspace's studies, with those that need attention first. Returns its id."""
    rows = []
    for health in studies_by_health(workspace):
        name = f"[{as_text(health.name)}]({health.page})" if health.page else as_text(health.name)
        cells = (health.state, health.checked_at and f"{health.checked_at:%F %H:%M} UTC", " ".join(health.problems))
        rows.append(f"| {name} | {' | '.join(map(_cell, cells))} |")
    text = "\n".join(["| Study | State | Last daily run | Why |", "| --- | --- | --- | --- |", *rows])
    key = f"all-studies-{workspace.id[:8]}"
    with get_client(sync_client=True) as client:
        # Rewritten in place, so that a link to it always shows the latest.
        for index in client.read_artifacts(artifact_filter=ArtifactFilter.model_validate({"key": {"any_": [key]}})):
            client.update_artifact(index.id, ArtifactUpdate(data=text))
            return index.id
        return client.create_artifact(ArtifactCreate(key=key, type="markdown", description="All studies", data=text)).id


def _study_links(tracker: Tracker, page: str | None) -> dict[str, str]:
    """This renews the index too. It is in the same Prefect UI. A run's page and an artifact's are equally deep."""
    index = {"All studies": f"../../artifacts/artifact/{index_page(tracker.workspace)}"}
    return {"The study's page": page, **index} if page else index


def promote_page(tracker: Tracker, version: Version, reason: str) -> None:
    publish_page(
        f"{tracker.server_name}-promote",
        f"{tracker.name}: version {version.number} is the champion",
        [role_sentence(version, "champion", reason), _model_origin(version), version.record.verdict],
        _version_links(tracker, version),
    )


def _model_origin(version: Version) -> str:
    record = version.record
    return (
        f"The model is version {version.number} ({record.model}), trained on the bars up to {record.data_end} "
        f"in training run {record.study_run}."
    )


def _links(tracker: Tracker, run_id: str) -> dict[str, str]:
    return {
        "Report": tracker.file_link(run_id, REPORT),
        "MLflow run": tracker.link(run_id),
        "The study's runs": tracker.link(),
    }


def _version_links(tracker: Tracker, version: Version) -> dict[str, str]:
    return _links(tracker, version.record.study_run) | {"Model": tracker.version_link(version.name, version.number)}


def _answer(sentence: str) -> str:
    """The words before a verdict's colon, such as `no skill found`."""
    return sentence.partition(":")[0].lower()
