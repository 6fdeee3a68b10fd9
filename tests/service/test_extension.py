import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from tests.support.processes import Deployment
from tests.support.samples import format_csv, simulate_index_prices

SERIES = {"series": {"ticker": "X"}}
TRUE_PARAMETERS = {"parameters": {"mu": 0.05, "volatility": 0.2}}


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    """A service with the model, the strategy and the job type of tests/support/extension."""
    service = Deployment("embedded", tmp_path_factory.mktemp("extended"), {})
    service.base_command = [sys.executable, "-m", "tests.support.extension"]
    service.environment["PYTHONPATH"] = str(Path(__file__).parents[2])
    with closing(service):
        service.start_all()
        service.upload_prices("X", format_csv(simulate_index_prices()))
        yield service


def assert_page_and_charts_load(service, job):
    for path in (job["links"]["page"], *job["links"]["charts"].values()):
        assert service.http.get(path).status_code == 200, path


@pytest.mark.parametrize(
    ("path", "expected_name"),
    [("/v1/models", "walk"), ("/v1/strategies", "price_change"), ("/v1/job-types", "drawdown")],
)
def test_each_extension_is_in_the_catalogue(extended, path, expected_name):
    assert extended.http.get(path).json()["items"][-1]["name"] == expected_name


@pytest.mark.parametrize("path", ["/openapi.json", "/new/aspi-map"])
@pytest.mark.parametrize("name", ["walk", "price_change"])
def test_a_new_model_and_strategy_are_in_the_api_and_the_forms(extended, path, name):
    assert f'"{name}"' in extended.http.get(path).text


def test_a_new_job_type_is_in_the_api_and_the_forms(extended):
    assert "/v1/drawdowns" in extended.http.get("/openapi.json").json()["paths"]
    assert 'href="/new/drawdown"' in extended.http.get("/new/recommendation").text
    assert 'data-api-path="/v1/drawdowns"' in extended.http.get("/new/drawdown").text


def test_a_new_job_type_runs_with_its_report_table_and_chart(extended):
    request = {"series": {"closes": [100, 120, 90, 110]}}
    job = extended.wait_for_job(extended.http.post("/v1/drawdowns", json=request).json())
    assert job["result"]["max_drawdown"] == 0.25
    assert extended.get_table(job, "drawdowns")["drawdown"] == pytest.approx([0, 0.25, 1 / 12])
    report = extended.http.get(f"{job['links']['self']}/report").json()
    assert report["metrics"] == [{"label": "Maximum drawdown", "value": "25.0%", "detail": ""}]
    assert list(job["links"]["charts"]) == ["drawdowns"]
    assert_page_and_charts_load(extended, job)


def test_a_new_model_recovers_its_parameters_in_a_study(extended):
    study = extended.run_job("study", TRUE_PARAMETERS | {"steps": 500})
    volatility = study["result"]["methods"]["moments"]["volatility"]
    assert volatility["median"] == pytest.approx(0.2, rel=0.02)
    assert_page_and_charts_load(extended, study)


def test_a_map_varies_the_parameters_of_a_new_model_and_strategy(extended):
    axes = {
        "x": {"parameter": "bars", "values": [20, 60]},
        "y": {"parameter": "mu", "values": [0, 0.3]},
    }
    job = extended.run_job("aspi-map", TRUE_PARAMETERS | axes | {"strategy": "price_change"})
    growth = np.array(job["result"]["growth"]["fully_invested"])
    assert growth == pytest.approx(np.array([[-0.02] * 2, [0.28] * 2]), abs=0.012)
    assert_page_and_charts_load(extended, job)


def test_a_new_model_works_in_every_job_that_fits_or_uses_a_fit(extended):
    calibration = extended.run_job("calibration", SERIES | {"model": "walk"})
    source = {"calibration": calibration["id"]}
    for job in (
        calibration,
        extended.run_job("forecast", source | {"paths": 2000}),
        extended.run_job("comparison", SERIES | {"models": ["walk", "garch"]}),
        extended.run_job("recommendation", source | {"strategies": ["price_change"]}),
    ):
        assert_page_and_charts_load(extended, job)
