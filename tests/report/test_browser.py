"""The reports as a reader uses them, in Chromium and Firefox, at a desk and on a phone."""

import re
from functools import cache

import pytest

from nextbar.report.html import run_report
from nextbar.study.trading import BacktestSettings
from tests.browser import chromium, firefox
from tests.report.cases import ODD_SYMBOLS
from tests.report.test_html import NAME, backtested, run
from tests.report.test_trading import with_sectors

pytestmark = pytest.mark.slow

DESK, PHONE = 1200, 360
SMALLEST_TEXT = """Math.min(...[...document.querySelectorAll('figure :is(text, button, b, td, th, p)')]
    .map(one => parseFloat(getComputedStyle(one).fontSize)))"""
CLIPPED_OR_OVERLAPPING = """[...document.querySelectorAll('.plot')].flatMap(plot => {
    const frame = plot.getBoundingClientRect(), labels = [...plot.querySelectorAll('text')];
    const boxes = labels.map(label => label.getBoundingClientRect());
    const meet = (a, b) => a.left + 1 < b.right && b.left + 1 < a.right && a.top + 4 < b.bottom && b.top + 4 < a.bottom;
    const isBad = (box, at) => box.left < frame.left - 1 || box.right > frame.right + 1
        || boxes.some((other, there) => there > at && meet(box, other));
    return labels.filter((_, at) => isBad(boxes[at], at)).map(label => label.textContent);
})"""
PLACES_OF_MONTHS = """[...document.querySelectorAll('.months tbody tr')].map(row => [...row.children].map(cell => {
    const own = cell.getBoundingClientRect();
    return [own.left, own.top - row.getBoundingClientRect().top].map(Math.round);
}))"""
# How MLflow's artifact viewer shows an HTML file.
AS_MLFLOW_DOES = """content => {
    const frame = Object.assign(document.createElement('iframe'), {width: 800, height: 700});
    frame.setAttribute('sandbox', 'allow-scripts');
    frame.src = URL.createObjectURL(new Blob([content], {type: 'text/html'}));
    document.body.append(frame);
}"""


@cache
def backtest():
    settings = [BacktestSettings(strategy="top_bottom", top_k=count, capital=1e6, benchmark="hold") for count in (1, 2)]
    result, page = backtested(*settings, prices=with_sectors())
    return result.backtest, page


@pytest.fixture(scope="module", params=[chromium, firefox])
def browser(request):
    with request.param() as launched:
        yield launched


@pytest.fixture
def opened(browser, tmp_path):
    """Opens a report from a file. No error may occur, and nothing else may be requested."""
    file, problems, pages = tmp_path / "report.html", [], []

    def open_report(content, width):
        file.write_text(content, encoding="utf-8")
        pages.append(page := browser.new_page(viewport={"width": width, "height": 740}, has_touch=width == PHONE))
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda sent: sent.url.startswith(("data:", "blob:", file.as_uri())) or problems.append(sent))
        page.goto(file.as_uri())
        return page

    yield open_report
    for page in pages:
        page.close()
    assert problems == []


def drawn(page):
    page.wait_for_selector("html.drawn")
    return page


def point_at(plot, across=0.5, down=0.4, *, touch=False):
    """The lines of the tooltip that the pointer or a finger brings up."""
    box = plot.evaluate("one => ({width: one.clientWidth, height: one.clientHeight})")
    plot.scroll_into_view_if_needed()
    # A pointer arrives by moving. One that is put down on a chart which has just been redrawn shows nothing.
    for nudge in (0,) if touch else (2, 0):
        (plot.tap if touch else plot.hover)(position={"x": across * box["width"], "y": down * box["height"] + nudge})
    plot.locator(".tip").wait_for()
    return plot.locator(".tip > *").all_text_contents()


@pytest.mark.parametrize("width", [DESK, PHONE])
def test_values_show_and_dates_zoom_and_series_toggle(opened, browser, width):
    best, content = backtest()
    page, equity = drawn(opened(content, width)), best.equity.set_index("date")
    curve, drawdown = page.locator("#equity .plot").all()
    # Playwright cannot touch Firefox's screen.
    day, ours, theirs = point_at(curve, touch=width == PHONE and browser.browser_type.name == "chromium")
    assert float(ours.removeprefix("Strategy: ")) == pytest.approx(equity.loc[day, "equity"], rel=1e-3)
    assert float(theirs.removeprefix("Buy and hold: ")) == pytest.approx(equity.loc[day, "benchmark_equity"], rel=1e-3)

    first, last = page.locator("#equity input").all()
    first.fill("2002-11-04")
    last.fill("2002-11-22")
    for plot in (drawdown, page.locator("#rolling_sharpe .plot")):
        assert "2002-11-04" <= point_at(plot, 0.3)[0] <= "2002-11-12"
    assert page.locator("#exposures input").last.input_value() == "2002-11-22"

    page.locator("#equity").get_by_role("button", name="Buy and hold").click()
    day, *values = point_at(curve, 0.6)
    assert day.startswith("2002-11") and [value.partition(":")[0] for value in values] == ["Strategy"]
    page.locator("#equity").get_by_role("button", name="All dates").click()
    assert first.input_value() == f"{equity.index[0]:%F}"

    drawdown.scroll_into_view_if_needed()
    box = drawdown.bounding_box()
    page.mouse.move(box["x"] + 53, slider := box["y"] + box["height"] - 19)
    page.mouse.down()
    page.mouse.move(box["x"] + 52 + (box["width"] - 70) / 2, slider, steps=3)
    page.mouse.up()
    page.wait_for_timeout(200)
    assert first.input_value() > f"{equity.index[len(equity) // 3]:%F}"
    assert point_at(curve, 0.25)[0] >= first.input_value()


@pytest.mark.parametrize(("kind", "width"), [("run", PHONE), ("backtest", PHONE), ("backtest", DESK)])
def test_a_report_fits_the_screen_and_keeps_text_as_text(opened, kind, width):
    page = drawn(opened(run_report(*run()[1:]) if kind == "run" else backtest()[1], width))
    page.get_by_text("Show 200 of 300 findings").click()
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator("figure").count() == (5 if kind == "run" else 11)
    assert page.locator(".plot svg").count() == page.locator(".plot").count()
    assert page.evaluate(SMALLEST_TEXT) >= 12
    assert page.evaluate(CLIPPED_OR_OVERLAPPING) == []
    assert page.inner_text("h1") == NAME
    text = page.inner_text("main")
    for typed in (ODD_SYMBOLS[0], "<i>A jump.</i>", "<u>GONE</u>", "<em>A note.</em>", "<b>cannot fit</b>"):
        assert typed in text
    if kind == "backtest":
        assert all(symbol in text for symbol in ODD_SYMBOLS)
        names = [point_at(page.locator("#sectors .plot"), down=down)[0] for down in (0.15, 0.42, 0.68)]
        assert sorted(names) == ["<b>Energy</b>", "Banks", "No sector"]
    assert page.locator("main :is(script, i, u, em, img), .plot b").count() == 0


def test_on_a_phone_tables_keep_their_first_column_and_months_their_places(opened):
    page = drawn(opened(backtest()[1], PHONE))
    table = page.locator(".scroll", has_text="Log loss")
    name, before = table.locator("tbody th").first, table.locator("tbody th").first.bounding_box()["x"]
    assert table.evaluate("one => (one.scrollLeft = 1000) && one.scrollLeft") > 50
    assert name.bounding_box()["x"] == pytest.approx(before, abs=1)
    assert page.locator(".months tbody td:empty").count() > 12
    places = page.evaluate(PLACES_OF_MONTHS)
    assert len(places) > 1 and all(year == places[0] for year in places)


def test_the_charts_work_inside_mlflows_sandbox(opened):
    page = opened("<!doctype html><meta charset=utf-8><link rel=icon href=data:,><body>", DESK)
    page.evaluate(AS_MLFLOW_DOES, backtest()[1])
    frame = page.frame_locator("iframe")
    frame.locator("html.drawn").wait_for()
    frame.locator("#equity").get_by_role("button", name="Buy and hold").click()
    assert point_at(frame.locator("#equity .plot").first)[1].startswith("Strategy: ")
    assert frame.locator("a[href]").count() == 0


def test_printing_from_a_phone_redraws_the_charts_for_the_paper(opened, browser):
    page = drawn(opened(backtest()[1], PHONE))
    width = "document.querySelector('#equity svg').getAttribute('width')"
    on_screen = page.evaluate(width)
    assert page.evaluate(f"dispatchEvent(new Event('beforeprint')) && {width}") == "680"
    assert page.evaluate(CLIPPED_OR_OVERLAPPING) == []
    assert page.evaluate(f"dispatchEvent(new Event('afterprint')) && {width}") == on_screen
    if browser.browser_type.name == "chromium":  # Playwright can print with no other.
        last_finding = page.get_by_text("<i>A jump.</i>").last
        assert not last_finding.is_visible()
        page.emulate_media(media="print")
        assert last_finding.is_visible() and not page.locator(".dates").first.is_visible()
        assert 5 < len(re.findall(rb"/Type /Page\b", page.pdf(format="A4"))) < 20
