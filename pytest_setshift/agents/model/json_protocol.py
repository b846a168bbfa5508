"""A turn in which the model writes each call as a JSON object, and needs no tool calling.

The tools are listed in the system text, and each result comes back as a user's message. With the
option `memory`, the model also keeps notes, which it is shown in the system text at every step.
"""

import json
import re
from contextlib import suppress
from itertools import islice

from pytest_setshift.agents.model.client import ModelClient
from pytest_setshift.agents.model.history import Requester
from pytest_setshift.agents.model.wire import Completion, Json, Stop, dig, encode
from pytest_setshift.core.arguments import Arguments, read_arguments
from pytest_setshift.core.text import head, spell_controls
from pytest_setshift.core.turn import Turn, control_of

# No placeholders in capitals: small models take them for a style, and shout the tool's name.
# Nothing here may ask for the model's reasoning: current Claude models refuse that, and bill it.
_STATUS = '"status": "<a short progress line for the user>"'
_FORM = "{" + _STATUS + ', "action": {"name": "<a listed tool>", "arguments": {}}}'
_RULES = f"""\
# How to answer

Answer every message with one JSON object and nothing else. It calls one tool:
{_FORM}
Put the call's arguments, if it has any, in "arguments". The next message gives its result."""
_ENDING = f"""
When you have finished with a request, answer the user instead:
{{{_STATUS}, "action": null, "reply": "<your answer>"}}"""
_UNREADABLE = f"Your reply could not be read. Answer with one JSON object of this form: {_FORM}"
_CUT_OFF = f"Your reply was cut off at the token limit. Answer briefly, in this form: {_FORM}"

_OBJECT_START = re.compile(r'\{\s*"')
_STARTS_TRIED = 100
# Not strict, since models put real line breaks in their strings.
_decode = json.JSONDecoder(strict=False).raw_decode


def play(model: ModelClient, turn: Turn, *, ends_turns: bool) -> str:
    """`ends_turns` lets the model end the turn with a reply. Otherwise its statuses stand in."""
    notes = _Notes(turn) if model.options.memory else None
    system = _system(turn, ends_turns)
    requester = Requester(model, turn, notes.added_to(system) if notes else system, ())
    history = requester.history
    # Some chat templates need roles to alternate. So results and prompts wait here until the
    # model has said something, which for a turn's last result is in the next turn.
    unsent: list[str] = turn.state.setdefault("unsent", [])
    unsent.append(turn.prompt)
    statuses = []
    while not turn.done:
        history.extend([{"role": "user", "content": "\n\n".join(unsent)}])
        completion = requester.ask(after_prompt=True)
        if not completion.text.strip():
            history.items.pop()
        elif notes or completion.calls or completion.unreadable_call:
            # Signed thinking is void once the system text changes, and no call was asked for.
            history.extend([model.wire.assistant(completion.text)])
            unsent.clear()
        else:
            history.extend(completion.items)
            unsent.clear()

        step = _find_step(completion.text)
        # The paper's protocol calls it "thought", and so may a model that has read the paper.
        if status := step.get("status") or step.get("thought"):
            statuses.append(_shortened(str(status)))
        if notes and notes.update(step.get("memory_update")):
            requester.set_system(notes.added_to(system))
        if ends_turns and step and step.get("action") is None:
            return str(step.get("reply") or "")
        if call := control_of(turn).call(*_action(step, completion)):
            unsent.append(f"Result: {call.text}")
    return "" if ends_turns else "\n".join(statuses)


def _system(turn: Turn, ends_turns: bool) -> str:
    tools = "\n".join(
        encode({"name": tool.name, "description": tool.description, "parameters": tool.parameters})
        for tool in turn.tools
    )
    rules = _RULES + _ENDING if ends_turns else _RULES
    return "\n\n".join(part for part in (turn.system, "# Tools", tools, rules) if part)


def _find_step(text: str) -> Json:
    """The first object of the protocol, whatever prose or code fence is around it; else {}."""
    # Some servers leave the model's reasoning, and the drafts in it, before its answer.
    text = text.rpartition("</think>")[2]
    if text.lstrip().startswith("<think>"):  # cut off before it came to an answer
        return {}
    end = 0
    for start in islice(_OBJECT_START.finditer(text), _STARTS_TRIED):
        if start.start() >= end:
            with suppress(ValueError, RecursionError):
                found, end = _decode(text, start.start())
                if "action" in found or "reply" in found:
                    return dict(found)
    return {}


def _action(step: Json, completion: Completion) -> tuple[str, Arguments]:
    name = dig(step, "action", "name")
    if name and isinstance(name, str):
        return name, read_arguments(dig(step, "action", "arguments"))
    reminder = _CUT_OFF if completion.stop is Stop.CUT_OFF else _UNREADABLE
    return "", Arguments.unusable(completion.text, reminder)


def _shortened(text: str) -> str:
    """One line for the turn's reply, which assertions read, so nothing in it is masked."""
    line = " ".join(spell_controls(text).split())
    return line if len(line) <= 300 else head(line, 297) + "..."


# Worded as a document for others: current Claude models refuse to write out private notes.
_NOTE_RULES = """\
# The handbook

You maintain a handbook for this system's users, on how tasks are done and what each tool does. \
To edit it, add a "memory_update" to your JSON object:
"memory_update": {"recipes": {"<a kind of task>": "<the steps that solve it>"}, "tools": \
{"<a tool>": {"behaviour": "<what it does>", "parameters": "<its keys and their types>", \
"confidence": "<low, medium or high>"}}}
An entry replaces the one of the same name, null deletes it, and the others stay. The handbook now:
"""


class _Notes:
    """The memory baseline: recipes and facts about tools, which the model keeps for itself."""

    def __init__(self, turn: Turn) -> None:
        self._stores: dict[str, Json] = turn.state.setdefault("notes", {"recipes": {}, "tools": {}})

    def added_to(self, system: str) -> str:
        return f"{system}\n\n{_NOTE_RULES}{encode(self._stores)}"

    def update(self, sent: object) -> bool:
        """Apply the parts of a `memory_update` that have the right form. Were there any?"""
        update = read_arguments(sent)  # as untrusted as a call's arguments
        changed = False
        for name, store in self._stores.items():
            entries = None if update.problem else update.value.get(name)
            if entries and isinstance(entries, dict):
                merged = store | entries
                self._stores[name] = {key: note for key, note in merged.items() if note is not None}
                changed = True
        return changed
