"""The table definitions. Any change to them needs a migration."""

from enum import StrEnum

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    Date,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
    and_,
    false,
)

from volvane.app.db.clock import UtcDateTime


class Status(StrEnum):
    """Where a job is in its life."""

    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


class ItemStatus(StrEnum):
    """Where a run is with one of its tickers or portfolios."""

    PENDING = "pending"
    REFRESHING = "refreshing"
    FITTING = "fitting"
    SUCCEEDED = "succeeded"
    SKIPPED = "skipped"
    FAILED = "failed"


UNFINISHED_STATUSES = (Status.QUEUED, Status.RUNNING)

metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_name)s",
        "ix": "ix_%(table_name)s_%(column_0_name)s",
        "ck": "ck_%(table_name)s_%(constraint_name)s",
    }
)

_SERIAL_TYPE = BigInteger().with_variant(Integer, "sqlite")

snapshots = Table(
    "snapshots",
    metadata,
    Column("id", Text, primary_key=True),  # a digest of the prices and the symbol at the time
    Column("symbol", Text, nullable=False),
    Column("rows", Integer, nullable=False),
    Column("first_date", Date, nullable=False),
    Column("last_date", Date, nullable=False),
    Column("first_close", Double, nullable=False),
    Column("last_close", Double, nullable=False),
    Column("periods_per_year", Double, nullable=False),
    Column("created_at", UtcDateTime, nullable=False),
    Column("prices", LargeBinary, nullable=False),  # Parquet: the rows after `shared_rows`
    # The snapshot, itself stored whole, whose first `shared_rows` rows are also this one's.
    Column("base", Text, index=True),
    Column("shared_rows", Integer),
    Column("replaced_at", UtcDateTime, index=True),  # null for a ticker's current snapshot
    Column("is_frequency_stated", Boolean),  # false if inferred; null in rows that predate this
    # Deleting a ticker archives its snapshots and fits, all with the same `deleted_at`.
    Column("deleted_at", UtcDateTime),
    Column("archived_splits", JSON(none_as_null=True)),  # `tickers.splits` at `deleted_at`
    Index(None, "symbol"),
)

# The symbols that a snapshot had before its ticker was renamed. Stored requests still name them.
former_symbols = Table(
    "former_symbols",
    metadata,
    Column("snapshot", Text, ForeignKey(snapshots.c.id, ondelete="CASCADE"), primary_key=True),
    Column("symbol", Text, primary_key=True),
)

tickers = Table(
    "tickers",
    metadata,
    Column("symbol", Text, primary_key=True),
    Column("snapshot", Text, ForeignKey(snapshots.c.id), nullable=False),
    Column("warnings", JSON, nullable=False),
    Column("updated_at", UtcDateTime, nullable=False),  # when `snapshot` last changed
    Column("splits", JSON, nullable=False, server_default="{}"),  # {ISO date: ratio}
    Column("checked_at", UtcDateTime),  # the last fetch from a provider
)

provider_pauses = Table(
    "provider_pauses",
    metadata,
    Column("provider", Text, primary_key=True),
    Column("resume_at", UtcDateTime, nullable=False),
)

portfolios = Table(
    "portfolios",
    metadata,
    Column("name", Text, primary_key=True),
    Column("revision", Integer, nullable=False, default=0),  # for optimistic locking
    Column("created_at", UtcDateTime, nullable=False),
    Column("updated_at", UtcDateTime, nullable=False),
    Column("definition", JSON, nullable=False),
)

jobs = Table(
    "jobs",
    metadata,
    Column("number", _SERIAL_TYPE, primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    Column("kind", Text, nullable=False),
    Column("ticker", Text),
    Column("model", Text),
    Column("status", Text, nullable=False),
    Column("progress", Double, nullable=False, default=0),
    Column("queue", Text, nullable=False),
    Column("attempt", Integer, nullable=False, default=0),  # the fencing token
    Column("crashes", Integer, nullable=False, default=0),
    Column("worker", Text),
    # A sharded job has `shards` child rows, with its id as their `parent`. They are leased like
    # jobs, but hidden from clients. The parent is claimed for the merge once `shards_left` is 0.
    Column("parent", Text, ForeignKey("jobs.id", ondelete="CASCADE"), index=True),
    Column("shard", Integer),
    Column("shards", Integer, nullable=False, default=0),
    Column("shards_left", Integer, nullable=False, default=0),
    Column("idempotency_key", Text, unique=True),  # `<owner>/<key>` if a client sent it
    Column("request_digest", Text),
    Column("created_at", UtcDateTime, nullable=False),
    Column("sent_at", UtcDateTime),
    Column("started_at", UtcDateTime),
    Column("lease_until", UtcDateTime),
    Column("finished_at", UtcDateTime),
    Column("warnings", JSON, nullable=False),
    Column("error", JSON(none_as_null=True)),
    Column("result", JSON(none_as_null=True)),
    Column("archived_result", LargeBinary),  # Zstandard JSON, in place of `result`
    Column("request", JSON, nullable=False),
    Column("submitted_request", JSON(none_as_null=True)),  # `request` without its defaults
    Column("owner", Text),  # an API key's name; empty without keys, null for a schedule
    Column("portfolio", Text),  # the stored portfolio that the job is listed under
    Column("portfolio_summary", JSON(none_as_null=True)),  # so that a history reads no result
    Column("is_standing", Boolean, nullable=False, server_default=false()),  # as in `fits`
    Column("batch", Text),  # the id of the batch that submitted it
    Column("batch_index", Integer),  # of its ticker in that batch
    # A batch holds no lease. Its `shards_left` is 1, so that no worker claims it.
    Column("submitted_count", Integer),  # of a batch: how many of its tickers have a job
    CheckConstraint(f"status IN {tuple(status.value for status in Status)}", name="status"),
    Index(None, "status", "number"),
    Index(None, "ticker", "number"),
    Index(None, "portfolio", "number"),
    Index(None, "kind", "number"),
    Index(None, "model", "number"),
    Index(None, "owner", "status"),
    Index(None, "finished_at"),
)
JOB_IS_BATCH = jobs.c.submitted_count.is_not(None)
JOB_IS_IN_BATCH = jobs.c.batch_index.is_not(None)
Index(  # partial, so that no plan reads it for the jobs outside batches
    "ix_jobs_batch",
    *jobs.c["batch", "batch_index"],
    postgresql_where=jobs.c.batch.is_not(None),
    sqlite_where=jobs.c.batch.is_not(None),
)

# The tickers of each job that has a list of series, and so no `jobs.ticker`.
job_tickers = Table(
    "job_tickers",
    metadata,
    Column("job", Text, ForeignKey(jobs.c.id, ondelete="CASCADE"), primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("ticker", Text, nullable=False, index=True),
)

result_tables = Table(
    "result_tables",
    metadata,
    Column("job", Text, ForeignKey(jobs.c.id, ondelete="CASCADE"), primary_key=True),
    Column("name", Text, primary_key=True),
    Column("chunk", Integer, primary_key=True),  # each shard stores one range of a table's rows
    Column("content", LargeBinary, nullable=False),  # Parquet, or a shard's NumPy arrays
    # Whether `content` continues the file of the preceding chunk.
    Column("is_continuation", Boolean, nullable=False, server_default=false()),
    Column("is_recomputable", Boolean, nullable=False, server_default=false()),  # see `archive`
)

fits = Table(
    "fits",
    metadata,
    Column("number", _SERIAL_TYPE, primary_key=True),
    Column("job", Text, ForeignKey(jobs.c.id, ondelete="CASCADE"), index=True),
    Column("ticker", Text, nullable=False),
    Column("model", Text, nullable=False),
    Column("method", Text, nullable=False),
    Column("snapshot", Text, nullable=False),
    Column("first_date", Date, nullable=False),
    Column("last_date", Date, nullable=False),
    Column("verdict", Text),
    Column("is_copy", Boolean, nullable=False),
    Column("created_at", UtcDateTime, nullable=False),
    Column("volatility", JSON(none_as_null=True)),
    Column("parameters", JSON, nullable=False),
    Column("verdict_rule", Text),
    Column("deleted_at", UtcDateTime),  # as in `snapshots`
    Column("p_value", Double),
    Column("value_at_risk", JSON(none_as_null=True)),
    Column("is_standing", Boolean, nullable=False, server_default=false()),  # false for a what-if
    Column("splits", JSON(none_as_null=True)),  # `tickers.splits` at `created_at`, if it had any
    Column("options", JSON(none_as_null=True)),  # of `method`, from the job's request
    Index(None, "ticker", "last_date", "number"),
)
FIT_HAS_VERDICT = fits.c.verdict.is_not(None)
FIT_HAS_FORECAST = fits.c.value_at_risk.is_not(None)
FIT_IS_STANDING_VERDICT = and_(FIT_HAS_VERDICT, fits.c.is_standing)
FIT_IS_STANDING_FORECAST = and_(FIT_HAS_FORECAST, fits.c.is_standing)
FIT_IS_ORIGINAL = ~fits.c.is_copy
FIT_IS_LIVE = fits.c.deleted_at.is_(None)
Index(
    "ix_fits_verdict",
    *fits.c["ticker", "last_date", "number"],
    postgresql_where=FIT_HAS_VERDICT,
    sqlite_where=FIT_HAS_VERDICT,
)
Index(
    "ix_fits_forecast",
    *fits.c["ticker", "last_date", "number"],
    postgresql_where=FIT_HAS_FORECAST,
    sqlite_where=FIT_HAS_FORECAST,
)

schedules = Table(
    "schedules",
    metadata,
    Column("id", Text, primary_key=True),
    Column("revision", Integer, nullable=False, default=0),  # for optimistic locking
    Column("next_run_at", UtcDateTime),  # null while paused
    Column("created_at", UtcDateTime, nullable=False),
    Column("definition", JSON, nullable=False),
)

schedule_runs = Table(
    "schedule_runs",
    metadata,
    Column("number", _SERIAL_TYPE, primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    Column("schedule", Text, ForeignKey(schedules.c.id, ondelete="CASCADE"), nullable=False),
    Column("trigger", Text, nullable=False),
    Column("tick", UtcDateTime),
    Column("force", Boolean, nullable=False),
    Column("created_at", UtcDateTime, nullable=False),
    Column("finished_at", UtcDateTime),
    Column("definition", JSON, nullable=False),  # copied from the schedule, without its subjects
    UniqueConstraint("schedule", "tick"),
)
RUN_IS_OPEN = schedule_runs.c.finished_at.is_(None)
Index(  # a schedule has at most one open run
    "ix_schedule_runs_open",
    schedule_runs.c.schedule,
    unique=True,
    postgresql_where=RUN_IS_OPEN,
    sqlite_where=RUN_IS_OPEN,
)

run_items = Table(
    "run_items",
    metadata,
    Column("number", _SERIAL_TYPE, primary_key=True),
    Column("run", Text, ForeignKey(schedule_runs.c.id, ondelete="CASCADE"), nullable=False),
    Column("position", Integer, nullable=False),
    Column("schedule", Text, nullable=False),
    Column("ticker", Text),  # null for a portfolio
    Column("status", Text, nullable=False),
    Column("attempt", Integer, nullable=False, default=0),
    Column("lease_until", UtcDateTime),
    Column("snapshot", Text),
    Column("request_digest", Text),
    Column("job", Text),
    Column("settings_digest", Text),
    Column("fit", JSON(none_as_null=True)),  # a monitor's state: the next run's baseline
    Column("message", Text),
    Column("finished_at", UtcDateTime),
    Column("portfolio", Text),
    Index(None, "run", "status"),
    Index(None, "status", "position"),
    Index(None, "schedule", "ticker", "number"),
)

events = Table(
    "events",
    metadata,
    Column("number", _SERIAL_TYPE, primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    Column("ticker", Text),  # null for a change of a whole portfolio
    Column("kind", Text, nullable=False),
    Column("run", Text, index=True),
    Column("job", Text),
    Column("created_at", UtcDateTime, nullable=False),
    Column("delivery", Text),
    Column("attempts", Integer, nullable=False, default=0),
    Column("next_attempt_at", UtcDateTime, index=True),
    Column("delivery_error", Text),
    Column("message", Text, nullable=False),
    Column("details", JSON, nullable=False),
    Column("portfolio", Text),
    Index(None, "portfolio", "number"),
    Index(None, "ticker", "number"),
)

api_keys = Table(
    "api_keys",
    metadata,
    Column("name", Text, primary_key=True),
    Column("digest", Text, nullable=False),
    Column("read_only", Boolean, nullable=False),
    Column("created_at", UtcDateTime, nullable=False),
    Column("revoked_at", UtcDateTime),
)

sessions = Table(
    "sessions",
    metadata,
    Column("digest", Text, primary_key=True),  # of the token in the browser's cookie
    Column("api_key", Text, ForeignKey(api_keys.c.name), nullable=False),
    Column("expires_at", UtcDateTime, nullable=False),
)

# Recently finished jobs that have been deleted. The metrics still count them.
deleted_jobs = Table(
    "deleted_jobs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("queue", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("created_at", UtcDateTime, nullable=False),
    Column("started_at", UtcDateTime),
    Column("finished_at", UtcDateTime, nullable=False, index=True),
)

workers = Table(
    "workers",
    metadata,
    Column("name", Text, primary_key=True),
    Column("queue", Text, primary_key=True),
    Column("present_until", UtcDateTime, nullable=False),
)
