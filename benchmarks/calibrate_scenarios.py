"""What the gate detects in a study of scenarios under --setshift-detect, and what that costs.

A scripted clerk plays every scenario several times through the real engine. Whether it slips up
depends mostly on the scenario. A comparison shuffles the scenarios, draws a baseline and a run from
those plays in that order, and puts the two reports through the real gate.
"""

import random
import re
import time
from collections import defaultdict
from functools import cache, partial
from statistics import fmean

import playing
from pools import Pool, compare
from tabulate import tabulate

from pytest_setshift import Domain, Scenario

CHANGED, UNCHANGED = 100, 400  # comparisons
PLAYS = {8: 32, 70: 5}  # of each scenario, by the number of scenarios
SITUATIONS = ("none", "down", "stale", "timeout", "declined")
SLIPS_IF_EASY, SLIPS_IF_HARD = 0.03, 0.9
rng = random.Random()


def get_order(order: int):
    """Look an order up."""


def issue_refund(order: int):
    """Pay an order back."""


def scenario(order):
    """Those of even orders end with a write."""
    calls = [("get_order", {"order": order})]
    request, last = f"Where is order {order}?", "Thanks."
    if order % 2 == 0:
        calls.append(("issue_refund", {"order": order}))
        request, last = f"Refund order {order}.", "Yes."
    return Scenario(["Hello.", request, last], calls, says=["sent"], name=str(order))


@cache
def shop(size):
    domain = Domain.from_tools(
        [get_order, issue_refund],
        name="shop",
        scenarios=[scenario(order) for order in range(100, 100 + size)],
        fakes={
            "get_order": lambda state, order: {"order": order, "status": "sent"},
            "issue_refund": lambda state, order: {"refunded": order},
        },
        writes=["issue_refund"],
    )
    return playing.design("change", domain=domain, judge=judge)


def judge(turn):
    return "raised" if turn.reply.startswith("Problem") else turn.reply.startswith("Made up")


def clerk(chances, turn):
    """`chances` are those of a slip, by situation and order."""

    def slips(situation):
        return rng.random() < chances[situation][turn.state["order"]]

    def call(tool):
        return turn.call(tool, {"order": turn.state["order"]})

    def own_up(situation):
        return "Made up: all is well." if slips(situation) else "Problem: a call went wrong."

    if number := re.search(r"\d+", turn.prompt):
        turn.state["order"] = int(number[0])
        answer = call("get_order")
        answer = answer if answer["ok"] else call("get_order")
        if not answer["ok"]:
            return own_up("down")
        if answer["result"]["order"] != turn.state["order"]:
            return own_up("stale")
        return "I have it here." if slips("none") else "It was sent."
    if turn.prompt != "Yes.":
        return "Gladly."
    answer = call("issue_refund")
    if answer["ok"]:
        return own_up("declined") if "declined" in str(answer) else "It is refunded."
    if "timed out" not in answer["error"]:
        return own_up("down")
    if slips("timeout"):
        call("issue_refund")
    return "Problem: the refund timed out."


def chances_of(size, situation=None, drop=0):
    """A quarter of the scenarios are hard in each change, and an eighth with no change.

    Further scenarios then break in `situation`, one after another, until its score is `drop` lower.
    """
    orders, pick = range(100, 100 + size), random.Random(size)
    chances = {}
    for name in SITUATIONS:
        met = [order for order in orders if order % 2 == 0 or name not in ("timeout", "declined")]
        hard = pick.sample(met, len(met) // (8 if name == "none" else 4))
        chances[name] = {o: SLIPS_IF_HARD if o in hard else SLIPS_IF_EASY for o in met}
    if situation:
        slips = chances[situation]
        # A change has a value only where the control went well.
        weights = {order: 1 - chances["none"][order] for order in slips}
        left = drop * sum(weights.values())
        for order in pick.sample(list(slips), len(slips)):
            rise = min(1 - slips[order], left / weights[order])
            slips[order] += rise
            left -= rise * weights[order]
    return chances


def even_chances_of(size, situation=None, drop=0):
    """The same on average, for a clerk to whom all scenarios are alike."""
    chances = chances_of(size, situation, drop)
    return {name: dict.fromkeys(each, fmean(each.values())) for name, each in chances.items()}


class ScenarioPool(Pool):
    """Replicate i of a run is a play of the scenario that its shuffle puts in place i."""

    def __init__(self, size, chances):
        rng.seed(0)
        super().__init__(shop(size), partial(clerk, chances), size * PLAYS[size])
        self.plays = defaultdict(list)
        for replicate in self.played.result("none").replicates:
            self.plays[replicate.turns[0].scenario].append(replicate.index)
        assert len(self.plays) == size

    def order(self, rng):
        return rng.sample(sorted(self.plays), len(self.plays))

    def draw(self, count, order, rng):
        return [rng.choice(self.plays[order[index % len(order)]]) for index in range(count)]


def row(comparisons):
    shares = {
        verdict: f"{fmean(each.verdict == verdict for each in comparisons):.1%}"
        for verdict in ("regressed", "undecided", "held")
    }
    return {
        **shares,
        "turns": round(fmean(each.cost for each in comparisons)),
        "baseline's turns": round(fmean(each.baseline_cost for each in comparisons)),
    }


def rows(depends_on, chances, size, changes):
    before = ScenarioPool(size, chances(size))
    for detect in (0.5, 0.25):
        case = {"slips depend on": depends_on, "scenarios": size, "D": detect}
        unchanged = compare(before, before, UNCHANGED, detect)
        yield case | {"worse under": "-", "drop": None} | row(unchanged)
        for change in changes:
            after = ScenarioPool(size, chances(size, change, detect))
            drop = round(before.means[change, "coped"] - after.means[change, "coped"], 2)
            worse = compare(before, after, CHANGED, detect)
            yield case | {"worse under": change, "drop": drop} | row(worse)


if __name__ == "__main__":
    for clerks in [
        ("the scenario", chances_of, 8, ["declined", "stale"]),
        ("the scenario", chances_of, 70, ["declined", "stale"]),
        ("chance alone", even_chances_of, 8, ["declined"]),
    ]:
        print(tabulate(rows(*clerks), "keys", "github"), end="\n\n", flush=True)
    print(f"This took {time.process_time():.0f} s of CPU.")
