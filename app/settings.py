"""The operator's settings. Each is read from the environment variable `VOLVANE_<ATTRIBUTE>`."""

import re
from importlib.metadata import version
from typing import Annotated, Literal
from urllib.parse import parse_qsl, urlsplit

from pydantic import Field, HttpUrl, PositiveFloat, SecretStr, ValidationInfo, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

VERSION = version("volvane")
MEMORY_BROKER_URL = "memory://localhost"

# A driver that splits a malformed URL at the wrong character leaks part of the password in errors.
_AUTHORITY_AND_PATH = r"://(?:[^@/?#]*@)?(?:\[[^\]@]*\]|[^@/:?#]*)(?::\d+)?(?:[/?][^@]*)?"
_PASSWORD_ENCODING_HINT = "with any of @ / ? # in the password percent-encoded"


class DatabaseSettings(BaseSettings):
    """The settings of a command that needs only the database."""

    model_config = SettingsConfigDict(env_prefix="VOLVANE_", frozen=True, env_ignore_empty=True)

    database_url: str = Field(repr=False)

    @field_validator("database_url")
    @classmethod
    def _validate_database_url(cls, url: str) -> str:
        if not re.fullmatch(rf"sqlite:///.+|postgres(?:ql)?(?:\+\w+)?{_AUTHORITY_AND_PATH}", url):
            raise ValueError(
                "Expected a URL like postgresql://user:password@host/database, "
                f"{_PASSWORD_ENCODING_HINT}"
            )
        return url


class Settings(DatabaseSettings):
    """The settings of one process. docs/operations.md describes each."""

    broker_url: str = Field(repr=False)
    slots: int = Field(default=2, ge=1)
    threads: int | None = Field(default=None, ge=1)
    shard_seconds: PositiveFloat | None = None
    lease_seconds: float = Field(default=30, ge=1)
    max_crashes: int = Field(default=3, ge=1)
    scheduled_at_once: int = Field(default=8, ge=1)
    retention_days: PositiveFloat | None = Field(default=None, le=36_500)
    log_format: Literal["text", "json"] | None = None
    cors_origins: Annotated[list[str], NoDecode] = []
    webhook_url: SecretStr | None = None  # secret, because many webhook URLs contain a token
    webhook_secret: SecretStr | None = Field(default=None, min_length=16, validate_default=True)

    @field_validator("broker_url")
    @classmethod
    def _validate_broker_url(cls, url: str) -> str:
        if not re.fullmatch(rf"(?:rediss?|memory){_AUTHORITY_AND_PATH}", url):
            raise ValueError(
                f"Expected a URL like redis://:password@host/0, {_PASSWORD_ENCODING_HINT}"
            )
        url_parts = urlsplit(url)
        if not re.fullmatch(r"/?\d*", url_parts.path):
            raise ValueError("Expected a database number after the host, as in redis://host/0")
        # kombu reads any other value as `none`.
        verification = dict(parse_qsl(url_parts.query)).get("ssl_cert_reqs", "required")
        if not re.fullmatch("required|optional|none|CERT_(REQUIRED|OPTIONAL|NONE)", verification):
            raise ValueError("Expected ssl_cert_reqs to be required, optional or none")
        return url

    @field_validator("cors_origins", mode="before")
    @classmethod
    def _parse_origins(cls, value: str | list[str]) -> list[str]:
        origins = value.replace(",", " ").split() if isinstance(value, str) else value
        if not all(re.fullmatch(r"https?://[\w.:\[\]-]+/?", origin) for origin in origins):
            raise ValueError("Expected comma-separated origins like https://desk.example.com")
        return [origin.rstrip("/").lower() for origin in origins]

    @field_validator("webhook_url")
    @classmethod
    def _validate_webhook_url(cls, url: SecretStr | None) -> SecretStr | None:
        if url:
            HttpUrl(url.get_secret_value())
        return url

    @field_validator("webhook_secret")
    @classmethod
    def _validate_webhook_secret(
        cls, secret: SecretStr | None, info: ValidationInfo
    ) -> SecretStr | None:
        if info.data.get("webhook_url") and not secret:
            raise ValueError(
                "VOLVANE_WEBHOOK_URL requires a signing secret of 16 or more characters"
            )
        return secret
