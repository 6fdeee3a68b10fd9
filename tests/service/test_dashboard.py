"""The dashboard, driven in the system's Chromium."""

import re

from playwright.sync_api import expect

from tests.support.sample_jobs import run_sample_jobs
from tests.support.samples import build_slow_calibration, format_csv, simulate_index_prices

_LIST_OVERFLOWING_ELEMENTS = """[document.documentElement, ...document.querySelectorAll(".scroll")]
  .filter((element) => element.scrollWidth > element.clientWidth)
  .map((element) => element.ariaLabel ?? "the page")"""
_DROP_FILES = """(files) => {
  const dataTransfer = new DataTransfer();
  for (const [name, text] of Object.entries(files)) dataTransfer.items.add(new File([text], name));
  document.dispatchEvent(new DragEvent("drop", { dataTransfer }));
}"""


def wait_for_charts(page):
    expect(page.locator(".plot svg")).to_have_count(page.locator(".plot").count())


def upload_file(page, file_name, content):
    file = {"name": file_name, "mimeType": "text/csv", "buffer": content.encode()}
    page.set_input_files("#file", file)
    page.get_by_role("button", name="Upload", exact=True).click()


def test_upload_leads_to_a_recommendation_with_charts_and_downloads(page):
    page.goto("/")
    upload_file(page, "my prices.csv", format_csv(simulate_index_prices()))
    expect(page.get_by_text("MY-PRICES has 501 closes")).to_be_visible()
    page.keyboard.press("Enter")  # the focus is on Recommend
    expect(page.locator(".verdict")).to_have_text("passive")
    wait_for_charts(page)
    with page.expect_download() as download:
        page.get_by_role("link", name="states as CSV").click()
    assert len(download.value.path().read_text().splitlines()) == 501
    page.goto("/")
    expect(page.locator("[data-symbol=MY-PRICES] .badge")).to_have_text("passive")
    page.get_by_role("link", name="MY-PRICES").first.click()
    expect(page.get_by_role("heading", name="Parameters over time")).to_be_visible()
    wait_for_charts(page)


def test_running_job_shows_progress_and_can_be_cancelled(page, embedded):
    job = embedded.submit_job("calibration", build_slow_calibration(100_000))
    page.goto(job["links"]["page"])
    expect(page.locator("output")).to_have_text(re.compile(r"[1-9]\d*%"))
    page.get_by_role("button", name="Cancel").click()
    expect(page.get_by_text("This job was cancelled")).to_be_visible()
    assert embedded.get_job(job)["status"] == "cancelled"


def test_schedule_can_be_created_paused_and_run(page, embedded):
    embedded.upload_prices("FORM", format_csv(simulate_index_prices()))
    page.goto("/schedules/new")
    page.fill("[name=name]", "<i>morning</i>")
    page.fill("[name=tickers]", "FORM, MISSING")
    page.select_option("[name=kind]", "calibration")
    page.select_option("[name='request.model']", "garch")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("<i>morning</i>")
    page.get_by_role("button", name="Pause").click()
    expect(page.get_by_role("button", name="Resume")).to_be_visible()
    page.get_by_role("button", name="Run now").click()
    expect(page.get_by_text("1 succeeded")).to_be_visible()
    for path, expected_text in (("/events", "no ticker MISSING"), ("/schedules", "<i>morning</i>")):
        page.goto(path)
        expect(page.get_by_text(expected_text).first).to_be_visible()


def test_markup_in_an_uploaded_file_is_escaped(page):
    page.goto("/")
    upload_file(
        page, "<img src=x>.csv", "date,<img src=x onerror=alert(1)>\n2024-01-02,<b>one</b>\n"
    )
    expect(page.locator("dialog :is(.error, .bad):visible")).to_have_count(1)
    expect(page.locator("dialog h3")).to_have_text("<img src=x>.csv")
    assert "422" in page.errors.pop()
    expect(page.locator("dialog img, dialog b")).to_have_count(0)


def test_pages_and_their_tables_fit_a_phone_viewport_in_dark_mode(page, embedded):
    page.set_viewport_size({"width": 375, "height": 700})
    page.emulate_media(color_scheme="dark")
    page.route("**/static/main.js*", lambda route: route.fulfill(content_type="text/javascript"))
    job_paths = [job["links"]["page"] for job in run_sample_jobs(embedded).values()]
    for path in ["/", "/jobs", "/events", "/tickers/GALLERY", "/new/aspi-map", *job_paths]:
        assert page.goto(path).ok, path
        assert page.evaluate(_LIST_OVERFLOWING_ELEMENTS) == [], path


def test_dropped_files_are_all_stored_and_a_wide_one_leads_to_a_verdict_for_each(page, embedded):
    first, second, third = (simulate_index_prices(300, seed) for seed in range(3))
    rows = zip(first["dates"], first["closes"], second["closes"], strict=True)
    files = {
        "funds.csv": "date,DROP-A,DROP-B\n" + "".join(f"{day},{a},{b}\n" for day, a, b in rows),
        "drop-c.csv": format_csv(third),
    }
    page.goto("/")

    page.evaluate(_DROP_FILES, files)
    page.get_by_role("button", name="Upload", exact=True).click()
    page.get_by_role("button", name="Recommend all 3").click()

    for symbol in ("DROP-A", "DROP-B", "DROP-C"):
        expect(page.locator(f"[data-symbol={symbol}] .badge.passive")).to_be_visible()


def test_ambiguous_dates_get_a_message_at_the_control_that_settles_them(page):
    days = [(day, month) for month in (1, 2, 3) for day in (1, 2, 3)]
    rows = [f"{day:02}/{month:02}/2024,{100 + day + month}\n" for day, month in days[::4]]
    page.goto("/")
    upload_file(page, "ambiguous.csv", "date,close\n" + "".join([*rows[:2], "04/05/2024,9\n"]))

    expect(page.locator("[name=date_format]")).to_be_focused()
    expect(page.locator("dialog .error")).to_contain_text("“Date format”")
    assert "422" in page.errors.pop()


def test_ticker_page_separates_specifications_and_marks_a_stale_verdict(page, embedded):
    prices = simulate_index_prices()
    embedded.upload_prices("SPECS", format_csv(prices))
    series = {"ticker": "SPECS"}
    for options in ({"p": 2, "q": 2}, {}):
        embedded.run_job("backfill", {"series": series, "model": "garch", "options": options})
    embedded.run_job("recommendation", {"series": series})
    chart = page.locator("#chart-parameters .plot")

    page.set_viewport_size({"width": 375, "height": 700})
    page.goto("/tickers/SPECS")
    expect(page.locator(".verdict")).to_have_text("passive")
    expect(chart).to_contain_text("alpha_1")  # not the recommendation's single fit of Bates
    expect(chart).not_to_contain_text("alpha_2")

    prices["closes"][100] *= 1.01
    embedded.upload_prices("SPECS", format_csv(prices))
    page.get_by_role("link", name="garch (p=2, q=2)").click()
    expect(chart).to_contain_text("alpha_2")
    expect(page.locator(".verdict")).to_have_text("passive out of date")
    expect(page.get_by_role("button", name="Renew the verdict")).to_be_visible()


def test_not_found_page_names_the_missing_resource(page):
    assert page.goto("/tickers/NOTHING").status == 404
    expect(page.get_by_text("There is no ticker NOTHING")).to_be_visible()
    assert "404" in page.errors.pop()


def test_api_reference_loads_without_external_requests(page):
    page.goto("/docs")
    expect(page.get_by_text("/v1/recommendations")).to_be_visible()


def test_short_file_on_a_long_ticker_asks_first_and_can_be_restored(page, embedded):
    prices = simulate_index_prices(599)
    short_csv = format_csv({name: values[-22:] for name, values in prices.items()})
    embedded.upload_prices(
        "ASKED", format_csv({name: values[:590] for name, values in prices.items()})
    )
    page.goto("/tickers/ASKED")

    for button_name, expected_row_count in (("Add its rows", 600), ("Replace", 22)):
        upload_file(page, "recent.csv", short_csv)
        expect(page.locator("[data-conflict]")).to_contain_text("lacks 578 of those dates")
        assert "409" in page.errors.pop()
        assert embedded.http.get("/v1/tickers/ASKED").json()["rows"] >= 590
        page.get_by_role("button", name=button_name).click()
        expect(page.locator("[data-outcome] .good")).to_contain_text(f"{expected_row_count} closes")
        with page.expect_navigation():
            page.keyboard.press("Escape")

    with page.expect_navigation():
        page.get_by_role("button", name="Restore").first.click()
    assert embedded.http.get("/v1/tickers/ASKED/prices").json()["closes"] == prices["closes"]


def test_ticker_can_be_renamed_deleted_and_recreated(page, embedded):
    embedded.upload_prices("MISNAMED", format_csv(simulate_index_prices()))
    job = embedded.run_job("calibration", {"series": {"ticker": "MISNAMED"}, "model": "garch"})
    confirmations = []

    def accept_confirmation(dialog):
        confirmations.append(dialog.message)
        dialog.accept()

    page.on("dialog", accept_confirmation)
    page.goto("/tickers/MISNAMED")
    page.get_by_role("button", name="Rename").click()
    page.get_by_label("New symbol").fill("^RENAMED")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("^RENAMED")
    wait_for_charts(page)

    page.get_by_role("button", name="Delete").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("^RENAMED was deleted")
    assert "404" in page.errors.pop()
    assert "It has 1 job" in confirmations[0]
    for path in (job["links"]["page"], *job["links"]["charts"].values()):
        assert embedded.http.get(path).status_code == 200, path

    page.get_by_role("button", name="Restore").click()
    expect(page.get_by_role("heading", name="Parameters over time")).to_be_visible()
    wait_for_charts(page)


def test_import_shows_a_suspected_split_which_the_ticker_page_resolves(page, embedded):
    prices = simulate_index_prices()
    rows = enumerate(zip(prices["dates"], prices["closes"], strict=True))
    content = "date,UNSPLIT,SPLIT\n" + "".join(
        f"{day},{close},{close / (4 if index >= 300 else 1)}\n" for index, (day, close) in rows
    )
    split_date = prices["dates"][300]
    page.goto("/")
    page.set_input_files(
        "#file", {"name": "a.csv", "mimeType": "text/csv", "buffer": content.encode()}
    )
    page.select_option("[name=mode]", "import")
    page.get_by_role("button", name="Upload", exact=True).click()
    expect(page.locator("[data-outcome] .notice")).to_have_text(
        re.compile(f"^SPLIT: .*{split_date}")
    )
    expect(page.locator("[data-outcome]")).to_contain_text("Stored 2 tickers: UNSPLIT, SPLIT.")

    page.goto("/tickers/SPLIT")
    expect(page.get_by_role("heading", name=f"Was there a split on {split_date}?")).to_be_visible()
    page.get_by_role("button", name="It was a split").click()

    expect(page.get_by_role("cell", name="4 new shares for each old one")).to_be_visible()
    expect(page.locator("[data-split-date]")).to_have_count(0)
    assert embedded.http.get("/v1/tickers/SPLIT").json()["splits"] == {split_date: 4}
