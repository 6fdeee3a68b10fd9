"""Applies the Alembic migrations, and reads schema revisions.

Every start compares the revisions, so that is done without importing Alembic.
"""

from importlib.resources import files

from sqlalchemy import Connection, column, inspect, select, table
lazy from alembic import command
lazy from alembic.config import Config
lazy from alembic.util import CommandError

from volvane.app.db.database import Database
from volvane.app.errors import ConflictError

_VERSION_TABLE = table("alembic_version", column("version_num"))


def get_head_revision() -> str:
    """Return the latest schema revision. Each file's name starts with its revision's number."""
    names = (path.name for path in files("volvane.migrations").joinpath("versions").iterdir())
    return max(name.partition("_")[0] for name in names if name[0].isdigit())


def get_current_revision(connection: Connection) -> str | None:
    """Return the schema revision of the database on `connection`, or None if it has none."""
    if not inspect(connection).has_table(_VERSION_TABLE.name):
        return None
    return connection.scalar(select(_VERSION_TABLE))


def apply_migrations(database: Database, revision: str = "head") -> None:
    """Apply every missing migration up to `revision`, in one transaction.

    Raises:
        ConflictError: If the revision of `database` is unknown to this version.
    """
    config = _build_alembic_config()
    with database.engine.begin() as connection:
        if database.is_embedded:
            # The sqlite3 driver begins no transaction for DDL.
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        config.attributes["connection"] = connection
        try:
            command.upgrade(config, revision)
        except CommandError as error:
            raise ConflictError("The data were written by a newer version of Volvane.") from error


def is_migrated(database: Database) -> bool:
    """Return whether `database` is at the head revision."""
    with database.engine.connect() as connection:
        return get_current_revision(connection) == get_head_revision()


def _build_alembic_config() -> Config:
    config = Config()
    config.set_main_option("script_location", "volvane.migrations:.")
    return config
