import os
from dataclasses import dataclass

import pytest

from tests.app.prices.helpers import load_bars
from tests.support.mock_providers import TOKEN, MockProvider, serve_mock_tiingo, serve_mock_yahoo
from volvane.app.db.database import Database
from volvane.app.db.migrations import apply_migrations
from volvane.app.prices.providers import get_configured_providers, refresh_history


@pytest.fixture(autouse=True)
def isolated_provider_settings(monkeypatch):
    """Disable every provider, so that a test enables one only together with its mock."""
    for name in list(os.environ):
        if name.startswith(("VOLVANE_TIINGO", "VOLVANE_PRICE_FOLDER")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("VOLVANE_YAHOO_ENABLED", "false")
    monkeypatch.setenv("VOLVANE_PROVIDER_RETRY_SECONDS", "0")
    monkeypatch.setenv("VOLVANE_FOLDER_SETTLE_SECONDS", "0")


@pytest.fixture
def sqlite(tmp_path):
    database = Database(f"sqlite:///{tmp_path}/test.db")
    apply_migrations(database)
    yield database
    database.engine.dispose()


@dataclass(frozen=True)
class ProviderHarness:
    """The real provider `name`, the `mock` server that it calls, and the `database` it writes."""

    name: str
    mock: MockProvider
    database: Database

    def refresh_ticker(self, response=None, symbol="AAA"):
        """Refresh `symbol`, after setting its entry in `mock.symbols` to `response` if given."""
        if response is not None:
            self.mock.symbols[symbol] = response
        return refresh_history(self.database, get_configured_providers()[self.name], symbol)

    def load_bars(self, snapshot=None):
        return load_bars(self.database, snapshot=snapshot)


@pytest.fixture
def tiingo(sqlite, monkeypatch):
    with serve_mock_tiingo() as mock:
        monkeypatch.setenv("VOLVANE_TIINGO_URL", mock.url)
        monkeypatch.setenv("VOLVANE_TIINGO_TOKEN", TOKEN)
        yield ProviderHarness("tiingo", mock, sqlite)


@pytest.fixture
def yahoo(sqlite, monkeypatch, tmp_path):
    with serve_mock_yahoo(tmp_path / "yfinance") as mock:
        monkeypatch.setenv("VOLVANE_YAHOO_ENABLED", "true")
        yield ProviderHarness("yahoo", mock, sqlite)


@pytest.fixture(params=["tiingo", "yahoo"])
def provider(request):
    return request.getfixturevalue(request.param)
