"""The on-disk cache of compiled kernels. A damaged or unwritable cache only costs compilations."""

import hashlib
import logging
import os
import pickle
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from numba.core import caching, serialize
from platformdirs import user_cache_path

CORE_DIRECTORY = Path(__file__).parents[1]

_NUMERICAL_LIBRARIES = ("llvmlite", "numba", "numpy", "scipy")
_CHECKSUM_SIZE = hashlib.sha256().digest_size

logger = logging.getLogger(__name__)


def hash_sources(directory: Path) -> str:
    """Hash the Python files under `directory`, and the versions of the numerical libraries."""
    digest = hashlib.sha256(repr([*map(version, _NUMERICAL_LIBRARIES)]).encode())
    for path in sorted(directory.rglob("*.py", recurse_symlinks=True)):
        digest.update(path.relative_to(directory).as_posix().encode() + b"\0" + path.read_bytes())
    return digest.hexdigest()


def resolve_cache_directory() -> Path:
    """Return the cache's directory, whose name holds a digest of all of `core`.

    numba invalidates a kernel only when its own file changes. The machine code also embeds
    callees, constants and record layouts, which any other file or a library may define.
    """
    cache_root = Path(os.environ.get("NUMBA_CACHE_DIR") or user_cache_path("volvane"))
    return cache_root / f"kernels-{hash_sources(CORE_DIRECTORY)[:16]}"


CACHE_DIRECTORY = resolve_cache_directory()


class _Locator(caching.UserProvidedCacheLocator):  # type: ignore[misc]
    """Always selects `CACHE_DIRECTORY`. numba's fallbacks have no digest, and would go stale."""

    @classmethod
    def from_function(cls, function: Callable[..., Any], source_path: str) -> _Locator:
        return cls(function, source_path)

    def get_cache_path(self) -> str:
        # numba's subdirectories are named after the source's path, so other installs would miss.
        return str(CACHE_DIRECTORY)


class _CacheImplementation(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (_Locator,)


class KernelCache(caching.FunctionCache):  # type: ignore[misc]
    """Stores each signature of one kernel in its own file, after a checksum.

    numba's format has no checksum, and an index that concurrent processes can corrupt.
    """

    _impl_class = _CacheImplementation

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        """Return the compiled `signature`, or None if its file is missing or damaged."""
        target_context.refresh()
        key = self._index_key(signature, target_context.codegen())
        path = self._build_path(key)
        try:
            content = path.read_bytes()
        except OSError:
            return None
        checksum, payload = content[:_CHECKSUM_SIZE], content[_CHECKSUM_SIZE:]
        if hashlib.sha256(payload).digest() != checksum:
            logger.warning("%s is damaged, so its kernel is compiled again", path)
            return None
        stored_key, reduced_result = pickle.loads(payload)
        # Two types can have one `repr`, and so one path.
        return self._impl.rebuild(target_context, reduced_result) if stored_key == key else None

    def save_overload(self, signature: Any, compile_result: Any) -> None:
        """Write `compile_result` atomically, if the cache is writable."""
        if not self._impl.check_cachable(compile_result):
            return
        key = self._index_key(signature, compile_result.codegen)
        payload = serialize.dumps((key, self._impl.reduce(compile_result)))
        path = self._build_path(key)
        temporary_path = path.with_name(f"{uuid.uuid4().hex}.tmp")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            temporary_path.write_bytes(hashlib.sha256(payload).digest() + payload)
            temporary_path.replace(path)
        except OSError as error:
            with suppress(OSError):
                temporary_path.unlink()
            _warn_once_of_unwritable_cache(error.strerror)

    def _build_path(self, key: object) -> Path:
        identity = repr((key, self._impl.locator.get_source_stamp()))
        digest = hashlib.sha256(identity.encode()).hexdigest()
        return Path(self.cache_path, f"{self._impl.filename_base}.{digest[:16]}.nbc")


@cache
def _warn_once_of_unwritable_cache(reason: str) -> None:
    logger.warning(
        "Cannot write to %s (%s), so each start compiles the kernels. Set NUMBA_CACHE_DIR.",
        CACHE_DIRECTORY,
        reason,
    )
