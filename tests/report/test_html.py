import html
import re
import subprocess
import sys
from functools import cache

import pandas as pd
import pytest

from nextbar.backtest.runner import sweep
from nextbar.data.loaded import Exclusion
from nextbar.data.market import MarketData
from nextbar.data.universe import Universe
from nextbar.report.figures import run_artifacts
from nextbar.report.html import backtest_report, backtest_view, evaluation_view, run_report
from nextbar.report.summary import open_summary
from nextbar.study.inputs import UniverseSettings
from nextbar.study.trading import BacktestSettings
from nextbar.verdicts.profit import judge_profit
from tests.browser import chromium
from tests.report.cases import ODD_SYMBOLS, bars, compared, in_format_1, summarised

pytestmark = pytest.mark.filterwarnings("error")

NAME = '</title><img src=x onerror="alert(1)"> {{ 7*7 }} ' + "w" * 50
SMALLEST_TEXT = """Math.min(...[...document.querySelectorAll('figure :is(span, b, td, th, p)')]
    .map(one => parseFloat(getComputedStyle(one).fontSize)))"""
OVERLAPPING_TICKS = """[...document.querySelectorAll('.x + .x')]
    .filter(one => one.getBoundingClientRect().left < one.previousElementSibling.getBoundingClientRect().right)
    .map(one => one.textContent)"""


@cache
def run():
    comparison = compared(models=["logistic", "naive_bayes", "tests.report.cases:Broken"])
    finding = {"symbol": ODD_SYMBOLS[0], "date": pd.Timestamp("2001-02-05"), "check": "jump", "severity": "warning"}
    summary = summarised(
        comparison,
        name=NAME,
        findings=pd.DataFrame([finding | {"message": "<i>A jump.</i>"}] * 300),
        excluded=[Exclusion("<u>GONE</u>", "No bars.")],
        notes=["<em>A note.</em>"],
    )
    return comparison, summary, run_artifacts(comparison)


def backtested(*settings, prices=None, model="logistic", stored=None):
    comparison, (summary, figures) = run()[0], stored or run()[1:]
    predictions = comparison.predictions().query("model == @model")
    result = sweep(bars() if prices is None else prices, {one.key(): (predictions, one) for one in settings}, horizon=1)
    verdict = judge_profit(result.backtest, trials=3, trial_sharpes=[])
    return result, backtest_report(summary, figures, result, verdict, model=model)


def words(page):
    """The visible text, which must hold no missing value."""
    text = " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page.partition("<body>")[2])).split())
    assert not re.search(r"\b(nan|NaN|NaT|inf|None)\b", text)
    return text


def test_a_run_report_starts_with_the_verdict_and_hides_no_failure():
    _, summary, figures = run()
    text = words(run_report(summary, figures))
    order = ["Skill found", "Not tested here", "1 model failed", "Leaderboard", "Failed. RuntimeError", "ROC of every"]
    order += ["Reliability", "Feature importance", "Data findings", "200 of 300 findings", "Survivorship"]
    assert sorted(order, key=text.index) == order
    assert summary.verdict.sentence.partition(": ")[2] in text
    best = summary.leaderboard[0]
    assert f"logistic selected {best.statistic:.2f} {best.rank_ic:.4f} {best.auc:.4f}" in text


@pytest.mark.parametrize("without_bars", [["GONE"], []])
def test_page_one_warns_of_members_that_have_no_bars(without_bars):
    symbols = [*bars()["symbol"].unique(), *without_bars]
    spells = pd.DataFrame({"symbol": symbols, "first": bars()["date"].min(), "last": pd.NaT})
    data = MarketData(bars(), universe=Universe(UniverseSettings(file="members.csv"), spells, "members.csv"))
    comparison, _, figures = run()
    page_one = words(run_report(summarised(comparison, inputs=data.inputs), figures)).partition("Leaderboard")[0]
    assert ("hindsight" in page_one) == bool(without_bars)


@pytest.mark.parametrize(
    ("share", "expected"),
    [(0, "the next open, the first"), (1, "the next close, because"), (0.25, "(25.0% of"), (1e-5, "(under 0.1% of")],
)
def test_the_report_says_which_fill_was_used(share, expected):
    _, summary, figures = run()
    assert expected in words(run_report(summary.model_copy(update={"close_fill_share": share}), figures))


def test_a_backtest_report_gives_the_best_trial_beside_the_benchmark():
    result, page = backtested(BacktestSettings(threshold=0.99), BacktestSettings(strategy="long_short", cost_bps=2))
    best, text = result.backtest, words(page).replace("−", "-")
    sharpes = (f"{one.sharpe:.2f}" for one in (best.strategy, best.benchmark, best.day_late))
    assert f"Sharpe ratio {' '.join(sharpes)}" in text
    assert f"{result.best} best {best.strategy.sharpe:.2f}" in text
    assert f"probability of overfitting is {result.overfitting_probability:.0%}" in text
    assert f"At a cost of {best.break_even_bps:.1f} basis points a side, the strategy ends level with its start" in text
    for assumption in ("are 2 basis points a side", "Shorts pay 50", "Cash earns nothing", "filled at the next open"):
        assert assumption in text


def test_a_backtest_report_leads_with_the_money_and_diagnoses_the_model_that_was_traded():
    result, page = backtested(BacktestSettings(strategy="long_short"), model="naive_bayes")
    best, text = result.backtest, words(page)
    assert run()[1].selected == "logistic"
    order = ["贵州茅台", "long_short", f"{best.start:%F} to {best.end:%F}", "run aaaaaaaa"]
    order += [f"100 became {100 * best.equity['equity'].iloc[-1]:.0f}", "This backtest traded naive_bayes"]
    order += ["Drawdown", "Monthly returns", "Rolling Sharpe", "Exposures", "Leaderboard", "naive_bayes traded"]
    order += ["ROC: naive_bayes", "Reliability: naive_bayes", "Permutation importance: naive_bayes"]
    assert sorted(order, key=text.index) == order


@pytest.mark.parametrize(("model", "pictures"), [("logistic", 4), ("naive_bayes", 3)])
def test_a_run_of_the_first_release_shows_its_pictures_but_not_another_models_importance(model, pictures):
    _, summary, figures = run()
    old = open_summary(in_format_1(summary), summary.run_id)
    pngs = {name: content for name, content in figures.items() if name.endswith(".png")}
    page = backtested(BacktestSettings(), model=model, stored=(old, pngs))[1]
    assert page.count("<img ") == pictures
    assert "Monthly returns" in words(page)


def test_notebook_views_escape_text_and_style_only_themselves():
    backtest = backtested(BacktestSettings())[0].backtest
    views = evaluation_view(run()[0]), backtest_view(backtest, judge_profit(backtest, trials=1, trial_sharpes=[]))
    assert "&lt;b&gt;cannot fit&lt;/b&gt;" in views[0]
    assert f"<td>{backtest.strategy.sharpe:.2f}</td>" in views[1]
    for view in views:
        selectors = ",".join(re.findall(r"([^{}]+)\{", re.search(r"<style>(.*)</style>", view, re.S)[1])).split(",")
        assert {selector.split()[0] for selector in selectors} == {".nextbar-view"}


def test_a_strategy_that_never_trades():
    text = words(backtested(BacktestSettings(threshold=0.99))[1])
    assert "No profit The strategy never traded." in text
    assert "Total return 0.0%" in text
    assert "overfitting" not in text
    assert "Even if trading were free" not in text


def test_a_strategy_that_loses_everything():
    prices = bars().copy()
    prices.loc[prices["date"] > "2002-09-01", ["open", "high", "low", "close"]] *= 5
    text = words(backtested(BacktestSettings(strategy="sized", threshold=0.99), prices=prices)[1])
    assert "No profit The strategy lost everything on 2002-09-02." in text
    assert "Total return −100.0%" in text


def test_a_backtest_of_one_day():
    day = {"start": "2002-09-02", "end": "2002-09-02"}
    assert "No verdict on profit" in words(backtested(BacktestSettings(strategy="top_bottom", **day))[1])


def test_reports_open_offline_in_a_browser_and_keep_text_as_text(tmp_path):
    pages = {"run": run_report(*run()[1:]), "backtest": backtested(BacktestSettings(), BacktestSettings(cost_bps=1))[1]}
    problems, requests = [], []
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 360, "height": 740})
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda request: requests.append(request.url))
        for kind, content in pages.items():
            (tmp_path / f"{kind}.html").write_text(content, encoding="utf-8")
            page.goto((tmp_path / f"{kind}.html").as_uri())
            last_finding = page.get_by_text("<i>A jump.</i>").last
            assert not last_finding.is_visible()
            page.emulate_media(media="print")
            assert last_finding.is_visible()
            page.emulate_media(media="screen")
            page.get_by_text("Show 200 of 300 findings").click()
            assert page.evaluate("document.documentElement.scrollWidth") <= 360
            assert page.locator("figure").count() == (5 if kind == "run" else 9)
            assert page.evaluate(SMALLEST_TEXT) >= 12
            assert page.evaluate(OVERLAPPING_TICKS) == []
            assert page.locator("script, i, u, em").count() == 0
            assert page.inner_text("h1") == NAME
            text = page.inner_text("main")
            for typed in (ODD_SYMBOLS[0], "<i>A jump.</i>", "<u>GONE</u>", "<em>A note.</em>", "<b>cannot fit</b>"):
                assert typed in text
        assert all(symbol in text for symbol in ODD_SYMBOLS)
    assert problems == []
    assert [url for url in requests if not url.startswith("data:")] == [
        (tmp_path / f"{kind}.html").as_uri() for kind in pages
    ]


def test_writing_a_page_imports_no_heavy_library():
    check = "import sys, nextbar.report.html; print(*{'matplotlib', 'mlflow', 'prefect'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", check], capture_output=True, check=True).stdout.strip() == b""
