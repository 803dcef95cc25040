"""Small comparisons and backtests, made by the real pipeline."""

from functools import cache

import pandas as pd
from sklearn.linear_model import LogisticRegression

from nextbar.data.simulated import simulate_market
from nextbar.report.summary import summarise
from nextbar.study.settings import Study
from tests.stages import ready_of, result_of

ODD_SYMBOLS = ["<script>alert(1)</script>", r"$\frac{$", "=1+1", "贵州茅台"]
NO_FINDINGS = pd.DataFrame(columns=["symbol", "date", "check", "severity", "message"])


class Secretive(LogisticRegression):
    @property
    def feature_importances_(self):
        raise RuntimeError("not telling")


class Broken(LogisticRegression):
    def fit(self, features, labels):
        raise RuntimeError("<b>cannot fit</b>")


@cache
def bars():
    """Tomorrow's session reverses today's return."""
    market = simulate_market(len(ODD_SYMBOLS), 800, edge="linear", strength=0.4).bars
    symbols = dict(zip(market["symbol"].unique(), ODD_SYMBOLS, strict=True))
    return market.assign(symbol=market["symbol"].map(symbols)).sort_values(["symbol", "date"], ignore_index=True)


def compared(source=None, *, explain=True, **settings):
    ready = ready_of(
        bars() if source is None else source, **{"features": "returns", "folds": 2, "tune": False} | settings
    )
    return result_of(ready, explain=explain).comparison


def summarised(comparison, **given):
    usual = {
        "name": "study",
        "run_id": "a" * 32,
        "study": Study(folds=2),
        "data_hash": "f" * 64,
        "findings": NO_FINDINGS,
        "excluded": (),
        "notes": (),
        "close_fill_share": 0.0,
    }
    return summarise(comparison, **usual | given)


def in_format_1(summary):
    """The summary.json that 0.1.0 would have stored."""
    added = dict.fromkeys(("symbol_names", "event", "interval", "fill", "inputs", "has_universe", "holdout"), True)
    added["best_rule"] = added["has_tables"] = True
    added["verdict"] = {"question", "delay_share", "tries", "p_value_all_tries"}
    added["leaderboard"] = {"__all__": {"rank_ic"}}
    return summary.model_copy(update={"format": 1}).model_dump_json(exclude=added).encode()


def last_return(prices):
    return prices["close"].pct_change()
