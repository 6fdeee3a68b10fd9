import io
from datetime import UTC, date, datetime, timedelta

from sqlalchemy import select, update

from tests.app.db.helpers import create_queued_job
from volvane.app.db import fits, jobs, leases, retention, schema, tickers
from volvane.app.prices.fit_schemas import Fit
from volvane.app.prices.history import clean_history

DATES = [date(2024, 1, 2), date(2024, 1, 3)]
RETENTION_DAYS = 30
EXPIRED_TIME = datetime.now(UTC) - timedelta(days=100)


def store_calibration(database, last_close):
    """Store a snapshot of the ticker A and a job that fitted it. Return the ids of both."""
    history = clean_history([1, last_close], DATES, 252)
    snapshot_id = tickers.save_history(database, "A", history)["snapshot"]
    fit = Fit(
        ticker="A",
        model="garch",
        method="mle",
        snapshot=snapshot_id,
        first_date=DATES[0],
        last_date=DATES[1],
        parameters={},
        volatility=None,
    )
    job_id = create_queued_job(database)
    claim = leases.claim_job(database, job_id, leases.Lease("worker", duration_seconds=30))
    leases.store_job_result(
        database,
        claim,
        result={},
        tables={"states": io.BytesIO(b"rows")},
        warnings=[],
        new_fits=[fit],
    )
    return job_id, snapshot_id


def test_purge_deletes_expired_rows_but_keeps_fit_history_and_referenced_rows(database):
    store_calibration(database, last_close=3)
    store_calibration(database, last_close=2)
    latest_job_id, current_snapshot_id = store_calibration(database, last_close=3)
    queued_job_id = create_queued_job(database)
    assert retention.purge_expired_rows(database, RETENTION_DAYS) == 0

    succeeded_jobs = update(schema.jobs).filter_by(status="succeeded")
    replaced_snapshots = update(schema.snapshots).where(schema.snapshots.c.replaced_at.is_not(None))
    with database.begin_write() as transaction:
        transaction.execute(succeeded_jobs.values(finished_at=EXPIRED_TIME))
        transaction.execute(replaced_snapshots.values(replaced_at=EXPIRED_TIME))
    assert retention.purge_expired_rows(database, RETENTION_DAYS) == 3

    remaining_jobs, _ = jobs.list_jobs(database, filters={}, cursor=None, limit=9)
    assert {job["id"] for job in remaining_jobs} == {latest_job_id, queued_job_id}
    history = fits.list_fit_history(database, "A", model=None, since=None, limit=9)
    assert [fit["job"] for fit in history] == [None, None, latest_job_id]
    assert database.fetch_scalars(select(schema.snapshots.c.id)) == [current_snapshot_id]
