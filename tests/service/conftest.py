"""Fixtures for the tests that drive the dashboard in the system's Chromium."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.conftest import skip_if_missing

expect.set_options(timeout=60_000)  # only prevents a failing test from hanging


@pytest.fixture(scope="module")
def browser():
    executable = shutil.which(os.environ.get("VOLVANE_TEST_CHROMIUM", "chromium"))
    if executable is None:
        skip_if_missing("Chromium (VOLVANE_TEST_CHROMIUM)")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@pytest.fixture
def page(browser, embedded):
    """A page that fails its test on a console error, or on a request to another host."""
    base_url = str(embedded.http.base_url)

    def record_console_error(message):
        if message.type == "error":
            page.errors.append(message.text)

    def record_external_request(request):
        if not request.url.startswith((base_url, "data:")):
            page.errors.append(request.url)

    with browser.new_context(base_url=base_url) as context:
        page = context.new_page()
        page.errors = []
        page.on("console", record_console_error)
        page.on("pageerror", lambda error: page.errors.append(str(error)))
        page.on("request", record_external_request)
        yield page
        assert page.errors == []
