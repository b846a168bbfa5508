"""`setshift check`: validates a domain, shows what an agent will see, and warns of bias."""

import json
from collections.abc import Iterator
from pathlib import Path
from string import ascii_uppercase
from textwrap import indent
from typing import Any

from pytest_setshift.cli.pitfalls import pitfalls
from pytest_setshift.core.seeds import seeded
from pytest_setshift.core.text import counted, one_line, printable
from pytest_setshift.domain.model import Domain, load_domain
from pytest_setshift.domain.placeholders import fill
from pytest_setshift.domain.sections import DomainTool, Failure
from pytest_setshift.domain.toolbox import Toolbox

_SAMPLE_TURNS = 3
_WIDTH = 400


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
