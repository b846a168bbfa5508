"""A function's parameters as a JSON Schema, and JSON arguments as its parameters, by pydantic."""

import functools
import inspect
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from inspect import Parameter
from types import SimpleNamespace
from typing import Any, get_origin, get_type_hints

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema

from pytest_setshift.core.errors import InputError
from pytest_setshift.domain.real.tool import InvalidArguments

# Pydantic's words for these are about Python, which the model does not see.
_PLAIN_WORDS = {
    "missing_keyword_only_argument": "this argument is required",
    "unexpected_keyword_argument": "there is no such parameter",
}


class Signature:
    """What a model is told of a function. The caller supplies the parameters in `without`."""

    def __init__(self, function: Callable[..., Any], *, without: Iterable[str] = ()) -> None:
        inner, bound = function, set(without)
        while isinstance(inner, functools.partial):
            bound.update(inner.keywords)
            inner = inner.func
        self.name: str = getattr(function, "__name__", None) or _name_of(inner)
        self.description = inspect.getdoc(inner) or ""
        if not self.name.isidentifier():
            raise InputError("a function needs a name to be a tool, so write it with `def`.")

        try:
            declared = inspect.signature(function).parameters.values()
        except ValueError:
            raise InputError(f"{self.name} has no signature, so wrap it in a `def`.") from None
        self.parameters = [
            each.replace(annotation=self._resolve(each, inner))
            for each in declared
            if each.name not in bound and each.kind is not Parameter.VAR_POSITIONAL
        ]
        try:
            self._adapter = TypeAdapter[dict[str, Any]](_collector(self.parameters))
            self.schema = self._adapter.json_schema(schema_generator=_WithoutTitles)
        except PydanticUserError as error:
            cause = error.message.splitlines()[0].partition(". ")[0]
            raise InputError(
                f"the parameters of {self.name} cannot be described to a model: {cause}. Annotate "
                "them with types that JSON can hold, or bind the others with functools.partial."
            ) from None

    def values(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Each parameter's value, by its name. Raises pydantic's `ValidationError`."""
        return self._adapter.validate_json(json.dumps(arguments))

    def read(self, arguments: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """The positional and keyword values to call with. Raises pydantic's `ValidationError`."""
        values = self.values(arguments)
        positional = [each for each in self.parameters if each.kind is Parameter.POSITIONAL_ONLY]
        return [values.pop(each.name) for each in positional], values

    def _resolve(self, parameter: Parameter, function: Callable[..., Any]) -> Any:
        """One annotation at a time, since the others may name what only a type checker imports."""
        if parameter.annotation is Parameter.empty:
            return Any
        holder = SimpleNamespace(__annotations__={parameter.name: parameter.annotation})
        names = getattr(inspect.unwrap(function), "__globals__", None)
        if names is None:
            names = vars(inspect.getmodule(function) or SimpleNamespace())
        try:
            return get_type_hints(holder, names, _class_names(function), include_extras=True)[
                parameter.name
            ]
        except NameError as error:
            fix = "Define that name in the function's module, or drop the annotation."
            raise InputError(f"the annotations of {self.name}: {error}. {fix}") from None


def explain(error: ValidationError, shown: Mapping[str, str]) -> str:
    """What is wrong with the arguments. `shown` has the names that the model knows them by."""
    problems = []
    for each in error.errors():
        name, *inside = map(str, each["loc"] or ["arguments"])
        place = ".".join([shown.get(name, name), *inside])
        problems.append(f"{place}: {_PLAIN_WORDS.get(each['type'], each['msg'])}")
    return "; ".join(problems)


@contextmanager
def refusing_bad_arguments() -> Iterator[None]:
    """Turn pydantic's error into a refusal of the call."""
    try:
        yield
    except ValidationError as error:
        raise InvalidArguments(explain(error, {})) from None


def _class_names(function: Callable[..., Any]) -> dict[str, Any]:
    """The types that are defined in a method's class, which its annotations may name."""
    owner = getattr(function, "__self__", function)
    cls = owner if inspect.isclass(owner) else type(owner)
    # A static method has no owner, so its class is found by the name that it was defined under.
    defining: Any = inspect.getmodule(function)
    for name in getattr(function, "__qualname__", "").split(".")[:-1]:
        defining = getattr(defining, name, None)
    holders = [*reversed(cls.__mro__), *([defining] if inspect.isclass(defining) else [])]
    return {
        name: value
        for holder in holders
        for name, value in vars(holder).items()
        if not inspect.isroutine(value) and (callable(value) or get_origin(value))
    }


def _name_of(function: Callable[..., Any]) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


def _collector(parameters: list[Parameter]) -> Any:
    """A function that takes these parameters by name, and returns them instead of running."""

    def collect(**values: Any) -> dict[str, Any]:
        return values

    by_name = [
        each if each.kind is Parameter.VAR_KEYWORD else each.replace(kind=Parameter.KEYWORD_ONLY)
        for each in parameters
    ]
    collect.__signature__ = inspect.Signature(by_name)  # type: ignore[attr-defined]
    collect.__annotations__ = {each.name: each.annotation for each in parameters}
    return collect


class _WithoutTitles(GenerateJsonSchema):
    """A parameter's title only repeats its name, at a price in tokens."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False
