"""Reading the JSON Schemas that pydantic generates."""

from functools import cache
from typing import Any

from volvane.app.schemas.models import JsonSchema
from volvane.core.base_model import Record

NUMERIC_TYPES = frozenset({"number", "integer"})


def get_inlined_schema(record_type: type[Record]) -> JsonSchema:
    """Return the JSON Schema of `record_type`, with each `$ref` replaced by its definition."""
    return _build_inlined_schema(record_type)


@cache
def _build_inlined_schema(record_type: type[Record]) -> JsonSchema:
    schema = record_type.model_json_schema()
    definitions = schema.pop("$defs", {})

    def inline_references(node: Any) -> Any:
        if isinstance(node, list):
            return [inline_references(item) for item in node]
        if not isinstance(node, dict):
            return node
        if "$ref" in node:
            node = definitions[node["$ref"].rpartition("/")[2]] | node
        return {key: inline_references(value) for key, value in node.items() if key != "$ref"}

    return dict(inline_references(schema))


def list_variants(schema: JsonSchema) -> list[JsonSchema]:
    """Return the members of the union `schema` other than null, or `schema` if it is no union."""
    members = schema.get("anyOf") or schema.get("oneOf")
    if members is None:
        return [] if schema.get("type") == "null" else [schema]
    return [variant for member in members for variant in list_variants(member)]


def find_variant(schema: JsonSchema, **keywords: str) -> JsonSchema | None:
    """Return the first member of the union `schema` that has all of `keywords`."""
    matches = (variant for variant in list_variants(schema) if keywords.items() <= variant.items())
    return next(matches, None)


def get_item_schema(schema: JsonSchema) -> JsonSchema | None:
    """Return the schema of the items if `schema` accepts an array, and otherwise None."""
    array = find_variant(schema, type="array")
    return None if array is None else array.get("items") or array.get("prefixItems", [{}])[0]


def is_nullable(schema: JsonSchema) -> bool:
    """Return whether `schema` is a union with null."""
    return {"type": "null"} in schema.get("anyOf", ())


def is_numeric(schema: JsonSchema) -> bool:
    """Return whether `schema` accepts a number."""
    return any(variant.get("type") in NUMERIC_TYPES for variant in list_variants(schema))


def list_constants(schema: JsonSchema) -> list[Any]:
    """Return the values that `schema` enumerates, booleans included."""
    constants: list[Any] = []
    for variant in list_variants(schema):
        constants += variant.get("enum", [variant["const"]] if "const" in variant else [])
        if variant.get("type") == "boolean":
            constants += [True, False]
    return constants
