"""A conversation with a model: its history, and the requests that carry it.

All of it is kept in `turn.state`, so that it is copied at a fork and saved for a resumed run. The
history only ever grows. Each item is then encoded once, and the provider's caches and signatures
stay valid.
"""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from pytest_setshift.agents.model.client import ModelClient, ProviderError
from pytest_setshift.agents.model.wire import Completion, Json, Stop, ToolNames, WireFormat, encode
from pytest_setshift.core.environment import Tool
from pytest_setshift.core.errors import PlayError
from pytest_setshift.core.seeds import digest
from pytest_setshift.core.turn import Turn, control_of

_SMALLEST_WINDOW = 2048
_NO_REPLY = "(no reply)"


class Requester:
    """Sends one turn's requests to a model, each with the conversation's whole history."""

    def __init__(self, model: ModelClient, turn: Turn, system: str, tools: Sequence[Tool]) -> None:
        self.history = History(turn)
        self._model = model
        self._control = control_of(turn)
        self._state = state = turn.state
        # Forks inherit the key, so that they are routed to the cache that holds their past.
        if "cache_key" not in state:
            state["cache_key"] = f"setshift-{digest(turn.seed, system)}"
        self._tool_names = ToolNames(state.setdefault("tool_aliases", {}))
        self._tools = self._tool_names.offer(tools)
        self._has_given_up_reasoning = False
        self.set_system(system)

    def set_system(self, system: str) -> None:
        """Set the system text of the requests to come."""
        self._system = system
        self._make_prefix()

    def _make_prefix(self) -> None:
        if self._state.get("drop_strict"):
            self._tools = [replace(tool, strict=False) for tool in self._tools]
        dropping = None
        if self._state.get("drop_stale_reasoning"):
            dropping = self._model.wire.dropping_stale_reasoning()
        fields, headers = dropping or ({}, {})
        self._prefix = self._model.prefix(
            self._system,
            self._tools,
            cache_key=self._state["cache_key"],
            fields=fields,
            headers=headers,
        )
        self.history.note_prefix(self._prefix.digest)

    def ask(self, *, after_prompt: bool, must_call: bool = False) -> Completion:
        """What the model does next. `after_prompt` says that a user's message came last."""
        self._has_given_up_reasoning = False
        while True:
            try:
                completion, size = self._model.ask(
                    self._control,
                    self._prefix,
                    self.history.items,
                    unique_id=self.history.unique_id,
                    tool_names=self._tool_names,
                    must_call=must_call,
                )
                break
            except ProviderError as error:
                if not (self._give_up_reasoning(error) or self._give_up_strict_tools(error)):
                    raise
                self._make_prefix()
        if self._model.options.check_history:
            self.history.check_growth(size, after_prompt=after_prompt)
        if completion.stop is Stop.CUT_OFF:
            self._control.cut_off = True
        return completion

    def _give_up_reasoning(self, error: ProviderError) -> bool:
        """Recent Claude models refuse their own earlier reasoning once the tools have changed."""
        if error.kind != "stale reasoning" or self._has_given_up_reasoning:
            return False
        self._has_given_up_reasoning = True
        wire = self._model.wire
        if wire.dropping_stale_reasoning():
            self._state["drop_stale_reasoning"] = True
        else:
            self.history.rewrite(wire.without_reasoning)
        self._control.warn(
            f"{self._model.name} went on without its earlier reasoning, which it binds to the "
            "tools and the system text that it had then"
        )
        return True

    def _give_up_strict_tools(self, error: ProviderError) -> bool:
        """Anthropic takes only so many strict tools, and only some keywords in their schemas.

        If the request was refused for something else, it is refused again, and that is the error.
        """
        may_be_the_cause = error.kind == "setup" and self._model.wire.may_refuse_strict_tools
        if not (may_be_the_cause and any(tool.strict for tool in self._tools)):
            return False
        self._state["drop_strict"] = True
        self._control.warn(
            f"{self._model.name} got its tools without `strict`, since it refused them with it "
            f"({error.cause})"
        )
        return True


class History:
    """The items of a conversation, each as JSON text, with the counts that guard them."""

    def __init__(self, turn: Turn) -> None:
        self.items: list[str] = turn.state.setdefault("history", [])
        self._ids: list[str] = turn.state.setdefault("call_ids", [])
        self._sizes: dict[str, int] = turn.state.setdefault("prompt_tokens", {})
        self._state = turn.state
        self._model = turn.model

    def extend(self, items: Iterable[Json]) -> None:
        self.items.extend(map(encode, items))

    def add_prompt(self, text: str, wire: WireFormat) -> None:
        """Add a user's message. Strict servers take one only after a message of the model's."""
        if self.items and not _is_the_models(json.loads(self.items[-1])):
            self.extend([wire.assistant(_NO_REPLY)])
        self.extend([{"role": "user", "content": text}])

    def rewrite(self, change: Callable[[Json], Json]) -> None:
        """Change every item. It is the last resort against a history that the server refuses."""
        self.items[:] = [encode(change(json.loads(item))) for item in self.items]
        self._sizes.clear()

    def unique_id(self, sent: object) -> str:
        usable = isinstance(sent, str) and sent and sent not in self._ids
        # Nine letters and digits, which is all that Mistral's templates accept.
        self._ids.append(str(sent) if usable else digest("call", len(self._ids))[:9])
        return self._ids[-1]

    def check_growth(self, size: int, *, after_prompt: bool) -> None:
        """Raise unless the server read more tokens than last time, as it must have."""
        if not size:
            return
        sizes = self._sizes
        # Many chat templates drop the reasoning that came before the user's last message.
        before = sizes.get("at_prompt" if after_prompt else "latest", 0)
        # A stub that always gives the same small count is not a full window.
        stub = size == sizes.setdefault("first", size) and size < _SMALLEST_WINDOW
        if size < before or (size == before and not stub):
            raise PlayError(
                f"the server of {self._model} is dropping old messages: the conversation grew, "
                f"but it read {size:,} tokens after {before:,}. Give it a larger context window "
                "(for Ollama, set OLLAMA_CONTEXT_LENGTH). If its counts cannot be trusted, pass "
                "--setshift-option=check_history=false."
            )
        sizes["latest"] = size
        if after_prompt:
            sizes["at_prompt"] = size

    def note_prefix(self, prefix: str) -> None:
        """Take the digest of the system text and tools. If it is new, requests may get smaller."""
        if self._state.get("opening") != prefix:
            self._state["opening"] = prefix
            self._sizes.clear()


def _is_the_models(item: Json) -> bool:
    return item.get("role") == "assistant" or item.get("type") == "message"
