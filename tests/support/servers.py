"""Private Postgres and Redis servers on loopback, which a test may kill, suspend and restart."""

import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from abc import ABC, abstractmethod
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil
import psycopg
import redis

from tests.conftest import skip_if_missing
from tests.support.processes import find_free_port, get_unprivileged_identity, wait_until


def find_executable(name):
    """Return the path of `name`, on PATH or in Postgres's bindir, which Debian omits from PATH."""
    path = shutil.which(name)
    if not path and shutil.which("pg_config"):
        bin_directory = subprocess.check_output(["pg_config", "--bindir"], text=True).strip()
        path = shutil.which(name, path=bin_directory)
    if not path:
        skip_if_missing(name)
    return path


class ServerProcess(ABC):
    """A server that runs `command` in `directory`, as a user other than root."""

    command: list[str]
    crash_signal = signal.SIGKILL

    def __init__(self, directory):
        self.directory = directory
        self.port = find_free_port()
        self.process = None
        self.log_path = directory / f"{type(self).__name__}.log"

    def start(self):
        """Start the server, and wait until it accepts connections."""
        with self.log_path.open("a") as log_file:
            self.process = psutil.Popen(
                self.command,
                cwd=self.directory,
                stdout=log_file,
                stderr=log_file,
                **get_unprivileged_identity(),
            )
        wait_until(self._is_accepting_connections)

    def crash(self):
        """Send `crash_signal` to the server if it is running, and wait for it to exit."""
        if self.process and self.process.poll() is None:
            self.process.send_signal(self.crash_signal)
            self.process.wait()

    def get_process_tree(self):
        return [self.process, *self.process.children(recursive=True)]

    @abstractmethod
    def _connect_client(self):
        """Connect the server's client, or raise the client library's connection error."""

    def _is_accepting_connections(self):
        assert self.process.poll() is None, self.log_path.read_text()
        try:
            self._connect_client()
        except psycopg.OperationalError, redis.ConnectionError:
            return False
        return True


class PostgresServer(ServerProcess):
    # SIGQUIT ends every backend without a checkpoint, so the next start replays the WAL.
    crash_signal = signal.SIGQUIT

    def __init__(self, directory):
        super().__init__(directory)
        self.password = secrets.token_hex()
        self.url = f"postgresql://volvane:{self.password}@127.0.0.1:{self.port}/postgres"
        self._connection = None
        (directory / "password").write_text(self.password)
        options = ["--username=volvane", "--pwfile=password", "--auth=scram-sha-256"]
        options += ["--no-sync", "--no-locale", "--encoding=UTF8"]
        subprocess.run(
            [find_executable("initdb"), *options, "data"],
            cwd=directory,
            stdout=subprocess.DEVNULL,
            check=True,
            **get_unprivileged_identity(),
        )
        self.command = [find_executable("postgres"), "-D", "data", "-k", ""]
        self.command += ["-h", "127.0.0.1", "-p", str(self.port)]

    def open_connection(self):
        return psycopg.connect(self.url, autocommit=True)

    def fetch_column(self, query, *parameters):
        """Execute `query` with `parameters`, and return the first column of its rows."""
        return [row[0] for row in self._connection.execute(query, parameters)]

    def crash(self):
        if self._connection:
            self._connection.close()
        super().crash()

    def _connect_client(self):
        self._connection = self.open_connection()


class RedisServer(ServerProcess):
    def __init__(self, directory):
        super().__init__(directory)
        self.url = f"redis://127.0.0.1:{self.port}"
        self.client = redis.Redis.from_url(self.url)
        self.address_options = ["--bind", "127.0.0.1", "--port", str(self.port)]
        self.command = [find_executable("redis-server"), "--save", "", *self.address_options]

    def enable_tls(self, certificate_file, key_file):
        """Also listen at `tls_url` from the next start."""
        tls_port = find_free_port()
        self.tls_url = f"rediss://127.0.0.1:{tls_port}"
        self.command += ["--tls-port", str(tls_port), "--tls-auth-clients", "no"]
        self.command += ["--tls-cert-file", certificate_file, "--tls-key-file", key_file]

    def _connect_client(self):
        self.client.ping()


@contextmanager
def create_server_directory():
    """Yield a temporary directory that the servers' user owns."""
    # Not under pytest's temporary directory, which only its owner may enter.
    with tempfile.TemporaryDirectory(prefix="volvane-servers-") as directory:
        if identity := get_unprivileged_identity():
            os.chown(directory, identity["user"], identity["group"])
        yield Path(directory)


@contextmanager
def start_private_servers():
    """Yield a running `PostgresServer` and `RedisServer`, and kill both on exit."""
    with ExitStack() as stack:
        directory = stack.enter_context(create_server_directory())
        servers = (PostgresServer(directory), RedisServer(directory))
        for server in servers:
            stack.callback(server.crash)
            server.start()
        yield servers
