"""A domain's tools and texts, as all of an experiment's conversations share them."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

from pytest_setshift.core.environment import Skill, Tool
from pytest_setshift.core.errors import unknown
from pytest_setshift.core.policy import Policy
from pytest_setshift.core.records import Call
from pytest_setshift.core.seeds import digest, seeded
from pytest_setshift.core.text import counted
from pytest_setshift.domain.model import Domain
from pytest_setshift.domain.rules import unused_keys
from pytest_setshift.domain.schemas import example
from pytest_setshift.domain.sections import Framing
from pytest_setshift.domain.skills import make_skill
from pytest_setshift.domain.tools import DeclaredTool, MadeUp, PlayedTool

_LEAST_CALL_LIMIT = 20


@dataclass(frozen=True)
class Display:
    """What one replicate's agent is shown."""

    system: str
    policy: str
    tools: Sequence[Tool]
    skills: Sequence[Skill]
    groups: Sequence[tuple[str, ...]]
    """The names of each group's tools, in the order of `tools`."""


class Toolbox:
    """A domain under one framing and policy. Making one starts no server; using `tools` may."""

    def __init__(self, domain: Domain, framing: str | None, policy: Policy | None) -> None:
        if framing is not None and (not isinstance(framing, str) or framing not in domain.framings):
            raise unknown(f"framing of {domain.name}", framing, domain.framings)
        self.domain = domain
        self.framing = framing or next(iter(domain.framings), None)
        self.policy = policy
        self.group_of = {tool.name: group.name for group in domain.groups for tool in group.tools}
        self.support_of = {tool.name: each.name for each in domain.support for tool in each.tools}
        self.side_effects = frozenset(tool.name for tool in domain.side_effects)
        self.writes = self.side_effects.union(domain.writes)
        self.own = domain._own
        self.idempotent = frozenset(self.own.idempotent if self.own else ())
        self.is_known = self.own is None or self.own.is_listed
        """Whether `tools` can be read without starting a server."""
        self.starts_servers = self.own is not None and self.own.source.has_servers
        self._words = domain.framings.get(self.framing or "", Framing())
        self._skills = [make_skill(group, self._words.skill) for group in domain.groups]
        self._displays: dict[tuple[int, int], Display] = {}

    @cached_property
    def tools(self) -> Mapping[str, PlayedTool]:
        if self.own:
            from pytest_setshift.domain.own_tools import own_tool  # as in `Domain.from_tools`

            return {real.name: own_tool(real, self.own) for real in self.own.read()}
        return {
            spec.name: DeclaredTool(spec, self._words.tool if spec.name in self.group_of else "")
            for _, spec in self.domain._tools()
        }

    @cached_property
    def call_limit(self) -> int:
        """The most calls that one turn takes."""
        return max(_LEAST_CALL_LIMIT, 2 * len(self.tools))

    @cached_property
    def identity(self) -> str:
        """A digest of what the tools show, and of all that is declared about their answers."""
        if self.own is None:
            return self.domain._digest
        return digest(self.domain._digest, list(self.wording.items()), self.own.digest)

    @property
    def user_objects(self) -> dict[str, object]:
        """The domain, if it holds code of the user's, which no digest covers."""
        return {"the domain": self.domain} if self.own else {}

    @property
    def test_digest(self) -> str:
        """A digest of the domain, without what belongs to the agent of a user's own tools."""
        if self.own is None:
            return self.domain._digest
        return digest(self.own.requests, self.own.groups)

    @cached_property
    def wording(self) -> dict[str, str]:
        """What the agent is told, which a commit may change and still be compared."""
        texts = {"the instructions": self.domain.instructions}
        if not self.own:
            texts |= {f"the skill of {skill.name}": skill.text for skill in self._skills}
            for _, written in self.domain._tools():
                answers = written.model_dump_json(include={"success", "failure", "http"}, indent=1)
                texts[f"the answer of {written.name}"] = answers
        for name, tool in self.tools.items():
            texts[f"the description of {name}"] = tool.shown.description
            schema = {"parameters": tool.shown.parameters, "strict": tool.shown.strict}
            texts[f"the schema of {name}"] = json.dumps(schema, indent=1, sort_keys=True)
        return texts

    def new_state(self) -> dict[str, Any]:
        """What the fakes' state is at the start of a conversation."""
        return json.loads(self.own.state) if self.own else {}

    @cached_property
    def first_state(self) -> Mapping[str, Any]:
        """One such state for all conversations to compare theirs with."""
        return self.new_state()

    def fallbacks(self, tool: str) -> list[str]:
        """The tools that can stand in for one: those of other groups that read or write alike."""
        if tool not in self.group_of:
            return []
        return [
            name
            for name, group in self.group_of.items()
            if group != self.group_of[tool] and (name in self.writes) == (tool in self.writes)
        ]

    def display(self, seed: int, replicate: int) -> Display:
        """Replicate i rotates the groups by i, and shuffles the tools within each."""
        if (seed, replicate) not in self._displays:
            self._displays[seed, replicate] = self._shuffled_display(seed, replicate)
        return self._copied(self._displays[seed, replicate])

    def _shuffled_display(self, seed: int, replicate: int) -> Display:
        start = replicate % max(len(self._skills), 1)
        rng = seeded("display", seed, replicate)
        skills = [
            replace(skill, tools=tuple(rng.sample(skill.tools, len(skill.tools))))
            for skill in self._skills[start:] + self._skills[:start]
        ]
        names = [name for skill in skills for name in skill.tools]
        names += [name for name in self.tools if name not in self.group_of]
        return self._display(names, skills)

    def display_as_listed(self) -> Display:
        """The tools in the order of their source."""
        return self._copied(self._display(list(self.tools), self._skills))

    def made_up(self, tool: str, values: Mapping[str, str]) -> MadeUp:
        """Arguments for a scripted agent, with the given values where the names agree."""
        schema = self._schemas[tool]
        return _made_up(schema, tuple(p for p in values.items() if json.dumps(p[0]) in schema))

    def warnings(self, calls: Iterable[Call]) -> Iterator[str]:
        """What the user should know about the domain, and about these calls."""
        yield from unused_keys(self.domain)
        for name, count in sorted(Counter(call.tool for call in calls).items()):
            if name in self.tools and not self.tools[name].is_available:
                yield (
                    f"{name} got {counted(count, 'call')}, and answered that it is not available. "
                    "Give it a fake or, if it only reads, name it in `run`"
                )

    @cached_property
    def _schemas(self) -> dict[str, str]:
        return {name: json.dumps(tool.shown.parameters) for name, tool in self.tools.items()}

    def _display(self, names: Sequence[str], skills: Sequence[Skill]) -> Display:
        groups = [skill.tools for skill in skills]
        if self.own:
            skills = []  # An application's agent is told only what it is told in production.
        policy = self.policy.text if self.policy else ""
        parts = [self.domain.instructions.strip(), policy]
        if skills:
            parts += ["# Skills", *(skill.text.strip() for skill in skills)]
        tools = [self.tools[name].shown for name in names]
        return Display("\n\n".join(filter(None, parts)), policy, tools, skills, groups)

    def _copied(self, display: Display) -> Display:
        """With schemas of its own, since frameworks edit those that they are given."""
        schemas = json.loads(f"[{','.join(self._schemas[tool.name] for tool in display.tools)}]")
        tools = [
            Tool(tool.name, tool.description, schema, tool.strict)
            for tool, schema in zip(display.tools, schemas, strict=True)
        ]
        return replace(display, tools=tools)


@lru_cache(maxsize=1024)
def _made_up(schema: str, values: tuple[tuple[str, str], ...]) -> MadeUp:
    return MadeUp(example(json.loads(schema), dict(values)))
