"""The route that parses a file of target weights."""

from typing import Annotated

from fastapi import APIRouter, Query, Request

from volvane.app.api.parsing_threads import run_in_parsing_thread
from volvane.app.jobs.backtest.weight_file import (
    WeightFileOptions,
    WeightReading,
    parse_weight_file,
)

router = APIRouter(prefix="/v1", tags=["jobs"])

_WEIGHT_BODY = {
    "required": True,
    "content": {
        "text/csv": {
            "schema": {"type": "string"},
            "example": "date,SPY,IEF\n2024-01-31,0.6,0.4\n2024-02-29,0.5,0.5\n",
        }
    },
}


@router.post("/weight-readings", openapi_extra={"requestBody": _WEIGHT_BODY})
async def read_weights(
    options: Annotated[WeightFileOptions, Query()], request: Request
) -> WeightReading:
    """Read a file of weights as the settings of `target_weights`, and store nothing."""
    return await run_in_parsing_thread(parse_weight_file, await request.body(), options)
