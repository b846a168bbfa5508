"""Carries a graph's state from turn to turn in `turn.state`, so that conversations fork and resume.

Each turn runs a copy of the graph with a checkpointer of its own, in memory. Usually only the last
values are saved, apart from the messages, which are the history. A graph that has paused to ask the
user must go on from where it stood, so then the turn's checkpoints are saved whole.
"""

from collections.abc import Iterable, Mapping
from typing import Any
from uuid import uuid4

from langchain_core.runnables import RunnableConfig
from langgraph.channels import UntrackedValue
from langgraph.checkpoint.base import CheckpointTuple, empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.store.base import BaseStore, Op, PutOp, Result

from pytest_setshift.core.errors import PlayError, TurnOver
from pytest_setshift.core.turn import Turn, control_of

REPLY = "structured_response"
"""Where a graph leaves a reply that is no message."""
# Latin-1 maps bytes to characters one to one, so a key among them can still be found and masked.
_BYTES_AS_TEXT = "latin-1"
_ADVICE = "Keep it in the graph's own state, or run the graph in a class agent of your own."

_serializer = JsonPlusSerializer(allowed_msgpack_modules=True)


class GraphState:
    """One turn's copy of a graph. It has the conversation's state, and writes to no database."""

    def __init__(self, graph: Any, turn: Turn) -> None:
        self._turn = turn
        self._saver = _Saver(turn)
        self._thread = str(uuid4())
        self.config: Any = {"configurable": {"thread_id": self._thread}}
        store = None if graph.store is None else _ReadOnlyStore(graph.store, turn)
        self.graph = graph.copy({"checkpointer": self._saver, "store": store})
        self.paused_at: str | None = None
        """The id of the interrupt that the user's message answers, if there is one."""
        if paused := turn.state.get("paused"):
            self.paused_at = paused["interrupt"]
            for checkpoint in _load(paused["checkpoints"]):
                self._restore(*checkpoint)
        elif saved := turn.state.get("graph"):
            self._start_from({name: _load(each) for name, each in saved.items()})

    def save(self, values: Mapping[str, Any], paused_at: str | None) -> None:
        """Save the values that a checkpointer would, in the way that it would."""
        saved = {}
        for name, value in values.items():
            channel = self.graph.channels.get(name)
            if name == "messages" or isinstance(channel, UntrackedValue | None):
                continue
            if dumped := _dump(value):
                saved[name] = dumped
            elif name != REPLY:
                raise self._cannot_save(f"a {type(value).__name__} under {name!r}")
        state = self._turn.state
        if saved or "graph" in state:
            state["graph"] = saved
        state.pop("paused", None)
        if paused_at:
            if not (checkpoints := _dump([_as_data(each) for each in self._saver.list(None)])):
                raise self._cannot_save("a value in the step at which it paused")
            state["paused"] = {"interrupt": paused_at, "checkpoints": checkpoints}

    def _cannot_save(self, what: str) -> TurnOver:
        return _refusal(
            self._turn,
            f"the graph's state has {what}, which LangGraph cannot save, so the next turn would "
            "lack it. Keep plain data there, or mark it `UntrackedValue`.",
        )

    def _start_from(self, values: dict[str, Any]) -> None:
        """As input, the values would pass through their reducers again, and lose private keys."""
        checkpoint = empty_checkpoint()
        checkpoint["channel_values"] = values
        version = self._saver.get_next_version(None, None)
        checkpoint["channel_versions"] = dict.fromkeys(values, version)
        self._restore("", None, checkpoint, {"source": "loop", "step": 0}, [])

    def _restore(
        self, namespace: str, parent: str | None, checkpoint: Any, metadata: Any, writes: Any
    ) -> None:
        place = {"thread_id": self._thread, "checkpoint_ns": namespace, "checkpoint_id": parent}
        versions = checkpoint["channel_versions"]
        config = self._saver.put({"configurable": place}, checkpoint, metadata, versions)
        for task in dict.fromkeys(task for task, _, _ in writes):
            own = [(channel, value) for writer, channel, value in writes if writer == task]
            self._saver.put_writes(config, own, task)


def _as_data(saved: CheckpointTuple) -> list[Any]:
    """The arguments of `_restore`."""
    parent = saved.parent_config and saved.parent_config["configurable"]["checkpoint_id"]
    namespace = saved.config["configurable"]["checkpoint_ns"]
    return [namespace, parent, saved.checkpoint, saved.metadata, saved.pending_writes or []]


def _load(dumped: list[str]) -> Any:
    kind, text = dumped
    return _serializer.loads_typed((kind, text.encode(_BYTES_AS_TEXT)))


def _dump(value: Any) -> list[str] | None:
    try:
        kind, data = _serializer.dumps_typed(value)
        # What it cannot rebuild comes back as a dict or as None. A tuple may come back as a list.
        if isinstance(value, tuple | type(_serializer.loads_typed((kind, data)))):
            return [kind, data.decode(_BYTES_AS_TEXT)]
    except (TypeError, ValueError):
        pass
    return None


def _refusal(turn: Turn, reason: str) -> TurnOver:
    """Ends the conversation, whatever the graph's own error handling would make of it."""
    control_of(turn).failure = PlayError(reason)
    return TurnOver(reason)


class _AsItIs:
    """A serializer that keeps the object, since nothing leaves the memory before the turn ends."""

    def dumps_typed(self, obj: Any) -> tuple[str, Any]:
        return "object", obj

    def loads_typed(self, data: tuple[str, Any]) -> Any:
        return data[1]


class _Saver(InMemorySaver):
    def __init__(self, turn: Turn) -> None:
        super().__init__(serde=_AsItIs())
        self._turn = turn

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        subgraph = config["configurable"].get("checkpoint_ns", "")
        # A subgraph that starts afresh each time has its task's id after a colon.
        if subgraph and ":" not in subgraph:
            reason = f"the subgraph {subgraph} has a memory of its own, which cannot be carried."
            raise _refusal(self._turn, f"{reason} {_ADVICE}")
        return super().get_tuple(config)


class _ReadOnlyStore(BaseStore):
    """The user's store, for reading. What one conversation wrote there, all would see."""

    def __init__(self, store: BaseStore, turn: Turn) -> None:
        self._store = store
        self._turn = turn
        self.supports_ttl = store.supports_ttl
        self.ttl_config = store.ttl_config

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        return self._store.batch(self._reads(ops))

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return await self._store.abatch(self._reads(ops))

    def _reads(self, ops: Iterable[Op]) -> list[Op]:
        ops = list(ops)
        if any(isinstance(op, PutOp) for op in ops):
            reason = "the graph wrote to its store, which can be neither forked nor kept apart."
            raise _refusal(self._turn, f"{reason} {_ADVICE}")
        return ops
