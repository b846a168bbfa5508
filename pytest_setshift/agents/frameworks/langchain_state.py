"""Carries a graph's state, other than its messages, from turn to turn in `turn.state`."""

from collections.abc import Iterable, Mapping
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.channels import UntrackedValue
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple, empty_checkpoint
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


def starting_from(graph: Any, turn: Turn) -> Any:
    """A copy of the graph that has the conversation's state, and writes to no real database."""
    values = {
        name: _serializer.loads_typed((kind, text.encode(_BYTES_AS_TEXT)))
        for name, (kind, text) in turn.state.get("graph", {}).items()
    }
    store = None if graph.store is None else _ReadOnlyStore(graph.store, turn)
    return graph.copy({"checkpointer": _StartingPoint(values, turn), "store": store})


def dump_state(graph: Any, values: Mapping[str, Any], turn: Turn) -> None:
    """Save the values that a checkpointer would, in the way that it would."""
    saved = {}
    for name, value in values.items():
        channel = graph.channels.get(name)
        # The messages are carried as the history.
        if name == "messages" or isinstance(channel, UntrackedValue | None):
            continue
        if dumped := _dump(value):
            saved[name] = dumped
        elif name != REPLY:
            raise _refusal(
                turn,
                f"the graph's state has a {type(value).__name__} under {name!r}, which LangGraph "
                "cannot save, so the next turn would lack it. Keep plain data there, or mark it "
                "`UntrackedValue`.",
            )
    if saved or "graph" in turn.state:
        turn.state["graph"] = saved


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


class _StartingPoint(BaseCheckpointSaver[int]):
    """A checkpointer that hands out one state and keeps nothing.

    As input, the state would pass through its reducers again, and lose its private keys.
    """

    def __init__(self, values: dict[str, Any], turn: Turn) -> None:
        super().__init__()
        self._values = values
        self._turn = turn

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        subgraph = config["configurable"].get("checkpoint_ns", "")
        # A subgraph that starts afresh each time has its task's id after a colon.
        if subgraph and ":" not in subgraph:
            reason = f"the subgraph {subgraph} has a memory of its own, which cannot be carried."
            raise _refusal(self._turn, f"{reason} {_ADVICE}")
        if subgraph or not self._values:
            return None
        checkpoint = empty_checkpoint()
        checkpoint["channel_values"] = dict(self._values)
        checkpoint["channel_versions"] = dict.fromkeys(self._values, 1)
        return CheckpointTuple(config, checkpoint, {"source": "loop", "step": 0}, None, [])

    def put(self, config: RunnableConfig, *_: Any, **__: Any) -> RunnableConfig:
        return config

    def put_writes(self, *_: Any, **__: Any) -> None:
        pass

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return self.get_tuple(config)

    async def aput(self, config: RunnableConfig, *_: Any, **__: Any) -> RunnableConfig:
        return config

    async def aput_writes(self, *_: Any, **__: Any) -> None:
        pass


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
