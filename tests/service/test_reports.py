"""Reports as HTML files and in notebooks, and the names and the text of downloads."""

import csv
from html.parser import HTMLParser

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.sample_jobs import run_sample_jobs
from tests.support.samples import simulate_index_prices
from volvane import Client
from volvane.app.web.downloads import encode_csv_header, encode_csv_rows

MARKUP_NAME = """x"'</text></svg><script>alert(1)</script>;=1+1 ${a} {{7*7}}"""


class ParsedHtml(HTMLParser):
    """The `tags`, the `attributes` and the `text` of a document."""

    def __init__(self, html):
        super().__init__()
        self.tags = []
        self.attributes = []
        self.text = ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes += attrs

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def markup_job(embedded):
    benchmark = simulate_index_prices(seed=1) | {"name": MARKUP_NAME}
    request = {"series": simulate_index_prices(), "benchmarks": [benchmark], "window_years": 1}
    return embedded.run_job("attribution", request)


def fetch_html_report(service, job):
    return service.http.get(f"{job['links']['self']}/report?format=html").raise_for_status()


def test_report_of_each_job_type_is_one_file_with_all_its_charts(embedded):
    jobs_by_kind = {job["kind"]: job for job in run_sample_jobs(embedded).values()}
    for kind, job in jobs_by_kind.items():
        report = ParsedHtml(fetch_html_report(embedded, job).text)
        assert report.tags.count("svg") == len(job["links"]["charts"]), kind
        assert embedded.http.get(f"{job['links']['self']}/report").json()["headline"] in report.text
        assert not {"href", "src", "xlink:href"} & {name for name, _ in report.attributes}, kind
        ids = [value for name, value in report.attributes if name == "id"]
        assert len(ids) == len(set(ids)), kind


def test_markup_in_a_name_stays_text_in_the_report_and_in_a_notebook(embedded, markup_job):
    with Client(str(embedded.http.base_url)) as client:
        notebook_html = client.job(markup_job["id"])._repr_html_()
    for html in (fetch_html_report(embedded, markup_job).text, notebook_html):
        document = ParsedHtml(html)
        assert "script" not in document.tags
        assert f"Beta to {MARKUP_NAME}" in document.text


def test_formula_in_a_name_stays_text_in_csv_and_unchanged_in_json(embedded, markup_job):
    path = markup_job["links"]["tables"]["rolling"]
    assert any(MARKUP_NAME in name for name in embedded.http.get(path).json())
    header = embedded.http.get(path, params={"format": "csv"}).text.splitlines()[0]
    assert ";'=1+1" in header
    assert ";=" not in header


@given(st.text("=+-@;,\"' \t\r\na1", min_size=1, max_size=8), st.sampled_from(",;"))
def test_no_csv_cell_starts_a_formula(text, separator):
    content = encode_csv_header([text]) + encode_csv_rows(pl.DataFrame({"name": [text]}))
    rows = csv.reader(content.decode().splitlines(keepends=True), delimiter=separator)
    assert not any(cell.lstrip().startswith(tuple("=+-@")) for row in rows for cell in row)


def test_downloads_name_the_ticker(embedded, tmp_path):
    job = run_sample_jobs(embedded)["backtest"]
    for output, extension in (("tables/equity", "csv"), ("charts/equity", "json")):
        response = embedded.http.get(f"{job['links']['self']}/{output}?format={extension}")
        expected_name = f"GALLERY-backtest-equity-{job['id'][:8]}.{extension}"
        assert response.headers["Content-Disposition"].endswith(f'filename="{expected_name}"')
    batch = run_sample_jobs(embedded)["batch"]
    with Client(str(embedded.http.base_url)) as client:
        client.job(batch["id"]).save("report", tmp_path / "report.html")
    assert "GALLERY-INDEX" in (tmp_path / "report.html").read_text(encoding="utf-8")
