"""Add this version's backup, with a job of every type, to `BACKUP_DIRECTORY`."""

import gzip
import json
import tempfile
from pathlib import Path

import numpy as np
from sqlalchemy import select

from tests.backups import BACKUP_DIRECTORY, fetch_stored_resources
from tests.conftest import deploy_service
from tests.support.samples import BATES, build_slow_calibration, format_csv, simulate_index_prices
from volvane import Client
from volvane.app.db.database import Database
from volvane.app.db.migrations import get_head_revision
from volvane.app.db.schema import jobs

TICKER = "SIMULATED"
SPLIT_INDEX = 150
SCHEDULE_FIELDS = {"cron": "0 6 * * *", "paused": True}


def populate_service(service):
    """Store two price snapshots, a schedule with two runs, and a job of most types."""
    client = Client(str(service.http.base_url))
    service.upload_prices(TICKER, format_csv(simulate_index_prices(290)))
    schedule = client.schedules.create([TICKER, "ABSENT"], "0 6 * * *", model="garch", paused=True)
    client.schedules.run(schedule["id"])
    service.upload_prices(TICKER, format_csv(simulate_index_prices(300)))
    client.schedules.run(schedule["id"])
    fit = client.recommend(TICKER)
    client.calibrate(TICKER, model="stochastic_leverage", options={"iterations": 2, "starts": 2})
    client.simulate(calibration=fit, paths=100, steps=10, keep_paths=2)
    client.backtest(TICKER, strategies=["macd"])
    client.aspi_map(parameters=BATES, x={"parameter": "mu", "values": [0, 0.1]}, marks=[fit])
    client.compare(TICKER, models=["garch", "latent_drift"])
    client.forecast(calibration=fit, paths=2000, holdout=0)
    client.study(calibration=fit, methods=["fixed"], paths=2, steps=50)
    client.backfill(TICKER, model="latent_drift")
    client.submit("calibrations", build_slow_calibration(100_000)).cancel()


def populate_managed_tickers(service):
    """Store a deleted ticker, and a renamed one with ranges and a split. Both have a job."""
    client = Client(str(service.http.base_url))
    prices = simulate_index_prices(300, seed=1)
    client.upload("DELETED", prices)
    client.calibrate("DELETED", model="garch")
    client.attribute(TICKER, "DELETED", cash_rate=0.02)
    client.delete_ticker("DELETED")

    closes = np.array(prices["closes"])
    closes[SPLIT_INDEX:] /= 4
    ranges = {"opens": closes, "highs": 1.01 * closes, "lows": 0.99 * closes}
    client.upload("FORMER", {"dates": prices["dates"], "closes": closes, **ranges})
    client.update_splits("FORMER", {prices["dates"][SPLIT_INDEX]: 4})
    client.calibrate("FORMER", model="garch")
    client.rename_ticker("FORMER", "RENAMED")


def populate_scheduled_risk(service):
    """Store a portfolio, a batch, and schedules whose second run archives the first."""
    client = Client(str(service.http.base_url))
    symbols = ["STOCK", "BOND"]
    limits = [{"measure": "value_at_risk", "maximum": 0.001}]
    schedules = []
    for close_count in (300, 301):
        for seed, symbol in enumerate(symbols, 2):
            prices = simulate_index_prices(300, seed)
            client.upload(symbol, {name: values[:close_count] for name, values in prices.items()})
        if not schedules:
            client.portfolios.store("Balanced", dict.fromkeys(symbols, 0.5), limits=limits)
            schedules = [
                service.http.post("/v1/schedules", json=fields | SCHEDULE_FIELDS).json()
                for fields in (
                    {"tickers": ["STOCK"]},
                    {"tickers": ["STOCK"], "kind": "forecast"},
                    {"portfolios": ["Balanced"]},
                )
            ]
        for schedule in schedules:
            client.schedules.run(schedule["id"])
    client.batch("calibration", symbols, model="ensemble")


def list_archived_job_ids(service):
    database = Database(service.settings["database_url"])
    return database.fetch_scalars(select(jobs.c.id).where(jobs.c.archived_result.is_not(None)))


def write_backup_file(extension, content):
    """Compress `content` into a new file named after the head revision. Never overwrite one."""
    with (BACKUP_DIRECTORY / f"{get_head_revision()}.{extension}.gz").open("xb") as file:
        file.write(gzip.compress(content, mtime=0))


def main():
    with (
        tempfile.TemporaryDirectory() as directory,
        deploy_service("server", Path(directory)) as service,
    ):
        populate_service(service)
        populate_managed_tickers(service)
        populate_scheduled_risk(service)
        archived_job_ids = list_archived_job_ids(service)
        recording = {
            "answers": fetch_stored_resources(service, archived_job_ids),
            "archived_jobs": archived_job_ids,
            "headers": service.create_api_key("fixture"),
        }
        service.run_command("backup", "backup.db")
        write_backup_file("db", Path(directory, "backup.db").read_bytes())
        write_backup_file("json", json.dumps(recording).encode())


if __name__ == "__main__":
    main()
