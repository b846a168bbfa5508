"""A domain on a schedule, and how a `shift` marker asks for one."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict
from typing import Any

from pytest_setshift.core.agent import Dialogue
from pytest_setshift.core.errors import unknown
from pytest_setshift.core.policy import resolve_policy
from pytest_setshift.core.records import Replicate
from pytest_setshift.core.seeds import digest
from pytest_setshift.domain.rules import refuse_placeholders
from pytest_setshift.experiments.design import Design, Variant
from pytest_setshift.experiments.marker import MarkerArguments, combinations
from pytest_setshift.experiments.shift.records import ShiftTurn
from pytest_setshift.experiments.shift.reference import AGENTS
from pytest_setshift.experiments.shift.result import ShiftResult, ShiftTree
from pytest_setshift.experiments.shift.schedule import Schedule, resolve_schedule, select_endpoints
from pytest_setshift.experiments.shift.setting import ShiftSetting
from pytest_setshift.formats.score import Score
from pytest_setshift.stats.result import Origin


def variants(arguments: MarkerArguments) -> Iterator[Variant]:
    window = arguments.count("window")
    for (domain, framing, failure, policy), ids in combinations(
        arguments.choices("domain", arguments.domain, default="scheduling"),
        arguments.choices("framing"),
        arguments.choices("failure"),
        arguments.choices("policy", resolve_policy),
    ):
        setting = ShiftSetting(domain, framing, policy, failure)
        schedule = resolve_schedule(arguments.given.get("schedule", "short"), len(setting.groups))
        design = ShiftDesign(setting, schedule, window, arguments.given.get("prefer"))
        wanted = arguments.given.get("endpoints")
        endpoints = select_endpoints(list(design.endpoints.values()), wanted)
        yield Variant(design, tuple(endpoint.path for endpoint in endpoints), ids)


class ShiftDesign(Design):
    """A tree with a path for each endpoint of the schedule."""

    kind = "shift"
    dialogue = Dialogue(scripted_agents=AGENTS)
    gated_as_one = True
    setting: ShiftSetting

    def __init__(
        self,
        setting: ShiftSetting,
        schedule: Schedule,
        window: int | None = None,
        prefer: str | None = None,
    ) -> None:
        if prefer is not None and prefer not in setting.groups:
            raise unknown(f"group of {setting.domain.name} to prefer", prefer, setting.groups)
        self.name = setting.domain.name
        self.setting = setting
        self.policy = setting.policy
        self.starts_servers = setting.toolbox.starts_servers
        self.guards_free_runs = setting.toolbox.own is not None
        self.user_objects = setting.toolbox.user_objects
        self.schedule = schedule
        self.window = window
        self.prefer = prefer
        self.paths = {path: schedule._steps(path) for path in schedule.paths}
        self.endpoints = {each.path: each for each in schedule._endpoints(setting.groups)}

    def check(self, *, scripted: bool) -> None:
        refuse_placeholders(self.setting.toolbox.domain)

    def labels(self) -> dict[str, Any]:
        digests = {"domain": self.setting.toolbox.test_digest, "schedule": self.schedule._digest}
        if self.prefer:
            digests["prefer"] = digest(self.prefer)
        labels = {
            "domain": self.name,
            "framing": self.setting.framing,
            "schedule": self.schedule.name,
            "window": self.window,
            "prefer": self.prefer,
            "digests": digests,
        }
        if failure := self.setting.failure:
            labels["failure"] = failure
            digests["failure"] = digest(failure)
        return labels

    def tools_digest(self) -> str | None:
        toolbox = self.setting.toolbox
        return toolbox.identity if toolbox.own else None

    def wording(self) -> dict[str, str]:
        return self.setting.toolbox.wording

    def warnings(self, turns: Sequence[ShiftTurn]) -> Iterator[str]:
        return self.setting.toolbox.warnings(call for turn in turns for call in turn.calls)

    def test_digests(self) -> dict[str, str]:
        domain = self.setting.domain
        groups = [(each.name, sorted(tool.name for tool in each.tools)) for each in domain.groups]
        groups += [(each.name, sorted(tool.name for tool in each.tools)) for each in domain.support]
        digests: dict[str, str] = self.labels()["digests"]
        del digests["domain"]  # That one covers the wording too.
        requests = domain.requests.model_dump(exclude_defaults=True)
        return {"requests": digest(requests), "groups": digest(groups), **digests}

    def result(self, path: str, replicates: list[Replicate[Any]], origin: Origin) -> ShiftResult:
        if not origin.is_reference:
            self.setting.check_failure_shows(turn for each in replicates for turn in each.turns)
        groups = self.setting.groups
        return ShiftResult(
            self.endpoints[path], replicates, origin, groups, self.window, self.prefer
        )

    def pool(self, results: Sequence[ShiftResult], origin: Origin) -> ShiftTree:
        return ShiftTree(results, origin)

    def title(self, path: str | None) -> str:
        return super().title(path or self.schedule.name)

    def study_fields(self) -> dict[str, Any]:
        return {"groups": list(self.setting.groups)}

    def result_fields(self, path: str, results: Mapping[str, ShiftResult]) -> dict[str, Any]:
        result, endpoint = results[path], self.endpoints[path]
        control = results.get(endpoint.control or "")
        return {
            "endpoint": path,
            "transition": endpoint.transition,
            "role": endpoint.role,
            "control": endpoint.control,
            "diagnoses": dict(sorted(result._diagnoses.items())),
            "routines": [asdict(routine) for routine in result.windows[-1].routines],
            "shift_cost": Score.of(control.share.minus(result.share)) if control else None,
        }

    def surroundings(self) -> AbstractContextManager[None]:
        domain = self.setting.domain
        if any(tool.http for _, tool in domain._tools()):
            from pytest_setshift.domain.interception import intercepting

            return intercepting(domain)
        return super().surroundings()
