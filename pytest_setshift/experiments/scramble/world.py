"""A world: functions over an in-memory state, and templates of tasks that chain them."""

import json
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pytest_setshift.core.errors import InputError, unknown
from pytest_setshift.core.seeds import digest, seeded
from pytest_setshift.experiments.scramble.function import Function
from pytest_setshift.experiments.scramble.function import ToolError as ToolError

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
