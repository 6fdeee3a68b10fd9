"""Operator settings for providers. A request can choose neither a URL nor a directory."""

from pathlib import Path

from pydantic import Field, SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict


class ProviderSettings(BaseSettings):
    """Set through `VOLVANE_*` environment variables. docs/tickers.md describes each."""

    model_config = SettingsConfigDict(env_prefix="VOLVANE_", env_ignore_empty=True, frozen=True)

    yahoo_enabled: bool = True
    tiingo_token: SecretStr | None = None
    tiingo_url: str = Field(default="https://api.tiingo.com", repr=False)
    price_folder: Path | None = None
    folder_settle_seconds: float = Field(default=2, ge=0, le=60)
    provider_timeout_seconds: float = Field(default=20, ge=0.1, le=300)
    provider_retry_seconds: float = Field(default=1, ge=0, le=60)
