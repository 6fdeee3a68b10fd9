"""Resource limits per request, job and API key. docs/operations.md describes each."""

from pydantic import PositiveFloat, PositiveInt
from pydantic_settings import BaseSettings, SettingsConfigDict


class Limits(BaseSettings):
    """Each attribute is read from the environment variable `VOLVANE_<ATTRIBUTE>`."""

    model_config = SettingsConfigDict(env_prefix="VOLVANE_", frozen=True, env_ignore_empty=True)

    max_body_bytes: PositiveInt = 16 * 2**20
    max_unpacked_bytes: PositiveInt = 128 * 2**20
    max_json_depth: PositiveInt = 32
    max_rows: PositiveInt = 100_000
    max_job_cpu_seconds: PositiveFloat = 10 * 3600
    max_output_bytes: PositiveInt = 256 * 2**20
    max_run_seconds: PositiveFloat = 12 * 3600
    max_send_seconds: PositiveFloat = 60
    max_queued_jobs: PositiveInt = 10_000
    max_requests_a_minute: PositiveInt = 60_000


# Read once, since the request schemas and the OpenAPI document are built from them.
LIMITS = Limits()
