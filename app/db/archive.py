"""Archiving a scheduled job once a later run has superseded it."""

from compression import zstd

from pydantic_core import to_json
from sqlalchemy import delete, update

from volvane.app.db.database import Database
from volvane.app.db.schema import jobs, result_tables

_COMPRESSION_LEVEL = 15


def archive_job(database: Database, job_id: str) -> None:
    """Compress the result of `job_id`, and delete the tables that its job type can recompute.

    Nothing happens unless the job has succeeded and is not archived yet.
    """
    lock_job = (
        update(jobs)
        .filter_by(id=job_id)
        .where(jobs.c.result.is_not(None))
        .values(progress=jobs.c.progress)
        .returning(jobs.c.result)
    )
    with database.begin_write() as transaction:
        result = transaction.execute(lock_job).scalar()
        if result is None:
            return
        content = zstd.compress(to_json(result), _COMPRESSION_LEVEL)
        transaction.execute(
            update(jobs).filter_by(id=job_id).values(result=None, archived_result=content)
        )
        transaction.execute(delete(result_tables).filter_by(job=job_id, is_recomputable=True))
