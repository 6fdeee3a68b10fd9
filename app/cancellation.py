"""Stopping a worker's `JobType.load_inputs`, which runs on submission too and takes no context."""

from contextvars import ContextVar

from volvane.core.numerics.execution_context import ExecutionContext

LOADING_CONTEXT: ContextVar[ExecutionContext | None] = ContextVar("loading_context", default=None)
"""The context of the job whose inputs this thread is loading, if it is a worker's."""


def raise_if_loading_stopped() -> None:
    """Raise `StoppedError` if `LOADING_CONTEXT` is set, and was asked to stop."""
    if context := LOADING_CONTEXT.get():
        context.raise_if_stopped()
