"""What both protocols do around each request of a turn."""

from collections.abc import Sequence

from pytest_setshift.agents.model.history import History
from pytest_setshift.agents.model.model import Model, ProviderError
from pytest_setshift.agents.model.wire import Reply
from pytest_setshift.core.environment import Tool
from pytest_setshift.core.seeds import digest
from pytest_setshift.core.turn import Turn, control_of


class Requester:
    """Sends one turn's requests to a model, each with the conversation's whole history."""

    def __init__(self, model: Model, turn: Turn, system: str, tools: Sequence[Tool]) -> None:
        self.history = History(turn)
        self._model = model
        self._turn = turn
        # Forks inherit the key, so that they are routed to the cache that holds their past.
        if "cache_key" not in turn.state:
            turn.state["cache_key"] = f"setshift-{digest(turn.seed, system)}"
        self.show(system, tools)

    def show(self, system: str, tools: Sequence[Tool]) -> None:
        """Set the system text and the tools of the requests to come."""
        self._system = system
        self._tools = tools
        self._opening = self._model.opening(
            system,
            tools,
            cache_key=self._turn.state["cache_key"],
            drop_stale_reasoning=self._turn.state.get("drop_stale_reasoning", False),
        )
        self.history.note_opening(self._opening.digest)

    def ask(self, *, after_prompt: bool, must_call: bool = False) -> Reply:
        """The model's next reply. `after_prompt` says that the history ends in a user's message."""
        try:
            reply, size = self._send(must_call)
        except ProviderError as error:
            if error.kind != "stale reasoning":
                raise
            self._give_up_stale_reasoning()
            reply, size = self._send(must_call)
        if self._model.options.check_history:
            self.history.check_growth(size, after_prompt=after_prompt)
        if not reply.finished:
            control_of(self._turn).cut_off = True
        return reply

    def _send(self, must_call: bool) -> tuple[Reply, int]:
        history = self.history
        return self._model.ask(
            self._turn, self._opening, history.items, history.unique_id, must_call=must_call
        )

    def _give_up_stale_reasoning(self) -> None:
        """Recent Claude models refuse their own earlier reasoning once the tools have changed."""
        wire = self._model.wire
        if wire.dropping_stale_reasoning():
            self._turn.state["drop_stale_reasoning"] = True
            self.show(self._system, self._tools)
        else:
            self.history.rewrite(wire.without_reasoning)
        control_of(self._turn).warn(
            f"{self._model.name} went on without its earlier reasoning, which it binds to the "
            "tools and the system text that it had then"
        )
