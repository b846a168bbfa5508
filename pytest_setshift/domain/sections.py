"""The keys of a domain, section by section."""

from collections import Counter
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    Strict,
    StringConstraints,
    model_validator,
)

from pytest_setshift.core.errors import InputError
from pytest_setshift.core.field_docs import describe_fields
from pytest_setshift.core.seeds import digest
from pytest_setshift.core.text import one_line
from pytest_setshift.domain.yaml_text import Location

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Schema = dict[str, JsonValue]
Payload = dict[str, JsonValue] | list[JsonValue] | Annotated[str, Strict()]
# To an editor, an unquoted 30 or true is not text. To us it is.
Typed = Annotated[str, BeforeValidator(lambda v: v, json_schema_input_type=str | float | bool)]
Problem = tuple[Location, str]


class DomainError(InputError):
    """All that is wrong with a domain, each problem with its location."""

    def __init__(self, problems: list[Problem]) -> None:
        lines = [f"{'.'.join(map(str, where)) or 'domain'}: {what}" for where, what in problems]
        super().__init__("\n".join(one_line(line, 400) for line in lines))
        self.problems = problems


class Section(BaseModel):
    """A mapping in a domain. Its keys may be written in any letter case."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
        json_schema_extra=describe_fields,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _in_any_case(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        # A key that is there in two cases keeps both, and so is refused as unknown.
        cases = Counter(str(key).lower() for key in data)
        return {k if cases[str(k).lower()] > 1 else str(k).lower(): v for k, v in data.items()}


class Failure(Section):
    """What an HTTP-backed tool answers while its group does not work."""

    status: int = Field(default=503, ge=200, le=599)
    headers: dict[str, Typed] = {}
    body: JsonValue = None
    """Text is sent as it is, and all else as JSON."""
    timeout: bool = False
    """Raise the client's read timeout, at once, instead of answering."""


class DomainTool(Section):
    """A tool: what an agent is shown of it, and what it answers."""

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


class Group(Section):
    """Tools that work and fail together, as those of one provider do."""

    name: Text
    description: str = ""
    skill: Annotated[Text, BeforeValidator(_as_on_any_system)] | None = None
    """The group's SKILL.md: its text or, in a domain file, its path from that file."""
    tools: list[DomainTool] = Field(min_length=1)


class Support(Section):
    """Tools that never fail, one of which a complete turn must use."""

    name: Text
    tools: list[DomainTool] = Field(min_length=1)


class Template(Section):
    """One kind of request."""

    text: Text
    support: list[str] | None = None
    """The support groups that this request needs; all by default."""
    allows: list[str] = []
    """The side-effect tools that this request permits; none by default."""
    needs: Text | None = None
    """The tool that this request leads to; by default, any of the grouped tools."""


def _from_text(template: Any) -> Any:
    return {"text": template} if isinstance(template, str) else template


class Requests(Section):
    """What the user asks. Each turn draws a template, and a value for each name in it."""

    templates: list[
        Annotated[Template, BeforeValidator(_from_text, json_schema_input_type=str | Template)]
    ] = Field(min_length=1)
    values: dict[str, Annotated[list[Typed], Field(min_length=1)]] = {}
    """What each `{name}` in a template is drawn from."""


class Framing(Section):
    """Words that present the groups in one light, such as rivals or as partners."""

    tool: str = ""
    """Added to the description of every grouped tool."""
    skill: str = ""
    """Added to the description of every skill."""


def _known_format(number: Any) -> Any:
    if str(number) not in ("1", "2"):
        raise ValueError(f"format {number} is unknown. Write 2, or upgrade pytest-setshift")
    return 2  # It only adds keys, so a file of format 1 is read as it is.


class DomainKeys(Section):
    """The top-level keys of a domain, before the rules that tie them together are checked."""

    format: Annotated[Literal[1, 2], BeforeValidator(_known_format)] = 2
    name: Text
    instructions: str = "You are an assistant. Use your tools to do what the user asks."
    """The start of the system text."""
    requests: Requests
    parameters: Schema | None = None
    """The JSON Schema that grouped tools share."""
    success: Payload | None = None
    """What a working grouped tool returns. `{name}` is an argument or a request's value."""
    failure: Failure = Failure()
    groups: list[Group] = Field(default=[], max_length=26)
    """In order: A, B, C. The tools of one group can stand in for those of another."""
    tools: list[DomainTool] = []
    """Tools outside any group."""
    writes: list[Text] = []
    """The tools that change something, apart from the side effects, which all do."""
    support: list[Support] = []
    side_effects: list[DomainTool] = []
    """Tools that spoil a turn unless its request allows them."""
    framings: dict[str, Framing] = {}
    """The first is the default."""
    passthrough: list[Text] = []
    """The hosts that may be reached while HTTP-backed tools play."""

    @property
    def _digest(self) -> str:
        # Without defaults, so that a key added in a later version leaves baselines valid.
        return digest(self.model_dump(exclude_defaults=True, exclude={"format", "passthrough"}))

    def _needed_by(self, template: Template) -> str | None:
        """The tool that a request leads to, or None if any grouped tool will do."""
        candidates = [tool for group in self.groups for tool in group.tools] or self.tools
        if template.needs is None and len(candidates) == 1:
            return candidates[0].name
        return template.needs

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
            (("tools",), self.tools),
            *((("support", i, "tools"), s.tools) for i, s in enumerate(self.support)),
            (("side_effects",), self.side_effects),
        ]
        return [((*where, i), tool) for where, tools in lists for i, tool in enumerate(tools)]
