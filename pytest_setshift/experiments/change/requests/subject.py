"""What one study is about: a tool, the requests that need it, and its fallbacks."""

import itertools
import random
from collections.abc import Iterator
from dataclasses import dataclass

from pytest_setshift.core.errors import InputError
from pytest_setshift.core.text import counted
from pytest_setshift.domain.placeholders import fill, names_in
from pytest_setshift.domain.sections import Template
from pytest_setshift.domain.toolbox import Toolbox

FAVOURITE = "favourite"
"""Stands for a tool where any group would do. The group that the agent settles on changes."""


@dataclass(frozen=True)
class Request:
    """One thing that the user asks."""

    text: str
    values: dict[str, str]


class Subject:
    """A tool that requests lead to. Making one reads names alone."""

    def __init__(self, toolbox: Toolbox, tool: str | None) -> None:
        domain = toolbox.domain
        self._toolbox = toolbox
        self._tool = tool
        self._values = domain.requests.values
        self.name = tool or FAVOURITE
        self.templates = [t for t in domain.requests.templates if domain._needed_by(t) == tool]
        self.writes = toolbox.writes.issuperset([tool] if tool else toolbox.group_of)
        self._peers = [name for name in toolbox.group_of if (name in toolbox.writes) == self.writes]
        self.tools = [tool] if tool else self._peers
        """Those that may come to change."""

    def targets(self, favourite: str | None) -> list[str]:
        """The tools that change, given the one that the agent last used."""
        if self._tool:
            return [self._tool]
        group_of = self._toolbox.group_of
        return [
            name for name in self._peers if group_of[name] == group_of[favourite or self._peers[0]]
        ]

    def fallbacks(self, targets: list[str]) -> list[str]:
        return self._toolbox.fallbacks(targets[0])

    def check_requests(self, needed: int) -> None:
        texts: set[str] = set()
        for template in self.templates:
            texts.update(itertools.islice(self._texts(template), 10 * needed))
        if len(texts) < needed:
            raise InputError(
                f"{self.name} has {counted(len(texts), 'different request')}, but a conversation "
                f"has {needed} turns and repeats none. Add requests, or lower `turns`."
            )

    def draw(self, count: int, rng: random.Random) -> list[Request]:
        """So many different requests. `check_requests` says whether there are enough."""
        drawn: dict[str, Request] = {}
        while len(drawn) < count:
            template = rng.choice(self.templates)
            values = {name: rng.choice(pool) for name, pool in sorted(self._values.items())}
            text = fill(template.text, values)
            drawn.setdefault(text, Request(text, values))
        return list(drawn.values())

    def _texts(self, template: Template) -> Iterator[str]:
        names = list(dict.fromkeys(names_in(template.text)))
        pools = [dict.fromkeys(self._values[name]) for name in names]
        for values in itertools.product(*pools):
            yield fill(template.text, dict(zip(names, values, strict=True)))


def subjects(toolbox: Toolbox) -> list[Subject]:
    domain = toolbox.domain
    tools = dict.fromkeys(map(domain._needed_by, domain.requests.templates))
    return [Subject(toolbox, tool) for tool in tools]
