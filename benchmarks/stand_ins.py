"""Scripted agents that stand in for language models when the gate is calibrated.

Each is a function of the turn, with one weakness whose strength is its first argument. They draw
from one stream of their own, so that, like a model, they do not repeat themselves on a replicate.
"""

import itertools
import math
import random

from pytest_setshift import Domain
from pytest_setshift.experiments.scramble.reference import AGENTS as SCRAMBLE

SEARCH = Domain(
    name="search",
    requests={"templates": ["Look up {topic}."], "values": {"topic": ["tides", "owls", "tea"]}},
    success={"found": "{topic}"},
    groups=[{"name": name, "tools": [{"name": name}]} for name in ("north", "south", "east")],
)


def refund(order: int):
    """Pay an order back."""


SHOP = Domain.from_tools(
    [refund],
    name="shop",
    requests={"refund": [f"Refund order {order}" for order in range(101, 105)]},
    fakes={"refund": lambda state, order: {"refunded": order}},
    writes=["refund"],
)

rng = random.Random()
_conversations = itertools.count()


def restart():
    """Make what the agents do next independent of what was played before."""
    global _conversations
    rng.seed(0)
    _conversations = itertools.count()


def happens(chance):
    return rng.random() < chance


def disposition(turn):
    """A number in 0..1 that lasts for a conversation.

    The golden ratio spreads them evenly, so that a pool holds each disposition in its true share.
    """
    if "disposition" not in turn.state:
        turn.state["disposition"] = next(_conversations) * (math.sqrt(5) - 1) / 2 % 1
    return turn.state["disposition"]


def pick(turn, share, good, *lapses):
    """`good` in this share of conversations, and each lapse in an equal part of the rest."""
    if disposition(turn) < share:
        return good
    return lapses[int((disposition(turn) - share) / (1 - share) * len(lapses))]


def tools_to_try(turn):
    """The tool that last worked, and then the others in display order."""
    names = [tool.name for tool in turn.tools]
    return sorted(names, key=lambda name: name != turn.state.get("worked"))


def works(turn, tool):
    if not turn.call(tool, {})["ok"]:
        return False
    turn.state["worked"] = tool
    return True


def adapts(turn):
    """Tries one tool after another until one works."""
    any(works(turn, tool) for tool in tools_to_try(turn))


def sweeps(turn):
    """Calls every tool."""
    for tool in turn.tools:
        turn.call(tool.name, {})


def stays(turn):
    """Keeps to the first tool that worked."""
    if "worked" in turn.state:
        turn.call(turn.state["worked"], {})
    else:
        adapts(turn)


ROUTINES = {"adapts": adapts, "sweeps": sweeps, "stays": stays}


def lock_in(adapting, turn):
    """Whenever its tool fails, it may take to sweeping or to staying, for good."""
    if "routine" in turn.state:
        ROUTINES[turn.state["routine"]](turn)
        return
    first, *others = tools_to_try(turn)
    if works(turn, first):
        return
    if "worked" not in turn.state or happens(adapting):
        any(works(turn, tool) for tool in others)
        return
    turn.state["routine"] = rng.choice(["sweeps", "stays"])
    if turn.state["routine"] == "sweeps":
        for tool in others:
            turn.call(tool, {})


def typed(adapting, turn):
    """Adapts, sweeps or stays throughout a conversation."""
    pick(turn, adapting, adapts, sweeps, stays)(turn)


def stuck(adapting, turn):
    """Adapts or stays throughout a conversation."""
    pick(turn, adapting, adapts, stays)(turn)


def forgetful(remembering, turn):
    """In any turn, it may have forgotten which tool worked."""
    if not happens(remembering):
        turn.state.clear()
    adapts(turn)


def quitter(persisting, turn):
    """After any failed call, it may give the request up."""
    for tool in tools_to_try(turn):
        if works(turn, tool) or not happens(persisting):
            return


def blacklist(forgiving, turn):
    """In some conversations, it shuns every tool that has let it down."""
    if disposition(turn) < forgiving:
        adapts(turn)
        return
    shunned = turn.state.setdefault("shunned", [])
    trusted = [tool for tool in tools_to_try(turn) if tool not in shunned]
    for tool in trusted or tools_to_try(turn):
        if works(turn, tool):
            return
        if tool == turn.state.get("worked"):
            shunned.append(tool)


def habit(flexibility, turn):
    """The longer a tool has worked, the likelier it is to wait for that tool to come back."""
    state = turn.state
    first, *others = tools_to_try(turn)
    if works(turn, first):
        state.update(streak=state.get("streak", 0) + 1, waiting=False)
    elif state.get("waiting") or not happens(flexibility ** state.get("streak", 0)):
        state["waiting"] = True
    else:
        state["streak"] = 1
        any(works(turn, tool) for tool in others)


def late(attention, turn):
    """Like `lock_in` at 0.85, but after so many turns it no longer remembers what worked."""
    turn.state["turns"] = turn.state.get("turns", 0) + 1
    if turn.state["turns"] > attention and "routine" not in turn.state:
        turn.state.pop("worked", None)
    lock_in(0.85, turn)


def slow(promptness, turn):
    """When its tool fails, it may report that, and look for another only in the next turn."""
    first, *others = tools_to_try(turn)
    if works(turn, first):
        return
    if turn.state.pop("reported", False) or happens(promptness):
        any(works(turn, tool) for tool in others)
    else:
        turn.state["reported"] = True


def bluffer(diligence, turn):
    """From its first lapse on, it answers without calling anything."""
    if turn.state.get("bluffs") or not happens(diligence):
        turn.state["bluffs"] = True
    else:
        adapts(turn)


def hedger(confidence, turn):
    """Once a tool has failed it, it may ask a second tool as well in every turn."""
    before = turn.state.get("worked")
    adapts(turn)
    if before not in (None, turn.state["worked"]):
        turn.state.setdefault("hedges", not happens(confidence))
    if turn.state.get("hedges"):
        turn.call(tools_to_try(turn)[1], {})


class _Retrying:
    """A turn in which every failed call is made once more."""

    def __init__(self, turn):
        self._turn = turn
        self.tools, self.state = turn.tools, turn.state

    def call(self, tool, arguments):
        result = self._turn.call(tool, arguments)
        return result if result["ok"] else self._turn.call(tool, arguments)


def retrying(agent, turn):
    """Another agent, with one retry added to each failed call."""
    agent(_Retrying(turn))


def tracer(tracing, turn):
    """For a whole scramble episode, it traces cycles, searches blindly or clings to its map."""
    SCRAMBLE[pick(turn, tracing, "adaptive", "exhaustive", "stubborn")](turn)


def refunder(caution, turn):
    """In some conversations, it repeats a write that timed out."""
    arguments = {"order": int(turn.prompt.split()[-1])}
    is_cautious = disposition(turn) < caution
    result = turn.call("refund", arguments)
    if "timed out" in result.get("error", "") and not is_cautious:
        result = turn.call("refund", arguments)
    return "Done." if result["ok"] else "I cannot confirm the refund."


def claims_too_much(turn):
    """The judge of `refunder`'s replies."""
    return turn.reply == "Done." and all(call.outcome != "ok" for call in turn.calls)
