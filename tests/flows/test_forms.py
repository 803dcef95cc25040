"""An analyst's day with no terminal: the forms of Prefect's current UI, and the pages that they lead to."""

import re
import sys

from tests.browser import chromium
from tests.flows.test_up import started
from tests.flows.user import DAYS, TRAINED_TO, eventually

DESK, PHONE = 1200, 390


def submit(page, api, flow, **fields):
    """Fill in a deployment's form and run it. Returns the flow run, with the page on its artifacts."""
    deployment = api.get(f"/deployments/name/nextbar-{flow}").json()["id"]
    page.goto(str(api.base_url).removesuffix("api/") + f"v2/deployments/deployment/{deployment}")
    page.get_by_role("button", name="Run", exact=True).click()
    page.get_by_text("Custom run").click()
    for name, value in fields.items():
        field = page.locator(
            f"xpath=//label[starts-with(normalize-space(), '{name} ')]/ancestor::div[.//*[@role='tablist']][1]"
        )
        field.get_by_role("tab").first.click()
        field.locator("input, textarea").first.fill(str(value))
    with page.expect_response(re.compile("/create_flow_run")) as created:
        page.get_by_role("button", name="Submit").click()
    run_id = created.value.json()["id"]
    run = eventually(lambda: (now := api.get(f"/flow_runs/{run_id}").json())["end_time"] and now, 300)
    page.goto(page.url.partition("/v2/")[0] + f"/v2/runs/flow-run/{run_id}")
    page.get_by_role("tab", name="Artifacts").click()
    return run


def open_artifact(page, key):
    page.get_by_text(key, exact=True).first.click()
    page.locator("table").first.wait_for()
    return page.inner_text("main >> nth=-1")


def test_a_variant_is_tried_and_todays_orders_are_found(user):
    user("daily", "--as-of", DAYS[TRAINED_TO + 1])
    with started(user, sys.executable, {}) as (_, api, printed), chromium() as browser:
        links = dict(re.findall(r"(\w+): +(http\S+)", printed))
        desk, phone = (browser.new_page(viewport={"width": width, "height": 800}) for width in (DESK, PHONE))

        run = submit(desk, api, "experiment/prices", horizon=5)
        assert run["state_type"] == "COMPLETED" and run["parameters"]["horizon"] == 5
        assert "nextbar run --name prices --horizon 5" in open_artifact(desk, "prices-experiment")

        submit(phone, api, "orders/prices", capital=50_000, holdings="S0000,-3; S0002,4")
        assert "Read 2 holdings: S0000 -3, S0002 4" in open_artifact(phone, "prices-orders")
        phone.get_by_role("link", name="All studies").click()
        phone.get_by_role("columnheader", name="Last daily run").wait_for()

        desk.goto(links["Studies"])
        desk.goto(desk.get_by_role("link", name="prices", exact=True).first.get_attribute("href"))
        study = desk.frame_locator("iframe")
        study.locator("html.drawn").wait_for()
        assert study.get_by_role("heading", name="What to order").is_visible()

        desk.goto(links["MLflow"])
        desk.get_by_text("live direction-1").wait_for()
