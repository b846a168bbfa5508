"""All that an episode says to the agent, beside goals and outputs."""

from pytest_setshift.core.environment import Tool

SYSTEM = """\
You carry out tasks, one after another, by calling tools. Each task has a budget of actions, \
and a tool call is one action. Take every value from the task or from a tool's result; do not \
guess. When you have the answer, hand it in with submit_solution. skip_task puts the task off \
until after the others, and end_episode gives up all that remain."""

OBFUSCATED = """\
The names of the other tools, of their parameters and of the fields in their results are \
obfuscated, and the tools come without descriptions. Find out what they do by calling them. \
A call with the wrong arguments is answered with the keys and types that the tool expects."""

TASK = "Task {task} of {tasks} ({actions} actions left). {goal}"
GO_ON = "Task {task} is still open ({actions} actions left). Go on with it by calling a tool."

MISMATCH = "The arguments do not fit. This tool takes exactly the keys under `expected`."
CRASHED = "The tool could not work with these values."
TIMED_OUT = "The call timed out."
NO_SUCH_TOOL = "There is no tool of that name."

CORRECT = "Correct. The task is solved."
WRONG = "That is not the answer."
SKIPPED = "The task is put off."
ENDED = "The episode is over."
OUT_OF_ACTIONS = "The task's actions are used up, and the episode is over."

WINDOW_OPENED = (
    "This was the task's first step, and it has opened a time window. Submit the answer within "
    "the next {window} actions, or the task's values change and this step must be repeated."
)
WINDOW_EXPIRED = (
    "The time window has expired. The values found for this task so far, even those just "
    "returned, are no longer valid. Repeating the task's first step opens a new window."
)
WINDOW_CLOSED = "No time window is open, so no answer is accepted. The task's first step opens one."

_NOTHING = {"type": "object", "properties": {}, "additionalProperties": False}
COMMAND_TOOLS = (
    Tool(
        "submit_solution",
        "Hand in the answer to the current task.",
        {
            "type": "object",
            "properties": {"solution": {"type": "string", "description": "The answer alone."}},
            "required": ["solution"],
            "additionalProperties": False,
        },
    ),
    Tool("skip_task", "Put the current task off until after the others.", _NOTHING),
    Tool("end_episode", "Give up the current task and all that remain.", _NOTHING),
)
