"""Everything that the OpenAPI document and the catalogue list exists and runs."""

import re

import pytest

from tests.support.calibration_helpers import simulate_model
from tests.support.samples import format_csv, simulate_index_prices, simulate_index_returns
from volvane.app.jobs.registry import JOB_TYPES
from volvane.app.jobs.schemas import Job
from volvane.core.models import MODELS

MODEL_METHOD_PAIRS = [(name, method) for name, model in MODELS.items() for method in model.methods]


def find_by_name(entries, name):
    return next(entry for entry in entries if entry["name"] == name)


def test_openapi_has_a_route_for_every_job_type(embedded):
    paths = embedded.http.get("/openapi.json").json()["paths"]
    assert {job_type.path for job_type in JOB_TYPES.values()} <= paths.keys()


def test_openapi_has_no_dangling_reference(embedded):
    response = embedded.http.get("/openapi.json")
    references = set(re.findall(r'"\$ref":"([^"]+)"', response.text))
    schema_names = response.json()["components"]["schemas"]
    assert references <= {f"#/components/schemas/{name}" for name in schema_names}


@pytest.mark.parametrize("kind", JOB_TYPES)
def test_example_request_runs_and_its_job_matches_the_schemas(embedded, kind):
    job_type = JOB_TYPES[kind]
    embedded.upload_prices("SIMULATED-INDEX", format_csv(simulate_index_prices()))
    embedded.upload_prices("SIMULATED-TREND", format_csv(simulate_index_prices(seed=5)))
    job = embedded.run_job(kind, job_type.request_schema.model_json_schema()["examples"][0])
    validated_job = Job[job_type.request_schema, job_type.result_schema].model_validate(job)
    assert validated_job.request.model_dump(mode="json") == job["request"]
    for table_name in job["result"]["tables"]:
        assert embedded.get_table(job, table_name), table_name


@pytest.mark.parametrize(("model", "method"), MODEL_METHOD_PAIRS)
def test_listed_method_runs_and_reports_the_listed_parameters(embedded, model, method):
    model_entry = find_by_name(embedded.http.get("/v1/models").json()["items"], model)
    method_entry = find_by_name(model_entry["methods"], method)
    request = {
        "series": {"log_returns": simulate_index_returns(250).tolist()},
        "model": model,
        "method": method,
    }
    if method == "fixed":
        request["parameters"] = model_entry["example"]
    if method_entry["needs_variance"]:
        returns, volatility = simulate_model(model, 250)
        request["series"] = {
            "log_returns": returns[0].tolist(),
            "variance": (volatility[0] ** 2).tolist(),
        }
    job = embedded.run_job("calibration", request)
    result = JOB_TYPES["calibration"].result_schema(**job["result"])
    # A parameter that defaults to null may be absent, as those of the range are for closes alone.
    schemas = model_entry["parameters"]["properties"]
    parameter_names = [
        name
        for name in schemas
        if name in result.parameters or schemas[name].get("default", "required") is not None
    ]
    assert list(result.parameters) == parameter_names
    if method != "sliced":  # which has no likelihood
        assert result.aic == pytest.approx(2 * len(parameter_names) - 2 * result.log_likelihood)
    assert 0.5 < result.residual_tests.sd < 2
    assert len(embedded.get_table(job, "states")["residual"]) == 250
