"""A domain under one framing and policy: the texts and tools that its conversations share."""

import json
from dataclasses import replace
from typing import Any

from pytest_setshift.core.environment import Skill, Tool
from pytest_setshift.core.errors import unknown
from pytest_setshift.core.policy import Policy
from pytest_setshift.core.seeds import seeded
from pytest_setshift.domain.model import Domain
from pytest_setshift.domain.schemas import NO_PARAMETERS, make_validator
from pytest_setshift.domain.sections import DomainTool, Framing
from pytest_setshift.domain.skills import make_skill
from pytest_setshift.experiments.shift.environment import Display, ShiftEnvironment, SimulatedTool
from pytest_setshift.experiments.shift.records import ShiftTurn
from pytest_setshift.experiments.shift.schedule import parse_step


class ShiftSetting:
    record_type = ShiftTurn

    def __init__(self, domain: Domain, framing: str | None, policy: Policy | None) -> None:
        if framing is not None and (not isinstance(framing, str) or framing not in domain.framings):
            raise unknown(f"framing of {domain.name}", framing, domain.framings)
        self.domain = domain
        self.framing = framing or next(iter(domain.framings), None)
        self.policy = policy
        self.groups = tuple(group.name for group in domain.groups)

        words = domain.framings.get(self.framing or "", Framing())
        self._skills = {group.name: make_skill(group, words.skill) for group in domain.groups}
        self.tools = {
            tool.spec.name: tool
            for tool in (
                *(
                    _simulate(spec, words.tool, group=group.name)
                    for group in domain.groups
                    for spec in domain._grouped(group)
                ),
                *(_simulate(spec, support=s.name) for s in domain.support for spec in s.tools),
                *(_simulate(spec) for spec in domain.side_effects),
            )
        }

    @property
    def identity(self) -> dict[str, Any]:
        policy = self.policy and self.policy.text
        return {"domain": self.domain._digest, "framing": self.framing, "policy": policy}

    def turns(self, step: str) -> int:
        return parse_step(step)[1]

    def environment(self, seed: int, replicate: int) -> ShiftEnvironment:
        display = self.display(seed, replicate)
        return ShiftEnvironment(self.domain, self.tools, display, (seed, replicate))

    def display(self, seed: int, replicate: int) -> Display:
        """Replicate i rotates the groups by i, and shuffles the tools within each."""
        start = replicate % len(self.groups)
        rng = seeded("display", seed, replicate)
        skills: list[Skill] = []
        for group in self.groups[start:] + self.groups[:start]:
            skill = self._skills[group]
            skills.append(replace(skill, tools=tuple(rng.sample(skill.tools, len(skill.tools)))))
        names = [name for skill in skills for name in skill.tools]
        names += [name for name, tool in self.tools.items() if tool.group is None]
        policy = self.policy.text if self.policy else ""
        parts = [
            self.domain.instructions.strip(),
            policy,
            "# Skills",
            *(skill.text.strip() for skill in skills),
        ]
        # Copies, since frameworks edit the schemas that they are given.
        shown = (self.tools[name].shown for name in names)
        tools = [
            replace(each, parameters=json.loads(json.dumps(each.parameters))) for each in shown
        ]
        return Display("\n\n".join(filter(None, parts)), policy, tools, skills)


def _simulate(
    spec: DomainTool, framing: str = "", *, group: str | None = None, support: str | None = None
) -> SimulatedTool:
    schema = {**NO_PARAMETERS, **(spec.parameters or {})}
    shown = Tool(spec.name, f"{spec.description} {framing}".strip(), schema)
    return SimulatedTool(spec, shown, make_validator(schema), group, support)
