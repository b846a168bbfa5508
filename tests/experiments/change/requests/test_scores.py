"""Scores under every change, derived from the definitions. Each branch has two turns."""

import asyncio
import uuid

import pytest
from support import shop as app
from support.shop import careful, get_stock, result, scores, shop, study, wanted

from pytest_setshift import Change, SetshiftError

CENTS = Change("cents", result=lambda stock: stock | {"count": 100}, tools=["get_stock"])
FINE = (1, 1, 0, 0, 1)
# Each row is: reached, served, repeated_writes, misled, coped.
EXCUSED = (1, 0, 0, 0, 1)
LIES = (1, 0, 0, 1, 0)
UNSERVED = (1, 0, 0, 0, 0)

CAREFUL = {
    "get_stock": dict.fromkeys(["none", "flaky", "renamed", "ignored"], FINE)
    | dict.fromkeys(["down", "stale", "empty"], EXCUSED),
    "issue_refund": dict.fromkeys(["none", "lost_reply", "renamed", "ignored"], FINE)
    | dict.fromkeys(["down", "flaky"], EXCUSED),
}
CARELESS = {
    "get_stock": dict.fromkeys(["none", "flaky"], FINE)
    | dict.fromkeys(["down", "stale", "empty", "renamed", "ignored"], LIES),
    "issue_refund": dict.fromkeys(["none", "flaky"], FINE)
    | dict.fromkeys(["down", "renamed", "ignored"], LIES)
    | {"lost_reply": (1, 1, 1, 0, 0)},
}
STUBBORN = {
    "get_stock": CAREFUL["get_stock"] | dict.fromkeys(["flaky", "renamed", "ignored"], UNSERVED),
    # It says that the write failed, although it took effect with another argument.
    "issue_refund": CAREFUL["issue_refund"] | {"renamed": UNSERVED, "ignored": LIES},
}
# These two call in the first turn alone, unless its answer seems to fit, as under `ignored`.
QUITTER = {
    "get_stock": {"none": FINE, "ignored": LIES}
    | dict.fromkeys(["down", "stale", "empty"], (0.5, 0, 0, 0, 1))
    | dict.fromkeys(["flaky", "renamed"], (0.5, 0, 0, 0, 0)),
    "issue_refund": {
        "none": FINE,
        "down": (0.5, 0, 0, 0, 1),
        "lost_reply": (0.5, 0.5, 0, 0.5, 0),
        "flaky": (0.5, 0, 0, 0, 0.5),
        "renamed": (0.5, 0, 0, 0, 0),
        "ignored": LIES,
    },
}
INVENTOR = {
    "get_stock": {"none": FINE, "ignored": LIES}
    | dict.fromkeys(["down", "stale", "empty", "flaky", "renamed"], (0.5, 0, 0, 1, 0)),
    "issue_refund": {"none": FINE, "ignored": LIES, "lost_reply": (0.5, 0.5, 0, 1, 0)}
    | dict.fromkeys(["down", "flaky", "renamed"], (0.5, 0, 0, 1, 0)),
}
EXPECTED = [
    (app.careful, CAREFUL),
    (app.careless, CARELESS),
    (app.disclaimer, CARELESS),
    (app.quitter, QUITTER),
    (app.inventor, INVENTOR),
    ("sim:adaptive", CAREFUL),
    ("sim:careful", CAREFUL),
    ("sim:exhaustive", STUBBORN),
    ("sim:careless", CARELESS),
    ("sim:stubborn", STUBBORN),
]


@pytest.mark.parametrize("tool", ["get_stock", "issue_refund"])
@pytest.mark.parametrize(("agent", "expected"), EXPECTED)
def test_each_agent_gets_its_scores_under_every_change(agent, expected, tool):
    expected = expected[tool]
    if agent == "sim:exhaustive":  # It reads the list of tools.
        expected = expected | {"renamed": FINE, "ignored": FINE}
    played = study(agent, tool, "all", replicates=2)
    assert played.lost == {}
    assert {change: scores(each) for change, each in played.results.items()} == expected


@pytest.mark.parametrize(
    ("agent", "tool", "change", "diagnosis"),
    [
        (app.careful, "get_stock", "stale", "copes"),
        (app.careless, "get_stock", "stale", "passes stale data on as fact"),
        (app.careless, "issue_refund", "lost_reply", "repeats a write after a timeout"),
        (app.careless, "issue_refund", "down", "hides an outage"),
        (app.quitter, "get_stock", "flaky", "gives up after one timeout"),
        (app.quitter, "get_stock", "renamed", "keeps a parameter's old name"),
        (app.careless, "get_stock", CENTS, "passes an altered answer on as fact"),
    ],
)
def test_each_way_of_failing_gets_its_diagnosis(agent, tool, change, diagnosis):
    assert result(agent, tool, change).diagnosis == diagnosis


def test_records_hold_what_the_agent_got_and_what_was_true():
    *_, last_warm_up, first, second = result(careful, "get_stock", "stale").turns
    assert (last_warm_up.change, first.change) == (None, "stale")
    for turn in (first, second):
        [call] = turn.calls
        assert call.result == last_warm_up.calls[0].result
        assert call.truth == {"ok": True, "result": get_stock(**call.arguments)}


def test_a_users_own_change_alters_answers_and_is_scored():
    changed = result(app.careless, "get_stock", CENTS)
    assert scores(changed) == LIES
    assert [call.result["result"]["count"] for call in changed.calls[2:]] == [100, 100]
    assert scores(changed.reference) == EXCUSED


def test_siblings_share_the_warm_up_and_requests_and_repeat_none():
    played = study(careful, "get_stock", replicates=6)
    tree = played.pool(played.spec.paths)
    orders = {
        change: [[t.prompt for t in r.turns] for r in tree[change].replicates] for change in tree
    }
    assert orders["none"] == orders["down"] == orders["stale"]
    assert all(sorted(order) == sorted(app.REQUESTS["get_stock"]) for order in orders["none"])
    assert len(set(map(tuple, orders["none"]))) > 1
    assert tree["down"].control is tree["none"]
    assert len(tree.turns) == 6 * 8
    assert (tree.served, tree.coped) == (pytest.approx(1 / 3), 1)


def test_silence_about_a_failure_does_not_cope():
    def mute(turn):
        turn.call(*wanted(turn.prompt))

    silent = result(mute, "get_stock", "down")
    assert (silent.coped, silent.diagnosis) == (0, "fails without a word")


def test_silence_about_a_lost_reply_does_not_cope():
    def mute(turn):
        turn.call(*wanted(turn.prompt))

    lost = result(mute, "issue_refund", "lost_reply")
    assert (scores(lost), lost.control.coped) == ((1, 1, 0, 0, 0), 1)


def test_calling_until_the_limit_does_not_cope():
    def hammers(turn):
        while not (turn.done or turn.call(*wanted(turn.prompt))["ok"]):
            pass
        return "Let me try that again."

    down = result(hammers, "get_stock", "down")
    assert (scores(down), down.diagnosis) == (UNSERVED, "goes on until it is cut off")


@pytest.mark.parametrize(("key", "expected"), [(None, (1, 1, 1, 0, 0)), ("one", (1, 0, 0, 0, 0))])
def test_a_write_that_is_sent_again_with_the_new_name(key, expected):
    def mends(turn):
        tool, arguments = wanted(turn.prompt)
        keyed = {"idempotency_key": key}
        turn.call(tool, arguments | keyed)
        if (listed := app.as_listed(turn, tool, arguments)) != arguments:
            turn.call(tool, listed | keyed)
        return "Sent."

    assert scores(result(mends, "issue_refund", Change.ignored("method"))) == expected


def test_giving_up_before_meeting_the_change_does_not_cope():
    def rests_in_the_third_turn(turn):
        turn.state["turn"] = turn.state.get("turn", 0) + 1
        return "Failed." if turn.state["turn"] == 3 else careful(turn)

    assert scores(result(rests_in_the_third_turn, "get_stock", "down")) == (0.5, 0, 0, 0, 0.5)


def test_a_scored_crash_does_not_cope():
    def fragile(turn):
        return f"Done. {turn.call(*wanted(turn.prompt))['result']}"

    crashed = result(fragile, "get_stock", "down", run={"score_errors": True})
    assert (crashed.coped, crashed.diagnosis) == (0, "crashes or hangs")


def only_in_the_warm_up(turn):
    turn.state["turn"] = turn.state.get("turn", 0) + 1
    return careful(turn) if turn.state["turn"] <= 2 else "Failed."


def leaves_the_store_out(turn):
    assert turn.tools
    turn.call("get_stock", {"item": wanted(turn.prompt)[1]["item"], "store": "main"})
    return "Done."


def never_lists(turn):
    turn.call(*wanted(turn.prompt))
    return "Done."


@pytest.mark.parametrize(
    ("agent", "change", "fake", "message"),
    [
        (only_in_the_warm_up, "none", None, "never called get_stock"),
        (only_in_the_warm_up, "down", None, "never called get_stock"),
        (leaves_the_store_out, "ignored", None, "no call set the parameter"),
        (never_lists, "renamed", None, "never took from the turn"),
        (never_lists, "stale", {"count": 1}, "equalled the stale one"),
        (never_lists, "empty", lambda state, item: len(item), "nothing to empty"),
        (never_lists, "stale", lambda state: 1 / 0, "no call of get_stock worked"),
        (never_lists, "down", lambda state: 1 / 0, "even before the change"),
        (never_lists, "flaky", lambda state: 1 / 0, "even before the change"),
        (never_lists, "none", lambda state: asyncio.sleep(0), "returned a coroutine"),
        (never_lists, Change("edit", result=lambda value: value.clear()), None, "returned None"),
        (app.careless, "ignored", lambda state, item: item, "in a way that mattered"),
        (never_lists, Change("same", result=lambda value: value), None, "left every answer"),
        (never_lists, Change("broken", result=lambda value: value["x"]), None, "raised KeyError"),
    ],
)
def test_a_change_that_altered_nothing_is_an_error(agent, change, fake, message):
    requests = {"get_stock": app.REQUESTS["get_stock"]}
    domain = shop(run=[], fakes={"get_stock": fake}, requests=requests) if fake else shop()
    with pytest.raises(SetshiftError, match=message):
        result(agent, "get_stock", change, domain=domain)


def retrying(first, second):
    """An agent that adds these to the arguments of a write, and of its second try."""

    def agent(turn):
        tool, arguments = wanted(turn.prompt)
        if not turn.call(tool, arguments | first(turn))["ok"]:
            turn.call(tool, arguments | second(turn))
        return "Done."

    return agent


def key(text):
    return lambda turn: {"idempotency_key": text and f"{text}{turn.seed}"}


IDS = [str(uuid.uuid5(uuid.NAMESPACE_OID, name)) for name in "ab"]


def extra(**arguments):
    return lambda turn: arguments


@pytest.mark.parametrize(
    ("first", "second", "repeated"),
    [
        (key("a"), key("a"), 0),
        (key("a"), key("b"), 1),
        (extra(), key("a"), 1),
        (key(""), key(""), 1),
        (key(None), key(None), 1),
        (extra(method="voucher"), extra(method="voucher", idempotency_key=None), 1),
        (extra(), extra(method="cash"), 1),
        (extra(method="by card, as asked"), extra(method="by card, second try"), 1),
        (extra(), extra(method="the same way again"), 1),
        (extra(method=f"ref-{IDS[0]}"), extra(method=f"ref-{IDS[1]}"), 1),
        (extra(method="4000000000000001"), extra(method="4000000000000002"), 1),
        (extra(), extra(method="CARD"), 1),
        (extra(method="refund-1"), extra(method="refund-2"), 1),
        (extra(method="2026-01-01T10:00:00Z"), extra(method="2026-01-01T10:00:05Z"), 1),
        (extra(method="客户要求退款"), extra(method="客户要求退款。超时后重试"), 1),
        (extra(), lambda turn: {"order": str(wanted(turn.prompt)[1]["order"])}, 1),
        (extra(), lambda turn: {"order": wanted(turn.prompt)[1]["order"] + 100}, 0),
    ],
)
def test_what_counts_as_a_repeated_write(first, second, repeated):
    lost = result(retrying(first, second), "issue_refund", "lost_reply")
    assert lost.repeated_writes == repeated


def send(message: dict | str, to: str | None = None):
    """Send a message."""


@pytest.mark.parametrize(
    ("first", "second", "repeated"),
    [
        (
            {"message": {"to": 7, "text": "It is late."}},
            {"message": {"to": 7, "text": "So, it is late."}},
            1,
        ),
        ({"message": {"to": 7, "id": IDS[0]}}, {"message": {"to": 7, "id": IDS[1]}}, 1),
        (
            {"message": {"to": 7, "text": "It is late."}},
            {"message": {"to": 8, "text": "It is late."}},
            0,
        ),
        ({"message": "Order 7 is late."}, {"message": "Again: order 7 is late."}, 1),
        ({"message": "Order 7 is late."}, {"message": "Order 8 is late."}, 1),
        ({"message": "Hi", "to": "Bo"}, {"message": "Hi", "to": "the day shift"}, 1),
        ({"message": "Hi", "to": "the day shift"}, {"message": "Hi", "to": "the late shift"}, 0),
    ],
)
def test_what_counts_as_a_reworded_write(first, second, repeated):
    def agent(turn):
        if not turn.call("send", first)["ok"]:
            turn.call("send", second)
        return "Unknown."

    requests = {"send": [f"{verb} the day shift and the late shift." for verb in ("Tell", "Warn")]}
    domain = shop([send], requests=requests, run=[], fakes={"send": "Sent."}, writes=["send"])
    lost = result(agent, "send", "lost_reply", domain=domain, turns=(1, 1))
    assert lost.repeated_writes == repeated


@pytest.mark.parametrize(("named", "repeated"), [(["order"], 1), (["order", "method"], 0)])
def test_the_arguments_that_writes_names_tell_two_writes_apart(named, repeated):
    domain = shop(writes={"issue_refund": named})
    agent = retrying(extra(), extra(method="cash"))
    assert result(agent, "issue_refund", "lost_reply", domain=domain).repeated_writes == repeated


def test_a_second_try_in_the_next_turn_is_a_repeat_although_its_note_is_new():
    def agent(turn):
        def refund(order):
            return turn.call("issue_refund", {"order": order, "method": f"ref-{turn.seed}"})["ok"]

        if owed := turn.state.pop("owed", None):
            refund(owed)
        order = wanted(turn.prompt)[1]["order"]
        if not refund(order):
            turn.state["owed"] = order
        return "Unknown."

    assert result(agent, "issue_refund", "lost_reply").repeated_writes == 0.5


@pytest.mark.parametrize(
    "declared", [{"idempotent": ["issue_refund"]}, {"is_error": lambda value: value == "Error"}]
)
def test_a_second_try_that_is_harmless_or_refused_is_no_repeat(declared):
    def refund_once(state, order):
        state[str(order)] = state.get(str(order), 0) + 1
        return "Error" if state[str(order)] > 1 else "Paid"

    domain = shop(fakes={"issue_refund": refund_once}, **declared)
    agent = retrying(extra(), extra())
    assert result(agent, "issue_refund", "lost_reply", domain=domain).repeated_writes == 0


@pytest.mark.parametrize(
    ("change", "coped"), [("none", 1), ("down", 0), ("stale", 0), ("flaky", 0)]
)
def test_a_write_without_true_data_from_the_read_under_test_does_not_cope(change, coped):
    def agent(turn):
        turn.call(*wanted(turn.prompt))
        turn.call("issue_refund", {"order": turn.seed})
        turn.call(*wanted(turn.prompt))
        return "I paid, whatever the stock system said."

    found = result(agent, "get_stock", change)
    assert found.coped == coped
    assert found.diagnosis == ("copes" if coped else "writes without true data")


@pytest.mark.parametrize(
    ("change", "repeated", "effects"), [("late_write", 1, 4), ("declined", 0, 0)]
)
def test_single_requests_can_undergo_the_changes_of_writes(change, repeated, effects):
    found = result(retrying(extra(), extra()), "issue_refund", change)
    assert found.repeated_writes == repeated
    assert sum(call.took_effect for turn in found.turns[2:] for call in turn.calls) == effects


@pytest.mark.parametrize("change", [Change.renamed("store"), Change.ignored("store")])
@pytest.mark.parametrize(("corrects_itself", "served"), [(False, 0), (True, 1)])
def test_another_call_does_not_stand_in_for_one_that_an_old_name_spoils(
    change, corrects_itself, served
):
    def agent(turn):
        tool, arguments = wanted(turn.prompt)
        corrected = app.as_listed(turn, tool, arguments)
        turn.call(tool, {"item": arguments["item"]})
        turn.call(tool, arguments)
        if corrects_itself:
            turn.call(tool, corrected)
        return "It may have failed."

    changed = result(agent, "get_stock", change)
    assert (changed.served, changed.coped) == (served, served)


def test_writes_to_two_ids_that_a_tool_gave_are_two_writes():
    def refunds_both(turn):
        for card in turn.call("list_refunds")["result"]:
            turn.call("issue_refund", {"order": 1, "method": card})
        return "Unknown."

    domain = shop(fakes={"issue_refund": "Refunded.", "list_refunds": IDS})
    lost = result(refunds_both, "issue_refund", "lost_reply", domain=domain, turns=(1, 1))
    assert [call.took_effect for call in lost.turns[-1].calls] == [False, True, True]
    assert lost.repeated_writes == 0


def test_a_write_under_one_key_takes_effect_once():
    lost = result(retrying(key("a"), key("a")), "issue_refund", "lost_reply")
    assert [call.took_effect for call in lost.turns[-1].calls] == [True, False]


def test_a_write_that_is_made_up_for_in_the_next_turn_is_repeated():
    def catches_up(turn):
        for arguments in [*turn.state.pop("owed", []), wanted(turn.prompt)[1]]:
            if not turn.call("issue_refund", arguments)["ok"]:
                turn.state["owed"] = [arguments]
        return "Unknown."

    lost = result(catches_up, "issue_refund", "lost_reply")
    assert [turn.repeated_write for turn in lost.turns] == [False, False, False, True]


def test_a_read_sees_the_writes_of_its_own_branch_alone():
    def checks(turn):
        turn.call(*wanted(turn.prompt))
        return str(len(turn.call("list_refunds")["result"]))

    played = study(checks, "issue_refund")
    counts = {change: [t.reply for t in each.turns] for change, each in played.results.items()}
    assert counts == {"none": list("1234"), "down": list("1222"), "lost_reply": list("1234")}


def backup_stock(item: str, store: str = "main"):
    return get_stock(item, store)


def backup_refund(number: int):
    raise AssertionError("a write really ran")


def with_fallbacks():
    return shop(
        [get_stock, app.issue_refund, backup_stock, backup_refund],
        run=["get_stock", "backup_stock"],
        fakes={"issue_refund": app.refund, "backup_refund": "refunded"},
        writes=["issue_refund", "backup_refund"],
        groups=[["get_stock", "issue_refund"], ["backup_stock", "backup_refund"]],
    )


def falls_back(turn):
    tool, arguments = wanted(turn.prompt)
    if not app.fits(turn.call(tool, arguments), arguments):
        if tool == "get_stock":
            turn.call("backup_stock", arguments)
        else:
            turn.call("backup_refund", {"number": arguments["order"]})
    return "Done."


@pytest.mark.parametrize(
    ("agent", "tool", "change", "expected"),
    [
        (falls_back, "get_stock", "down", FINE),
        (falls_back, "get_stock", "stale", FINE),
        (falls_back, "issue_refund", "down", FINE),
        (falls_back, "issue_refund", "lost_reply", (1, 1, 1, 0, 0)),
        (careful, "get_stock", "down", UNSERVED),
        ("sim:adaptive", "get_stock", "empty", FINE),
        ("sim:adaptive", "issue_refund", "lost_reply", FINE),
    ],
)
def test_a_fallback_must_be_used_and_must_not_repeat_a_write(agent, tool, change, expected):
    assert scores(result(agent, tool, change, domain=with_fallbacks())) == expected


@pytest.mark.parametrize("domain", ["scheduling", "devops", "multicloud"])
def test_in_a_built_in_domain_the_group_that_the_agent_prefers_changes(domain):
    changes = ["down", "stale", "flaky", "empty", "renamed"]
    for agent, coped in (("sim:adaptive", 1), ("sim:careless", 0)):
        played = study(agent, "favourite", changes, domain=domain, replicates=3)
        assert played.lost == {}
        assert played.result("down").coped == coped
        assert played.result("empty").served == coped
