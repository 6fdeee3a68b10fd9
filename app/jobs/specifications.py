"""Naming a model together with the method and the options that it was fitted with."""

import json
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from pydantic import ValidationError

from volvane.core.base_model import Record
from volvane.core.models import MODELS

_MAX_OPTION_LENGTH = 20


def format_specification(
    model: str | None, method: str | None, options: Mapping[str, Any] | None
) -> str:
    """Return `model`, then `method` and `options` where they differ from the defaults.

    For example "garch (p=2, q=2)". Fits with the same text are comparable over time.
    """
    if model not in MODELS or not method or method not in MODELS[model].methods:
        return model or ""
    details = [] if method == MODELS[model].default_method else [method]
    schema = MODELS[model].methods[method].options_schema
    details += _format_chosen_options(schema, json.dumps(options or {}))  # type: ignore[arg-type]
    return f"{model} ({', '.join(details)})" if details else model


@lru_cache(maxsize=256)
def _format_chosen_options(schema: type[Record], options_json: str) -> tuple[str, ...]:
    """Format each option whose omission would change the options. Defaults can depend on others."""

    def resolve_options(values: dict[str, Any]) -> dict[str, Any] | None:
        with suppress(ValidationError):
            return schema.model_validate(values).model_dump(mode="json")
        return None

    options = resolve_options(json.loads(options_json)) or {}
    texts = []
    for name, value in options.items():
        if resolve_options({key: options[key] for key in options if key != name}) != options:
            text = str(value) if len(str(value)) <= _MAX_OPTION_LENGTH else "custom"
            texts.append(name if value is True else f"{name}={text}")
    return tuple(texts)
