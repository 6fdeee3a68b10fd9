"""Generate volvane/client/fields.py from the service's request schemas. Run `make client-types`.

The client cannot import those schemas, which load the numerical core. So each becomes a TypedDict,
translated from its JSON Schema, which also describes the shorthands that validators accept.
"""

import json
import textwrap
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from volvane.app.jobs.registry import JOB_TYPES
from volvane.app.portfolios.api_schemas import PortfolioChange
from volvane.app.portfolios.file_schemas import HoldingsFileOptions
from volvane.app.prices.schemas import UploadOptions
from volvane.app.schedules.schemas import ScheduleRequest

type JsonSchema = dict[str, Any]

OUTPUT_PATH = Path(__file__).parents[1] / "volvane" / "client" / "fields.py"

_LINE_LENGTH = 100
_INDENT = "    "
_HEADER = '''\
"""The keyword arguments of the client's methods, for type checkers and editors.

Generated from the request schemas by `make client-types`. Do not edit.
"""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any, Literal, TypedDict

from volvane.client.job import Job
'''
_SCALAR_TYPES = {"boolean": "bool", "integer": "int", "number": "float", "null": "None"}

# Where the client accepts more than the JSON Schema states, by field name.
_JOB_ID_FIELDS = {"calibration", "marks", "previous"}  # a `Job` for an id
_STRATEGY_FIELDS = {"strategy", "strategies"}  # a name for an object
# Any `str`, for the service to check.
_OPEN_ENUM_FIELDS = {"kind", "model", "models", "method", "decimal"}


def render_module() -> str:
    """Return the source of the module at `OUTPUT_PATH`."""
    job_classes = [
        render_typed_dict(
            f"{job_type.request_schema.__name__.removesuffix('Request')}Fields",
            job_type.request_schema,
            docstring=f"The fields of a request for the job type `{job_type.name}`.",
            excluded_fields={"series", "benchmarks", "holdings"},  # positional in the client
        )
        for job_type in JOB_TYPES.values()
    ]
    other_classes = [
        render_typed_dict(
            "FileOptions", UploadOptions, docstring="The options for parsing a price file."
        ),
        render_typed_dict(
            "HoldingsFileOptions",
            HoldingsFileOptions,
            docstring="The options for parsing holdings.",
        ),
        render_typed_dict(
            "PortfolioChanges", PortfolioChange, docstring="The fields of a portfolio to change."
        ),
        render_typed_dict(
            "ScheduleFields",
            ScheduleRequest,
            docstring="The fields of a new schedule, other than `tickers` and `cron`.",
            excluded_fields={"tickers", "cron"},
        ),
        render_typed_dict(
            "ScheduleChanges", ScheduleRequest, docstring="The fields of a schedule to change."
        ),
    ]
    return "\n\n".join([_HEADER, *job_classes, *other_classes])


def render_typed_dict(
    class_name: str,
    request_schema: type[BaseModel],
    *,
    docstring: str,
    excluded_fields: Collection[str] = (),
) -> str:
    """Return the source of a TypedDict with an optional key for each field of `request_schema`."""
    json_schema = request_schema.model_json_schema()
    definitions = json_schema.get("$defs", {})
    lines = [f"class {class_name}(TypedDict, total=False):", _render_docstring(docstring), ""]
    for field_name, field_schema in json_schema["properties"].items():
        if field_name in excluded_fields:
            continue
        lines.append(
            f"{_INDENT}{field_name}: {_render_type(field_schema, field_name, definitions)}"
        )
        if "description" in field_schema:
            lines.append(_render_docstring(field_schema["description"]))
    return "\n".join(lines) + "\n"


def _render_docstring(text: str) -> str:
    """Return `text` as an indented docstring, wrapped as the formatter would leave it."""
    opening = '"""' + " ".join(text.split())
    single_line = f'{_INDENT}{opening}"""'
    if len(single_line) <= _LINE_LENGTH:
        return single_line
    wrapped = textwrap.fill(
        opening, _LINE_LENGTH, initial_indent=_INDENT, subsequent_indent=_INDENT
    )
    return f'{wrapped}\n{_INDENT}"""'


def _render_type(schema: JsonSchema, field_name: str, definitions: JsonSchema) -> str:
    """Return the annotation for `schema`, which is all or part of the field `field_name`."""
    return " | ".join(dict.fromkeys(_list_union_members(schema, field_name, definitions)))


def _list_union_members(
    schema: JsonSchema, field_name: str, definitions: JsonSchema
) -> Iterator[str]:
    """Yield an annotation for each alternative of `schema`. `definitions` resolves `$ref`."""
    match schema:
        case {"$ref": reference}:
            target = definitions[reference.rpartition("/")[2]]
            yield from _list_union_members(target, field_name, definitions)
        case {"anyOf": alternatives} | {"oneOf": alternatives}:
            for alternative in alternatives:
                yield from _list_union_members(alternative, field_name, definitions)
        case {"type": "string"}:
            yield _render_string_type(schema, field_name)
        case {"type": "array", "items": item_schema}:
            yield f"Sequence[{_render_type(item_schema, field_name, definitions)}]"
        case {"type": "object"} if field_name in _STRATEGY_FIELDS:
            yield "str | Mapping[str, Any]"
        case {"type": "object"}:
            yield f"Mapping[str, {_render_type(_get_value_schema(schema), '', definitions)}]"
        case {"type": scalar_type}:
            yield _SCALAR_TYPES[scalar_type]
        case _:
            yield "Any"


def _render_string_type(schema: JsonSchema, field_name: str) -> str:
    choices = [schema["const"]] if "const" in schema else schema.get("enum")
    if choices and field_name not in _OPEN_ENUM_FIELDS:
        return f"Literal{json.dumps(choices)}"
    if schema.get("format") == "date":
        return "str | date"
    return "str | Job" if field_name in _JOB_ID_FIELDS else "str"


def _get_value_schema(object_schema: JsonSchema) -> JsonSchema:
    """Return the schema that all values of a dictionary share, or the empty one for a record."""
    candidates = [
        object_schema.get("additionalProperties"),
        *object_schema.get("patternProperties", {}).values(),
    ]
    return next((schema for schema in candidates if isinstance(schema, dict)), {})


if __name__ == "__main__":
    OUTPUT_PATH.write_text(render_module(), encoding="utf-8")
