import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pandas as pd
import pytest

from scripts import generate_client_types
from tests.support.processes import find_free_port
from tests.support.samples import BATES, build_slow_calibration, format_csv, simulate_index_prices
from volvane import Client, JobFailedError, RefusedError, UnreachableError
from volvane.app.jobs.registry import JOB_TYPES
from volvane.client import fields

HEAVY_PACKAGES = {"numpy", "numba", "pandas", "polars", "fastapi", "pydantic", "sqlalchemy"}


@pytest.fixture
def client(embedded):
    with Client(str(embedded.http.base_url)) as client:
        yield client


def test_every_series_type_gives_the_same_fit(client, tmp_path):
    prices = simulate_index_prices()
    path = tmp_path / "prices.csv"
    path.write_text(format_csv(prices) + "2030-01-01,\n")
    dated_series = pd.Series(prices["closes"], pd.DatetimeIndex(prices["dates"], tz="Asia/Tokyo"))
    client.upload("^CLIENT=F", dated_series)
    closes = np.array(prices["closes"])
    series_by_type = {
        "path": path,
        "path string": str(path),
        "symbol": "^CLIENT=F",
        "dated series": dated_series,
        "array": closes,
        "undated series": pd.Series(closes),
        "list with NaN": [np.nan, *closes],
        "mapping": {"log_returns": np.diff(np.log(closes))},
    }

    jobs = {
        name: client.calibrate(series, model="garch") for name, series in series_by_type.items()
    }

    log_likelihoods = {name: job.result["log_likelihood"] for name, job in jobs.items()}
    assert log_likelihoods == dict.fromkeys(jobs, log_likelihoods["path"])
    assert jobs["path"].warnings[0]["code"] == "missing_closes"
    states = jobs["dated series"].table("states")
    assert states["date"].iloc[-1] == pd.Timestamp(prices["dates"][-1])
    assert client.prices("^CLIENT=F").tolist() == prices["closes"]
    assert "omega" in set(client.parameters("^CLIENT=F")["parameter"])
    assert len(client.backtest([dated_series, "^CLIENT=F"]).result["assets"]) == 2


def test_calibration_stays_usable_after_its_ticker_is_renamed_and_deleted(client):
    snapshot = client.upload("CLIENT-OLD", simulate_index_prices())["snapshot"]
    calibration = client.calibrate("CLIENT-OLD", model="garch")
    forecast_fields = {"calibration": calibration, "paths": 2000, "seed": 1}
    expected_result = client.forecast(**forecast_fields).result

    client.rename_ticker("CLIENT-OLD", "CLIENT-NEW")

    assert client.forecast(**forecast_fields).result == expected_result
    assert client.run("calibrations", calibration.request).result == calibration.result
    assert client.get_dependents("CLIENT-NEW")["jobs"] == 4

    assert client.delete_ticker("CLIENT-NEW")["dependents"]["fits"] == 2

    assert client.forecast(**forecast_fields).result == expected_result
    assert client.list_snapshots("CLIENT-NEW", deleted=True)[0]["snapshot"] == snapshot
    client.restore_snapshot("CLIENT-NEW", snapshot)
    day = pd.Timestamp(simulate_index_prices()["dates"][9])
    assert client.update_splits("CLIENT-NEW", {day: 1})["splits"] == {f"{day:%Y-%m-%d}": 1}
    bars = client.get_bars("CLIENT-NEW")
    assert bars["close"].tolist() == simulate_index_prices()["closes"]
    assert bars["high"].isna().all()


def test_ranges_survive_reading_uploading_and_downloading(client, tmp_path):
    path = tmp_path / "bars.csv"
    path.write_text("date,open,high,low,close\n2024-01-02,9,12,8,10\n2024-01-03,10,13,9,11\n")
    snapshot = client.upload("CLIENT-BARS", client.read(path))["snapshot"]
    bars = client.get_bars("CLIENT-BARS")
    assert bars["high"].tolist() == [12, 13]
    assert client.upload("CLIENT-BARS", bars)["snapshot"] == snapshot


def test_benchmarks_are_converted_like_series(client, tmp_path):
    path = tmp_path / "benchmark.csv"
    path.write_text(format_csv(simulate_index_prices(seed=1)))
    fund = simulate_index_prices()
    client.upload("CLIENT-BENCHMARK", path)
    by_path = client.attribute(fund, path, cash_rate=0)
    by_symbol = client.attribute(fund, ["CLIENT-BENCHMARK"], cash_rate=0)
    assert by_path.result["alpha"] == by_symbol.result["alpha"]


def test_job_is_accepted_as_an_id_and_saves_its_tables_and_charts(client, tmp_path):
    calibration = client.calibrate(simulate_index_prices()["closes"], model="garch")
    job = client.simulate(calibration=calibration, paths=np.int64(100))

    job.save("terminal", tmp_path / "terminal.csv")
    job.save("fan", tmp_path / "fan.svg")

    saved_prices = pd.read_csv(tmp_path / "terminal.csv")["price"].tolist()
    assert saved_prices == pytest.approx(job.table("terminal")["price"].tolist())
    assert (tmp_path / "fan.svg").read_text().startswith("<svg")
    assert "datasets" in job.chart("fan")
    assert next(client.jobs(kind="simulation"))["id"] == job.id


def test_validation_error_has_the_status_and_the_invalid_field(client):
    with pytest.raises(RefusedError, match="greater than or equal to -1") as error_info:
        client.simulate(parameters=BATES | {"rho": -2})
    assert error_info.value.status == 422
    assert list(error_info.value.fields) == ["parameters.rho"]


def test_series_with_a_missing_date_is_rejected(client):
    with pytest.raises(ValueError, match="dates are missing"):
        client.upload("A", pd.Series([1, 2], pd.to_datetime(["2024-01-02", None])))


def test_missing_file_raises_file_not_found(client):
    with pytest.raises(FileNotFoundError):
        client.recommend("nothing.csv")


def test_wait_raises_on_timeout_and_on_cancellation(client):
    job = client.submit("calibrations", build_slow_calibration(100_000))
    with pytest.raises(TimeoutError):
        job.wait(timeout=0.1)
    with pytest.raises(JobFailedError, match="cancelled"):
        job.cancel().wait()


def test_closed_port_raises_unreachable_error():
    with pytest.raises(UnreachableError, match="Cannot reach"):
        Client(f"127.0.0.1:{find_free_port()}", retries=1).watchlist()


@contextmanager
def run_faulty_proxy(service):
    """Forward each POST to `service`, but drop the first response and make the second a 502.

    Yields the proxy's address, and the list of the responses that `service` has sent.
    """
    responses = []

    class ProxyHandler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            headers = {name: self.headers[name] for name in ("Content-Type", "Idempotency-Key")}
            responses.append(service.http.post(self.path, content=body, headers=headers))
            if len(responses) > 1:
                self.send_response(502 if len(responses) == 2 else 202)
                self.end_headers()
                self.wfile.write(responses[-1].content)

    with HTTPServer(("127.0.0.1", 0), ProxyHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}", responses
        server.shutdown()


def test_retried_submission_creates_one_job(embedded):
    with run_faulty_proxy(embedded) as (address, responses), Client(address) as client:
        job = client.submit("simulations", {"parameters": BATES})
    assert [response.json()["id"] for response in responses] == [job.id] * 3


def test_generated_field_types_are_up_to_date():
    committed_source = generate_client_types.OUTPUT_PATH.read_text(encoding="utf-8")
    assert committed_source == generate_client_types.render_module(), "Run `make client-types`"


@pytest.mark.parametrize("job_type", JOB_TYPES.values(), ids=JOB_TYPES)
def test_field_types_have_a_key_for_each_request_field(job_type):
    schema = job_type.request_schema
    typed_dict = getattr(fields, schema.__name__.replace("Request", "Fields"))
    positional_names = {"series", "benchmarks", "holdings"}
    assert typed_dict.__optional_keys__ == schema.model_fields.keys() - positional_names


@pytest.mark.parametrize(
    "statement",
    ["import volvane", "from volvane.cli import cli; cli(['--help'], standalone_mode=False)"],
    ids=["import", "help"],
)
def test_client_and_help_import_no_heavy_package(statement):
    code = f"{statement}; import sys; print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    loaded_modules = set(output.splitlines()[-1].split())
    assert "volvane.client" in loaded_modules
    assert loaded_modules & HEAVY_PACKAGES == set()


def test_embedded_service_imports_optional_packages_on_demand():
    code = "import sys, volvane.app.main, volvane.entry_points, volvane.worker.embedded"
    output = subprocess.check_output([sys.executable, "-c", f"{code}; print(*sys.modules)"])
    assert set(output.decode().split()) & {"alembic", "altair", "psycopg", "redis"} == set()
