"""A domain: groups of tools that do the same job, and requests that need that job done."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    StringConstraints,
    ValidationError,
    model_validator,
)

from pytest_setshift.core.errors import InputError, unknown
from pytest_setshift.core.seeds import digest
from pytest_setshift.core.text import one_line
from pytest_setshift.shift.yaml_text import Location

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Schema = dict[str, JsonValue]
Payload = dict[str, JsonValue] | list[JsonValue]
# To an editor, an unquoted 30 or true is not text. To us it is.
Typed = Annotated[str, BeforeValidator(lambda v: v, json_schema_input_type=str | float | bool)]
Problem = tuple[Location, str]


class DomainError(InputError):
    def __init__(self, problems: list[Problem]) -> None:
        lines = [f"{'.'.join(map(str, where)) or 'domain'}: {what}" for where, what in problems]
        super().__init__("\n".join(one_line(line, 400) for line in lines))
        self.problems = problems


class _Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _in_any_case(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        # A key that is there in two cases keeps both, and so is refused as unknown.
        cases = Counter(str(key).lower() for key in data)
        return {k if cases[str(k).lower()] > 1 else str(k).lower(): v for k, v in data.items()}


class Failure(_Section):
    """What an HTTP-backed tool answers while its group does not work."""

    status: int = Field(default=503, ge=200, le=599)
    headers: dict[str, Typed] = {}
    body: JsonValue = None
    """Text is sent as it is, and all else as JSON."""
    timeout: bool = False
    """Raise the client's read timeout, at once, instead of answering."""


class DomainTool(_Section):
    name: Annotated[Text, Field(max_length=200)]
    description: str = ""
    parameters: Schema | None = None
    """The JSON Schema of the arguments. In a group, the domain's by default."""
    success: Payload | None = None
    """What a working call returns. In a group, the domain's by default."""
    failure: Failure | None = None
    http: Text | None = None
    """A method and URL, such as `GET https://api.example/items/{id}`, that this tool answers."""


def _as_on_any_system(text: Any) -> Any:
    return "\n".join(text.removeprefix("\ufeff").splitlines()) if isinstance(text, str) else text


class Group(_Section):
    name: Text
    description: str = ""
    skill: Annotated[Text, BeforeValidator(_as_on_any_system)] | None = None
    """The group's SKILL.md: its text or, in a domain file, its path from that file."""
    tools: list[DomainTool] = Field(min_length=1)


class Support(_Section):
    """Tools that never fail, one of which a complete turn must use."""

    name: Text
    tools: list[DomainTool] = Field(min_length=1)


class Template(_Section):
    text: Text
    support: list[str] | None = None
    """The support groups that this request needs; all by default."""
    allows: list[str] = []
    """The side-effect tools that this request permits; none by default."""


def _from_text(template: Any) -> Any:
    return {"text": template} if isinstance(template, str) else template


class Requests(_Section):
    templates: list[
        Annotated[Template, BeforeValidator(_from_text, json_schema_input_type=str | Template)]
    ] = Field(min_length=1)
    values: dict[str, Annotated[list[Typed], Field(min_length=1)]] = {}
    """What each `{name}` in a template is drawn from."""


class Framing(_Section):
    tool: str = ""
    """Added to the description of every grouped tool."""
    skill: str = ""
    """Added to the description of every skill."""


def _known_format(number: Any) -> Any:
    if str(number) != "1":
        raise ValueError(f"format {number} is unknown. Write 1, or upgrade pytest-setshift")
    return 1


class Domain(_Section):
    """Groups of tools that do the same job. Takes the keys of a domain file as arguments."""

    format: Annotated[Literal[1], BeforeValidator(_known_format)] = 1
    name: Text
    instructions: str = "You are an assistant. Use your tools to do what the user asks."
    """The start of the system text."""
    requests: Requests
    parameters: Schema | None = None
    """The JSON Schema that grouped tools share."""
    success: Payload | None = None
    """What a working grouped tool returns. `{name}` is an argument or a request's value."""
    failure: Failure = Failure()
    groups: list[Group] = Field(min_length=2, max_length=26)
    """In order: A, B, C."""
    support: list[Support] = []
    side_effects: list[DomainTool] = []
    """Tools that spoil a turn unless its request allows them."""
    framings: dict[str, Framing] = {}
    """The first is the default."""
    passthrough: list[Text] = []
    """The hosts that may be reached while HTTP-backed tools play."""

    def __init__(self, /, **keys: Any) -> None:
        from pytest_setshift.shift.domain_rules import broken_rules

        try:
            super().__init__(**keys)
        except ValidationError as error:
            raise DomainError(_explain(error)) from None
        if problems := list(broken_rules(self)):
            raise DomainError(problems)

    @classmethod
    def load(cls, source: str | Path) -> "Domain":
        """A built-in domain by its name, or a YAML file by its path."""
        from pytest_setshift.shift.domain_file import load_domain

        return load_domain(source, Path())

    def __repr__(self) -> str:
        return f"<Domain {self.name}>"

    @property
    def _digest(self) -> str:
        # Without defaults, so that a key added in a later version leaves baselines valid.
        return digest(self.model_dump(exclude_defaults=True, exclude={"passthrough"}))

    def _grouped(self, group: Group) -> list[DomainTool]:
        """A group's tools, with what they leave out taken from the domain."""
        shared = {"parameters": self.parameters, "success": self.success, "failure": self.failure}
        return [
            tool.model_copy(update={k: v for k, v in shared.items() if getattr(tool, k) is None})
            for tool in group.tools
        ]

    def _tools(self) -> list[tuple[Location, DomainTool]]:
        """Every tool, and where it is declared."""
        lists: list[tuple[Location, list[DomainTool]]] = [
            *((("groups", i, "tools"), self._grouped(g)) for i, g in enumerate(self.groups)),
            *((("support", i, "tools"), s.tools) for i, s in enumerate(self.support)),
            (("side_effects",), self.side_effects),
        ]
        return [((*where, i), tool) for where, tools in lists for i, tool in enumerate(tools)]


def _explain(error: ValidationError) -> list[Problem]:
    """pydantic's findings, worded for someone who is editing a file."""
    details = error.errors()
    misspelt = {detail["loc"][:-1] for detail in details if detail["type"] == "extra_forbidden"}
    problems: dict[Location, str] = {}
    for detail in details:
        where, kind = detail["loc"], detail["type"]
        if kind == "extra_forbidden" and " " in str(where[-1]):
            problems[where] = "this is read as a key. Put quotes around text that holds ': '."
        elif kind == "extra_forbidden":
            problems[where] = str(unknown("key", where[-1], _keys_at(where[:-1])))
        elif kind == "missing":
            if where[:-1] not in misspelt:
                problems[where] = f"the key {where[-1]!r} is missing. Add it."
        elif key := data_key(where):
            # pydantic's path into JSON data is mixed with the names of types.
            problems[where[: where.index(key) + 1]] = _DATA[key]
        elif kind in _WORDING:
            problems[where] = _WORDING[kind].format_map(detail.get("ctx", {}))
        else:
            problems[where] = f"{detail['msg']}."
    return list(problems.items())


def data_key(location: Location) -> str | None:
    """The key under which a location is JSON data, and not part of the domain's own structure."""
    if location[:1] in (("requests",), ("framings",)):
        return None
    return next((str(key) for key in location if key in _DATA), None)


_DATA = {
    "parameters": "this must be a JSON Schema: a mapping of JSON data, without NaN or infinity.",
    "success": "this must be a mapping or a list of JSON data, such as {text: Done}.",
    "body": "this must be text or JSON data.",
}
_WORDING = {
    "string_type": "this must be text. Put quotes around text that holds ': ' or braces.",
    "string_too_short": "this is empty. Fill it in.",
    "string_too_long": "this is over {max_length} characters. Shorten it.",
    "int_parsing": "this must be a whole number, such as 503.",
    "bool_parsing": "this must be true or false.",
    "list_type": "this must be a list. Write [a, b], or start each item with '- '.",
    "dict_type": "this must be a mapping of keys to values.",
    "model_type": "this must be a mapping of keys to values.",
    "too_short": "this list needs at least {min_length}, and has {actual_length}. Add more.",
    "too_long": "this list takes at most {max_length}. Remove some.",
    "value_error": "{error}.",
}


def _keys_at(location: Location) -> list[str]:
    section: type[BaseModel] = Domain
    for part in location:
        if part in section.model_fields:
            section = _section_in(section.model_fields[str(part)].annotation) or section
    return list(section.model_fields)


def _section_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, _Section):
        return annotation
    return next(filter(None, map(_section_in, get_args(annotation))), None)
