import os
import subprocess

import pytest
from pydantic import ValidationError

from tests.app.db.helpers import create_queued_job
from tests.support.servers import RedisServer, create_server_directory, find_executable
from volvane.app.broker import Broker, Queue, create_celery_app
from volvane.app.db import jobs, recovery
from volvane.app.settings import MEMORY_BROKER_URL, Settings


@pytest.fixture
def redis():
    """A private `RedisServer` that has not started."""
    with create_server_directory() as directory:
        server = RedisServer(directory)
        yield server
        server.crash()


def start_with_tls(redis, subject_name):
    """Start `redis` with a self-signed certificate for `subject_name`, and return its path."""
    command = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    command += f" -keyout key.pem -out certificate.pem -addext subjectAltName={subject_name}"
    subprocess.run(
        [find_executable("openssl"), *command.split()],
        cwd=redis.directory,
        check=True,
        capture_output=True,
    )
    (redis.directory / "key.pem").chmod(0o644)  # the server may run as another user
    redis.enable_tls("certificate.pem", "key.pem")
    redis.start()
    return redis.directory / "certificate.pem"


@pytest.mark.parametrize(
    ("subject_name", "query", "is_accepted"),
    [
        ("IP:127.0.0.1", "", False),
        ("IP:127.0.0.1", "?ssl_ca_certs={}", True),
        ("DNS:other.example", "?ssl_ca_certs={}", False),
        ("DNS:other.example", "?ssl_cert_reqs=none", True),
    ],
    ids=["untrusted", "trusted", "another-host", "opted-out"],
)
def test_tls_verifies_the_certificate_and_its_host(redis, subject_name, query, is_accepted):
    certificate_path = start_with_tls(redis, subject_name)
    broker = Broker(redis.tls_url + query.format(certificate_path), database=None)
    if is_accepted:
        assert broker.find_fault() is None
    else:
        assert "certificate" in broker.find_fault()
        assert broker.get_queue_depths() is None


def test_a_full_redis_is_named_and_its_messages_are_sent_later(redis, database):
    redis.start()
    broker = Broker(redis.url, database)
    messages = [jobs.JobMessage(create_queued_job(database), Queue.SHORT)]
    redis.client.config_set("maxmemory", 1)
    broker.send_messages(messages)
    assert "full" in broker.find_fault()
    assert recovery.list_messages_to_send(database, []) == messages

    redis.client.config_set("maxmemory", 0)
    broker.send_messages(messages)
    assert broker.find_fault() is None
    assert broker.get_queue_depths()[Queue.SHORT] == 1


def test_celery_variables_of_other_applications_are_ignored(monkeypatch):
    for name in ("BROKER_URL", "BROKER_READ_URL", "BROKER_WRITE_URL", "RESULT_BACKEND"):
        monkeypatch.setitem(os.environ, f"CELERY_{name}", "memory://other")
    monkeypatch.setenv("CELERY_CONFIG_MODULE", "absent_module")
    monkeypatch.setenv("DJANGO_SETTINGS_MODULE", "absent_module")
    configuration = create_celery_app(MEMORY_BROKER_URL).conf
    assert configuration.broker_read_url == MEMORY_BROKER_URL
    assert configuration.broker_write_url == MEMORY_BROKER_URL
    assert configuration.result_backend is None


@pytest.mark.parametrize(
    ("url", "expected_message"),
    [("redis://host/name", "database number"), ("rediss://host?ssl_cert_reqs=yes", "required")],
)
def test_an_invalid_broker_url_is_rejected_at_startup(url, expected_message):
    with pytest.raises(ValidationError, match=expected_message):
        Settings(database_url="sqlite:///unused", broker_url=url)
