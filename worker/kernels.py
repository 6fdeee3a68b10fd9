"""Compiles or loads the numba kernels in this process.

numba compiles under a process-wide lock, which a job also needs to load a cached kernel. So on a
cold cache, this process compiles only the fit that a recommendation starts with, and a subprocess
compiles the other stages into the cache. A second one would add 500 MB to the peak memory.
"""

import atexit
import logging
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from threadpoolctl import threadpool_limits

from volvane.core import warmup
from volvane.core.numerics.kernel_cache import CACHE_DIRECTORY
from volvane.worker.cpu_quota import count_usable_cores

_STAGES: dict[str, Callable[[], None]] = {
    "default_fit": warmup.warm_up_default_fit,
    "evidence": warmup.warm_up_recommendation_evidence,
    "other_fits": warmup.warm_up_other_fits,
    "remainder": warmup.warm_up_remaining_kernels,
}

logger = logging.getLogger(__name__)


def limit_blas_threads() -> None:
    """Limit BLAS to one thread. The matrices are tiny, so more threads would only busy-wait."""
    threadpool_limits(1, user_api="blas")


def prepare_kernels(*, waits_for_compiler: bool = True) -> subprocess.Popen[bytes] | None:
    """Compile the kernels, or load them from the cache.

    Args:
        waits_for_compiler: If False and the cache is cold, return once a recommendation's kernels
            are ready. A job then loads any other kernel, or compiles it, on first use.

    Returns:
        The compiler if it may still run. The caller must poll it, so that it is reaped.
    """
    limit_blas_threads()
    compiler = _start_compiler("evidence", "other_fits", "remainder")
    run_stages("default_fit", "evidence")
    if compiler and not waits_for_compiler:
        logger.info("A recommendation can run. The other kernels compile in the background")
        return compiler
    if compiler:
        compiler.wait()
    run_stages("other_fits", "remainder")
    logger.info("The kernels are ready")
    return None


def run_stages(*names: str) -> None:
    """Compile or load the kernels of the stages `names`, and mark each stage as cached."""
    for name in names:
        _STAGES[name]()
        with suppress(OSError):
            _get_marker_path(name).touch()


def _start_compiler(*names: str) -> subprocess.Popen[bytes] | None:
    """Run the stages `names` in a subprocess, unless they are cached or that would not help."""
    is_cached = all(_get_marker_path(name).exists() for name in names)
    if is_cached or count_usable_cores() == 1 or not _is_cache_writable():
        return None
    code = f"from volvane.worker.kernels import run_stages; run_stages(*{names!r})"
    compiler = subprocess.Popen([sys.executable, "-P", "-c", code], start_new_session=True)
    atexit.register(compiler.kill)
    return compiler


def _get_marker_path(stage_name: str) -> Path:
    return CACHE_DIRECTORY / f"{stage_name}.complete"


def _is_cache_writable() -> bool:
    with suppress(OSError):
        CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=CACHE_DIRECTORY).close()
        return True
    return False
