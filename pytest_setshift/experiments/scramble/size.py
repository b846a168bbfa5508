"""How many tasks and functions an episode has, and which of the world's it gets."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass

from pytest_setshift.core.errors import InputError
from pytest_setshift.core.seeds import seeded
from pytest_setshift.core.text import counted
from pytest_setshift.experiments.scramble.world import TASKS_PER_EPISODE, Instance, World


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
