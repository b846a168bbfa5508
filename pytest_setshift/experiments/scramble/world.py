"""A world: functions over an in-memory state, and templates of tasks that chain them.

A template draws a `Task`, which is a goal in words and a recipe that reaches it. Running the recipe
gives the answer and the chain of calls, so every task is known to be solvable before an agent sees
it. An episode gets a seeded sample of the tasks and, at a smaller `Size`, of the functions.
"""

import copy
import inspect
import json
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from inspect import Parameter
from typing import Any, get_origin

from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from pytest_setshift.core.errors import InputError, unknown
from pytest_setshift.core.seeds import digest, seeded
from pytest_setshift.core.text import counted
from pytest_setshift.core.threads import settled
from pytest_setshift.domain.real.signature import Signature, explain
from pytest_setshift.domain.schemas import Shape

_JSON_TYPES: dict[Any, str] = {
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    list: "array",
    dict: "object",
    type(None): "null",
}
_OR = " or "


class ToolError(Exception):
    """Raised by a world's function to fail a call. The agent sees the message."""


class Function:
    """A parameter of one of JSON's own types gets its value as sent. Pydantic reads all others."""

    def __init__(self, body: Callable[..., Any]) -> None:
        state, *declared = _parameters_of(body)
        plain = {each.name: kind for each in declared if (kind := _json_type(each.annotation))}
        self.body = body
        self._signature = Signature(body, without=[state.name, *plain])
        self.name = self._signature.name
        self.description = self._signature.description
        self._others = Shape.of(self._signature.schema).properties
        if plain.keys() | self._others.keys() != {each.name for each in declared}:
            raise InputError(f"the parameters of {self.name} cannot have aliases.")
        self.parameters: Mapping[str, str] = {
            each.name: plain.get(each.name) or _types_of(self._others[each.name])
            for each in declared
        }
        """JSON types by name, such as "string or null". All are required."""

    @property
    def identity(self) -> tuple[Any, ...]:
        if self._others:
            return self.name, self.description, self.parameters, self.schema()
        return self.name, self.description, self.parameters

    def schema(self) -> dict[str, Any]:
        """What an agent is shown when nothing is scrambled."""
        described = copy.deepcopy(self._signature.schema)
        properties = {}
        for name, kind in self.parameters.items():
            properties[name] = described["properties"].get(name, {"type": kind})
            properties[name].setdefault("description", name.replace("_", " "))
        schema = {
            "type": "object",
            "properties": properties,
            "required": list(properties),
            "additionalProperties": False,
        }
        if "$defs" in described:
            schema["$defs"] = described["$defs"]
        return schema

    def check(self, arguments: Mapping[str, Any]) -> None:
        """Refuse a step of a recipe that would be refused if an agent sent it."""
        if not has_types(arguments, self.parameters):
            raise InputError(f"{self.name} takes exactly {self.parameters}, not {arguments}.")

    def run(
        self, state: Any, arguments: Mapping[str, Any], keys: Mapping[str, str] | None = None
    ) -> Any:
        """The output as JSON data that shares nothing with the state.

        `keys` has the names by which an error calls the parameters.
        """
        try:
            _, converted = self._signature.read({name: arguments[name] for name in self._others})
        except ValidationError as error:
            raise ToolError(explain(error, keys or {})) from None
        output = settled(self.body(state, **{**arguments, **converted}))
        return json.loads(json.dumps(output, allow_nan=False, default=to_jsonable_python))


def has_types(arguments: Mapping[str, Any], expected: Mapping[str, str]) -> bool:
    """Whether the arguments have exactly these keys and JSON types."""
    if arguments.keys() != expected.keys():
        return False
    return all(_has_type(value, expected[key].split(_OR)) for key, value in arguments.items())


def _has_type(value: Any, allowed: list[str]) -> bool:
    kind = _JSON_TYPES.get(type(value))
    return kind in allowed or (kind == "integer" and "number" in allowed)


def _json_type(annotation: Any) -> str | None:
    base = get_origin(annotation) or annotation
    return _JSON_TYPES.get(base) if isinstance(base, type) else None


def _types_of(shape: Shape) -> str:
    named = [kind for kind in _JSON_TYPES.values() if kind in shape.types]
    if named in ([], ["null"]):  # the schema names no type, as for `Any` or a mixed `Literal`
        return _OR.join(_JSON_TYPES.values())
    return _OR.join(named)


def _parameters_of(body: Callable[..., Any]) -> list[Parameter]:
    if not inspect.isfunction(body) and not inspect.ismethod(body):
        raise InputError(f"a world's functions are plain functions or methods, not {body!r}.")
    try:
        parameters = list(inspect.signature(body, eval_str=True).parameters.values())
    except NameError as error:
        fix = "Define that name in the function's module, or drop the annotation."
        raise InputError(f"the annotations of {body.__name__}: {error}. {fix}") from None
    if not parameters or not all(map(_can_be_sent, parameters[1:])):
        raise InputError(
            f"the function {body.__name__} must take the state, and then only named parameters "
            "that are annotated as str, int or another type that pydantic can describe."
        )
    return parameters


def _can_be_sent(parameter: Parameter) -> bool:
    by_name = parameter.kind in (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
    return by_name and parameter.annotation is not Parameter.empty


COMMANDS = ("submit_solution", "skip_task", "end_episode")
TASKS_PER_EPISODE = 5


@dataclass(frozen=True)
class Task:
    """What a template returns: a goal for the agent, and the recipe that reaches it."""

    goal: str
    """The steps in plain words. It names no function."""
    solve: Callable[[Callable[..., Any]], object]
    """Returns the answer, using only values in the goal and `call(function, **arguments)`."""


Template = Callable[[Any, random.Random, random.Random], Task]


@dataclass(frozen=True)
class Step:
    """One call in a task's recipe."""

    function: str
    arguments: Mapping[str, Any]
    output: Any


@dataclass(frozen=True)
class Instance:
    """A task as drawn: the state that it is played on, and how it is solved there."""

    task: Task
    state: Any
    chain: tuple[Step, ...]
    answer: str


class World:
    """Functions and task templates for scramble episodes.

    A function takes the state and then annotated parameters, and returns JSON data. A template
    takes a fresh `state()`, a random stream for what its goal mentions and one for all else; it
    adds to the state and returns a `Task`. `actions` is the budget of each task.
    """

    def __init__(
        self,
        name: str,
        *,
        functions: Sequence[Callable[..., Any]],
        tasks: Sequence[Template],
        state: Callable[[], Any] = dict,
        actions: int = 100,
    ) -> None:
        if not isinstance(name, str) or not name.strip():
            raise InputError(f"a World's name is a non-empty string, not {name!r}.")
        self.name = name
        self._functions = {each.name: each for each in map(Function, functions)}
        self._templates = tuple(tasks)
        self._state = state
        self._actions = actions
        if len(self._functions) != len(functions) or self._functions.keys() & set(COMMANDS):
            raise InputError(f"{self}: functions need distinct names, other than {COMMANDS}.")
        if len(functions) < 2 or not tasks:
            raise InputError(f"{self} needs at least two functions and one task template.")
        if not callable(state) or _is_shared(state):
            raise InputError(f"{self}: state must be a function that makes a new state each time.")
        if type(actions) is not int or actions <= self._longest_chain:
            raise InputError(f"{self}: actions must be an integer above {self._longest_chain}.")

    def __repr__(self) -> str:
        return f"<World {self.name}>"

    def _draw(self, template: int, seed: object, redraws: int = 0) -> Instance:
        """Draw a task. A redraw keeps what is in the goal, and changes all else."""

        def build() -> tuple[Task, Any]:
            state = self._state()
            goal, hidden = seeded("goal", seed, template), seeded("hidden", seed, template, redraws)
            return self._templates[template](state, goal, hidden), state

        chain: list[Step] = []

        def call(function: Any, /, **arguments: Any) -> Any:
            name = getattr(function, "__name__", function)
            if name not in self._functions:
                raise unknown("function", name, self._functions)
            self._functions[name].check(arguments)
            chain.append(Step(name, arguments, self._functions[name].run(scratch, arguments)))
            return json.loads(json.dumps(chain[-1].output))

        task, scratch = build()  # solving may change the state, so the agent gets another
        if not isinstance(task, Task):
            raise InputError(f"it must return a Task(goal, solve), not {task!r}.")
        answer = task.solve(call)
        if type(answer) not in (str, int, float):
            raise InputError(f"`solve` must return the answer as text or a number, not {answer!r}.")
        return Instance(*build(), tuple(chain), str(answer).strip())

    def _template_name(self, template: int) -> str:
        return str(getattr(self._templates[template], "__name__", f"task {template + 1}"))

    @cached_property
    def _samples(self) -> list[Instance]:
        """One task from each template, checked, so that a broken one costs no model call."""
        return [self._sample(template) for template in range(len(self._templates))]

    def _sample(self, template: int) -> Instance:
        name = f"{self}: the template {self._template_name(template)}"
        try:
            first, again, redrawn = (self._draw(template, "sample", n) for n in (0, 0, 1))
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise InputError(f"{name} cannot be drawn and solved: {cause}") from error
        if not first.chain:
            raise InputError(f"{name} must call at least one function in `solve`.")
        if (first.task.goal, first.chain) != (again.task.goal, again.chain):
            raise InputError(f"{name} must take all its randomness from the two streams it gets.")
        if first.task.goal != redrawn.task.goal:
            raise InputError(f"{name} must draw what its goal mentions from its first stream.")
        if leaked := [each for each in self._functions if "_" in each and each in first.task.goal]:
            raise InputError(f"{name} names {leaked[0]} in its goal. Describe the step instead.")
        return first

    @property
    def _longest_chain(self) -> int:
        return max(len(sample.chain) for sample in self._samples)

    @cached_property
    def _digest(self) -> str:
        return digest(
            self.name,
            self._actions,
            [function.identity for function in self._functions.values()],
            [(s.task.goal, s.answer, [step.output for step in s.chain]) for s in self._samples],
        )


def _is_shared(state: Callable[[], Any]) -> bool:
    first = state()
    return first is not None and first is state()


@dataclass(frozen=True)
class Size:
    """The number of tasks in an episode, and of functions that it shows."""

    tasks: int
    functions: int

    def __str__(self) -> str:
        return f"{counted(self.tasks, 'task')}, {self.functions} functions"


def full_size(world: World) -> Size:
    return Size(min(TASKS_PER_EPISODE, len(world._templates)), len(world._functions))


def resolve_size(world: World, tasks: object = None, functions: object = None) -> Size:
    """A marker's `tasks` and `functions`, checked against the world."""
    full = full_size(world)
    if tasks is None:
        tasks = full.tasks
    if functions is None:
        functions = full.functions
    if type(tasks) is not int or not 1 <= tasks <= full.tasks:
        raise InputError(
            f"tasks must be a whole number from 1 to {full.tasks} on {world.name}, not {tasks!r}."
        )
    if type(functions) is not int or not 2 <= functions <= full.functions:
        raise InputError(
            f"functions must be a whole number from 2 to {full.functions} on {world.name}, "
            f"not {functions!r}."
        )
    needed = _most_needed(world, tasks)
    if functions < needed:
        raise InputError(
            f"functions={functions} is too few: an episode of {counted(tasks, 'task')} on "
            f"{world.name} can need {needed}. Use at least that many, or fewer tasks."
        )
    return Size(tasks, functions)


def draw_templates(world: World, size: Size, seed: object) -> list[int]:
    """The templates of an episode's tasks, in the order in which they are set."""
    return sorted(seeded("tasks", seed).sample(range(len(world._templates)), size.tasks))


def narrow(world: World, size: Size, seed: object) -> World:
    """The world as one episode shows it: its tasks' own functions, and others drawn at random."""
    if size.functions == len(world._functions):
        return world
    instances = [world._draw(template, seed) for template in draw_templates(world, size, seed)]
    kept = functions_of(instances)
    others = [name for name in world._functions if name not in kept]
    kept.update(seeded("functions", seed).sample(others, max(size.functions - len(kept), 0)))
    narrowed = copy.copy(world)
    narrowed._functions = {name: each for name, each in world._functions.items() if name in kept}
    return narrowed


def functions_of(instances: Sequence[Instance]) -> set[str]:
    """The functions that it takes to solve these tasks."""
    return {step.function for instance in instances for step in instance.chain}


def _most_needed(world: World, tasks: int) -> int:
    counts = sorted(len(functions_of([sample])) for sample in world._samples)
    return min(sum(counts[-tasks:]), len(functions_of(world._samples)))
