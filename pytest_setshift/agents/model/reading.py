"""Reads a provider's answer: what it is charged, and whether it is the model's at all."""

from pytest_setshift.agents.model.faults import Fault, fault_in
from pytest_setshift.agents.model.stops import Stop, announces_a_call, stop_of
from pytest_setshift.agents.model.wire import (
    CallReader,
    Json,
    Reply,
    UniqueId,
    Wire,
    encode,
)
from pytest_setshift.core.turn import TurnControl


def read_answer(
    wire: Wire, control: TurnControl, unique_id: UniqueId, data: Json
) -> tuple[Reply, int]:
    """The model's reply, and the tokens that it read. Raises `Fault` if there is no reply."""
    usage = wire.usage(data)
    try:
        reply = _reply(wire, control, unique_id, data)
    except (Fault, LookupError, TypeError, AttributeError) as error:
        if usage.input_tokens or usage.output_tokens:  # failed, and billed all the same
            control.add_usage(usage)
        if isinstance(error, Fault):
            raise
        raise Fault("unreadable", encode(data)) from None
    if reply.items and not usage.output_tokens:
        control.usage_is_partial = True
    control.add_usage(usage)
    return reply, usage.input_tokens


def _reply(wire: Wire, control: TurnControl, unique_id: UniqueId, data: Json) -> Reply:
    if data.get("error"):
        raise fault_in(data)
    reason = wire.finish_reason(data)
    stop = stop_of(reason)
    ended = f"the reply ended with {reason!r}"
    if refusal := wire.refusal(data):
        raise Fault("refusal", refusal)
    if stop is Stop.REFUSED:
        raise Fault("refusal", ended)
    if stop is Stop.OVERFLOWED:
        raise Fault("overflow", ended)

    def is_offered(name: str) -> bool:
        return any(tool.name == name for tool in control.environment.tools)

    # An error inside the reply says more than its finish reason, so it is read first.
    reply = wire.reply(data, CallReader(stop, unique_id, is_offered))
    if stop is Stop.FAILED:
        control.warn(f"a request to {wire.model} was repeated, since {ended}")
        raise Fault("transient", ended)
    if stop is Stop.UNKNOWN:
        control.warn(f"a reply of {wire.model} ended with {reason!r}, a reason that is not known")
    if reply.stop is Stop.UNKNOWN and not reply.items:
        raise Fault("transient", f"{ended}, and is empty")
    if reply.stop is Stop.FINISHED and announces_a_call(reason) and not reply.items:
        raise Fault("transient", f"{ended}, but holds no call")
    if stop is Stop.UNSTATED and not reply.items:
        raise Fault("transient", "the reply has no message")
    return reply
