"""Stored portfolios, batches, standing forecasts and server-side sessions."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

_TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    """Add the tables and the columns."""
    _add_portfolios()
    _generalize_schedules()
    _add_compact_storage()
    _add_batches()
    _add_standing_results()
    _add_sessions()
    _add_deleted_jobs()
    _scope_idempotency_keys()
    _add_job_listings()


def _add_portfolios() -> None:
    op.create_table(
        "portfolios",
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("revision", sa.Integer, nullable=False),
        sa.Column("created_at", _TIME, nullable=False),
        sa.Column("updated_at", _TIME, nullable=False),
        sa.Column("definition", sa.JSON, nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_portfolios"),
    )
    op.add_column("jobs", sa.Column("portfolio", sa.Text))
    op.add_column("jobs", sa.Column("portfolio_summary", sa.JSON))
    op.create_index("ix_jobs_portfolio", "jobs", ["portfolio", "number"])


def _generalize_schedules() -> None:
    for table_name in ("run_items", "events"):
        with op.batch_alter_table(table_name) as batch:
            batch.alter_column("ticker", existing_type=sa.Text, nullable=True)
            batch.add_column(sa.Column("portfolio", sa.Text))
    op.create_index("ix_events_portfolio", "events", ["portfolio", "number"])
    connection = op.get_bind()
    fields_by_table: dict[str, dict[str, list[str]]] = {
        "schedules": {"portfolios": []},
        "schedule_runs": {},
    }
    for table_name, new_fields in fields_by_table.items():
        table = sa.table(table_name, sa.column("id"), sa.column("definition", sa.JSON))
        for row_id, definition in connection.execute(table.select()).all():
            kind = "recommendation" if definition["model"] == "recommendation" else "calibration"
            new_definition = definition | new_fields | {"kind": kind, "request": {}}
            connection.execute(
                table.update().filter_by(id=row_id).values(definition=new_definition)
            )


def _add_batches() -> None:
    op.add_column("jobs", sa.Column("batch", sa.Text))
    op.add_column("jobs", sa.Column("submitted_count", sa.Integer))
    op.add_column("jobs", sa.Column("batch_index", sa.Integer))
    is_in_batch = sa.text("batch IS NOT NULL")
    op.create_index(
        "ix_jobs_batch",
        "jobs",
        ["batch", "batch_index"],
        postgresql_where=is_in_batch,
        sqlite_where=is_in_batch,
    )


def _add_standing_results() -> None:
    for table in ("jobs", "fits"):
        op.add_column(
            table, sa.Column("is_standing", sa.Boolean, nullable=False, server_default=sa.false())
        )
    op.add_column("fits", sa.Column("p_value", sa.Double))
    op.add_column("fits", sa.Column("value_at_risk", sa.JSON))
    op.add_column("fits", sa.Column("splits", sa.JSON))
    has_forecast = sa.text("value_at_risk IS NOT NULL")
    op.create_index(
        "ix_fits_forecast",
        "fits",
        ["ticker", "last_date", "number"],
        postgresql_where=has_forecast,
        sqlite_where=has_forecast,
    )
    # Stored jobs keep standing, except clients' jobs on a window or with other than default costs.
    jobs = sa.table(
        "jobs", *map(sa.column, ("id", "owner", "is_standing")), sa.column("request", sa.JSON)
    )
    fits = sa.table("fits", sa.column("job"), sa.column("is_standing"))
    is_what_if = sa.or_(
        jobs.c.request["series", "start"].as_string().is_not(None),
        jobs.c.request["series", "end"].as_string().is_not(None),
        sa.func.coalesce(jobs.c.request["portfolio", "cost_bps"].as_float(), 5) != 5,
    )
    op.execute(jobs.update().values(is_standing=sa.or_(jobs.c.owner.is_(None), ~is_what_if)))
    is_standing = sa.select(jobs.c.is_standing).where(jobs.c.id == fits.c.job).scalar_subquery()
    op.execute(fits.update().values(is_standing=sa.func.coalesce(is_standing, sa.true())))


def _add_sessions() -> None:
    op.create_table(
        "sessions",
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("api_key", sa.Text, nullable=False),
        sa.Column("expires_at", _TIME, nullable=False),
        sa.PrimaryKeyConstraint("digest", name="pk_sessions"),
        sa.ForeignKeyConstraint(["api_key"], ["api_keys.name"], name="fk_sessions_api_key"),
    )


def _add_deleted_jobs() -> None:
    op.create_table(
        "deleted_jobs",
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("queue", sa.Text, nullable=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("created_at", _TIME, nullable=False),
        sa.Column("started_at", _TIME),
        sa.Column("finished_at", _TIME, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_deleted_jobs"),
    )
    op.create_index("ix_deleted_jobs_finished_at", "deleted_jobs", ["finished_at"])


def _scope_idempotency_keys() -> None:
    # Uniqueness is checked row by row, so first add a prefix that no client's key can have.
    condition = "WHERE owner IS NOT NULL AND idempotency_key IS NOT NULL"
    op.execute(f"UPDATE jobs SET idempotency_key = '\t' || idempotency_key {condition}")
    op.execute(
        f"UPDATE jobs SET idempotency_key = owner || '/' || substr(idempotency_key, 2) {condition}"
    )


def _add_compact_storage() -> None:
    for name in ("is_continuation", "is_recomputable"):
        flag = sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false())
        op.add_column("result_tables", flag)
    op.add_column("jobs", sa.Column("archived_result", sa.LargeBinary))
    op.add_column("snapshots", sa.Column("base", sa.Text))
    op.add_column("snapshots", sa.Column("shared_rows", sa.Integer))
    op.create_index("ix_snapshots_base", "snapshots", ["base"])


def _add_job_listings() -> None:
    op.add_column("jobs", sa.Column("submitted_request", sa.JSON))
    op.add_column("fits", sa.Column("options", sa.JSON))
    job_tickers = op.create_table(
        "job_tickers",
        sa.Column("job", sa.Text, nullable=False),
        sa.Column("position", sa.Integer, nullable=False),
        sa.Column("ticker", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("job", "position", name="pk_job_tickers"),
        sa.ForeignKeyConstraint(
            ["job"], ["jobs.id"], name="fk_job_tickers_job", ondelete="CASCADE"
        ),
    )
    op.create_index("ix_job_tickers_ticker", "job_tickers", ["ticker"])
    jobs = sa.table("jobs", sa.column("id"), sa.column("ticker"), sa.column("request", sa.JSON))
    fits = sa.table("fits", sa.column("job"), sa.column("options"))
    options = sa.select(jobs.c.request["options"]).where(jobs.c.id == fits.c.job)
    op.execute(fits.update().values(options=options.scalar_subquery()))
    has_second_series = jobs.c.request["series", 1].as_string().is_not(None)
    query = sa.select(jobs.c.id, jobs.c.request["series"]).where(has_second_series)
    rows = [
        {"job": job_id, "position": position, "ticker": series["ticker"]}
        for job_id, series_list in op.get_bind().execute(query)
        for position, series in enumerate(series_list)
        if series.get("ticker")
    ]
    op.bulk_insert(job_tickers, rows)
