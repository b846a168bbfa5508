"""What is valid in a domain, but would bias the experiment or is unlikely to be meant."""

import re
from collections.abc import Iterator, Mapping
from statistics import fmean
from typing import Any

from pytest_setshift.domain.addresses import HttpAddress, parse_host
from pytest_setshift.domain.dialects import is_foreign_pattern, subschemas
from pytest_setshift.domain.drafts import PLACEHOLDER, has_placeholders
from pytest_setshift.domain.model import Domain
from pytest_setshift.domain.placeholders import fill, names_in
from pytest_setshift.domain.skills import make_skill
from pytest_setshift.domain.unused import unused_keys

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
