"""The rows of everything but jobs: outputs, pages, client calls and commands."""

from datetime import datetime
from functools import partial

from fastapi.routing import iter_route_contexts

from benchmarks.speed.endpoint_scaling.sizes import (
    ASSET_FILE,
    BENCHMARK_TICKER,
    PORTFOLIO,
    PRICE_FILE,
    TICKER,
    WORKBOOK_FILE,
    connect_client,
)
from volvane.app.db.database import Database
from volvane.app.jobs.registry import JOB_TYPES
from volvane.app.main import create_app
from volvane.app.prices.charts import TICKER_CHARTS
from volvane.app.settings import Settings
from volvane.commands import analyses, risk
from volvane.core.models import MODELS

TABLE_FORMATS = ("json", "csv", "parquet")
GARCH = {"model": "garch"}
NEW_YEAR_CRON = "0 0 1 1 *"


def list_chart_paths(jobs):
    """Return the path of each chart of a ticker, a portfolio and each job type in `jobs`."""
    paths = {f"ticker {name}": f"/v1/tickers/{TICKER}/charts/{name}" for name in TICKER_CHARTS}
    paths["portfolio history"] = f"/v1/portfolios/{PORTFOLIO}/charts/history"
    for job in jobs.values():
        for name, path in job["links"]["charts"].items():
            paths.setdefault(f"{job['kind']} {name}", path)
    return paths


def list_first_chart_paths(jobs, image_format):
    """Return the path of the first chart of each job type in `jobs`, as `image_format`."""
    paths = {}
    for job in jobs.values():
        for path in job["links"]["charts"].values():
            paths.setdefault(job["kind"], f"{path}?format={image_format}")
    return paths


def list_longest_table_paths(jobs, table_format):
    """Return the path of the longest table of each job type in `jobs`, as `table_format`."""
    tables = sorted(
        (row_count, job["kind"], job["links"]["tables"][name])
        for job in jobs.values()
        for name, row_count in job["result"]["tables"].items()
    )
    return {kind: f"{path}?format={table_format}" for _, kind, path in tables}


def list_job_paths(jobs, link_name, suffix=""):
    return {label: job["links"][link_name] + suffix for label, job in jobs.items()}


def list_page_paths(client):
    """Return the path of each route of the dashboard, apart from the pages and forms of jobs."""
    schedule = client.schedules.create([TICKER], NEW_YEAR_CRON, paused=True, **GARCH)
    path_parameters = {
        "symbol": TICKER,
        "name": PORTFOLIO,
        "schedule_id": schedule["id"],
        "run_id": client.schedules.run(schedule["id"])["id"],
    }
    settings = Settings(database_url="sqlite:///unused.db", broker_url="memory://")
    app = create_app(settings, Database(settings.database_url))
    return {
        route.path: route.path.format(**path_parameters)
        for route in iter_route_contexts(app.routes)
        if "GET" in (route.methods or ())
        and not route.path.startswith(("/v1/", "/jobs/", "/new/", "/static", "/openapi"))
    }


def build_client_calls(client, directory, size):
    """Return one call of each kind of the client, by name. Its jobs are GARCH fits."""
    closes = client.prices(TICKER)
    job = client.calibrate(TICKER, **GARCH)
    return {
        "calibrate a ticker": partial(client.calibrate, TICKER, **GARCH),
        "calibrate a file": partial(client.calibrate, directory / PRICE_FILE, **GARCH),
        "calibrate a pandas series": partial(client.calibrate, closes, **GARCH),
        "calibrate an array": partial(client.calibrate, closes.to_numpy(), **GARCH),
        "job": partial(client.job, job.id),
        "jobs": lambda: list(client.jobs()),
        "Job.table": partial(job.table, "states"),
        "Job.chart": partial(job.chart, "states"),
        "Job.report": job.report,
        "read": partial(client.read, directory / PRICE_FILE),
        "upload": partial(client.upload, "COPY", closes),
        "append": partial(client.append, "COPY", closes[-5:]),
        "prices": partial(client.prices, TICKER),
        "save_prices": partial(client.save_prices, TICKER, directory / "saved.csv"),
        "parameters": partial(client.parameters, TICKER),
        "watchlist": client.watchlist,
        "events": lambda: list(client.events()),
        "portfolios.store": partial(client.portfolios.store, "copy", size.weights),
        "portfolios.reports": partial(client.portfolios.reports, PORTFOLIO),
        "schedules": client.schedules.to_frame,
    }


def build_command_calls(service, size):
    """Return a call of each job command. Each returns the seconds of its job, which has a row."""
    parameters = [
        f"--parameter={name}={value}" for name, value in MODELS["garch"].example_parameters.items()
    ]
    series_arguments = [PRICE_FILE, "--model=garch"]
    arguments = {
        "recommend": [PRICE_FILE, "--start=2024-01-01"],  # the whole file is still parsed
        "backtest": [PRICE_FILE],
        "attribute": [PRICE_FILE, "--benchmark", BENCHMARK_TICKER],
        "simulate": [*parameters, f"--paths={size.path_count}"],
        "map": [*parameters, "-x", f"mu=0:0.001:{size.map_side_count}"],
        "study": [*parameters, f"--paths={size.study_path_count // 10}"],
        "backfill": [TICKER, "--model=garch", "--window-years=0.9", "--every=year"],
        "batch": ["calibration", *size.asset_symbols, "--set=model=garch"],
        "risk": ["--portfolio", PORTFOLIO],
    }

    def run_command(name):
        service.run_command(name, *arguments.get(name, series_arguments))
        jobs = service.http.get("/v1/jobs", params={"kind": "batch"} if name == "batch" else {})
        job = jobs.json()["items"][0]
        duration = datetime.fromisoformat(job["finished_at"]) - datetime.fromisoformat(
            job["created_at"]
        )
        return duration.total_seconds()

    commands = [*analyses.commands.registered_commands, *risk.commands.registered_commands]
    return {command.name: partial(run_command, command.name) for command in commands}


def measure_interfaces(column, job_runner):
    service = column.service

    def download_path(path):
        service.http.get(path).raise_for_status()

    def measure_downloads(label, list_paths):
        def build_operations():
            paths = list_paths(job_runner.collect_jobs())
            return {name: partial(download_path, path) for name, path in paths.items()}

        column.measure_group(label, build_operations)

    with connect_client(service) as client:
        for label, name in (("Upload, csv", PRICE_FILE), ("Upload, xlsx", WORKBOOK_FILE)):
            column.measure_row(label, partial(client.upload, "COPY", service.directory / name))
        column.measure_row("Import", partial(client.import_file, service.directory / ASSET_FILE))

        measure_downloads("Results", partial(list_job_paths, link_name="self"))
        for table_format in TABLE_FORMATS:
            measure_downloads(
                f"Tables, {table_format}",
                partial(list_longest_table_paths, table_format=table_format),
            )
        measure_downloads("Charts", list_chart_paths)
        measure_downloads("Images, png", partial(list_first_chart_paths, image_format="png"))
        measure_downloads("Pages of jobs", partial(list_job_paths, link_name="page"))
        measure_downloads("Forms", lambda _: {kind: f"/new/{kind}" for kind in JOB_TYPES})
        measure_downloads("Other pages", lambda _: list_page_paths(client))
        column.measure_group(
            "Client calls", partial(build_client_calls, client, service.directory, column.size)
        )
    column.measure_group(
        "Commands, less their jobs", partial(build_command_calls, service, column.size)
    )
