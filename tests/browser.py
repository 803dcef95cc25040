"""Headless Chromium and Firefox for tests, as the system's packages install them."""

import shutil
from contextlib import contextmanager

import pytest

# Without these, Chromium calls its maker's servers in the background.
QUIET_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
QUIET_PREFERENCES = {
    "network.dns.disabled": True,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "app.normandy.enabled": False,
    "app.update.enabled": False,
    "browser.region.update.enabled": False,
    "browser.safebrowsing.malware.enabled": False,
    "browser.safebrowsing.phishing.enabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "dom.push.connection.enabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "toolkit.telemetry.enabled": False,
}


def chromium():
    """A context with a playwright browser. It skips the test where there is none."""
    return _launched("chromium", ("chromium", "chromium-browser", "google-chrome"), args=QUIET_FLAGS)


def firefox():
    """As `chromium`. On this channel playwright speaks WebDriver BiDi, and so needs no Firefox build of its own."""
    return _launched("firefox", ("firefox-esr", "firefox"), channel="moz-firefox", firefox_user_prefs=QUIET_PREFERENCES)


@contextmanager
def _launched(kind, programs, **options):
    playwright = pytest.importorskip("playwright.sync_api")
    path = next(filter(None, map(shutil.which, programs)), None)
    if path is None:
        pytest.skip(f"there is no {kind} on PATH")
    with (
        playwright.sync_playwright() as driver,
        getattr(driver, kind).launch(executable_path=path, **options) as browser,
    ):
        yield browser
