"""Shared by the operator's commands: opening the database, and reporting configuration errors."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import Timeout
from pydantic import ValidationError
from sqlalchemy.exc import OperationalError

from volvane.app.db import migrations
from volvane.app.db.database import Database, build_sqlite_url
from volvane.app.db.faults import format_database_error
from volvane.app.errors import ConflictError, NotFoundError, get_first_error_message
from volvane.app.settings import DatabaseSettings
from volvane.data_directory import create_data_directory, resolve_data_directory


@contextmanager
def exit_on_operator_error() -> Iterator[None]:
    """Convert an error that an operator can correct into a one-line message and exit code 1."""
    try:
        yield
    except ValidationError as error:
        variable = f"VOLVANE_{error.errors()[0]['loc'][0]}".upper()
        sys.exit(f"{variable}: {get_first_error_message(error)}.")
    except (ConflictError, NotFoundError) as error:
        sys.exit(str(error))
    except OperationalError as error:
        sys.exit(format_database_error(error))
    except Timeout as error:
        sys.exit(f"Another Volvane is using {Path(error.lock_file).parent}. Choose a --data-dir.")
    except OSError as error:
        sys.exit(f"{error.filename}: {error.strerror}." if error.filename else str(error))


def prepare_embedded_database_url(data_dir: Path) -> str:
    """Create `data_dir` if it is missing, and return the URL of its SQLite database."""
    create_data_directory(data_dir)
    return build_sqlite_url(data_dir / "volvane.db")


def open_database(data_dir: Path | None) -> Database:
    """Open the database in `data_dir`, or else VOLVANE_DATABASE_URL, or else the default one."""
    if data_dir is None and os.environ.get("VOLVANE_DATABASE_URL"):
        return Database(DatabaseSettings().database_url)
    return Database(prepare_embedded_database_url(resolve_data_directory(data_dir)))


def ensure_current_schema(database: Database) -> None:
    """Migrate `database` if it is embedded. Exit if it is a server's and needs migration."""
    if migrations.is_migrated(database):
        return
    if not database.is_embedded:
        sys.exit("The database schema does not match this version. Run `volvane migrate` first.")
    migrations.apply_migrations(database)
