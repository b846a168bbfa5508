"""The names of who played and where, which studies and results share."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from pytest_setshift.core.text import one_line
from pytest_setshift.formats.score import Part

BUILT_IN = "built-in"
"""The name of our own tool loop, as an agent."""


class Labels(Part):
    """Who played, and in which setting."""

    kind: str
    """The name of the experiment's marker."""
    agent: str
    model: str | None
    options: dict[str, Any]
    seed: int
    policy: str | None
    domain: str | None = None
    framing: str | None = None
    schedule: str | None = None
    window: int | None = None
    prefer: str | None = None
    world: str | None = None
    dynamics: str | None = None
    failure: str | None = None
    """In shift, how a group fails, if it does so silently."""
    tool: str | None = None
    """In change, the tool that changes."""
    scenarios: int | None = None
    """In change, how many scenarios there are. Null where single requests are played."""
    judge: str | None = None
    digests: dict[str, str]
    """Of all the content behind the names."""
    test_digests: dict[str, str] | None = None
    """Of the parts of the test itself, by which baselines are matched. Null in format 1."""
    fixtures: list[str] | None = None
    """The user's fixtures and parameters that were in force during play. Null in format 1."""
    variant: str | None = None
    """Those of them that tell it from other studies of the same player in the same setting."""

    @property
    def scripted(self) -> bool:
        """Whether the agent is a `sim:` one, and so not a language model."""
        return self.agent.startswith("sim:")

    @property
    def player(self) -> str:
        """The agent, model and options on one printable line."""
        agent = None if self.agent == BUILT_IN else self.agent
        names = dict.fromkeys(name for name in (agent, self.model) if name)
        options = [f"{key}={json.dumps(value)}" for key, value in self.options.items()]
        line = " ".join([*names, *options])
        return one_line(f"{line} with {self.variant}" if self.variant else line)

    @property
    def player_in_full(self) -> str:
        """The same, with a word of warning for a scripted agent."""
        return f"{self.player} (scripted, not a language model)" if self.scripted else self.player

    @property
    def setting(self) -> str:
        """The setting on one printable line, without the endpoint or condition."""
        parts = [
            self.domain or self.world,
            self.framing,
            self.schedule,
            self.window and f"window {self.window}",
            self.prefer and f"prefer {self.prefer}",
            self.failure and f"failure {self.failure}",
            self.policy and f"policy {self.policy}",
        ]
        return one_line(", ".join(str(part) for part in parts if part))

    def name_of(self, path: str) -> str:
        """A path's name, as it is told from those of the setting's other studies."""
        return f"{self.tool} under {path}" if self.tool else path

    @property
    def full_setting(self) -> str:
        """The setting with all else that tells one player's studies apart."""
        return ", ".join(filter(None, [self.setting, self.dynamics, self.tool]))

    def place_of(self, path: str | None) -> str:
        """Where a path was played, or with None the whole study: the words after "on"."""
        if self.dynamics:
            return f"{self.setting} under the condition {self.dynamics}"
        if self.tool:
            return f"{self.setting}, for {self.name_of(path) if path else self.tool}"
        preposition = "under" if self.scenarios else "at"
        return f"{self.setting} {preposition} {path}" if path else self.setting

    @property
    def brief(self) -> "Labels":
        """The labels without the framing and the schedule, of which most runs have only one."""
        return self.model_copy(update={"framing": None, "schedule": None})


def tell_apart(entries: Sequence[Labels]) -> None:
    """Give a `variant` to the entries that differ from another only in fixtures or tools."""
    alike = defaultdict(list)
    for entry in entries:
        entry.variant = None
        alike[entry.player, entry.full_setting].append(entry)
    for group in alike.values():
        shared = set.intersection(*(set(entry.fixtures or ()) for entry in group))
        tool_sets = list(dict.fromkeys(entry.digests.get("tools") for entry in group))
        for entry in group:
            own = [fixture for fixture in entry.fixtures or () if fixture not in shared]
            if len(tool_sets) > 1:
                own.append(f"tool set {tool_sets.index(entry.digests.get('tools')) + 1}")
            entry.variant = ", ".join(own) or None
