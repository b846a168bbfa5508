"""The `$ref`s of a JSON Schema: where they lead, and how much they make of one value's check."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

MOST_SCHEMAS_PER_VALUE = 10_000
DEEPEST_CHAIN = 100


def lookup(root: dict[str, Any], target: Any) -> Any:
    """What a reference points at, or None."""
    with suppress(Unresolvable, ValueError, TypeError, AttributeError):
        resolver = Registry().resolver_with_root(DRAFT202012.create_resource(root))
        return resolver.lookup(target).contents
    return None


class _Unbounded(Exception):
    """Says what is wrong with a reference, in words that follow its name."""


def expansion_problem(root: dict[str, Any], targets: Iterable[str]) -> tuple[str, str] | None:
    """The first of the targets that stands for too much, and what is wrong with it."""
    measured: dict[int, tuple[int, int]] = {}
    too_deep = f"leads through more than {DEEPEST_CHAIN} schemas in a row. Merge some of them."

    def measure(schema: Any, above: tuple[int, ...]) -> tuple[int, int]:
        """How many schemas apply to a value through this one, and their longest chain."""
        if id(schema) in above:
            raise _Unbounded("is defined by itself alone. Give it a `type` instead.")
        if len(above) > DEEPEST_CHAIN:
            raise _Unbounded(too_deep)
        if id(schema) not in measured:
            parts = [measure(part, (*above, id(schema))) for part in _applied(root, schema)]
            count = 1 + sum(count for count, _ in parts)
            depth = 1 + max((depth for _, depth in parts), default=0)
            if depth > DEEPEST_CHAIN:
                raise _Unbounded(too_deep)
            if count > MOST_SCHEMAS_PER_VALUE:
                raise _Unbounded(
                    f"stands for more than {MOST_SCHEMAS_PER_VALUE:,} schemas for one value, "
                    "once its references are followed. Remove those that are repeated."
                )
            measured[id(schema)] = count, depth
        return measured[id(schema)]

    for target in targets:
        try:
            measure(lookup(root, target), ())
        except _Unbounded as problem:
            return target, str(problem)
    return None


def _applied(root: dict[str, Any], schema: Any) -> Iterator[Any]:
    """The schemas that this one applies to the same value, and not to a part of it."""
    if not isinstance(schema, dict):
        return
    for keyword, value in schema.items():
        if keyword in ("$ref", "$dynamicRef"):
            yield lookup(root, value)
        elif keyword in ("not", "if", "then", "else"):
            yield value
        elif keyword in ("allOf", "anyOf", "oneOf") and isinstance(value, list):
            yield from value
        elif keyword in ("dependentSchemas", "dependencies") and isinstance(value, dict):
            yield from value.values()
