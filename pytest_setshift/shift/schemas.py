"""The JSON Schemas of tool arguments: checking them, applying them, and making an example."""

from collections.abc import Iterator, Mapping
from typing import Any

from jsonschema import Draft202012Validator, SchemaError
from jsonschema.exceptions import best_match
from jsonschema.protocols import Validator
from jsonschema.validators import validator_for
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from pytest_setshift.shift.yaml_text import Location

NO_PARAMETERS: dict[str, Any] = {"type": "object", "properties": {}}


def leaves(data: Any, where: Location = ()) -> Iterator[tuple[Location, str]]:
    """Every string in JSON data, with its location."""
    if isinstance(data, str):
        yield where, data
    elif isinstance(data, dict | list):
        for key, value in data.items() if isinstance(data, dict) else enumerate(data):
            yield from leaves(value, (*where, key))


def schema_problem(schema: dict[str, Any]) -> tuple[Location, str] | None:
    try:
        Draft202012Validator.check_schema({"$schema": schema.get("$schema", "")})
        validator_for(schema, Draft202012Validator).check_schema(schema)
    except SchemaError as error:
        return tuple(error.path), f"this is not a valid JSON Schema: {error.message}."
    if schema.get("type") != "object":
        return (), "arguments are an object. Write `type: object`, with `properties`."
    resolver = Registry().resolver_with_root(Resource(schema, DRAFT202012))  # type: ignore[call-arg]
    for where, target in leaves(schema):
        if where[-1] not in ("$ref", "$dynamicRef"):
            continue
        if not target.startswith("#"):
            return where, f"{target!r} is remote, and nothing is fetched. Copy it into `$defs`."
        try:
            resolver.lookup(target)
        except (Unresolvable, ValueError, TypeError):
            return where, f"{target!r} points at nothing. Define it under `$defs`."
    return None


def make_validator(schema: dict[str, Any]) -> Validator:
    # An empty registry, because the default one fetches what it does not know.
    return validator_for(schema, Draft202012Validator)(schema, registry=Registry())


def argument_problem(validator: Validator, arguments: Any) -> str | None:
    try:
        error = best_match(validator.iter_errors(arguments))
    except (RecursionError, OverflowError, Unresolvable):
        return "the arguments cannot be checked against the schema"
    if error is None:
        return None
    return f"{'.'.join(map(str, error.absolute_path)) or 'arguments'}: {error.message}"[:300]


def example(schema: Any, values: Mapping[str, str], name: str = "") -> Any:
    """Plausible data for a schema, with the request's values where the names agree."""
    if not isinstance(schema, dict):
        return "example"
    if "const" in schema:
        return schema["const"]
    if choices := schema.get("enum"):
        return values[name] if values.get(name) in choices else choices[0]
    kind = schema.get("type", "string")
    kind = kind[0] if isinstance(kind, list) else kind
    if name in values and kind == "string":
        return values[name]
    if kind in ("integer", "number") and values.get(name, "").isdecimal():
        return int(values[name])
    if samples := schema.get("examples"):
        return samples[0]
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return example(options[0], values, name)
    if kind == "object":
        properties = schema.get("properties", {})
        return {
            key: example(properties.get(key), values, key) for key in schema.get("required", [])
        }
    if kind == "array":
        return [example(schema.get("items"), values, name)] * min(schema.get("minItems", 1), 10)
    number = schema.get("minimum", 1)
    return {"integer": number, "number": number, "boolean": True, "null": None}.get(kind, "example")
