"""The rules that tie the parts of a domain together.

A broken rule is an error, a key that can never take effect is a warning, and a draft that
`setshift init` wrote is not played until its placeholders are gone.
"""

import json
from collections.abc import Hashable, Iterable, Iterator

from pytest_setshift.core.errors import InputError, unknown
from pytest_setshift.core.text import one_line
from pytest_setshift.domain.addresses import HttpAddress, parse_host
from pytest_setshift.domain.placeholders import names_in
from pytest_setshift.domain.schemas import Shape, leaves, schema_problem
from pytest_setshift.domain.sections import DomainKeys, DomainTool, Failure, Problem, Schema
from pytest_setshift.domain.skills import make_skill, names_a_file
from pytest_setshift.domain.yaml_text import LineError, Location

LEDGER_ENTRY = "entry"
"""The placeholder for a side effect's number in the conversation's ledger."""


def broken_rules(domain: DomainKeys) -> Iterator[Problem]:
    tools = domain._tools()
    yield from _repeats("tool name", (((*at, "name"), tool.name) for at, tool in tools))
    for key in ("groups", "support"):
        groups = enumerate(getattr(domain, key))
        yield from _repeats("name", (((key, i, "name"), group.name) for i, group in groups))
    yield from _named_tools(domain)
    yield from _requests(domain)
    yield from _skills(domain)
    for index, host in enumerate(domain.passthrough):
        try:
            parse_host(host)
        except InputError as error:
            yield ("passthrough", index), str(error)
    yield from _schemas(domain) or _uses_of_schemas(domain)


def _schemas(domain: DomainKeys) -> list[Problem]:
    """Each distinct schema is checked once, where it is first written."""
    written: dict[str, tuple[Location, Schema]] = {}
    owners: list[tuple[Location, DomainKeys | DomainTool]] = [((), domain), *domain._tools()]
    for at, owner in owners:
        if (schema := owner.parameters) is not None:
            written.setdefault(json.dumps(schema), ((*at, "parameters"), schema))
    found = ((at, schema_problem(schema)) for at, schema in written.values())
    return [((*at, *problem[0]), problem[1]) for at, problem in found if problem]


def _uses_of_schemas(domain: DomainKeys) -> Iterator[Problem]:
    problems: dict[Location, str] = {}
    routes: list[tuple[Location, Hashable]] = []
    for at, tool in domain._tools():
        try:
            route = HttpAddress.parse(tool.http) if tool.http else None
        except InputError as error:
            problems[(*at, "http")] = str(error)
            continue
        if route:
            routes.append(((*at, "http"), route.address))
            problems |= dict(_path_names(at, tool, route))
        problems |= dict(_payload(domain, at, tool, route))
    yield from problems.items()
    yield from _repeats("address", routes)


def _repeats(what: str, entries: Iterable[tuple[Location, Hashable]]) -> Iterator[Problem]:
    seen = set()
    for where, value in entries:
        if value in seen:
            named = f" {value!r}" if isinstance(value, str) else ""
            yield where, f"the {what}{named} is used twice. Change one."
        seen.add(value)


def _named_tools(domain: DomainKeys) -> Iterator[Problem]:
    # A domain of scenarios has no requests, and its source may be all that names its tools.
    if domain.requests.templates and not (domain.groups or domain.tools):
        yield (), "the key 'groups' is missing. Add it, or 'tools'."
        return
    names = [tool.name for _, tool in domain._tools()]
    for index, name in enumerate(domain.writes):
        if name not in names:
            yield ("writes", index), str(unknown("tool", name, names))
    for index, template in enumerate(domain.requests.templates):
        at = ("requests", "templates", index)
        if template.needs is not None and template.needs not in names:
            yield (*at, "needs"), str(unknown("tool", template.needs, names))
        elif domain._needed_by(template) is None and not domain.groups:
            yield at, "which tool does this request lead to? Give it `text:` and `needs: TOOL`."


def _requests(domain: DomainKeys) -> Iterator[Problem]:
    for index, template in enumerate(domain.requests.templates):
        at = ("requests", "templates", index)
        for name in names_in(template.text):
            if name not in domain.requests.values:
                error = unknown("placeholder", name, domain.requests.values)
                yield at, f"{error} Or add it under `values`."
                break
        for key, what, names, known in (
            ("support", "support group", template.support or [], domain.support),
            ("allows", "side-effect tool", template.allows, domain.side_effects),
        ):
            choices = [each.name for each in known]
            yield from (
                ((*at, key), str(unknown(what, name, choices)))
                for name in names
                if name not in choices
            )


def _skills(domain: DomainKeys) -> Iterator[Problem]:
    names: list[tuple[Location, Hashable]] = []
    for index, group in enumerate(domain.groups):
        at = ("groups", index, "skill")
        if group.skill and names_a_file(group.skill):
            yield at, "in Python, give the skill's text: `Path(...).read_text()`."
            continue
        try:
            names.append((at, make_skill(group).name))
        except LineError as error:
            yield at, f"on line {error.line} of the skill, {error}"
    if len({group.name for group in domain.groups}) == len(domain.groups):
        yield from _repeats("skill name", names)


def _path_names(at: Location, tool: DomainTool, route: HttpAddress) -> Iterator[Problem]:
    schema = tool.parameters or {}
    if schema.get("additionalProperties") is False:
        for name in set(route.names) - set(Shape.of(schema).properties):
            yield (*at, "http"), f"the parameters forbid the path's {name!r}. Add it to them."


def _payload(
    domain: DomainKeys, at: Location, tool: DomainTool, route: HttpAddress | None
) -> Iterator[Problem]:
    # Written on the tool, or once for the domain.
    declared = ("success",) if tool.success is domain.success else (*at, "success")
    if isinstance(tool.success, dict) and tool.success.get("ok", True) is not True:
        yield (*declared, "ok"), "a working call always has `ok: true`. Remove this key."
    known = [
        *Shape.of(tool.parameters or {}).properties,
        *(route.names if route else []),
        *domain.requests.values,
        *([LEDGER_ENTRY] if at[0] == "side_effects" else []),
    ]
    for where, text in leaves(tool.success, declared):
        for name in names_in(text):
            if name not in known:
                error = unknown("placeholder", name, dict.fromkeys(known))
                yield where, f"{error} Or add it to the parameters of {tool.name}."
                return


def unused_keys(domain: DomainKeys) -> Iterator[str]:
    grouped = [tool for group in domain.groups for tool in group.tools]
    others = [tool for at, tool in domain._tools() if at[0] != "groups"]
    if domain.failure != Failure() and not any(t.http and t.failure is None for t in grouped):
        yield "no tool uses the domain's `failure`: it is for grouped tools with `http`."
    for tool in grouped:
        if tool.failure and not tool.http:
            yield f"the `failure` of {tool.name} is never used. Give the tool `http`, or remove it."
    for tool in others:
        if tool.failure and not (tool.http and tool in domain.tools):
            yield (
                f"the `failure` of {tool.name} is never used: only grouped tools fail, and "
                "plain `tools` that have `http`."
            )
    if domain.passthrough and not any(tool.http for tool in grouped + others):
        yield "`passthrough` has no effect: no request is refused unless a tool has `http`."


PLACEHOLDER = "TODO: write a request"


def has_placeholders(domain: DomainKeys) -> bool:
    return any(template.text.startswith(PLACEHOLDER) for template in domain.requests.templates)


def refuse_placeholders(domain: DomainKeys) -> None:
    if has_placeholders(domain):
        raise InputError(
            f"{one_line(domain.name)} is still a draft. Replace each {PLACEHOLDER!r} with what "
            "your users ask, or delete it."
        )
