"""Text for the Prefect and MLflow UIs, which read it as Markdown."""

import re


def as_text(text: str) -> str:
    """On one line, with nothing in a user's names that could become markup."""
    return re.sub(r"([\\`*_\[\]<>|#!&~$])", r"\\\1", " ".join(text.split()))
