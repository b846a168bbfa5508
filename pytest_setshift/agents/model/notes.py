"""The memory baseline: notes that the model keeps for itself, and is shown at every step."""

from pytest_setshift.agents.model.wire import Json, encode
from pytest_setshift.core.arguments import read_arguments
from pytest_setshift.core.turn import Turn

# Worded as a document for others: current Claude models refuse to write out private notes.
_RULES = """\
# The handbook

You maintain a handbook for this system's users, on how tasks are done and what each tool does. \
To edit it, add a "memory_update" to your JSON object:
"memory_update": {"recipes": {"<a kind of task>": "<the steps that solve it>"}, "tools": \
{"<a tool>": {"behaviour": "<what it does>", "parameters": "<its keys and their types>", \
"confidence": "<low, medium or high>"}}}
An entry replaces the one of the same name, null deletes it, and the others stay. The handbook now:
"""


class Notes:
    """The two stores, recipes and tools, as they are kept in `turn.state`."""

    def __init__(self, turn: Turn) -> None:
        self._stores: dict[str, Json] = turn.state.setdefault("notes", {"recipes": {}, "tools": {}})

    def added_to(self, system: str) -> str:
        return f"{system}\n\n{_RULES}{encode(self._stores)}"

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
