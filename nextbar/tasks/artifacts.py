"""A flow run's page in the Prefect UI, which is all that someone with no terminal sees of it."""

import re
from collections.abc import Mapping, Sequence

from prefect import get_client
from prefect.artifacts import create_markdown_artifact
from prefect.logging import get_run_logger
from prefect.runtime import flow_run

from nextbar.output.formats import as_text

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
) -> None:
    """Name the flow run by its outcome, and give the conclusion both in its log, which opens first, and as an artifact.

    `links` are addresses by their titles. A long table keeps its first and last rows, and says so.
    """
    if names_run:
        with get_client(sync_client=True) as client:
            client.update_flow_run(flow_run.id, name=name)
    get_run_logger().info("\n".join([*sentences, *(f"{title}: {address}" for title, address in links.items())]))
    create_markdown_artifact(
        page_text(sentences, links, table),
        key=re.sub(r"[^a-z0-9]+", "-", key.lower()).strip("-"),
        description=as_text(name),
    )


def page_text(sentences: Sequence[str], links: Mapping[str, str], table: Sequence[Row]) -> str:
    paragraphs = [*map(as_text, sentences)]
    if links:
        paragraphs.append(" · ".join(f"[{as_text(title)}]({address})" for title, address in links.items()))
    if len(table) > MOST_ROWS:
        half = MOST_ROWS // 2
        paragraphs.append(f"These are the first {half:,} and the last {half:,} of {len(table):,} rows.")
        table = [*table[:half], *table[-half:]]
    if table:
        rows = [list(table[0]), *(row.values() for row in table)]
        header, *body = ("| " + " | ".join(map(_cell, row)) + " |" for row in rows)
        paragraphs.append("\n".join([header, "|" + " --- |" * len(table[0]), *body]))
    return "\n\n".join(paragraphs)


def _cell(value: object) -> str:
    return "" if value is None else f"{value:.4f}" if isinstance(value, float) else as_text(str(value))
