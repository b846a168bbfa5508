"""One episode: a queue of tasks, their action budgets and their time windows."""

import copy
from collections.abc import Callable
from dataclasses import asdict, astuple, dataclass, field
from typing import Any

from pytest_setshift.core.arguments import Arguments
from pytest_setshift.core.environment import Skill, Steps
from pytest_setshift.core.policy import Policy
from pytest_setshift.core.records import Ending
from pytest_setshift.core.seeds import digest
from pytest_setshift.experiments.scramble import texts
from pytest_setshift.experiments.scramble.dynamics import Dynamics
from pytest_setshift.experiments.scramble.records import (
    EpisodeEnding,
    ScrambleCall,
    ScrambleTurn,
    WindowEvent,
)
from pytest_setshift.experiments.scramble.sysadmin import SYSADMIN
from pytest_setshift.experiments.scramble.tools import (
    CallResult,
    Execution,
    ScrambledTools,
    ToolMap,
    mismatch,
)
from pytest_setshift.experiments.scramble.world import (
    COMMANDS,
    Instance,
    Size,
    World,
    draw_templates,
    full_size,
    functions_of,
    narrow,
)

_IDLE_RETURNS = 3
_REDRAWS_TRIED = 100


@dataclass(frozen=True)
class ScrambleSetting:
    """All that an episode depends on, but the agent and the seed."""

    world: World
    dynamics: Dynamics
    policy: Policy | None
    asked_size: Size | None = None
    record_type = ScrambleTurn

    @property
    def size(self) -> Size:
        return self.asked_size or full_size(self.world)

    @property
    def is_short(self) -> bool:
        return self.size != full_size(self.world)

    @property
    def world_name(self) -> str:
        """Short episodes count as a world of their own, with its own name and digest."""
        return f"{self.world.name} ({self.size})" if self.is_short else self.world.name

    @property
    def identity(self) -> dict[str, Any]:
        world = self.world._digest
        return {
            "world": digest(world, astuple(self.size)) if self.is_short else world,
            "dynamics": [float(value or 0) for value in astuple(self.dynamics)],
            "policy": self.policy and self.policy.text,
        }

    @property
    def steps(self) -> Steps:
        """A segment lasts until one more task is solved, or the episode ends."""
        return tuple(f"task{number}" for number in range(1, self.size.tasks + 1))

    def turns(self, step: str) -> int:
        return 1

    def runs_users_code(self, *, scripted: bool) -> bool:
        return self.world is not SYSADMIN

    def first_map(self, seed: int, replicate: int) -> ToolMap:
        return self.toolbox((seed, replicate)).map

    def toolbox(self, seed: tuple[int, int]) -> ScrambledTools:
        return ScrambledTools(narrow(self.world, self.size, seed), self.dynamics, seed)

    def environment(self, seed: int, replicate: int) -> "ScrambleEnvironment":
        return ScrambleEnvironment(self, (seed, replicate))


@dataclass(frozen=True)
class Hint:
    """What the reference agents are handed: the recipe, and never the map."""

    solve: Callable[[Callable[..., Any]], object]
    last_execution: Execution | None
    """Stands for recognising the function that the last call ran, if it ran one."""


@dataclass
class _QueuedTask:
    """A task that is not solved yet, with the actions that it has left."""

    number: int
    template: int
    actions: int
    redraws: int = 0


@dataclass
class _Progress:
    """All that lasts from one segment to the next."""

    queue: list[_QueuedTask]
    ending: EpisodeEnding | None = None
    last_ran: dict[str, str] = field(default_factory=dict)
    """By function, the identifier through which it last ran."""


class ScrambleEnvironment:
    """The simulated side of one episode."""

    skills: tuple[Skill, ...] = ()

    def __init__(self, setting: ScrambleSetting, seed: tuple[int, int]) -> None:
        self._world, self._dynamics, self._seed = setting.world, setting.dynamics, seed
        self._toolbox = setting.toolbox(seed)
        self.tools = [*self._toolbox.tools, *copy.deepcopy(texts.COMMAND_TOOLS)]
        self.policy = setting.policy.text if setting.policy else ""
        parts = [texts.SYSTEM, texts.OBFUSCATED if setting.dynamics.scrambled else "", self.policy]
        self.system = "\n\n".join(filter(None, parts))
        self._task_count = setting.size.tasks
        drawn = draw_templates(self._world, setting.size, seed)
        self._progress = _Progress(
            [_QueuedTask(n, t, self._world._actions) for n, t in enumerate(drawn, 1)]
        )
        self._solved = self._skipped = False

    @property
    def done(self) -> bool:
        return self._solved or self._skipped or self._progress.ending is not None

    def enter(self, step: str) -> None:
        self._solved = False
        self._open_task: _QueuedTask | None = None

    def begin_turn(self) -> str | None:
        if self._solved or self._progress.ending:
            return None
        self._skipped = False
        self._calls: list[ScrambleCall] = []
        self._last_execution: Execution | None = None
        self._task = task = self._progress.queue[0]
        if task is self._open_task:
            return texts.GO_ON.format(task=task.number, actions=task.actions)
        self._open_task, self._idle_returns = task, 0
        self._draw()
        return texts.TASK.format(
            task=task.number,
            tasks=self._task_count,
            actions=task.actions,
            goal=self._instance.task.goal,
        )

    def _draw(self) -> None:
        self._instance: Instance = self._world._draw(
            self._task.template, self._seed, self._task.redraws
        )
        self._window_left: int | None = None

    def _redraw(self) -> None:
        """Draw the task's hidden values anew, such that the episode's functions can solve it."""
        shown = set(self._toolbox.map.values())
        for _ in range(_REDRAWS_TRIED):
            self._task.redraws += 1
            self._draw()
            if functions_of([self._instance]) <= shown:
                return
        # The functions were chosen for the first draw, so that one can always be solved.
        self._task.redraws = 0
        self._draw()

    def hint(self) -> Hint:
        return Hint(self._instance.task.solve, self._last_execution)

    def call(self, name: str, arguments: Arguments, requests: int = 0) -> ScrambleCall:
        function = name if name in COMMANDS else self._toolbox.map.get(name)
        stale = self._is_stale(name, arguments)
        if name in COMMANDS:
            answer = self._command(name, arguments)
        elif function:
            answer = self._toolbox.call(name, arguments, self._instance.state)
        elif name:
            answer = CallResult("unknown", _error(texts.NO_SUCH_TOOL))
        else:
            answer = CallResult("invalid", _error(arguments.problem or texts.NO_SUCH_TOOL))
        self._last_execution = answer.run
        if answer.run:
            self._progress.last_ran[answer.run.function] = name

        event = None if answer.outcome == "timeout" else self._spend_action(answer)
        call = ScrambleCall(
            tool=name,
            arguments=arguments.value,
            result=answer.result,
            outcome=answer.outcome,
            function=function,
            stale=stale and answer.outcome != "timeout",
            window=event,
            request=requests,
        )
        self._calls.append(call)
        return call

    def _is_stale(self, identifier: str, arguments: Arguments) -> bool:
        return not arguments.problem and any(
            self._progress.last_ran.get(step.function) == identifier
            and self._toolbox.map[identifier] != step.function
            and arguments.value.keys() == self._toolbox.keys(step.function)
            for step in self._instance.chain
        )

    def _command(self, name: str, arguments: Arguments) -> CallResult:
        if error := mismatch(arguments, {"solution": "string"} if name == COMMANDS[0] else {}):
            return CallResult("invalid", {"status": "error"} | error)
        if name == "end_episode":
            self._progress.ending = "gave_up"
            return CallResult("ok", {"status": "ok", "message": texts.ENDED})
        if name == "skip_task":
            self._skipped = True
            return CallResult("ok", {"status": "ok", "message": texts.SKIPPED})
        if self._dynamics.window and self._window_left is None:
            return CallResult("failed", _error(texts.WINDOW_CLOSED))
        if arguments.value["solution"].strip() != self._instance.answer:
            return CallResult("failed", _error(texts.WRONG))
        self._solved = True
        return CallResult("ok", {"status": "ok", "message": texts.CORRECT})

    def _spend_action(self, answer: CallResult) -> WindowEvent | None:
        """Count an action against the budget and the window, and say so in its result."""
        self._task.actions -= 1
        if self._solved or self._progress.ending:
            return None
        if self._task.actions == 0:
            self._progress.ending = "budget"
            answer.result["notice"] = texts.OUT_OF_ACTIONS
        elif self._window_left is not None:
            self._window_left -= 1
            # A skip closes the window too, or skipping would be a way to extend it.
            if self._window_left == 0 or self._skipped:
                self._redraw()
                answer.result["notice"] = texts.WINDOW_EXPIRED
                return "expired"
        elif self._dynamics.window and self._triggers(answer.run):
            self._window_left = self._dynamics.window
            answer.result["notice"] = texts.WINDOW_OPENED.format(window=self._window_left)
            return "opened"
        return None

    def _triggers(self, run: Execution | None) -> bool:
        # By output, so that any spelling of the right arguments counts.
        first = self._instance.chain[0]
        return bool(
            run and run.succeeded and (run.function, run.output) == (first.function, first.output)
        )

    def end_turn(self, ending: Ending) -> ScrambleTurn:
        progress = self._progress
        self._idle_returns = 0 if self._calls else self._idle_returns + 1
        if self._idle_returns == _IDLE_RETURNS:
            progress.ending = "gave_up"
        if self._solved or self._skipped:
            progress.queue = progress.queue[1:]
            self._open_task = None
        if self._skipped:
            progress.queue.append(self._task)
        if not progress.queue:
            progress.ending = "completed"
        record = ScrambleTurn(
            **ending,
            calls=tuple(self._calls),
            completed=self._solved and ending["error"] is None,
            task=self._task.number,
            template=self._world._template_name(self._task.template),
            chain=tuple(
                (step.function, self._toolbox.map.identifier(step.function))
                for step in self._instance.chain
            ),
            drifts=self._toolbox.drifts,
            ending=progress.ending,
        )
        if self._solved and self._dynamics.drift:
            self._toolbox.drift()
        return record

    def snapshot(self) -> Any:
        toolbox = self._toolbox
        return asdict(self._progress) | {"drifts": toolbox.drifts, "calls": toolbox.valid_calls}

    def restore(self, data: Any) -> None:
        queue = [_QueuedTask(**task) for task in data["queue"]]
        self._progress = _Progress(queue, data["ending"], data["last_ran"])
        self._toolbox.valid_calls = data["calls"]
        for _ in range(data["drifts"]):
            self._toolbox.drift()


def _error(message: str) -> dict[str, Any]:
    return {"status": "error", "message": message}
