"""A domain under one framing, policy and kind of failure."""

from collections.abc import Iterable
from typing import Any

from pytest_setshift.core.errors import InputError, NothingTested, unknown
from pytest_setshift.core.policy import Policy
from pytest_setshift.domain.model import Domain
from pytest_setshift.domain.toolbox import Display, Toolbox
from pytest_setshift.domain.tools import emptied
from pytest_setshift.experiments.shift.environment import ShiftEnvironment
from pytest_setshift.experiments.shift.records import ShiftTurn
from pytest_setshift.experiments.shift.schedule import parse_step

_SILENT_FAILURES = ("empty", "stale")


class ShiftSetting:
    """What the conversations of a shift study share."""

    record_type = ShiftTurn

    def __init__(
        self, domain: Domain, framing: str | None, policy: Policy | None, failure: str | None = None
    ) -> None:
        self.toolbox = Toolbox(domain, framing, policy)
        self.domain = domain
        self.framing = self.toolbox.framing
        self.policy = policy
        self.failure = failure
        self.groups = tuple(group.name for group in domain.groups)
        self._templates = [
            template
            for template in domain.requests.templates
            if template.needs is None or template.needs in self.toolbox.group_of
        ]
        if len(self.groups) < 2 or not self._templates:
            raise InputError(
                f"set shifting needs two or more `groups` of tools that can stand in for each "
                f"other, and requests that need them, which {domain.name} does not have. To test a "
                "tool that has no twin, use the `change` marker."
            )
        if self.toolbox.own and (self.toolbox.own.scenarios or self.toolbox.own.sandbox):
            raise InputError(
                f"{domain.name} has `scenarios` or a `sandbox`, which only the `change` marker "
                "plays. For set shifting, make a domain with `requests` and without a sandbox."
            )
        if failure is not None:
            self._check_silent_failure()

    @property
    def identity(self) -> dict[str, Any]:
        identity = {
            "domain": self.toolbox.identity,
            "framing": self.framing,
            "policy": self.policy.text if self.policy else None,
        }
        if self.failure:
            identity["failure"] = self.failure
        return identity

    def turns(self, step: str) -> int:
        return parse_step(step)[1]

    def runs_users_code(self, *, scripted: bool) -> bool:
        return self.toolbox.own is not None and not scripted

    def environment(self, seed: int, replicate: int) -> ShiftEnvironment:
        return ShiftEnvironment(self.toolbox, self._templates, self.failure, (seed, replicate))

    def display(self, seed: int, replicate: int) -> Display:
        return self.toolbox.display(seed, replicate)

    def check_failure_shows(self, turns: Iterable[ShiftTurn]) -> None:
        """Raise `NothingTested` if the silent failures looked just like true answers.

        What a user's own tools answer is known only after play.
        """
        if not (self.failure and self.toolbox.own):
            return
        calls = [call for turn in turns for call in turn.calls if call.group is not None]
        values = [call.result["result"] for call in calls if call.outcome == "ok"]
        if not values or any(emptied(value) != value for value in values):
            return
        if self.failure == "stale" and any(value != values[0] for value in values):
            return
        raise NothingTested(
            f"under failure={self.failure!r}, no agent could tell which group of "
            f"{self.domain.name} works, since no true answer held a text or a list. Use tools or "
            "fakes whose answers do, or leave `failure` out."
        )

    def _check_silent_failure(self) -> None:
        if self.failure not in _SILENT_FAILURES:
            raise unknown("failure", self.failure, _SILENT_FAILURES)
        if self.toolbox.own:
            return
        for name in self.toolbox.group_of:
            success = self.toolbox.tools[name].spec.success or {}
            if emptied(success) == success:
                raise InputError(
                    f"under failure={self.failure!r}, no agent could tell whether {name} works. "
                    "Give it a `success` that holds a text or a list."
                )
