"""A response that is generated as the client reads it."""

import logging
from collections.abc import Generator, Mapping
from contextlib import closing
from itertools import chain
from typing import override

import anyio
from fastapi.responses import StreamingResponse
from starlette.types import Message, Receive, Scope, Send

from volvane.app.limits import LIMITS

logger = logging.getLogger(__name__)


class GeneratedResponse(StreamingResponse):
    """Sends `blocks`, and closes that generator when the client leaves or stops reading.

    The first block is generated at once, so that an error before it still sets the status.
    """

    def __init__(
        self, blocks: Generator[bytes], media_type: str, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(chain([next(blocks)], blocks), headers=headers, media_type=media_type)
        self._blocks = blocks

    @override
    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_timeout(message: Message) -> None:
            with anyio.fail_after(LIMITS.max_send_seconds):
                await send(message)

        with closing(self._blocks):
            try:
                await super().__call__(scope, receive, send_with_timeout)
            except TimeoutError:
                logger.info("A client stopped reading %s, and was disconnected", scope["path"])
