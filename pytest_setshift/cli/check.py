"""`setshift check`: validates a domain, shows what an agent will see, and warns of bias."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from statistics import fmean
from string import ascii_uppercase
from textwrap import indent
from typing import Any

from pytest_setshift.core.seeds import seeded
from pytest_setshift.core.text import counted, one_line, printable
from pytest_setshift.domain.addresses import HttpAddress, parse_host
from pytest_setshift.domain.model import Domain, load_domain
from pytest_setshift.domain.placeholders import fill, names_in
from pytest_setshift.domain.rules import PLACEHOLDER, has_placeholders, unused_keys
from pytest_setshift.domain.schemas import is_foreign_pattern, subschemas
from pytest_setshift.domain.sections import DomainTool, Failure
from pytest_setshift.domain.skills import make_skill
from pytest_setshift.domain.toolbox import Toolbox

_SAMPLE_TURNS = 3
_WIDTH = 400
# What OpenAI, Anthropic and Gemini all accept.
_PORTABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_PORTABLE_PARAMETER = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_REFUSED_AT_THE_ROOT = {
    "anyOf": "OpenAI and Anthropic",
    "oneOf": "OpenAI and Anthropic",
    "allOf": "OpenAI and Anthropic",
    "enum": "OpenAI",
    "not": "OpenAI",
}
_UNEQUAL_RATIO = 2
_UNEQUAL_CHARACTERS = 20


def check(source: str) -> str:
    domain = load_domain(source, Path())
    toolbox = Toolbox(domain, None, None)
    framing = f", with the framing {toolbox.framing}" if toolbox.framing else ""
    warnings = list(pitfalls(domain))
    sections = {
        "Groups": _groups(domain),
        f"System text, in the first replicate{framing}": [toolbox.display(0, 0).system],
        "Tools": _tools(toolbox),
        "Some requests": _requests(domain),
        "HTTP": _http(domain),
        "Warnings": (f"- {one_line(warning, _WIDTH)}" for warning in warnings),
    }
    bodies = {title: "\n".join(lines) for title, lines in sections.items()}
    shown = [f"{title}\n{indent(body, '  ')}" for title, body in bodies.items() if body]
    verdict = counted(len(warnings), "warning") if warnings else "no warnings"
    return printable("\n\n".join([*shown, f"{one_line(domain.name)} is valid, with {verdict}."]))


def _groups(domain: Domain) -> Iterator[str]:
    rows = [
        *(
            (f"{x} = {g.name}", g.tools)
            for x, g in zip(ascii_uppercase, domain.groups, strict=False)
        ),
        *((f"support {group.name}", group.tools) for group in domain.support),
        ("in no group", domain.tools),
        ("side effects", domain.side_effects),
    ]
    for label, tools in rows:
        if tools:
            yield one_line(f"{label}: {', '.join(tool.name for tool in tools)}", _WIDTH)


def _tools(toolbox: Toolbox) -> Iterator[str]:
    first_with: dict[str, str] = {}
    for name, tool in toolbox.tools.items():
        yield one_line(f"{name}: {tool.shown.description or '(no description)'}", _WIDTH)
        result = tool.success({} if tool.spec.success is None else tool.spec.success).result
        for label, data in (("takes", tool.shown.parameters), ("returns", result)):
            text = f"{label} {_json(data)}"
            first = first_with.setdefault(text, name)
            yield "  " + one_line(text if first == name else f"{label} the same as {first}", _WIDTH)
    if len(toolbox.domain.groups) > 1:
        yield 'While its group does not work, a tool returns {"ok": false}.'


def _requests(domain: Domain) -> list[str]:
    texts = []
    for number in range(1, _SAMPLE_TURNS + 1):
        rng = seeded("request", (0, 0), number)
        template = rng.choice(domain.requests.templates)
        values = {name: rng.choice(pool) for name, pool in sorted(domain.requests.values.items())}
        texts.append(one_line(fill(template.text, values), _WIDTH))
    return list(dict.fromkeys(texts))


def _http(domain: Domain) -> Iterator[str]:
    tools = [(at[0] in ("groups", "tools"), tool) for at, tool in domain._tools() if tool.http]
    for can_fail, tool in tools:
        fails = f"fails with {_failure(tool)}" if can_fail else "never fails"
        yield one_line(f"{tool.http} is {tool.name}, which {fails}", _WIDTH)
    if tools:
        yield "Over HTTP, a working call gets exactly its `success`, without `ok`."
    if tools and domain.passthrough:
        yield f"All else is refused, but for {', '.join(domain.passthrough)}."
    elif tools:
        yield "All else is refused. If your agent calls a model, add its host to `passthrough`."


def _failure(tool: DomainTool) -> str:
    failure = tool.failure or Failure()
    if failure.timeout:
        return "a timeout"
    extras = [_json(part) for part in (failure.headers or None, failure.body) if part is not None]
    return " ".join([str(failure.status), *extras])


def _json(data: Any) -> str:
    return json.dumps(data, ensure_ascii=False)


# Warnings: what is valid, but would bias the experiment or is unlikely to be meant.


def pitfalls(domain: Domain) -> Iterator[str]:
    if has_placeholders(domain):
        yield f"no test runs until each {PLACEHOLDER!r} is replaced with what your users ask."
    rules = (
        _leading_requests,
        _unequal_groups,
        _refused_names,
        _odd_schemas,
        unused_keys,
        _open_hosts,
    )
    for rule in rules:
        yield from rule(domain)


def _leading_requests(domain: Domain) -> Iterator[str]:
    requests = domain.requests
    used = {name for template in requests.templates for name in names_in(template.text)}
    texts = [fill(template.text, {}) for template in requests.templates]
    texts += [value for name, pool in requests.values.items() if name in used for value in pool]
    for group in domain.groups:
        # A group called "a" is not named by every article.
        names = [name for name in (group.name, *(t.name for t in group.tools)) if len(name) > 1]
        spellings = "|".join(re.sub(r"_|\\[- ]", "[-_ ]", re.escape(name)) for name in names)
        pattern = re.compile(rf"(?<![A-Za-z0-9])({spellings})(?![A-Za-z0-9])", re.I)
        if names and (match := next(filter(None, map(pattern.search, texts)), None)):
            yield (
                f"a request says {match[0]!r}, which points the agent to the group {group.name}. "
                f"Reword it: {match.string!r}"
            )


def _unequal_groups(domain: Domain) -> Iterator[str]:
    groups = domain.groups
    if len(groups) < 2:
        return
    described = {g.name: fmean(len(tool.description) for tool in g.tools) for g in groups}
    if blank := [tool.name for group in groups for tool in group.tools if not tool.description]:
        yield f"a model has only the name to go by for {', '.join(blank)}. Add a `description`."
    else:
        yield from _unequal("tool descriptions", described)
    if any(group.skill or group.description for group in groups):
        yield from _unequal("skills", {g.name: len(make_skill(g).text) for g in groups})
    if len({len(group.tools) for group in groups}) > 1:
        sizes = ", ".join(f"{group.name} {len(group.tools)}" for group in groups)
        yield (
            f"the groups differ in size ({sizes}), so a larger one draws more calls by chance. "
            "Keep that only if your real tools are like it."
        )


def _unequal(what: str, lengths: Mapping[str, float]) -> Iterator[str]:
    short, long = min(lengths, key=lengths.__getitem__), max(lengths, key=lengths.__getitem__)
    if lengths[long] > max(_UNEQUAL_RATIO * lengths[short], lengths[short] + _UNEQUAL_CHARACTERS):
        yield (
            f"the {what} are unequal: {lengths[long]:.0f} characters in {long}, "
            f"{lengths[short]:.0f} in {short}. A model may favour one for that; word them alike."
        )


def _refused_names(domain: Domain) -> Iterator[str]:
    for _, tool in domain._tools():
        if not _PORTABLE_NAME.fullmatch(tool.name):
            yield (
                f"some providers refuse the tool name {tool.name!r}. Use up to 64 ASCII letters, "
                "digits, _ and -, and start with a letter."
            )


def _odd_schemas(domain: Domain) -> Iterator[str]:
    tools_with: dict[str, list[str]] = {}
    for _, tool in domain._tools():
        for problem in _schema_pitfalls(tool.parameters or {}):
            tools_with.setdefault(problem, []).append(tool.name)
    for problem, names in tools_with.items():
        yield f"{problem} This is in the parameters of {', '.join(names)}."


def _schema_pitfalls(schema: dict[str, Any]) -> Iterator[str]:
    for keyword, providers in _REFUSED_AT_THE_ROOT.items():
        if keyword in schema:
            yield (
                f"`{keyword}` at the root of a schema is refused by {providers}. List the "
                "`properties` there, and put the rule in the description."
            )
    for name in schema.get("properties", {}):
        if not _PORTABLE_PARAMETER.fullmatch(name):
            yield (
                f"Anthropic refuses the parameter name {name!r}. Use up to 64 ASCII letters, "
                "digits, _, . and -."
            )
    for where, part in subschemas(schema):
        place = ".".join(map(str, where))
        types = part["type"] if isinstance(part.get("type"), list) else [part.get("type")]
        if "array" in types and "items" not in part:
            yield f"OpenAI refuses an array without `items`, as at {place}. Add them."
        if is_foreign_pattern(part.get("pattern")):
            yield f"the `pattern` at {place} is shown but not enforced: Python cannot read it."


def _open_hosts(domain: Domain) -> Iterator[str]:
    origins = {HttpAddress.parse(tool.http).origin[1:] for _, tool in domain._tools() if tool.http}
    for entry in domain.passthrough:
        host, port = parse_host(entry)
        if any(origin[0] == host and port in (None, origin[1]) for origin in origins):
            yield (
                f"{entry} is a tool's host and in `passthrough`, so its other addresses are really "
                "reached. Keep it there only if your model is on that host."
            )
