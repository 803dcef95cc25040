"""The web application of a Prefect server that serves one command: the API, with no UI and no schedules."""

import asyncio
from functools import cache
from typing import Any

import httpx
from prefect.server.api.server import create_app
from sqlalchemy.orm import configure_mappers


@cache
def application() -> Any:
    """It opens its database, which the settings then in force name, only when it is served."""
    return create_app(ephemeral=True)


def prepare() -> None:
    """Do once, in a warm process, what each server would do on its first requests."""

    async def build_every_route() -> None:
        # No request leaves this process. A path that does not exist is tried against all the routes.
        async with httpx.AsyncClient(transport=httpx.ASGITransport(application())) as client:
            await client.get("http://127.0.0.1/api/no-such-path")

    asyncio.run(build_every_route())
    configure_mappers()
