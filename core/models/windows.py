"""Rolling refits in which each window's search starts from the estimate of the window before."""

from collections.abc import Callable, Sequence
from itertools import batched

from volvane.core.numerics.execution_context import ExecutionContext

# A chain starts from nothing, so that a poor local maximum cannot outlast it.
_WINDOWS_PER_CHAIN = 24


def fit_window_chains[Fit](
    fit_window: Callable[[int, Fit | None], Fit],
    window_stops: Sequence[int],
    context: ExecutionContext,
) -> list[Fit]:
    """Return the fit of each window. Chains of consecutive windows run on separate threads.

    The chains are counted from the first window, so no fit depends on a later window or on the
    number of threads.

    Args:
        fit_window: Maps a window's stop, and the previous window's fit if any, to its fit.
        window_stops: Ascending bar counts.
        context: The threads, the progress and the stop flag.
    """
    finished_stops = []

    def fit_chain(stops: tuple[int, ...]) -> list[Fit]:
        fits: list[Fit] = []
        for stop in stops:
            fits.append(fit_window(stop, fits[-1] if fits else None))
            context.raise_if_stopped()
            finished_stops.append(stop)
            context.advance_progress_to(len(finished_stops) / len(window_stops))
        return fits

    chains = list(batched(window_stops, _WINDOWS_PER_CHAIN, strict=False))
    return [fit for fits in context.map(fit_chain, chains) for fit in fits]
