"""The compose file, without Docker: its static rules, and its commands run as local processes."""

import os
import re
import shlex
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
import yaml

from tests.support.install_helpers import REPOSITORY_ROOT, run_recommendation_smoke_test
from tests.support.processes import Deployment, wait_until
from tests.support.servers import find_executable, start_private_servers
from volvane.app.limits import Limits
from volvane.app.prices.cash import CashSettings
from volvane.app.prices.providers.settings import ProviderSettings
from volvane.app.settings import Settings

SERVICES = yaml.safe_load((REPOSITORY_ROOT / "docker-compose.yml").read_text())["services"]
ROLES = ("api", "worker", "scheduler")


def interpolate_variables(text, variables):
    """Expand ${NAME:-default}, ${NAME:+replacement} and ${NAME:?error} in `text`, like compose."""

    def expand_match(match):
        name, operator, operand = match.groups()
        if operator == "?":
            return variables[name]
        if operator == "+":
            return operand if variables.get(name) else ""
        return variables.get(name, operand)

    return re.sub(r"\$\{(\w+):([-+?])([^}]*)\}", expand_match, text)


class ComposeDeployment(Deployment):
    """The compose file's services. Only addresses change: each becomes a port on loopback."""

    def __init__(self, directory, postgres, redis):
        super().__init__("server", directory, settings={})
        self.redis_port = redis.port
        variables = {"POSTGRES_PASSWORD": postgres.password, "VOLVANE_YAHOO_ENABLED": "false"}
        for name, template in SERVICES["api"]["environment"].items():
            if template:
                value = interpolate_variables(template, variables)
            else:
                value = variables.get(name, "")
            value = value.replace("@postgres/", f"@127.0.0.1:{postgres.port}/")
            self.environment[name] = value.replace("//redis", f"//127.0.0.1:{redis.port}")
        self.environment["PGPORT"] = str(postgres.port)
        self.environment["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        self.environment["no_proxy"] = "127.0.0.1"

    def start_process(self, role, *options, name=None):
        assert SERVICES[role]["environment"] == SERVICES["api"]["environment"]
        arguments = self._rewrite_addresses(shlex.split(SERVICES[role]["command"]))
        self._spawn_process(["volvane", *arguments, *options], name or role)

    def is_healthy(self, service):
        """Run the health check of the compose service `service`, and return whether it passes."""
        health_check = self._rewrite_addresses(SERVICES[service]["healthcheck"]["test"])
        check_type, executable, *arguments = health_check
        assert check_type == "CMD"
        if service not in ROLES:
            executable = find_executable(executable)
        port_options = ["-p", str(self.redis_port)] if service == "redis" else []
        process = subprocess.run(
            [executable, *port_options, *arguments],
            env=self.environment,
            cwd=self.directory,
            capture_output=True,
        )
        return process.returncode == 0

    def _rewrite_addresses(self, arguments):
        return [
            argument.replace("0.0.0.0", "127.0.0.1").replace("8000", str(self.port))
            for argument in arguments
        ]


def test_only_the_api_port_is_published_and_only_on_loopback():
    assert [name for name, service in SERVICES.items() if "ports" in service] == ["api"]
    ports = [interpolate_variables(port, {}) for port in SERVICES["api"]["ports"]]
    assert ports == ["127.0.0.1:8000:8000"]


def test_no_secret_has_a_default():
    for service in SERVICES.values():
        for name, value in service.get("environment", {}).items():
            if value and re.search("PASSWORD|SECRET|TOKEN", name):
                assert re.fullmatch(r"\$\{\w+:\?.+\}", value), name


def test_environment_forwards_every_setting():
    expected_variables = {
        f"VOLVANE_{name.upper()}"
        for settings_class in (Settings, Limits, ProviderSettings, CashSettings)
        for name in settings_class.model_fields
    }
    assert set(SERVICES["api"]["environment"]) - {"PGPASSWORD"} == expected_variables


@pytest.mark.parametrize(
    ("version_file", "is_started"), [("PG_VERSION", False), ("18/docker/PG_VERSION", True)]
)
def test_postgres_does_not_start_beside_the_data_of_version_17(tmp_path, version_file, is_started):
    volume_name, mount_path = SERVICES["postgres"]["volumes"][0].split(":")
    assert SERVICES["postgres-17"]["volumes"][0].startswith(f"{volume_name}:")
    (tmp_path / "18/docker").mkdir(parents=True)
    (tmp_path / version_file).touch()
    command = [
        argument.replace(mount_path, str(tmp_path)).replace("docker-entrypoint.sh", "true")
        for argument in SERVICES["postgres"]["command"]
    ]
    process = subprocess.run(command, capture_output=True, text=True)
    assert (process.returncode == 0) == is_started
    assert is_started or "Upgrading Postgres" in process.stderr


@pytest.mark.long
def test_commands_run_a_recommendation_and_health_checks_track_each_service(tmp_path):
    assert 'ENTRYPOINT ["volvane"]' in (REPOSITORY_ROOT / "Dockerfile").read_text()
    with (
        start_private_servers() as (postgres, redis),
        closing(ComposeDeployment(tmp_path, postgres, redis)) as deployment,
    ):
        servers = {"postgres": postgres, "redis": redis}
        for service, server in servers.items():
            server.crash()
            assert not deployment.is_healthy(service), service
        executable, *arguments = SERVICES["redis"]["command"]
        redis.command = [find_executable(executable), *arguments, *redis.address_options]
        for service, server in servers.items():
            server.start()
            assert deployment.is_healthy(service), service
        database_name = SERVICES["postgres"]["environment"]["POSTGRES_USER"]
        with postgres.open_connection() as connection:  # as the Postgres image does
            connection.execute(f"CREATE DATABASE {database_name}")

        deployment.run_migrations()
        deployment.http.headers.update(deployment.create_api_key("first"))
        assert [role for role in ROLES if deployment.is_healthy(role)] == []
        for role in ROLES:
            deployment.start_process(role)
        deployment.start_process("worker", name="second-worker")
        deployment.wait_until_ready()
        for role in ROLES:
            wait_until(lambda role=role: deployment.is_healthy(role))
        two_workers_sample = 'volvane_processes{role="short"} 2'
        wait_until(lambda: two_workers_sample in deployment.http.get("/metrics").text)
        run_recommendation_smoke_test(deployment)
        # A worker has a connection for each queue and each slot, and an API one to listen.
        connection_query = "SELECT pid FROM pg_stat_activity WHERE datname = %s"
        assert len(postgres.fetch_column(connection_query, database_name)) <= 2 * 9 + 9 + 8

        # The documented backup runs as the host's user, who can write to no home or cache.
        deployment.environment |= {"HOME": os.devnull, "NUMBA_CACHE_DIR": os.devnull}
        deployment.environment.pop("NUMBA_CACHE_LOCATOR_CLASSES", None)
        assert "api_keys 1" in deployment.run_command("backup", "backup.db").stdout

        for process in deployment.processes.values():  # as `docker compose down` does
            process.terminate()
        for role, process in deployment.processes.items():
            assert process.wait(60) == 0, deployment.read_log(role)
