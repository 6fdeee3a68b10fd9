"""The threads that parse and store uploaded files."""

from collections.abc import Callable

from anyio import CapacityLimiter, to_thread

# Parsers compete for the GIL with every other request, so more threads would delay those and
# finish no sooner. The second keeps a small file from waiting for one large file.
_LIMITER = CapacityLimiter(2)


async def run_in_parsing_thread[*Arguments, Result](
    function: Callable[[*Arguments], Result], *arguments: *Arguments
) -> Result:
    """Call `function` with `arguments` on a thread that no other type of request needs."""
    return await to_thread.run_sync(function, *arguments, limiter=_LIMITER)
