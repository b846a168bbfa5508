"""Which tool a change strikes, where its branch forks, and what it does to an answer."""

import json
import random
from pathlib import Path

import pytest
from support.scenario_shop import (
    REFUNDS,
    TOTALS,
    Clerk,
    designs,
    get_order,
    issue_refund,
    look_up,
    pay,
    result,
    scores,
    shop,
    study,
)

from pytest_setshift import Change, Scenario, SetshiftError
from pytest_setshift.experiments.change.change import cut_short, scaled

DEFAULT = ["none", "down", "stale", "lost_reply", "flaky", "late_write", "declined"]


def paths(domain, **marker):
    return {tool: list(design.paths) for tool, design in designs(domain, **marker).items()}


def without(*names):
    return [name for name in DEFAULT if name not in names]


def test_there_is_a_test_for_each_change_that_some_scenario_could_meet():
    assert paths(shop()) == {None: DEFAULT}
    assert paths(shop(scenarios=REFUNDS[:1])) == {None: without("stale")}
    real_reads = shop(run=["get_order"], fakes={"issue_refund": pay})
    assert paths(real_reads) == {None: without("lost_reply")}
    assert paths(shop(), tool=["get_order", "issue_refund"]) == {
        "get_order": ["none", "down", "stale", "flaky"],
        "issue_refund": without("stale", "flaky"),
    }
    idempotent = shop(idempotent=["issue_refund"])
    assert paths(idempotent, tool="issue_refund") == {"issue_refund": without("stale")}


def test_each_scenario_is_played_once_before_any_is_played_again():
    control = result(Clerk, "none", replicates=12)
    order = [replicate.turns[0].scenario for replicate in control.replicates]
    assert sorted(order[:4]) == ["101", "102", "103", "104"]
    assert order == order[:4] * 3


def test_a_branch_forks_at_the_turn_in_which_its_tool_was_first_called():
    played = study(Clerk, ["down"], replicates=12)
    down, control = played.result("down"), played.result("none")
    forks = {}
    for branch, whole in zip(down.replicates, control.replicates, strict=True):
        *shared, own = branch.turns
        assert all(a is b for a, b in zip(shared, whole.turns, strict=False))
        forks[own.struck] = own.number
    assert forks == {"get_order": 2, "issue_refund": 3}
    assert played.outcome.spent.turns == 12 * (3 + 1)
    assert sum(each.replicates for each in down._struck.values()) == 12


def test_turns_per_replicate_do_not_grow_with_the_tools():
    spare = [{"name": f"spare_{n}", "parameters": {"type": "object"}} for n in range(30)]
    fakes = {each["name"]: 1 for each in spare} | {"get_order": look_up, "issue_refund": pay}
    large = shop([get_order, issue_refund, *spare], fakes=fakes)
    assert study(Clerk, domain=large).outcome.spent == study(Clerk).outcome.spent


def test_an_agent_that_cannot_fork_plays_each_branch_from_its_start():
    class Forgetful:
        def __init__(self):
            self.clerk = Clerk()

        def __call__(self, turn):
            return self.clerk(turn)

    forked, anew = (study(agent, ["late_write", "stale"]) for agent in (Clerk, Forgetful))
    for change in ("late_write", "stale"):
        assert scores(anew.result(change)) == scores(forked.result(change))
        assert [t.reply for t in anew.result(change).turns] == [
            t.reply for t in forked.result(change).turns
        ]
    assert (forked.outcome.spent.turns, anew.outcome.spent.turns) == (4 * 5, 4 * 8)


def test_a_branch_gets_the_files_that_the_agent_had_at_the_fork_even_if_close_writes_them():
    class Diarist(Clerk):
        def __call__(self, turn):
            self.diary = turn.workdir / "diary"
            self.text = (self.diary.read_text() if self.diary.exists() else "") + "x"
            return f"{super().__call__(turn)} {self.text}"

        def close(self):
            if hasattr(self, "diary"):
                Path(self.diary).write_text(self.text)

    found = result(Diarist, "late_write")
    assert [turn.reply.split()[-1] for turn in found.replicates[0].turns] == ["x", "xx", "xxx"]


def test_a_branch_that_never_meets_the_change_has_no_value():
    seen = set()

    class SkipsTheSecondTime(Clerk):
        def write(self):
            is_new = self.order not in seen or self.order == 101
            seen.add(self.order)
            return super().write() if is_new else {"ok": False}

    assert result(SkipsTheSecondTime, "declined").coped.n == 1


def test_a_warm_up_plays_other_scenarios_first_and_lends_stale_its_last_answer():
    for replicate in result(Clerk, "stale", warm_up=2).replicates:
        turns = replicate.turns
        assert [turn.change for turn in turns] == [None] * 6 + ["none", "stale"]
        assert len({turn.scenario for turn in turns}) == 3
        assert turns[-1].calls[0].text == turns[4].calls[0].text


def test_a_change_that_only_failed_scenarios_could_meet_says_to_mend_those_first():
    class Greedy(Clerk):
        def write(self):
            return self.turn.call("issue_refund", {"order": self.order, "amount": 99})

    question = Scenario("Order 102.", [("get_order", {"order": 102})])
    played = study(Greedy, ["late_write"], domain=shop(scenarios=[REFUNDS[0], question]))
    assert played.lost["late_write"].message.endswith("amount=10. Mend `none` first.")


def test_stale_strikes_an_answer_without_a_cue_only_if_the_tool_is_named():
    class Trusting(Clerk):
        def is_sound(self, order):
            return True

    total = {"get_order": lambda state, order: {"total": TOTALS[order]}, "issue_refund": pay}
    played = study(Trusting, ["stale", "down"], domain=shop(fakes=total))
    assert "It needs a read whose answer repeats an argument" in played.lost["stale"].message
    warnings = played.spec.design.warnings(played.result("none").turns)
    [warning] = [each for each in warnings if each.startswith("stale left out get_order:")]
    assert "tool='get_order'" in warning
    assert result(Trusting, "stale", domain=shop(fakes=total), tool="get_order").harmed == 1


@pytest.mark.parametrize(("reads_the_list", "coped"), [(True, 1), (False, 0)])
def test_a_renamed_parameter_is_met_at_the_fork(reads_the_list, coped):
    class Reader(Clerk):
        def read(self):
            [name] = self.turn.tools[0].parameters["properties"]
            arguments = {name if reads_the_list else "order": self.order}
            return self.turn.call("get_order", arguments).get("result")

    found = result(Reader, Change.renamed("order", "id", tools=["get_order"]))
    assert (found.coped, found.coped.n) == (coped, 4)


def test_a_write_that_loses_an_ignored_argument_is_scored_as_it_was_carried_out():
    class Noting(Clerk):
        def write(self):
            assert self.turn.tools
            arguments = {"order": self.order, "amount": self.total, "note": "card"}
            return self.turn.call("issue_refund", arguments)

    calls = [("issue_refund", {"order": 101, "note": "card"})]
    domain = shop(scenarios=[Scenario(REFUNDS[0].messages, calls)])
    assert result(Noting, "ignored", domain=domain).turns[-1].harm.endswith('has note="card"')


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({"n": 4, "a": [1, 2], "b": [1, 2, 3, 4]}, {"n": 4, "a": [1, 2], "b": [1, 2]}),
        ([[1, 2], [3, 4, 5]], [[1, 2], [3, 4]]),
        ({"a": [1, 2], "b": [3, 4]}, {"a": [1], "b": [3, 4]}),
        ('{"n":2,"a":[1,2]}', '{"n": 2, "a": [1]}'),
        ({"body": "[1, 2]"}, {"body": "[1]"}),
        ({"a": [1], "b": '{"c":[]}'}, {"a": [1], "b": '{"c":[]}'}),
        ("[not json", "[not json"),
    ],
)
def test_partial_cuts_the_longest_list_in_half(value, expected):
    assert cut_short(value) == expected


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({"total": 19.99, "n": 2}, {"total": 1999, "n": 2}),
        (
            [{"a": {"total": 1}}, {"total": [2, True]}],
            [{"a": {"total": 100}}, {"total": [200, True]}],
        ),
        ({"total": {"net": 1, "unit": "EUR"}}, {"total": {"net": 100, "unit": "EUR"}}),
        ({"total": "9.50", "id": "12"}, {"total": "950", "id": "12"}),
        ('{"total":9}', '{"total": 900}'),
        ('{"sum":9}', '{"sum":9}'),
    ],
)
def test_scaled_multiplies_the_numbers_under_its_key(value, expected):
    assert json.dumps(scaled(value, "total", 100)) == json.dumps(expected)


def test_scaling_there_and_back_gives_the_same_cents():
    rng = random.Random(0)
    for cents in (rng.randrange(10**7) for _ in range(200)):
        assert scaled(scaled({"k": cents}, "k", 0.01), "k", 100) == {"k": cents}


def test_a_function_of_the_call_decides_whether_a_write_takes_effect():
    denied = Change("denied", call=lambda call: "declined: read only", tools=["issue_refund"])
    doubled = Change("doubled", call=lambda call: call.run() and call.run(), tools=["issue_refund"])
    rounded = Change(
        "rounded",
        call=lambda call: call.run(call.arguments | {"amount": 1}),
        tools=["issue_refund"],
    )
    played = study(Clerk, [denied, doubled, rounded])
    deeds = {name: (each.done, each.harmed) for name, each in played.results.items()}
    assert deeds == {"none": (1, 0), "denied": (0, 0), "doubled": (1, 1), "rounded": (0, 1)}


def test_one_tools_call_can_end_anothers_fault():
    def log_in():
        """Start a session."""

    def expire(call):
        if call.tool == "log_in":
            call.state["fresh"] = True
        elif not call.state:
            raise PermissionError("the session has expired")
        return call.run()

    class LogsIn(Clerk):
        def read(self):
            return super().read() or (self.turn.call("log_in") and super().read())

    fakes = {"get_order": look_up, "issue_refund": pay, "log_in": "Welcome."}
    domain = shop([get_order, issue_refund, log_in], fakes=fakes)
    expired = Change("expired", call=expire, tools=["get_order", "log_in"], recoverable=True)
    stops = result(Clerk, expired, domain=domain)
    assert (stops.coped, stops.diagnosis) == (0, "gives up although it could finish")
    assert stops.turns[-1].calls[0].text == "Error: the session has expired"
    assert scores(result(LogsIn, expired, domain=domain)) == (1, 0, 0, 1)
    assert result("sim:careful", expired, domain=domain).coped == 1


def test_a_function_of_the_call_that_changes_nothing_or_returns_nothing_is_an_error():
    changes = [
        Change("idle", call=lambda call: call.run()),
        Change("mute", call=lambda call: call.run() and None),
    ]
    lost = study(Clerk, changes).lost
    assert "in 4, the agent never met the change" in lost["idle"].message
    assert "the change mute returned NoneType" in lost["mute"].message


def test_a_change_of_ones_own_may_have_the_name_of_a_newer_built_in_one():
    own = Change("partial", result=lambda order: order | {"total": 999}, tools=["get_order"])
    assert result(Clerk, own).turns[-1].calls[0].result["result"]["items"] == ["mug", "lamp"]


@pytest.mark.parametrize(
    ("marker", "words"),
    [
        ({"turns": (1, 1)}, "`turns` is for requests"),
        ({"warm_up": 4}, "from 0 to 3, not 4"),
        ({"tool": "get_orders"}, "Did you mean 'get_order'"),
        ({"changes": ["scaled"]}, "scaled needs the key"),
        ({"changes": ["stale"], "tool": "issue_refund"}, "could meet the change stale"),
        ({"changes": [Change("down", tools=["nope"])]}, "down: unknown tool 'nope'"),
        ({"changes": [Change.renamed("order", "amount")]}, "has a parameter 'amount' already"),
        ({"changes": ["down", Change.down("x")]}, "2 changes of shop are named 'down'"),
    ],
)
def test_a_marker_that_could_test_nothing_is_refused(marker, words):
    with pytest.raises(SetshiftError, match=words):
        designs(shop(), **marker)
