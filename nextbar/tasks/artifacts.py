"""Short summaries for the Prefect UI."""

import re

from prefect.artifacts import create_markdown_artifact


def publish_summary(key: str, sentences: list[str], table: list[dict[str, object]]) -> None:
    lines = [f"{_as_text(sentence)}\n" for sentence in sentences]
    if table:
        rows = [list(table[0]), *(row.values() for row in table)]
        header, *body = ("| " + " | ".join(map(_cell, row)) + " |" for row in rows)
        lines += [header, "|" + " --- |" * len(table[0]), *body]
    create_markdown_artifact("\n".join(lines), key=re.sub(r"[^a-z0-9]+", "-", key.lower()).strip("-"))


def _cell(value: object) -> str:
    return "" if value is None else f"{value:.4f}" if isinstance(value, float) else _as_text(str(value))


def _as_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|#!&~$])", r"\\\1", " ".join(text.split()))
