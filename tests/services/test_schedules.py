import socket

import pytest

from nextbar.data.yahoo import load_yahoo
from nextbar.services.schedules import workspace_deployments
from nextbar.services.up import choose_ports
from nextbar.study import ports
from nextbar.study.settings import Study
from nextbar.study.workspace import Workspace
from tests.data.test_yahoo import market
from tests.fake_yahoo import FakeYahoo

KINDS = {"GC=F": "FUTURE", "VTSAX": "MUTUALFUND", "EURUSD=X": "CURRENCY", "BTC-USD": "CRYPTOCURRENCY"}


@pytest.mark.parametrize(
    ("settings", "cron", "timezone"),
    [
        ({"symbols": "SPY"}, "0 18", "America/New_York"),
        ({"symbols": "SPY, GC=F"}, "30 0", "America/New_York"),
        ({"symbols": "VTSAX"}, "0 6", "America/New_York"),
        ({"symbols": "EURUSD=X"}, "30 0", "Europe/London"),
        ({"symbols": "SPY, BTC-USD"}, "30 0", "UTC"),
        ({"symbols": "BTC-USD", "daily_at": "21:15"}, "15 21", "America/New_York"),
    ],
)
def test_the_daily_time_follows_the_instruments_unless_it_is_set(tmp_path, monkeypatch, settings, cron, timezone):
    workspace, study = Workspace.open(tmp_path, create=True), Study(name="study", **settings)
    FakeYahoo(market(*study.symbols, days=3), kinds=KINDS).install(monkeypatch)
    load_yahoo(study.symbols, start=None, end=None, cache=workspace.cache / "yahoo")
    workspace.save(study)
    (schedule,) = workspace_deployments(workspace)[0]["schedules"]
    assert (schedule["cron"], schedule["timezone"]) == (f"{cron} * * *", timezone)


def test_a_busy_usual_port_gives_way_to_a_free_one(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        usual, told = taken.getsockname()[1], []
        monkeypatch.setitem(ports.USUAL_PORTS, "mlflow", usual)
        port = choose_ports({"mlflow": None}, told.append)["mlflow"]
        assert usual != port == ports.free_port(port) and f"port {port}" in told[0]
    assert choose_ports({"mlflow": None}, told.append) == {"mlflow": usual}
