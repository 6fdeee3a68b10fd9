import json
import re
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.conftest import MODES, deploy_service
from tests.support.processes import Deployment, find_free_port, wait_until
from tests.support.samples import (
    build_quick_calibration,
    build_slow_calibration,
    format_csv,
    simulate_index_prices,
)
from volvane import Client

EXTERNAL_ORIGIN = "https://desk.example"


@pytest.mark.parametrize(
    ("headers", "expected_status"),
    [
        ({"Host": "localhost:1"}, 200),
        ({"Host": "[::1]:1"}, 200),
        ({"Host": "rebound.example"}, 403),
        ({"Host": "localhost.rebound.example"}, 403),
        ({"Host": "[broken"}, 403),
        ({"X-Forwarded-For": "192.0.2.1"}, 403),  # a remote client behind a local proxy
        ({"Host": "localhost:1", "Origin": "http://localhost:1"}, 200),
        ({"Host": "localhost:1", "Origin": "http://localhost:2"}, 403),
        ({"Origin": EXTERNAL_ORIGIN}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "image"}, 403),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 200),
    ],
)
def test_without_keys_only_local_same_site_requests_are_allowed(embedded, headers, expected_status):
    response = embedded.http.get("/v1/tickers", headers=headers)
    assert response.status_code == expected_status
    assert "access-control-allow-origin" not in response.headers


def test_cross_site_form_submission_is_rejected(embedded):
    headers = {
        "Sec-Fetch-Site": "cross-site",
        "Sec-Fetch-Dest": "document",
        "Origin": EXTERNAL_ORIGIN,
    }
    body = "date,FORGED\n2024-01-02,1\n2024-01-03,2\n"
    assert embedded.http.post("/v1/imports", content=body, headers=headers).status_code == 403


def test_listening_beyond_loopback_requires_an_api_key(tmp_path):
    arguments = ["serve", "--host", "0.0.0.0", "--port", str(find_free_port())]
    process = Deployment("embedded", tmp_path, {}).run_command(*arguments, expected_exit_code=1)
    assert "needs an API key" in process.stderr


@pytest.mark.parametrize("password", ["hid@den", "hid/den", "hid#den"])
def test_malformed_database_url_does_not_leak_its_password(tmp_path, password):
    database_url = f"postgresql://user:{password}@127.0.0.1:{find_free_port()}/volvane"
    deployment = Deployment("server", tmp_path, {"database_url": database_url})
    message = deployment.run_command("migrate", expected_exit_code=1).stderr
    assert "VOLVANE_DATABASE_URL" in message
    assert "hid" not in message
    assert "den" not in message


@pytest.fixture(scope="module", params=MODES)
def secured_service(request, tmp_path_factory):
    """A service with API keys, whose `http` client sends the read-write key."""
    settings = {"cors_origins": EXTERNAL_ORIGIN, "max_queued_jobs": 2, "log_format": "json"}
    with deploy_service(request.param, tmp_path_factory.mktemp("secured"), **settings) as service:
        service.writer_headers = service.create_api_key("writer")
        service.reader_headers = service.create_api_key("reader", "--read-only")
        wait_until(lambda: service.http.get("/v1/jobs").status_code == 401)
        service.http.headers.update(service.writer_headers)
        yield service


@pytest.fixture
def anonymous_http(secured_service):
    with httpx.Client(base_url=secured_service.http.base_url, trust_env=False) as http:
        yield http


def extract_secret(headers):
    return headers["Authorization"].removeprefix("Bearer ")


def read_metric(service, name, **labels):
    """Scrape `service`, and return the value of the sample with `name` and exactly `labels`."""
    [value] = (
        sample.value
        for family in text_string_to_metric_families(service.http.get("/metrics").text)
        for sample in family.samples
        if sample.name == name and sample.labels == labels
    )
    return value


@pytest.mark.parametrize("path", ["/v1/jobs", "/metrics", "/", "/static/../v1/jobs", "/docs/x"])
def test_protected_path_requires_a_key(anonymous_http, path):
    assert anonymous_http.get(path).status_code == 401


@pytest.mark.parametrize("path", ["/healthz", "/readyz", "/docs"])
def test_public_path_requires_no_key(anonymous_http, path):
    assert anonymous_http.get(path).status_code == 200


def test_unknown_key_is_rejected(anonymous_http):
    response = anonymous_http.get("/v1/jobs", headers={"Authorization": "Bearer wrong"})
    assert response.status_code == 401


def test_read_only_key_can_read_under_any_host_name_but_not_write(secured_service, anonymous_http):
    headers = secured_service.reader_headers
    read_response = anonymous_http.get("/v1/jobs", headers=headers | {"Host": "any.example"})
    assert read_response.status_code == 200
    request = build_quick_calibration()
    write_response = anonymous_http.post("/v1/calibrations", json=request, headers=headers)
    assert "read-only" in write_response.text


def test_read_write_key_runs_a_job_and_is_never_written_to_disk(secured_service):
    secret = extract_secret(secured_service.writer_headers)
    with Client(str(secured_service.http.base_url), secret) as client:
        assert client.run("calibrations", build_quick_calibration()).status == "succeeded"
    files = [path for path in secured_service.directory.rglob("*") if path.is_file()]
    assert [path for path in files if secret.encode() in path.read_bytes()] == []


def test_revoked_key_is_rejected_and_its_name_stays_reserved(secured_service, anonymous_http):
    headers = secured_service.create_api_key("temporary")
    assert anonymous_http.get("/v1/jobs", headers=headers).status_code == 200

    secured_service.run_command("keys", "revoke", "temporary")

    wait_until(lambda: anonymous_http.get("/v1/jobs", headers=headers).status_code == 401)
    process = secured_service.run_command("keys", "create", "temporary", expected_exit_code=1)
    assert "already" in process.stderr


def test_sign_in_sets_a_cookie_and_redirects_only_to_local_paths(secured_service):
    secret = extract_secret(secured_service.reader_headers)
    base_url = secured_service.http.base_url
    with httpx.Client(base_url=base_url, headers={"Accept": "text/html"}) as browser:
        sign_in_path = browser.get("/jobs").headers["location"]
        assert browser.post(sign_in_path, data={"key": "wrong"}).status_code == 401

        response = browser.post("/sign-in?then=//a.example", data={"key": secret})
        assert response.headers["location"] == "/"

        response = browser.post(sign_in_path, data={"key": secret})
        assert response.headers["location"] == "/jobs"
        assert "HttpOnly" in response.headers["set-cookie"]
        assert secret not in browser.get("/jobs").raise_for_status().text

        browser.post("/sign-out")
        assert browser.get("/jobs").status_code == 303


def test_pages_offer_a_read_only_key_nothing_that_writes(secured_service):
    secured_service.upload_prices("READ", format_csv(simulate_index_prices(60)))
    writing_control = re.compile(r'data-(path="/v1|post|batch|choose)|href="[/\w]*/new')
    for path in ("/", "/tickers/READ", "/jobs", "/schedules", "/portfolios"):
        for headers, can_write in (
            (secured_service.writer_headers, True),
            (secured_service.reader_headers, False),
        ):
            page = secured_service.http.get(path, headers=headers).raise_for_status().text
            assert bool(writing_control.search(page)) == can_write, path


def sign_in(browser, key_headers):
    """Sign `browser` in, and return its session cookie as an HTTP header."""
    browser.post("/sign-in", data={"key": extract_secret(key_headers)})
    [(name, token)] = browser.cookies.items()
    return {"Cookie": f"{name}={token}"}


def test_sign_out_invalidates_only_its_own_cookie(secured_service, anonymous_http):
    key_headers = secured_service.reader_headers
    other_cookie = sign_in(anonymous_http, key_headers)
    anonymous_http.cookies.clear()
    cookie = sign_in(anonymous_http, key_headers)
    token = cookie["Cookie"].partition("=")[2]
    assert extract_secret(key_headers) not in token
    assert anonymous_http.get("/v1/jobs", headers=cookie).status_code == 200
    bearer_headers = {"Authorization": f"Bearer {token}"}
    assert anonymous_http.get("/v1/jobs", headers=bearer_headers).status_code == 401

    anonymous_http.post("/sign-out")

    assert "session has ended" in anonymous_http.get("/v1/jobs", headers=cookie).text
    assert anonymous_http.get("/v1/jobs", headers=other_cookie).status_code == 200


@pytest.fixture
def slow_job(secured_service):
    job = secured_service.submit_job("calibration", build_slow_calibration(100_000))
    yield job
    secured_service.http.delete(job["links"]["self"])


def test_sign_out_ends_an_open_event_stream(secured_service, anonymous_http, slow_job):
    sign_in(anonymous_http, secured_service.reader_headers)
    with anonymous_http.stream("GET", slow_job["links"]["events"]) as stream:
        assert stream.status_code == 200
        anonymous_http.post("/sign-out")
        stream.read()
    assert secured_service.get_job(slow_job)["finished_at"] is None


def test_revocation_ends_sessions_streams_and_long_polls(secured_service, anonymous_http, slow_job):
    key_headers = secured_service.create_api_key("departing")
    cookie = sign_in(anonymous_http, key_headers)
    links = slow_job["links"]
    with (
        ThreadPoolExecutor(1) as pool,
        anonymous_http.stream("GET", links["events"], headers=key_headers, timeout=60) as stream,
    ):
        poll_headers = key_headers | {"Prefer": "wait=60"}
        poll = pool.submit(anonymous_http.get, links["self"], headers=poll_headers, timeout=90)
        secured_service.run_command("keys", "revoke", "departing")
        stream.read()
    assert stream.status_code == 200
    assert poll.result().status_code == 401
    assert anonymous_http.get("/v1/jobs", headers=cookie).status_code == 401
    assert secured_service.get_job(slow_job)["finished_at"] is None


def test_each_api_key_has_its_own_idempotency_keys(secured_service):
    def submit_job(key_headers):
        headers = key_headers | {"Idempotency-Key": "nightly", "Prefer": "wait=60"}
        return secured_service.submit_job("calibration", build_quick_calibration(), **headers)["id"]

    colleague_headers = secured_service.create_api_key("colleague")
    writer_job_id = submit_job(secured_service.writer_headers)
    assert submit_job(colleague_headers) != writer_job_id
    assert submit_job(secured_service.writer_headers) == writer_job_id


def test_job_deleted_between_scrapes_is_counted_once(secured_service):
    labels = {"kind": "calibration", "status": "succeeded"}
    initial_count = read_metric(secured_service, "volvane_jobs_total", **labels)
    job = secured_service.run_job("calibration", build_quick_calibration())
    secured_service.http.delete(job["links"]["self"]).raise_for_status()
    for _ in range(2):
        assert read_metric(secured_service, "volvane_jobs_total", **labels) == initial_count + 1


def test_cors_allows_only_the_configured_origins(secured_service, anonymous_http):
    preflight_headers = {"Origin": EXTERNAL_ORIGIN, "Access-Control-Request-Method": "POST"}
    assert anonymous_http.options("/v1/simulations", headers=preflight_headers).status_code == 200

    response = secured_service.http.get("/v1/jobs", headers={"Origin": EXTERNAL_ORIGIN})
    assert response.status_code == 200
    assert response.headers["access-control-allow-origin"] == EXTERNAL_ORIGIN

    response = secured_service.http.get("/v1/jobs", headers={"Origin": f"{EXTERNAL_ORIGIN}.org"})
    assert response.status_code == 403


def test_queue_limit_is_per_key_and_metrics_track_the_jobs(secured_service):
    service = secured_service
    other_key_headers = service.create_api_key("other")
    request = build_slow_calibration(100_000)
    cancelled_labels = {"kind": "calibration", "status": "cancelled"}
    initial_count = read_metric(service, "volvane_jobs_total", **cancelled_labels)
    initial_wait_count = read_metric(service, "volvane_job_wait_seconds_count", queue="bulk")

    jobs = [service.submit_job("calibration", request) for _ in range(2)]
    response = service.http.post("/v1/calibrations", json=request)
    assert response.status_code == 429
    assert "limit of 2 unfinished" in response.text

    jobs.append(service.submit_job("calibration", request, **other_key_headers))
    wait_until(lambda: read_metric(service, "volvane_running_jobs", queue="bulk") == 2)
    assert read_metric(service, "volvane_queue_depth", queue="bulk") == 1

    for job in reversed(jobs):
        service.http.post(job["links"]["cancel"])
    for _ in range(2):  # the second scrape must not count the jobs again
        assert read_metric(service, "volvane_jobs_total", **cancelled_labels) == initial_count + 3
    wait_count = read_metric(service, "volvane_job_wait_seconds_count", queue="bulk")
    assert wait_count == initial_wait_count + 2
    assert read_metric(service, "volvane_processes", role="scheduler") == 1
    service.run_command("health", "worker")


def test_json_logs_have_job_ids(secured_service):
    job = secured_service.run_job("calibration", build_quick_calibration())

    def read_job_records():
        lines = "".join(map(secured_service.read_log, secured_service.processes)).splitlines()
        return [record for record in map(json.loads, lines) if record.get("job_id") == job["id"]]

    wait_until(lambda: len(read_job_records()) == 2)

    accepted, finished = sorted(read_job_records(), key=lambda record: record["message"])
    assert accepted["owner"] == "writer"
    assert finished["attempt"] == 1
    assert finished["level"] == "INFO"
