"""The orders flow: what to buy and sell, as a page in the Prefect UI. It changes nothing, and so takes no lock."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from prefect import flow

from nextbar.errors import InputError
from nextbar.live.orders import make_orders
from nextbar.output.credentials import is_url
from nextbar.output.failures import explained
from nextbar.storage.blobs import downloaded
from nextbar.study.sweeps import study_settings
from nextbar.study.workspace import Workspace
from nextbar.tasks import step
from nextbar.tasks.pages import orders_page
from nextbar.tracking.store import Tracker


@flow(name="nextbar-orders", persist_result=False)
def orders(
    name: str | None = None, workspace: str | None = None, capital: float | None = None, holdings: str | None = None
) -> dict[str, Any]:
    """List what to buy and sell, from the latest forecasts and the study's `trading`. No order is placed.

    Args:
        name: The study. Not needed if the workspace has only one study.
        workspace: The workspace's absolute path, or its URL with no password.
        capital: The account's value: cash plus positions in the study's symbols.
        holdings: Your positions. Type them as AAPL,100; MSFT,-50, paste a broker's export, or give its path or URL.
    """
    with explained(), TemporaryDirectory() as scratch:
        space = Workspace.open(workspace)
        study, given = space.study(name), (holdings or "").strip()
        if capital is None and study_settings(study, {})[0].capital is None:
            raise InputError("Orders need the size of the account. Choose Custom run, and fill in `capital`.")
        if given and not (is_url(given) or given.startswith(("/", "~"))):
            rows = given if "\n" in given else "\n".join(["symbol,shares", *map(str.strip, given.split(";"))])
            (typed := Path(scratch, "holdings.csv")).write_text(rows + "\n", encoding="utf-8")
            given = str(typed)
        with downloaded([given or None]) as (file,):
            made = step(make_orders)(space, study, capital, file)
        orders_page(Tracker(space, study.title), made)
        return made
