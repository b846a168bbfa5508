"""A conversation's history, as it is kept in `turn.state`."""

import json
from collections.abc import Callable, Iterable

from pytest_setshift.agents.model.wire import Json, Wire, encode
from pytest_setshift.core.errors import PlayError
from pytest_setshift.core.seeds import digest
from pytest_setshift.core.turn import Turn

_SMALLEST_WINDOW = 2048
_NO_REPLY = "(no reply)"


class History:
    """Only ever grows, so each item is encoded once, and provider caches and signatures hold."""

    def __init__(self, turn: Turn) -> None:
        self.items: list[str] = turn.state.setdefault("history", [])
        self._ids: list[str] = turn.state.setdefault("call_ids", [])
        self._sizes: dict[str, int] = turn.state.setdefault("prompt_tokens", {})
        self._state = turn.state
        self._model = turn.model

    def extend(self, items: Iterable[Json]) -> None:
        self.items.extend(map(encode, items))

    def add_prompt(self, text: str, wire: Wire) -> None:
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

    def note_opening(self, opening: str) -> None:
        """Take the digest of the system text and tools. If it is new, requests may get smaller."""
        if self._state.get("opening") != opening:
            self._state["opening"] = opening
            self._sizes.clear()


def _is_the_models(item: Json) -> bool:
    return item.get("role") == "assistant" or item.get("type") == "message"
