import json
import re
import signal

import pytest

from tests.support.processes import Deployment, find_free_port, wait_until
from tests.support.samples import format_csv, simulate_index_prices


@pytest.fixture(autouse=True)
def price_file(embedded):
    path = embedded.directory / "prices.csv"
    path.write_text(format_csv(simulate_index_prices()))
    return path


@pytest.mark.long
def test_concurrent_commands_each_run_a_temporary_service(tmp_path, embedded, price_file):
    deployment = Deployment("embedded", tmp_path, {})
    arguments = ["calibrate", str(price_file), "--model", "garch", "--json"]

    processes = [deployment.start_command(*arguments) for _ in range(2)]
    jobs = [json.loads(process.communicate()[0]) for process in processes]

    assert [process.returncode for process in processes] == [0, 0]
    request = {"series": simulate_index_prices(), "model": "garch"}
    expected_result = embedded.run_job("calibration", request)["result"]
    assert jobs[0]["result"] == expected_result
    assert jobs[1]["result"] == expected_result
    assert "alpha_1" in deployment.run_command("jobs", "show", jobs[0]["id"]).stdout


def test_command_uses_the_service_running_on_its_data_directory(embedded):
    arguments = ["recommend", "prices.csv", "--end", "2016-06-01", "-s", "macd:fast=8"]
    output = embedded.run_command(*arguments).stdout
    job_id = output.split("/")[-1].strip()  # the output ends with the URL of the job's page
    job = embedded.http.get(f"/v1/jobs/{job_id}").json()
    assert f"Verdict: {job['result']['verdict']}" in output
    assert job["result"]["calibration"]["last_date"] == "2016-06-01"
    assert job["request"]["strategies"][0]["fast"] == 8


def test_ticker_list_shows_the_latest_volatility(embedded):
    for symbol in ("LISTED-FIT", "LISTED-RAW"):
        embedded.upload_prices(symbol, format_csv(simulate_index_prices()))
    embedded.run_job("calibration", {"series": {"ticker": "LISTED-FIT"}, "model": "garch"})

    output = embedded.run_command("tickers").stdout

    assert re.search(r"^LISTED-FIT .* \d+\.\d%", output, re.MULTILINE), output
    assert re.search(r"^LISTED-RAW .* - +- +- *$", output, re.MULTILINE), output


def test_ticker_can_be_renamed_deleted_restored_and_saved(embedded, price_file):
    snapshot = embedded.upload_prices("COMMAND-OLD", price_file.read_text())["snapshot"]
    embedded.run_command("tickers", "rename", "COMMAND-OLD", "COMMAND-NEW")
    undo_command = embedded.run_command("tickers", "delete", "COMMAND-NEW").stdout.split()[-4:]
    assert (
        snapshot in embedded.run_command("tickers", "snapshots", "COMMAND-NEW", "--deleted").stdout
    )
    embedded.run_command(*undo_command)
    assert (
        "2015-01-05"
        in embedded.run_command("tickers", "splits", "COMMAND-NEW", "2015-01-05=1").stdout
    )
    embedded.run_command("tickers", "save", "COMMAND-NEW", "saved.csv")
    assert (embedded.directory / "saved.csv").read_text() == price_file.read_text()


def test_sweep_report_shows_only_the_settings_that_vary(embedded):
    arguments = ["backtest", "prices.csv", "-s", "macd:fast=8,12", "-s", "rsi"]
    output = embedded.run_command(*arguments).stdout
    assert "macd fast=12 macd_1 " in " ".join(output.split())
    assert "slow=" not in output
    assert "period=" not in output


@pytest.mark.parametrize(
    ("command_line", "expected_exit_code", "expected_message"),
    [
        pytest.param("calibrate nothing.csv", 2, "nothing.csv: No such file", id="missing file"),
        pytest.param("calibrate NOTHING", 2, "no ticker NOTHING", id="unknown ticker"),
        pytest.param(
            "calibrate prices.csv --set options.draws=0", 2, "options.draws", id="invalid field"
        ),
        pytest.param("calibrate prices.csv --set [bold]", 2, "[bold]", id="markup in assignment"),
        pytest.param("jobs --server host:port", 2, "URL must look like", id="invalid URL"),
        pytest.param("map -x mu=0:1", 2, "evenly", id="invalid axis"),
        pytest.param(
            f"jobs --server 127.0.0.1:{find_free_port()} show any",
            3,
            "Cannot reach",
            id="unreachable service",
        ),
    ],
)
def test_error_gives_a_message_and_an_exit_code(
    embedded, command_line, expected_exit_code, expected_message
):
    process = embedded.run_command(*command_line.split(), expected_exit_code=expected_exit_code)
    assert expected_message in process.stderr
    assert "Traceback" not in process.stderr


def test_option_before_a_subcommand_overrides_the_environment(embedded, tmp_path):
    embedded.run_command("keys", "--data-dir", str(tmp_path), "create", "elsewhere")
    assert "elsewhere" in embedded.run_command("keys", "--data-dir", str(tmp_path)).stdout
    assert "elsewhere" not in embedded.run_command("keys").stdout


def test_numbers_may_omit_the_leading_zero(embedded):
    command_line = "map -p sigma=.1 -p sigma_mu=0 -x mu_bar=-.1,.2 --paths 8 --json"
    job = json.loads(embedded.run_command(*command_line.split()).stdout)
    assert job["result"]["x"]["values"] == [-0.1, 0.2]


def test_forecast_of_a_file_leads_with_the_loss_in_money(embedded):
    command_line = "forecast prices.csv --horizon 1 --value 1000000"
    output = embedded.run_command(*command_line.split()).stdout
    assert re.search(r"next day, a long position has a 1% chance .* \d+,\d{3} ", output), output


def test_ctrl_c_cancels_the_job(embedded):
    process = embedded.start_command("calibrate", "prices.csv", "--set", "options.draws=100000")

    def find_job_in_progress():
        running_jobs = embedded.http.get("/v1/jobs?status=running").json()["items"]
        return next((job for job in running_jobs if job["progress"] > 0.15), None)

    job = wait_until(find_job_in_progress)
    process.send_signal(signal.SIGINT)

    assert process.wait() == 130
    assert embedded.get_job(job)["status"] == "cancelled"
    show_process = embedded.run_command("jobs", "show", job["id"], "--wait", expected_exit_code=1)
    assert "cancelled" in show_process.stderr
