"""Yahoo's HTTP transport, faked beneath the real yfinance client."""

import io
import json
import threading
import time
from urllib.parse import parse_qsl, unquote, urlsplit

import pandas as pd
import requests
from yfinance.data import YfData

from nextbar.data.yahoo import client

# By kind: Yahoo's time zone for it, and the hours at which its stated session starts and ends.
SESSIONS = {
    "FUTURE": ("America/New_York", 0, 24 - 1 / 60),
    "CURRENCY": ("Europe/London", 0, 24 - 1 / 60),
    "CRYPTOCURRENCY": ("UTC", 0, 24 - 1 / 60),
}
CENTURY = 100 * 365.25 * 86_400
# By interval: how many days back Yahoo serves, and how many in one request.
INTRADAY_LIMITS = {"1m": (30, 8), "2m": (60, 60), "5m": (60, 60), "15m": (60, 60), "1h": (730, 730)}


def chart_error(code, description):
    return {"chart": {"result": None, "error": {"code": code, "description": description}}}


class FakeYahoo(requests.adapters.BaseAdapter):
    """Serves `bars` (date, symbol, close and any other columns of bars), or `replies` ({symbol: (status, JSON)}).

    Every attribute may be changed between calls:
    - `offline`: no connection can be made. `down`: every reply is a 503.
    - `rate_limited`: how many of the next requests for a chart get a 429 (`math.inf` for all).
    - `before_reply`: called with each chart's symbol. It may return a (status, body) to send instead.
    - `kinds`: {symbol: instrumentType}. The rest are equities in `timezone`, which trade from 09:30 to 16:00.
    - `currencies`: {symbol: currency}. The rest are in USD.
    - `session_end`: when the current session closes. By default that is on the symbol's last date.
    - `intraday`: {interval: bars whose `date` is their start, with a zone}. Those that have begun are served.
    - `last_trade`: the time of the latest quote. By default that is now, or the session's close once it is over.

    `requests` counts all that was asked. `charts` lists (symbol, first date asked for) for each request for bars.
    """

    def __init__(self, bars=None, *, replies=None, timezone="America/New_York", kinds=None):
        super().__init__()
        self.bars, self.replies, self.timezone = bars, replies or {}, timezone
        self.kinds, self.currencies, self.intraday = kinds or {}, {}, {}
        self.offline = self.down = False
        self.before_reply = self.session_end = self.last_trade = None
        self.rate_limited = self.requests = 0
        self.charts = []
        self._lock = threading.Lock()

    def install(self, monkeypatch):
        """Send all of yfinance's requests here, and shrink the waits between retries."""
        session = requests.Session()
        session.trust_env = False
        for scheme in ("https://", "http://"):
            session.mount(scheme, self)
        for name, value in {"_session": session, "_cookie": None, "_crumb": None, "_cookie_strategy": "basic"}.items():
            monkeypatch.setattr(YfData(), name, value)
        for name in ("RATE_LIMIT_WAITS", "RETRY_WAITS"):
            monkeypatch.setattr(client, name, (0.001,) * len(getattr(client, name)))
        return self

    def send(self, request, **_):
        with self._lock:
            self.requests += 1
        if self.offline:
            raise requests.ConnectionError("no network")
        url = urlsplit(request.url)
        response = requests.Response()
        response.status_code, body = self._answer(url.path, dict(parse_qsl(url.query)))
        response.raw = io.BytesIO((body if isinstance(body, str) else json.dumps(body)).encode())
        response.url, response.request, response.encoding = request.url, request, "utf-8"
        return response

    def close(self):
        pass

    def _answer(self, path, query):
        if self.down:
            return 503, "<html>Will be right back</html>"
        if path.endswith("/getcrumb"):
            return 200, "crumb"
        if "/chart/" not in path:
            return 404, ""
        symbol = unquote(path.rpartition("/")[2])
        with self._lock:
            if self.rate_limited > 0:
                self.rate_limited -= 1
                return 429, "Too Many Requests"
            if "period1" in query:
                self.charts.append((symbol, pd.Timestamp(int(query["period1"]), unit="s", tz=self.timezone).date()))
        if self.before_reply and (reply := self.before_reply(symbol)):
            return reply
        if "period1" in query and int(query["period2"]) - int(query["period1"]) > CENTURY:
            return 422, chart_error("Unprocessable Entity", "Only 100 years worth of day granularity data are allowed")
        if symbol in self.replies:
            return self.replies[symbol]
        if limits := INTRADAY_LIMITS.get(query["interval"]):
            first, last = int(query["period1"]), int(query["period2"])
            if time.time() - first > limits[0] * 86_400 or last - first > limits[1] * 86_400:
                return 422, chart_error("Unprocessable Entity", f"{query['interval']} data not available")
        every = self.intraday.get(query["interval"]) if limits else self.bars
        if every is None or (bars := every[every["symbol"] == symbol]).empty:
            return 404, chart_error("Not Found", "No data found, symbol may be delisted")
        return 200, {"chart": {"result": [self._chart(symbol, bars, query)], "error": None}}

    def _chart(self, symbol, bars, query):
        kind = self.kinds.get(symbol, "EQUITY")
        timezone, start, end = SESSIONS.get(kind, (self.timezone, 9.5, 16))
        length = round((end - start) * 3600)
        dates = pd.DatetimeIndex(bars["date"])
        if is_intraday := query["interval"] in INTRADAY_LIMITS:
            bars = bars.set_axis(dates.as_unit("s").asi8).loc[: int(time.time())]
            dates = dates[: len(bars)].tz_convert(timezone).tz_localize(None).normalize().unique()
        opens = (dates + pd.Timedelta(hours=start)).tz_localize(timezone).as_unit("s").asi8
        bars = bars if is_intraday else bars.set_axis(opens)
        closes = int(self.session_end.timestamp() if self.session_end else opens[-1] + length)
        session = {"timezone": "LOCAL", "start": closes - length, "end": closes, "gmtoffset": 0}
        meta = {
            "symbol": symbol,
            "currency": self.currencies.get(symbol, "USD"),
            "instrumentType": kind,
            "exchangeTimezoneName": timezone,
            "regularMarketTime": int(self.last_trade.timestamp() if self.last_trade else min(closes, time.time())),
            "currentTradingPeriod": dict.fromkeys(("pre", "regular", "post"), session),
            "validRanges": ["1d", "5d", "max"],
        }
        if is_intraday:
            meta["tradingPeriods"] = [[session | {"start": one, "end": one + length}] for one in opens.tolist()]
        bars = bars.loc[int(query["period1"]) : int(query["period2"])] if "period1" in query else bars.iloc[-1:]
        if bars.empty:
            return {"meta": meta, "indicators": {"quote": [{}], "adjclose": [{}]}}

        def column(name):
            default = bars["close"] * (name != "volume")
            return [None if pd.isna(value) else value for value in bars.get(name, default).tolist()]

        def events(name, event):
            happened = bars[name][bars[name] > 0] if name in bars else {}
            return {str(stamp): {"date": stamp, **event(value)} for stamp, value in happened.items()}

        actions = {
            "dividends": events("dividend", lambda amount: {"amount": amount}),
            "splits": events("split", lambda ratio: {"numerator": ratio, "denominator": 1, "splitRatio": f"{ratio}:1"}),
        }
        return {
            "meta": meta,
            "timestamp": bars.index.tolist(),
            "events": {kind: listed for kind, listed in actions.items() if listed},
            "indicators": {
                "quote": [{name: column(name) for name in ("open", "high", "low", "close", "volume")}],
                **({} if is_intraday else {"adjclose": [{"adjclose": column("adj_close")}]}),
            },
        }
