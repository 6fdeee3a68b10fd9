"""Cancelling a wait for library code, such as LAPACK, that cannot poll the stop flag."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait

from volvane.core.numerics.execution_context import ExecutionContext

_POLL_SECONDS = 0.05


def call_interruptibly[Result](function: Callable[[], Result], context: ExecutionContext) -> Result:
    """Run `function` on another thread. It must have no side effect, and take seconds at most.

    Raises:
        StoppedError: A stop was requested. The call then finishes in the background.
    """
    context.raise_if_stopped()
    pool = ThreadPoolExecutor(1, thread_name_prefix="library")
    future = pool.submit(function)
    pool.shutdown(wait=False)
    while wait([future], _POLL_SECONDS).not_done:
        context.raise_if_stopped()
    return future.result()
