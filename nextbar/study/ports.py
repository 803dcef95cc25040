"""The ports of the workspace's servers."""

import socket
from collections.abc import Collection
from contextlib import suppress

HOST = "127.0.0.1"
USUAL_PORTS = {"prefect": 4200, "mlflow": 5000}
_TRIED = 20


def free_port(wanted: int = 0) -> int:
    """`wanted`, or any port if it is 0. Raises OSError if it is taken."""
    with socket.create_server((HOST, wanted)) as probe:
        return probe.getsockname()[1]


def default_port(server: str, reserved: Collection[int | None] = ()) -> int:
    """The first free port from the server's usual one, so that a link made now works once `nextbar up` runs."""
    for port in range(USUAL_PORTS[server], USUAL_PORTS[server] + _TRIED):
        if port not in reserved:
            with suppress(OSError):
                return free_port(port)
    return free_port()
