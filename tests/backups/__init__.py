"""Backups written by earlier versions. Every later version must restore each without loss.

`python -m tests.backups` adds this version's, named after its head revision. Never replace one.
Each `.db.gz` has a `.json.gz`, which holds the API's responses at the time of the backup (under
"answers"), an API key (under "headers") and the ids of any "archived_jobs". All prices are
simulated.
"""

import hashlib
from pathlib import Path

BACKUP_DIRECTORY = Path(__file__).parent


def hash_value(value):
    return hashlib.sha256(repr(value).encode()).hexdigest()


def summarize_columns(table):
    """Map each float column to its absolute sum, weighted by row, and any other to its digest."""
    return {
        name: sum(abs(value or 0) * number for number, value in enumerate(column, 1))
        if any(isinstance(value, float) for value in column)
        else hash_value(column)
        for name, column in table.items()
    }


def fetch_stored_resources(service, archived_job_ids=()):
    """Return the response for every resource that `service` stores, by path.

    A result table is represented by its SHA-256 digest. The tables of `archived_job_ids` are
    recomputed, so their last digits depend on the processor: `summarize_columns` represents them.
    """
    responses = {}

    def fetch_resource(path):
        responses[path] = service.http.get(path).raise_for_status().json()
        return responses[path]

    for job in fetch_resource("/v1/jobs?limit=1000")["items"]:
        for path in fetch_resource(job["links"]["self"])["links"]["tables"].values():
            summarize = summarize_columns if job["id"] in archived_job_ids else hash_value
            responses[path] = summarize(fetch_resource(path))
    for ticker in fetch_resource("/v1/watchlist")["items"]:
        ticker_path = f"/v1/tickers/{ticker['symbol']}"
        fetch_resource(f"{ticker_path}/snapshots")
        for fit in fetch_resource(f"{ticker_path}/parameters")["items"]:
            fetch_resource(f"{ticker_path}/prices?snapshot={fit['snapshot']}")
    for schedule in fetch_resource("/v1/schedules")["items"]:
        for run in fetch_resource(schedule["links"]["runs"])["items"]:
            fetch_resource(run["links"]["self"])
    for portfolio in fetch_resource("/v1/portfolios")["items"]:
        fetch_resource(f"/v1/portfolios/{portfolio['name']}/reports")
    fetch_resource("/v1/events")
    return responses
