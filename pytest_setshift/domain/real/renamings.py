"""Shows a parameter's new name to the model alone, under the changes `renamed` and `ignored`.

The agent's own code was written for the old name: its validators, middleware and approval rules.
So the schema is renamed on its way to the model, and the model's calls are translated as they come
back. The history holds the translated calls, and the model is shown them as it sent them.
"""

import json
from collections.abc import Mapping
from typing import Any

from pytest_setshift.core.arguments import read_arguments
from pytest_setshift.core.turn import Turn
from pytest_setshift.domain.real.tool import RealTool

_CALLS = "renamed_calls"
"""In `turn.state`, the arguments that the agent got and those that the model sent, by call id."""


class Renamings:
    """The parameters that have a new name in one turn. It is false if there are none."""

    def __init__(self, turn: Turn, tools: Mapping[str, RealTool]) -> None:
        self._turn = turn
        self._tools = tools
        self._names: dict[str, tuple[str, str]] = {}
        """The old and the new name, by tool."""

    def __bool__(self) -> bool:
        return bool(self._names)

    def find(self) -> None:
        """Compare the turn's list of tools with the tools' own schemas."""
        for shown in self._turn.tools:
            now = shown.parameters.get("properties", {}).keys()
            own = self._tools[shown.name].parameters.get("properties", {}).keys()
            if len(own - now) == len(now - own) == 1:
                self._names[shown.name] = (*(own - now), *(now - own))

    def shown_schema(self, tool: str, schema: dict[str, Any]) -> dict[str, Any]:
        """A tool's schema as the model is to see it."""
        if tool not in self._names:
            return schema
        old, new = self._names[tool]
        properties = _renamed(schema.get("properties", {}), old, new)
        if "title" in properties.get(new, {}):  # A title would give the old name away.
            properties[new] = properties[new] | {"title": new.replace("_", " ").title()}
        shown = schema | {"properties": properties}
        if "required" in schema:
            shown["required"] = [new if each == old else each for each in schema["required"]]
        return shown

    def from_model(self, tool: str, call_id: str | None, arguments: Any) -> Any:
        """A model's arguments in the tool's own names. They stay a dict or JSON text."""
        sent = read_arguments(arguments)
        if tool not in self._names or sent.problem:
            return arguments
        old, new = self._names[tool]
        given = _renamed({key: each for key, each in sent.value.items() if key != old}, new, old)
        # The old name is no longer heard. Where the framework would then miss the parameter and
        # ask for it by that name, the call goes on as it is, and the domain refuses it.
        if old in sent.value and self._tools[tool].problem(given):
            given = sent.value
        self._turn.state.setdefault(_CALLS, {})[str(call_id)] = [given, sent.value]
        return _in_the_form_of(arguments, given)

    def to_model(self, call_id: str | None, arguments: Any) -> Any:
        """The arguments of a call in the history, as the model sent them."""
        given, sent = self._known(call_id)
        if given is None or read_arguments(arguments).value != given:
            return arguments
        return _in_the_form_of(arguments, sent)

    def as_sent(self, tool: str, call_id: str | None, arguments: dict[str, Any]) -> dict[str, Any]:
        """The arguments at a tool's body under the model's names, with any edits by middleware."""
        given, sent = self._known(call_id)
        if tool not in self._names or given is None:
            return arguments
        if arguments == given:
            return dict(sent)
        old, new = self._names[tool]
        edited = _renamed(arguments, old, new) if new in sent else arguments
        return edited | ({old: sent[old]} if old in sent else {})

    def _known(self, call_id: str | None) -> Any:
        return self._turn.state.get(_CALLS, {}).get(str(call_id), (None, None))


def _renamed(mapping: Mapping[str, Any], old: str, new: str) -> dict[str, Any]:
    return {new if key == old else key: each for key, each in mapping.items()}


def _in_the_form_of(original: Any, arguments: dict[str, Any]) -> Any:
    text = json.dumps(arguments, ensure_ascii=False)
    return text if isinstance(original, str) else json.loads(text)
