"""The functions that a user hands over: checks on them, and digests of what they say.

A judge, a change of the user's own or a check decides what a score means, so a baseline holds the
digest of each. It covers the function's source, with the constants and helpers that it uses from
its own file, and the arguments of a `functools.partial`. Stored baselines hold these digests, so
their values must never change.

A digest cannot show that two functions do the same. So it never decides that tests may share play,
or that a run may be resumed. Within a run, objects are told apart by identity.
"""

import ast
import dis
import functools
import inspect
import linecache
import os
import re
import sysconfig
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

from pytest_setshift.core.errors import InputError
from pytest_setshift.core.seeds import digest
from pytest_setshift.core.text import one_line

_DEEPEST = 12
_ADDING = frozenset(["append", "add", "extend", "update", "insert"])
_LEADS_TO_TOOLS = re.compile(r"(tools?|toolsets?|tools_by_name|tool_impl|^nodes|^bound|^func)$")
_LIBRARIES = (
    *(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib")),
    str(Path(__file__).parents[1]) + os.sep,
)


def source_digest(function: Callable[..., Any]) -> str:
    """A digest of what a function says. Comments, layout and Python's version do not count."""
    if isinstance(function, functools.partial):
        return digest(
            source_digest(function.func), _value_digest([function.args, function.keywords])
        )
    inner = inspect.unwrap(getattr(function, "__func__", function))
    if not isinstance(inner, FunctionType):
        inner = inspect.unwrap(type(inner).__call__)
    if not isinstance(inner, FunctionType):
        return digest(_name_of(function))
    # What a factory filled in, as in `scaled_by(100)`, is part of what the function says.
    code = inner.__code__
    settings = [_setting(value) for value in _enclosed(inner) if _is_setting(value, code)]
    return digest(_source(code), settings, *_statements_behind(code))


def _is_setting(value: Any, code: CodeType) -> bool:
    if isinstance(value, tuple | frozenset | list | set):
        is_kept_as_it_is = _ADDING.isdisjoint(_names_in(code))
        return is_kept_as_it_is and all(isinstance(each, str | int | float) for each in value)
    return isinstance(value, str | int | float)


def _setting(value: Any) -> Any:
    return sorted(map(repr, value)) if isinstance(value, set | frozenset) else value


def _statements_behind(code: CodeType) -> list[str]:
    """The constants and helpers of its own module that the code uses, as they are written.

    Their values may differ from run to run, as an address from the environment does.
    """
    statements = _top_level("".join(linecache.getlines(code.co_filename)))
    names = sorted(set(_globals_in(code)) & statements.keys())
    for name in names:
        used = {each.id for each in ast.walk(statements[name]) if isinstance(each, ast.Name)}
        names += sorted((used & statements.keys()).difference(names))
    return [ast.unparse(statements[name]) for name in names]


@functools.lru_cache(maxsize=32)
def _top_level(text: str) -> dict[str, ast.stmt]:
    """A module's functions and assignments, by the names that they define."""
    found: dict[str, ast.stmt] = {}
    with suppress(SyntaxError):
        for statement in ast.parse(text).body:
            match statement:
                case (
                    ast.FunctionDef(name)
                    | ast.Assign([ast.Name(name)])
                    | ast.AnnAssign(ast.Name(name))
                ):
                    found[name] = statement
    return found


def _value_digest(value: Any) -> str:
    """Of the arguments of a partial, which may hold further functions and objects."""
    return digest(_describe(value, (), {}))


def _describe(value: Any, parents: tuple[int, ...], seen: dict[int, Any]) -> Any:
    """JSON data that stands for a value. `seen` keeps each value alive, and its id its own."""
    if value is None or issubclass(type(value), str | int | float):
        return value
    if id(value) in parents or len(parents) > _DEEPEST:
        return None
    if id(value) not in seen:
        try:
            name, inside = _name_of(value), _parts(value)
        except Exception:  # A lazy proxy may raise anything when it is looked at.
            name, inside = type(value).__name__, []
        parts = [_describe(part, (*parents, id(value)), seen) for part in inside]
        if issubclass(type(value), set | frozenset):
            parts.sort(key=digest)
        seen[id(value)] = (value, digest(name, parts))
    return seen[id(value)][1]


def _parts(value: Any) -> list[Any]:
    """What a value's behaviour depends on."""
    if isinstance(value, dict):
        return [part for pair in list(value.items()) for part in pair]
    if isinstance(value, list | tuple | set | frozenset):
        return list(value)
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if inspect.ismethod(value):
        return [value.__func__, value.__self__]
    if isinstance(value, FunctionType):
        return _function_parts(value)
    if isinstance(value, type):
        members = vars(value).values() if _is_users(inspect.getmodule(value)) else []
        return [member for member in members if isinstance(member, FunctionType)]
    if isinstance(value, ModuleType):
        return []
    if type(value).__module__ in ("datetime", "decimal", "fractions") or isinstance(
        value, PurePath
    ):
        return [str(value)]
    attributes = getattr(value, "__dict__", None)
    if not isinstance(attributes, Mapping):
        return []
    if _is_users(inspect.getmodule(type(value))):
        return [type(value), dict(attributes)]
    # A library's object, such as a framework's tool or agent, may hold the user's functions.
    return [
        each
        for name, each in sorted(attributes.items())
        if isinstance(each, FunctionType) or _LEADS_TO_TOOLS.search(name)
    ]


def _function_parts(function: FunctionType) -> list[Any]:
    code = function.__code__
    if code.co_filename.startswith(_LIBRARIES):
        return [each for each in _enclosed(function) if callable(each)]
    names = sorted(set(_names_in(code)))
    used = [function.__globals__[name] for name in names if name in function.__globals__]
    for module in [each for each in used if isinstance(each, ModuleType) and _is_users(each)]:
        used += [vars(module)[name] for name in names if name in vars(module)]
    return [
        _source(code),
        function.__defaults__,
        function.__kwdefaults__,
        _enclosed(function),
        used,
    ]


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    """The code, and that of the functions and comprehensions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner(constant)


def _names_in(code: CodeType) -> Iterator[str]:
    for each in _with_inner(code):
        yield from each.co_names


def _globals_in(code: CodeType) -> Iterator[str]:
    """Unlike `_names_in`, this leaves out the names of attributes."""
    for each in _with_inner(code):
        for instruction in dis.get_instructions(each):
            if instruction.opname == "LOAD_GLOBAL":
                yield instruction.argval


def _enclosed(function: FunctionType) -> list[Any]:
    values = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # The variable has no value yet.
            values.append(cell.cell_contents)
    return values


def _is_users(module: ModuleType | None) -> bool:
    file = getattr(module, "__file__", None)
    return isinstance(file, str) and not file.startswith(_LIBRARIES)


def _name_of(value: Any) -> str:
    named = isinstance(value, type | ModuleType) or inspect.isbuiltin(value)
    return str(value.__name__ if named else type(value).__name__)


def _source(code: CodeType) -> list[str]:
    """The definitions that start on the code's first line or, without a file, its bytecode."""
    linecache.checkcache(code.co_filename)
    definitions = _definitions("".join(linecache.getlines(code.co_filename)))
    return definitions.get(code.co_firstlineno) or _bytecode(code)


@functools.lru_cache(maxsize=32)
def _definitions(text: str) -> dict[int, list[str]]:
    found: dict[int, list[str]] = {}
    with suppress(SyntaxError):
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Lambda):
                found.setdefault(node.lineno, []).append(ast.unparse(node))
            elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                first_line = min(each.lineno for each in (node, *node.decorator_list))
                found.setdefault(first_line, []).append(ast.unparse(node))
    return found


def _bytecode(code: CodeType) -> list[str]:
    constants = [
        digest(_bytecode(each)) if isinstance(each, CodeType) else _value_digest(each)
        for each in code.co_consts
    ]
    return [code.co_code.hex(), *code.co_names, *constants]


_NOT_PLAIN = (inspect.iscoroutinefunction, inspect.isasyncgenfunction, inspect.isgeneratorfunction)


def is_plain(function: Callable[..., Any]) -> bool:
    """Whether a call runs its body at once, unlike that of an async function or a generator."""
    bodies = (function, type(function).__call__)
    return not any(is_of_kind(body) for body in bodies for is_of_kind in _NOT_PLAIN)


def check_takes_one_value(function: object, rule: str) -> None:
    """Raise `InputError` unless it is a plain function of one value. `rule` starts the message."""
    if not callable(function) or not is_plain(function):
        raise InputError(f"{rule}, not {one_line(repr(function), 60)}.")
    try:
        inspect.signature(function).bind("value")
    except TypeError as error:
        raise InputError(f"{rule} ({error}).") from None
    except ValueError:
        pass  # A built-in such as `str` has no signature to check.
