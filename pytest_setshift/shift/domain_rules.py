"""The rules that tie the parts of a domain together."""

import json
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

from pytest_setshift.core.errors import InputError, unknown
from pytest_setshift.shift.domain import Domain, DomainTool, Problem
from pytest_setshift.shift.placeholders import names_in
from pytest_setshift.shift.routes import Route
from pytest_setshift.shift.schemas import leaves, schema_problem
from pytest_setshift.shift.skills import make_skill
from pytest_setshift.shift.yaml_text import Location

LEDGER_ENTRY = "entry"
"""The placeholder for a side effect's number in the conversation's ledger."""


def broken_rules(domain: Domain) -> Iterator[Problem]:
    tools = domain._tools()
    yield from _repeats("tool name", (((*at, "name"), tool.name) for at, tool in tools))
    for key in ("groups", "support"):
        groups = enumerate(getattr(domain, key))
        yield from _repeats("name", (((key, i, "name"), group.name) for i, group in groups))
    yield from _requests(domain)
    yield from _skills(domain)
    for index, host in enumerate(domain.passthrough):
        if "/" in host:
            yield ("passthrough", index), "this must be a host, such as api.openai.com, not a URL."

    problems: dict[Location, str] = {}
    checked: set[str] = set()
    routes: list[tuple[Location, Hashable]] = []
    for at, tool in tools:
        if tool.parameters is not None and (text := json.dumps(tool.parameters)) not in checked:
            checked.add(text)
            if problem := schema_problem(tool.parameters):
                problems[(*_declared(domain, at, tool, "parameters"), *problem[0])] = problem[1]
        try:
            route = Route.parse(tool.http) if tool.http else None
        except InputError as error:
            problems[(*at, "http")] = str(error)
            continue
        routes += [((*at, "http"), route)] if route else []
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


def _requests(domain: Domain) -> Iterator[Problem]:
    for index, template in enumerate(domain.requests.templates):
        at = ("requests", "templates", index)
        for name in names_in(template.text):
            if name not in domain.requests.values:
                error = unknown("placeholder", name, domain.requests.values)
                yield at, f"{error} Or add it under `values`."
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


def _skills(domain: Domain) -> Iterator[Problem]:
    for index, group in enumerate(domain.groups):
        try:
            make_skill(group)
        except InputError as error:
            yield ("groups", index, "skill"), f"in the skill's front matter: {error}"


def _payload(
    domain: Domain, at: Location, tool: DomainTool, route: Route | None
) -> Iterator[Problem]:
    declared = _declared(domain, at, tool, "success")
    if isinstance(tool.success, dict) and tool.success.get("ok", True) is not True:
        yield (*declared, "ok"), "a working call always has `ok: true`. Remove this key."
    properties: Any = (tool.parameters or {}).get("properties")
    known = [
        *(properties if isinstance(properties, dict) else []),
        *(route.names if route else []),
        *domain.requests.values,
        *([LEDGER_ENTRY] if at[0] == "side_effects" else []),
    ]
    for where, text in leaves(tool.success, declared):
        for name in names_in(text):
            if name not in known:
                error = unknown("placeholder", name, dict.fromkeys(known))
                yield where, f"{error} Or add it to the parameters of {tool.name}."


def _declared(domain: Domain, at: Location, tool: DomainTool, key: str) -> Location:
    """Where a tool's value is written: on the tool, or once for the domain."""
    return (key,) if getattr(tool, key) is getattr(domain, key) else (*at, key)
