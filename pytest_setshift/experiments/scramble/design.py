"""A world under one condition, and how a `scramble` marker asks for one."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pytest_setshift.core.agent import Dialogue
from pytest_setshift.core.errors import InputError, unknown
from pytest_setshift.core.policy import resolve_policy
from pytest_setshift.core.records import Replicate
from pytest_setshift.core.seeds import digest
from pytest_setshift.experiments.design import Design, Variant
from pytest_setshift.experiments.marker import MarkerArguments
from pytest_setshift.experiments.scramble.dynamics import CONDITIONS, resolve_dynamics
from pytest_setshift.experiments.scramble.environment import ScrambleSetting
from pytest_setshift.experiments.scramble.records import ScrambleTurn
from pytest_setshift.experiments.scramble.reference import AGENTS
from pytest_setshift.experiments.scramble.result import ScrambleResult
from pytest_setshift.experiments.scramble.world import COMMANDS, World, resolve_size
from pytest_setshift.stats.result import Origin


def variants(arguments: MarkerArguments) -> Iterator[Variant]:
    given = arguments.given.get("world", "sysadmin")
    world = _resolve_world(given)
    size = resolve_size(world, arguments.given.get("tasks"), arguments.given.get("functions"))
    chosen = arguments.choices("dynamics", default=list(CONDITIONS))
    conditions = [resolve_dynamics(condition.value, world, size.functions) for condition in chosen]
    if not arguments.per_path:
        # Such a test asks only for the first map, which all scrambled conditions share.
        conditions = [resolve_dynamics("base", world)]
    for policy, ids in arguments.choices("policy", resolve_policy):
        for condition, dynamics in conditions:
            design = ScrambleDesign(ScrambleSetting(world, dynamics, policy, size), condition)
            design.user_objects = {"the world": world} if world is given else {}
            yield Variant(design, (condition,), ids)


def _resolve_world(world: object) -> World:
    if isinstance(world, World):
        return world
    # Building the built-in world solves each of its tasks, so it waits until it is needed.
    from pytest_setshift.experiments.scramble.sysadmin import SYSADMIN

    if str(world).lower() != SYSADMIN.name:
        raise InputError(f"{unknown('world', world, [SYSADMIN.name])} Or pass a World.")
    return SYSADMIN


class ScrambleDesign(Design):
    """A tree with one path, which is named after the condition."""

    kind = "scramble"
    dialogue = Dialogue(scripted_agents=AGENTS, ends_with_reply=False, hides_schemas=True)
    plan_note = "a scramble task counts as one turn, of up to 100 model requests"
    setting: ScrambleSetting

    def __init__(self, setting: ScrambleSetting, condition: str) -> None:
        self.name = setting.world_name
        self.setting = setting
        self.policy = setting.policy
        self.condition = condition
        self.paths = {condition: setting.steps}

    def labels(self) -> dict[str, Any]:
        identity = self.setting.identity
        return {
            "world": self.name,
            "dynamics": self.condition,
            "digests": {"world": identity["world"], "dynamics": digest(identity["dynamics"])},
        }

    def test_digests(self) -> dict[str, str]:
        world = self.setting.world
        size = str(self.setting.size) if self.setting.is_short else None
        return {
            "tasks": digest([(task.task.goal, task.answer) for task in world._samples]),
            "functions": digest(list(world._functions)),
            "size": digest(size, world._actions),
            "dynamics": self.labels()["digests"]["dynamics"],
        }

    def wording(self) -> dict[str, str]:
        texts = {}
        for function in self.setting.world._functions.values():
            texts[f"the description of {function.name}"] = function.description
            texts[f"the schema of {function.name}"] = json.dumps(function.parameters)
        return texts

    def result(self, path: str, replicates: list[Replicate[Any]], origin: Origin) -> ScrambleResult:
        identifiers = self.setting.size.functions
        return ScrambleResult(self.setting.dynamics, replicates, origin, identifiers)

    def warnings(self, turns: Sequence[ScrambleTurn]) -> Iterator[str]:
        calls = [call for turn in turns for call in turn.calls]
        scrambled = [call for call in calls if call.function not in (None, *COMMANDS)]
        has_arguments = any(call.arguments for call in scrambled)
        if self.setting.dynamics.scrambled and scrambled and not has_arguments:
            yield (
                "every call to a scrambled tool arrived without arguments. Their schemas list no "
                "properties, and some clients, such as LangChain's for Gemini, then drop the "
                "arguments. Try the model in the built-in loop, whose JSON protocol avoids that"
            )

    def show_flags(self, path: str) -> list[str]:
        return []

    def result_fields(self, path: str, results: Mapping[str, Any]) -> dict[str, Any]:
        return {}
