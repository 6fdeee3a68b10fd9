"""The forms, driven in Chromium: the request that runs is the one that the page shows."""

import json
import random
import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.support.samples import format_csv, simulate_index_prices, simulate_index_returns
from volvane.app.jobs.registry import JOB_TYPES

_READ_CONTROLS = """() => {
  const shown = {};
  for (const control of document.querySelectorAll("#request [name]:not([type=hidden])")) {
    if (control.type === "checkbox") {
      if (control.checked) shown[control.name] = [shown[control.name], control.value].join(" ");
    } else if (control.value) shown[control.name] = control.value.replace(/^json:/, "");
  }
  return shown;
}"""
_LIST_CONTROLS = """() => [...document.querySelectorAll("#request-fields [id]")]
  .filter((element) => element.matches("button, select, textarea, input:not([type=hidden])"))
  .map(({ id, type, value, placeholder, options }) => (
    { id, type, value, placeholder, options: [...(options ?? [])].map((option) => option.value) }
  ))"""
_CHANGES_PER_FORM = 6
_QUICK_KINDS = {"recommendation", "backtest", "risk-report"}  # the forms share one script
_JOB_FORM_PATHS = [
    pytest.param(f"/new/{kind}", marks=() if kind in _QUICK_KINDS else pytest.mark.long)
    for kind in JOB_TYPES
]


@pytest.fixture(scope="module", autouse=True)
def tickers(embedded):
    """Two daily tickers and a monthly one."""
    for seed, symbol in enumerate(("FORM", "FORM-2")):
        embedded.upload_prices(symbol, format_csv(simulate_index_prices(seed=seed)))
    months = np.arange("1990-01", "2015-02", dtype="datetime64[M]").astype("datetime64[D]")
    closes = simulate_index_prices(300, seed=2)["closes"]
    embedded.upload_prices("FORM-MONTHLY", format_csv({"dates": months, "closes": closes}))


@pytest.fixture
def page(page):
    """A page that draws no charts, which take most of a result page's time."""
    stub = "export function setUpCharts() {}"
    page.route(
        "**/charts.js", lambda route: route.fulfill(body=stub, content_type="text/javascript")
    )
    return page


def get_control(page, name):
    return page.locator(f"[name='{name}']")


def wait_for_form(page):
    expect(page.locator("#request[aria-busy=true]")).to_have_count(0)


def set_control(page, name, value):
    """Open the sections around the control `name`, set it to `value`, and wait for the update."""
    control = get_control(page, name)
    control.wait_for(state="attached")
    open_sections(page)
    if control.evaluate("control => control.type") == "select-one":
        control.select_option(value)
    else:
        control.fill(value)
        control.blur()
    wait_for_form(page)


def open_sections(page):
    page.evaluate("document.querySelectorAll('#request details').forEach(d => d.open = true)")


def submit_form(page):
    """Submit the form on `page`, and return the JSON body that it sends to the API."""
    with page.expect_request(re.compile("/v1/")) as sent:
        page.locator("#request .primary").click()
    page.wait_for_url(re.compile("/(jobs|schedules)/[0-9a-f]{32}$"))
    return sent.value.post_data_json


def run_form(page, service):
    """Submit the form on `page`, and return its job once that has succeeded."""
    submit_form(page)
    job = service.wait_for_job({"links": {"self": f"/v1/jobs/{page.url.rpartition('/')[2]}"}})
    assert job["status"] == "succeeded", job["error"]
    expect(page.locator("[data-status]")).to_have_text("succeeded")
    return job


@pytest.fixture
def cancelling_page(page, embedded):
    """A page whose jobs are cancelled as soon as they are accepted."""

    def submit_and_cancel(route):
        response = route.fetch()
        if cancel_path := response.json().get("links", {}).get("cancel"):
            embedded.http.post(cancel_path)
        route.fulfill(response=response)

    page.route(re.compile(r"/v1/[\w-]+$"), submit_and_cancel)
    return page


def test_rerun_on_a_monthly_ticker_drops_the_daily_fits_periods_per_year(page, embedded):
    request = {"series": {"ticker": "FORM"}, "model": "garch"}
    daily_job = embedded.run_job("calibration", request)
    expected = embedded.run_job("calibration", request | {"series": {"ticker": "FORM-MONTHLY"}})

    page.goto(daily_job["links"]["page"])
    page.get_by_role("link", name="Change and run again").click()
    expect(get_control(page, "series.periods_per_year")).to_have_attribute("placeholder", "252")
    set_control(page, "series.ticker", "FORM-MONTHLY")
    expect(get_control(page, "series.periods_per_year")).to_have_attribute("placeholder", "12")

    assert run_form(page, embedded)["result"]["derived"] == expected["result"]["derived"]


def test_map_from_a_garch_fit_marks_its_daily_drift_on_a_daily_axis(page, embedded):
    fit = embedded.run_job("calibration", {"series": {"ticker": "FORM"}, "model": "garch"})
    page.goto(fit["links"]["page"])

    page.get_by_role("link", name="ASPI map").click()
    set_control(page, "paths", "50")

    [mark] = run_form(page, embedded)["result"]["marks"]
    assert mark["inside"]
    assert mark["x"]["estimate"] == pytest.approx(simulate_index_returns().mean(), rel=0.01)


def test_map_form_shows_the_presets_terms_and_runs_them(cancelling_page, embedded):
    page = cancelling_page
    page.goto("/new/aspi-map")
    for preset, expected_cost, expected_lag in (("paper", 0, 0), ("", 5, 1)):
        set_control(page, "preset", preset)
        for name, expected in (("cost_bps", expected_cost), ("fill_lag", expected_lag)):
            control = get_control(page, f"portfolio.{name}")
            expect(control).to_have_attribute("placeholder", str(expected))
        submit_form(page)
        job = embedded.http.get(f"/v1/jobs/{page.url.rpartition('/')[2]}").json()
        assert job["request"]["portfolio"]["cost_bps"] == expected_cost
        assert job["request"]["portfolio"]["fill_lag"] == expected_lag
        page.get_by_role("link", name="Change and run again").click()


@pytest.mark.parametrize(
    ("kind", "name", "text", "expected_message"),
    [
        ("calibration", "series.start", "02/30/2018", "year-month-day"),
        ("calibration", "series.start", "2018", "year-month-day"),
        ("aspi-map", "x.values", "0,1 0,2", "A comma between digits is ambiguous"),
        ("backtest", "portfolio.fill_lag", "<b>two</b>", "not “<b>two</b>”"),
    ],
)
def test_malformed_text_gets_a_message_and_the_focus(page, kind, name, text, expected_message):
    page.goto(f"/new/{kind}?ticker=FORM")
    get_control(page, name).fill(text)
    page.get_by_role("button", name="Run").click()

    expect(get_control(page, name)).to_be_focused()
    expect(get_control(page, name)).to_have_accessible_description(re.compile(expected_message))
    assert f"/new/{kind}" in page.url


def test_schedule_is_saved_once_and_an_older_tab_leaves_it_paused(page, embedded):
    page.goto("/schedules/new")
    set_control(page, "name", "saved twice")
    set_control(page, "tickers", "form")
    page.get_by_role("button", name="Save").dblclick(delay=50)
    expect(page.get_by_role("heading", level=1)).to_have_text("saved twice")
    items = embedded.http.get("/v1/schedules").json()["items"]
    [schedule] = [item for item in items if item["name"] == "saved twice"]
    path = f"/v1/schedules/{schedule['id']}"

    embedded.http.patch(path, json={"paused": True}).raise_for_status()
    set_control(page, "name", "")
    page.get_by_role("button", name="Save").click()

    expect(page.get_by_role("button", name="Resume")).to_be_visible()
    saved = embedded.http.get(path).json()
    assert (saved["name"], saved["tickers"], saved["paused"]) == ("", ["FORM"], True)
    embedded.http.delete(path)


def change_random_control(page, rng):
    """Change one control of the form on `page`. Undo a change that makes the request invalid."""
    open_sections(page)
    control = rng.choice(page.evaluate(_LIST_CONTROLS))
    locator = page.locator(f"[id='{control['id']}']")
    entries = page.evaluate("history.state")
    if control["type"] == "select-one":
        locator.select_option(rng.choice(control["options"]))
    elif control["type"] in ("button", "checkbox"):
        locator.click()
    else:
        text = control["value"] or control["placeholder"]
        if re.fullmatch(r"\d+", text):
            text = str(int(text) + 1)
        locator.fill("2015-03-02" if text == "YYYY-MM-DD" else rng.choice([text, text, ""]))
        locator.blur()
    wait_for_form(page)
    if not page.locator("#request-body").count():
        page.evaluate("entries => history.replaceState(entries, '')", entries)
        page.reload()
        wait_for_form(page)


def flatten_request(value, path=""):
    """Return the scalars of the JSON `value` by dotted path, with each list of them as one."""
    if isinstance(value, list) and value and isinstance(value[0], dict):
        if "ticker" in value[0] and not path.endswith("holdings"):  # these share their controls
            others = [series["ticker"] for series in value[1:]]
            value = value[0] | ({"other_tickers": others} if others else {})
        else:
            value = dict(enumerate(value))
    if not isinstance(value, dict):
        return {path: value if isinstance(value, list) else [value]}
    return {
        name: scalars
        for key, item in value.items()
        for name, scalars in flatten_request(item, f"{path}.{key}".lstrip(".")).items()
    }


def assert_request_is_shown(request, shown_controls):
    def split_words(text):
        words = re.findall(r"[^\s,]+", text)
        return [float(word) if re.fullmatch(r"-?[\d.]+(e-\d+)?", word) else word for word in words]

    sent = {
        path: split_words(" ".join(s if isinstance(s, str) else json.dumps(s) for s in scalars))
        for path, scalars in flatten_request(request).items()
    }
    # "set" stands for an optional object, whose own fields are compared.
    shown = {name: split_words(text) for name, text in shown_controls.items() if text != "set"}
    assert sent == shown


@pytest.mark.parametrize("path", [*_JOB_FORM_PATHS, "/schedules/new"])
def test_request_sent_is_the_one_shown_after_random_changes_back_and_a_rerun(
    cancelling_page, embedded, path
):
    page = cancelling_page
    rng = random.Random(path)
    page.goto(f"{path}?ticker=FORM&ticker=FORM-2")
    for _ in range(_CHANGES_PER_FORM):
        change_random_control(page, rng)
    shown_controls = page.evaluate(_READ_CONTROLS)

    request = submit_form(page)
    assert_request_is_shown(request, shown_controls)
    created_paths = [page.url]

    page.go_back()
    wait_for_form(page)
    assert page.evaluate(_READ_CONTROLS) == shown_controls
    assert submit_form(page) == request

    if path == "/schedules/new":
        for url in (*created_paths, page.url):
            embedded.http.delete(f"/v1/schedules/{url.rpartition('/')[2]}").raise_for_status()
        return
    page.get_by_role("link", name="Change and run again").click()
    page.wait_for_url(re.compile("like="))
    assert page.evaluate(_READ_CONTROLS) == shown_controls
    assert submit_form(page) == request
