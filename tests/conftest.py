"""Fixtures for running services and optional dependencies: Postgres, Redis and reference prices."""

import os
import uuid
from contextlib import ExitStack, contextmanager
from functools import cache

import psycopg
import pytest
import redis
from hypothesis import settings as hypothesis_settings
from sqlalchemy import make_url

from tests.support.processes import Deployment
from tests.support.reference_data import REFERENCE_DIRECTORY
from volvane.app.db.database import Database
from volvane.app.db.migrations import apply_migrations

POSTGRES_URL = os.environ.get(
    "VOLVANE_TEST_POSTGRES", "postgresql://postgres@127.0.0.1:5432/postgres"
)
REDIS_URL = os.environ.get("VOLVANE_TEST_REDIS", "redis://127.0.0.1:6379")
MODES = ["embedded", "server"]

hypothesis_settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None
)
hypothesis_settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Group the tests that share a costly setup, so that only one xdist worker performs it."""
    for item in items:
        if "service" in item.fixturenames:
            group_name = "service"
        elif hasattr(item.module, "run_sample_jobs"):
            group_name = "sample_jobs"
        else:
            group_name = item.module.__name__
        item.add_marker(pytest.mark.xdist_group(group_name))


def skip_if_missing(dependency):
    """Skip the test for lack of `dependency`, or fail it in CI, where all must be installed."""
    message = f"Missing test dependency: {dependency}"
    if os.environ.get("CI"):
        pytest.fail(message)
    pytest.skip(message)


@pytest.fixture(scope="session")
def shared():
    """Require the reference prices in `REFERENCE_DIRECTORY`."""
    if not REFERENCE_DIRECTORY.is_dir():
        skip_if_missing("reference prices (VOLVANE_SHARED)")


@contextmanager
def create_temporary_database():
    """Yield the URL of a new Postgres database, and drop the database on exit."""
    try:
        connection = psycopg.connect(POSTGRES_URL, autocommit=True, connect_timeout=2)
    except psycopg.OperationalError:
        skip_if_missing("Postgres (VOLVANE_TEST_POSTGRES)")
    name = f"volvane_test_{uuid.uuid4().hex}"
    with connection:
        connection.execute(f"CREATE DATABASE {name}")
        try:
            yield make_url(POSTGRES_URL).set(database=name).render_as_string(hide_password=False)
        finally:
            connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


@contextmanager
def reserve_redis_database():
    """Yield the URL of a Redis database that was empty, and flush the database on exit."""
    for database_index in range(15, 0, -1):
        url = f"{REDIS_URL}/{database_index}"
        client = redis.Redis.from_url(url, socket_connect_timeout=2)
        try:
            if client.dbsize() == 0 and client.set("volvane-test", 1, nx=True):
                break
        except redis.RedisError:
            skip_if_missing("Redis (VOLVANE_TEST_REDIS)")
    else:
        skip_if_missing("an empty Redis database")
    try:
        yield url
    finally:
        client.flushdb()


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, tmp_path):
    """An empty, migrated database of each dialect."""
    with ExitStack() as stack:
        if request.param == "sqlite":
            url = f"sqlite:///{tmp_path}/test.db"
        else:
            url = stack.enter_context(create_temporary_database())
        database = Database(url)
        stack.callback(database.engine.dispose)
        apply_migrations(database)
        yield database


@contextmanager
def deploy_service(mode, directory, backup_path=None, **settings):
    """Yield a `Deployment` that is ready for requests, and kill its processes on exit.

    Args:
        mode: "embedded", or "server" on a temporary Postgres database and Redis database.
        directory: The working directory of the processes, which holds their logs and data.
        backup_path: A backup to restore before the service starts.
        **settings: Values of `VOLVANE_*` variables, by lower-case name without the prefix.
    """
    with ExitStack() as stack:
        if mode == "server":
            settings["database_url"] = stack.enter_context(create_temporary_database())
            settings["broker_url"] = stack.enter_context(reserve_redis_database())
        deployment = Deployment(mode, directory, settings)
        stack.callback(deployment.close)
        if backup_path:
            deployment.run_command("restore", backup_path)
        deployment.start_all()
        yield deployment


@pytest.fixture(scope="session")
def get_session_deployment(tmp_path_factory):
    """A function that starts each deployment on first use, and keeps it for the session."""
    with ExitStack() as stack:

        @cache
        def get_deployment(mode, name):
            settings = {"shard_seconds": 1} if mode == "server" else {}  # as with several workers
            directory = tmp_path_factory.mktemp(name)
            return stack.enter_context(deploy_service(mode, directory, **settings))

        yield get_deployment


@pytest.fixture(scope="session", params=MODES)
def service(request, get_session_deployment):
    """A deployment in each mode, shared by all tests."""
    return get_session_deployment(request.param, "service")


@pytest.fixture(scope="session")
def embedded(get_session_deployment):
    """A shared embedded deployment, for behaviour that does not depend on the mode."""
    return get_session_deployment("embedded", "embedded")
