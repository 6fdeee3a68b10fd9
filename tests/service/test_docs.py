"""Every example in the README and the manual, run verbatim."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import (
    create_temporary_database,
    deploy_service,
    reserve_redis_database,
    skip_if_missing,
)
from tests.support.install_helpers import REPOSITORY_ROOT
from tests.support.processes import Deployment
from tests.support.samples import format_csv, simulate_index_prices
from volvane.app.schemas.series import SeriesRequest
from volvane.demo import simulate_example_prices

PAGES = [REPOSITORY_ROOT / "README.md", *sorted(REPOSITORY_ROOT.glob("docs/**/*.md"))]
CODE_BLOCKS = {
    f"{page.stem}-{index}": (language, code)
    for page in PAGES
    for index, (language, code) in enumerate(
        re.findall(r"```(\w*)\n(.*?)```", page.read_text(), re.DOTALL)
    )
}
TESTED_CATEGORIES = {"sh", "python", "json", "make", "export"}
SLOW_PAGES = ("calibration-", "client-", "operations-")  # `make long-tests` runs their examples


def classify_code_block(language, code):
    """Return "make" or "export" if `code` starts with that command, and otherwise `language`."""
    return code.split()[0] if code.startswith(("make ", "export ")) else language


def select_code_blocks(*categories):
    """Return the language and code of each block in `categories`, as pytest parameters."""
    return [
        pytest.param(
            language, code, id=name, marks=pytest.mark.long if name.startswith(SLOW_PAGES) else ()
        )
        for name, (language, code) in CODE_BLOCKS.items()
        if classify_code_block(language, code) in categories
    ]


def build_user_environment(service):
    """Return the environment of `service`, with the `volvane` script on PATH."""
    return service.environment | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}


def has_curl_with_json_option():
    if not shutil.which("curl"):
        return False
    return b"--json" in subprocess.check_output(["curl", "--help", "all"])


def list_heading_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text().lower(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


@pytest.fixture(scope="module")
def demo_service(tmp_path_factory):
    """A service with the demo's tickers, and a `prices.csv` in its directory."""
    if not has_curl_with_json_option():
        skip_if_missing("curl with --json")
    with deploy_service("embedded", tmp_path_factory.mktemp("manual")) as service:
        for symbol, prices in simulate_example_prices().items():
            service.upload_prices(symbol, format_csv(prices))
        (service.directory / "prices.csv").write_text(format_csv(simulate_index_prices()))
        yield service


def test_every_code_block_is_in_a_tested_category_or_needs_docker():
    blocks = [block for block in CODE_BLOCKS.values() if not block[1].startswith("docker compose")]
    assert {classify_code_block(*block) for block in blocks} == TESTED_CATEGORIES


@pytest.mark.parametrize(("language", "code"), select_code_blocks("sh", "python"))
def test_example_runs_and_its_jobs_succeed(demo_service, language, code):
    address = f"127.0.0.1:{demo_service.port}"
    code = code.replace("localhost:8000", address).replace("curl ", "curl -fsS --noproxy '*' ")
    environment = build_user_environment(demo_service)
    if language == "python":
        command = [sys.executable, "-c", code]
        environment["VOLVANE_URL"] = address
    else:
        command = ["sh", "-ec", code]
    process = subprocess.run(
        command, cwd=demo_service.directory, env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    jobs = demo_service.http.get("/v1/jobs").json()["items"]
    assert {demo_service.wait_for_job(job)["status"] for job in jobs} <= {"succeeded"}


@pytest.mark.parametrize(("language", "code"), select_code_blocks("export"))
def test_server_mode_example_becomes_ready(tmp_path, language, code):
    service = Deployment("server", tmp_path, settings={})
    with create_temporary_database() as database_url, reserve_redis_database() as broker_url:
        code = re.sub(r"redis://\S+", broker_url, code)
        code = re.sub(r"postgresql://\S+", database_url, code)
        code = code.replace("--port 8000", f"--port {service.port}") + "wait"
        shell = subprocess.Popen(
            [language, "-ec", code], env=build_user_environment(service), start_new_session=True
        )
        try:
            service.wait_until_ready()
        finally:
            os.killpg(shell.pid, signal.SIGKILL)


@pytest.mark.parametrize(("language", "code"), select_code_blocks("make"))
def test_make_targets_expand_to_commands_that_other_tests_run(language, code):
    dry_run_output = subprocess.check_output(
        [language, "-ec", code.replace("make ", "make -n ")], cwd=REPOSITORY_ROOT
    )
    assert b"volvane serve --demo" in dry_run_output  # as in test_demo.py
    assert b"pytest" in dry_run_output


@pytest.mark.parametrize(("language", "code"), select_code_blocks("json"))
def test_json_example_is_a_valid_series_or_an_actual_error_response(embedded, language, code):
    if '"title"' in code:
        parameters = {"mu": 0, "kappa": 5, "theta": 0.04, "sigma": 0.5, "rho": -2}
        response = embedded.http.post("/v1/simulations", json={"parameters": parameters})
        assert response.json() == json.loads(code)
    else:
        for line in code.splitlines():
            SeriesRequest.model_validate_json(line)  # raises if the series is invalid


@pytest.mark.parametrize(
    "page", [*PAGES, REPOSITORY_ROOT / "CHANGELOG.md"], ids=lambda page: page.stem
)
def test_every_relative_link_resolves(page):
    for relative_path, anchor in re.findall(r"\]\((?!http)([^#)]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / relative_path if relative_path else page
        assert target.exists(), relative_path
        if anchor:
            assert anchor in list_heading_anchors(target)


def test_readme_links_to_every_page():
    readme, *manual_pages = PAGES
    linked_paths = set(re.findall(r"\]\((docs/[^#)]*)", readme.read_text()))
    page_paths = {page.relative_to(REPOSITORY_ROOT).as_posix() for page in manual_pages}
    assert page_paths - linked_paths == set()
