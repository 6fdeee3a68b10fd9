"""Loading of new and changed files from the price directory."""

import time
from dataclasses import dataclass
from typing import Self

from volvane.app.db import tickers
from volvane.app.db.database import Database
from volvane.app.errors import NotFoundError
from volvane.app.prices.providers.base import ProviderError
from volvane.app.prices.providers.directory import DirectoryProvider, FileChangedError, FileState
from volvane.app.prices.providers.refresh import DatabaseUnreachableError, translate_refresh_errors
from volvane.app.prices.providers.settings import ProviderSettings
from volvane.app.prices.providers.snapshot_update import update_snapshot


@dataclass
class _FileObservation:
    """One observed state of a symbol's files.

    Attributes:
        files: The state of each file.
        first_seen_at: `time.monotonic()` at the poll that first listed this state.
        is_from_first_poll: Whether the files were already in this state at startup.
        is_processed: Whether this state has been loaded, skipped or reported as a failure.
    """

    files: list[FileState]
    first_seen_at: float
    is_from_first_poll: bool
    is_processed: bool = False


class DirectoryWatcher:
    """Polls the price directory, since network shares emit no events. It is not thread-safe."""

    def __init__(self, provider: DirectoryProvider) -> None:
        self._provider = provider
        self._observations: dict[str, _FileObservation] = {}
        self._last_price_hashes: dict[str, int] = {}
        self._is_first_poll = True
        self._is_unreadable = False

    @classmethod
    def from_environment(cls) -> Self | None:
        """Return a watcher, or None if `VOLVANE_PRICE_FOLDER` is not set."""
        provider = DirectoryProvider.from_settings(ProviderSettings())
        return cls(provider) if provider else None

    def poll_directory(self, database: Database) -> list[tuple[str, str]]:
        """Load into `database` the files that changed and have since been stable.

        Returns:
            A (symbol, error message) pair for each failure that no earlier poll returned.
        """
        try:
            files_by_symbol = self._provider.list_files()
        except ProviderError as error:
            was_unreadable = self._is_unreadable
            self._is_unreadable = True
            return [] if was_unreadable else [("price folder", str(error))]
        self._is_unreadable = False
        failures = []
        for symbol, observation in self._update_observations(files_by_symbol):
            try:
                with translate_refresh_errors(self._provider, symbol):
                    self._load_file(database, symbol, observation)
            except FileChangedError:
                continue
            except DatabaseUnreachableError:
                break  # the files are not the cause, so a later poll retries them
            except ProviderError as error:
                # A file name need not be valid Unicode.
                failures.append((symbol.encode(errors="replace").decode(), str(error)))
            observation.is_processed = True
        return failures

    def _update_observations(
        self, files_by_symbol: dict[str, list[FileState]]
    ) -> list[tuple[str, _FileObservation]]:
        """Record the changes in `files_by_symbol`, and return the stable, unprocessed observations.

        An observation is stable once it is unchanged for two polls and `folder_settle_seconds`.
        """
        now = time.monotonic()
        settle_seconds = self._provider.settings.folder_settle_seconds
        stable_observations = []
        for symbol, files in sorted(files_by_symbol.items()):
            observation = self._observations.get(symbol)
            if observation is None or observation.files != files:
                self._observations[symbol] = _FileObservation(
                    files=files, first_seen_at=now, is_from_first_poll=self._is_first_poll
                )
            elif not observation.is_processed and now - observation.first_seen_at >= settle_seconds:
                stable_observations.append((symbol, observation))
        self._is_first_poll = False
        return stable_observations

    def _load_file(self, database: Database, symbol: str, observation: _FileObservation) -> None:
        """Store the prices of `observation` only if they are new: old ones would undo an upload."""
        if observation.is_from_first_poll and _is_ticker_newer(database, symbol, observation.files):
            return
        must_exist = tickers.has_ticker(database, symbol)
        history = self._provider.read_history(observation.files)
        price_hash = hash(tuple(history.prices.iter_rows()))
        if symbol in self._last_price_hashes:
            has_new_prices = price_hash != self._last_price_hashes[symbol]
        else:
            # A deployment may have copied the file again, so its modification time is unreliable.
            has_new_prices = not tickers.has_snapshot_with_prices(database, symbol, history.prices)
        if has_new_prices:
            update_snapshot(database, self._provider, symbol, history, must_exist=must_exist)
        self._last_price_hashes[symbol] = price_hash


def _is_ticker_newer(database: Database, symbol: str, files: list[FileState]) -> bool:
    """Return whether the ticker `symbol` exists and was updated after all `files` were modified."""
    try:
        updated_at: float = tickers.get_ticker(database, symbol)["updated_at"].timestamp()
    except NotFoundError:
        return False
    return all(file.modified_at < updated_at for file in files)
