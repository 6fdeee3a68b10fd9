from datetime import UTC, date, datetime
from pathlib import Path

from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import insert, select

import volvane.migrations
from volvane.app.db import fits, schema
from volvane.app.db.database import Database, build_sqlite_url
from volvane.app.db.migrations import apply_migrations, get_head_revision, is_migrated


def test_migrations_build_the_declared_schema(database):
    apply_migrations(database)  # the fixture has applied them once, so this checks idempotence
    assert is_migrated(database)
    with database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []


def test_head_revision_is_that_of_alembic():
    scripts = ScriptDirectory(Path(volvane.migrations.__file__).parent)
    assert get_head_revision() == scripts.get_current_head()


def test_the_fits_table_is_backfilled_from_stored_calibrations(tmp_path):
    database = Database(build_sqlite_url(tmp_path / "old.db"))
    apply_migrations(database, "0001")
    result = {
        "model": "heston",
        "method": "mle",
        "snapshot": "s",
        "derived": {},
        "parameters": {"mu": {"estimate": 1}},
        "first_date": "2024-01-02",
        "last_date": "2024-01-03",
    }
    timestamp = datetime(2024, 1, 4, tzinfo=UTC)
    insert_job = insert(schema.jobs).values(
        id="old",
        kind="calibration",
        ticker="A",
        status="succeeded",
        queue="short",
        created_at=timestamp,
        finished_at=timestamp,
        warnings=[],
        request={},
        result=result,
    )
    with database.begin_write() as transaction:
        transaction.execute(insert_job)

    apply_migrations(database)

    (fit,) = fits.list_fit_history(database, "A", model="heston", since=None, limit=9)
    assert fit["job"] == "old"
    assert fit["last_date"] == date(2024, 1, 3)
    assert fit["parameters"] == result["parameters"]


def test_stored_idempotency_keys_are_scoped_to_their_owners(tmp_path):
    database = Database(build_sqlite_url(tmp_path / "old.db"))
    apply_migrations(database, "0005")
    owners_by_key = {"daily": "desk", "desk/daily": "", "run:digest": None}
    common_values = {"kind": "study", "status": "queued", "queue": "short", "warnings": []}
    common_values |= {"request": {}, "created_at": datetime(2024, 1, 4, tzinfo=UTC)}
    with database.begin_write() as transaction:
        for key, owner in owners_by_key.items():
            row = common_values | {"id": key, "idempotency_key": key, "owner": owner}
            transaction.execute(insert(schema.jobs).values(row))

    apply_migrations(database)

    keys = database.fetch_scalars(select(schema.jobs.c.idempotency_key))
    assert set(keys) == {"desk/daily", "/desk/daily", "run:digest"}
