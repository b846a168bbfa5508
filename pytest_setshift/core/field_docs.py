"""Puts the docstrings of a model's fields into its JSON Schema.

pydantic's `use_attribute_docstrings` would parse the source of each model in every run of pytest.
This does so only when a schema is asked for.
"""

import ast
import inspect
import itertools
import textwrap
from typing import Any

from pydantic import BaseModel


def describe_fields(schema: dict[str, Any], model: type[BaseModel]) -> None:
    """For `json_schema_extra`. A description that is given with `Field` wins."""
    docstrings: dict[str, str] = {}
    for base in reversed(model.__mro__):
        if issubclass(base, BaseModel) and base is not BaseModel:
            docstrings |= _docstrings(base)
    for name, field in model.model_fields.items():
        described = schema["properties"].get(field.alias or name)
        if described is not None and docstrings.get(name):
            described.setdefault("description", docstrings[name])


def _docstrings(model: type[BaseModel]) -> dict[str, str]:
    """Of the fields that the class itself declares. One without a docstring has an empty one."""
    [definition] = ast.parse(textwrap.dedent(inspect.getsource(model))).body
    assert isinstance(definition, ast.ClassDef)
    found = {}
    for statement, following in itertools.pairwise([*definition.body, None]):
        match statement, following:
            case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                found[name] = inspect.cleandoc(text)
            case ast.AnnAssign(ast.Name(name)), _:
                found[name] = ""
    return found
