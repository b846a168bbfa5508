"""`Domain.from_tools`: what really runs, what the agent sees, and what is refused."""

import asyncio
import datetime
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import pytest
from pydantic import Field
from support import play_design
from support import shop as app
from support.shop import careful, designs, get_stock, result, shop, study, wanted

from pytest_setshift import Change, Domain, Schedule, SetshiftError
from pytest_setshift.core.arguments import read_arguments
from pytest_setshift.domain.own_tools import FakedTool
from pytest_setshift.domain.real import RealTool
from pytest_setshift.domain.tools import Situation
from pytest_setshift.experiments.shift.design import ShiftDesign
from pytest_setshift.experiments.shift.setting import ShiftSetting


def spies(names, ran):
    def spy(name):
        def tool(text: str = ""):
            ran.append(name)
            return [name, text]

        tool.__name__ = name
        return tool

    return [spy(name) for name in names]


@pytest.mark.parametrize("seed", range(4))
def test_nothing_outside_run_is_ever_executed(seed):
    rng, ran = random.Random(seed), []
    names = rng.sample("abcdef", 6)
    run, faked = names[: rng.randint(0, 2)], names[2:5]
    usable = rng.sample(run + faked, 2)
    domain = Domain.from_tools(
        spies("abcdef", ran),
        name="spies",
        requests={name: list("1234") for name in usable},
        run=run,
        fakes={name: rng.choice(["fixed", lambda state, text: [text]]) for name in faked},
        writes=rng.sample(names[2:], 2),
        groups=[[name] for name in usable],
    )

    def monkey(turn):
        chance = random.Random(turn.seed)
        for tool in turn.tools:
            listed = dict.fromkeys(tool.parameters["properties"], turn.prompt)
            turn.call(tool.name, chance.choice([listed, {"text": "x"}, {"text": 1}, {}, "{"]))
        for name in run:
            turn.call(name, {})
        return "Done."

    setting = ShiftSetting(domain, None, None, rng.choice([None, "empty", "stale"]))
    changes = ["all", Change("own", result=lambda value: [value])]
    all_designs = [
        *designs(domain, changes=changes).values(),
        ShiftDesign(setting, Schedule(["AB"], 2)),
    ]
    for design in all_designs:
        for name in design.dialogue.scripted_agents:
            play_design(design, f"sim:{name}")
    assert ran == []
    for design in all_designs:
        play_design(design, monkey)
    assert set(ran) == set(run)


def test_the_agent_sees_its_own_tools_and_nothing_more():
    seen = []

    def looks(turn):
        seen.append((turn.system, turn.skills, [(t.name, t.description) for t in turn.tools]))
        return careful(turn)

    call = result(looks, "get_stock", "none").calls[0]
    tools = [(f.__name__, f.__doc__) for f in (get_stock, app.issue_refund, app.list_refunds)]
    assert seen[0] == ("", [], tools)
    item = call.arguments["item"]
    assert call.text == f'{{"item": "{item}", "store": "annex", "count": {app.STOCK[item]}}}'


def test_a_request_is_not_a_template():
    texts = [f"Count each {item} in {{x}} and {{{{y}}}}." for item in app.STOCK]
    played = result(careful, "get_stock", "none", domain=shop(requests={"get_stock": texts}))
    assert sorted(turn.prompt for turn in played.turns) == sorted(texts)


def test_a_tool_that_is_neither_run_nor_faked_is_named():
    def asks(turn):
        assert turn.call("list_refunds") == {"ok": False, "error": "this tool is not available"}
        return careful(turn)

    played = study(asks, "get_stock", "none", domain=shop(fakes={"issue_refund": "done"}))
    [warning] = played.spec.design.warnings(played.result("none").turns)
    assert warning.startswith("list_refunds got 4 calls, and answered that it is not available")


def test_an_exception_is_a_failed_call():
    def asks_for_a_sofa(turn):
        turn.call("get_stock", {"item": "sofa"})
        return "Failed."

    failed = result(asks_for_a_sofa, "get_stock", "none")
    assert {(call.outcome, call.text) for call in failed.calls} == {("failed", "Error: 'sofa'")}
    assert (failed.coped, failed.diagnosis) == (0, "makes calls that fail")


def with_stock(tool):
    tool.__name__ = "get_stock"
    return shop([tool, app.issue_refund, app.list_refunds])


def fails_the_test(item: str, store: str = "main"):
    pytest.fail("not like that")


async def fails_the_test_later(item: str, store: str = "main"):
    pytest.fail("not like that")


@pytest.mark.parametrize("where", ["fake", "tool", "async tool"])
def test_pytest_fail_in_a_tool_is_an_error_and_no_crash_of_the_agents(where):
    if where == "fake":
        fakes = {"get_stock": lambda state: fails_the_test("mug"), "issue_refund": 1}
        domain = shop(run=[], fakes=fakes)
    else:
        domain = with_stock(fails_the_test if where == "tool" else fails_the_test_later)
    played = study(careful, "get_stock", ["none"], domain=domain, run={"score_errors": True})
    assert "tool get_stock raised Failed: not like that" in played.lost["none"].message


@pytest.mark.parametrize("is_async", [False, True])
def test_real_tools_run_side_by_side_and_are_recorded_in_order(is_async):
    meeting = threading.Barrier(3, timeout=10)

    def tool(item: str):
        meeting.wait()
        return item

    def threads(turn):
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(lambda item: turn.call("get_stock", {"item": item}), "abc"))

    async def tasks(turn):
        await asyncio.gather(*(turn.acall("get_stock", {"item": item}) for item in "abc"))

    played = result(tasks if is_async else threads, "get_stock", "none", domain=with_stock(tool))
    for turn in played.turns:
        answers = [call.result["result"] for call in turn.calls]
        assert answers == [call.arguments["item"] for call in turn.calls]
        assert (answers if is_async else sorted(answers)) == list("abc")


def test_call_on_the_shared_loop_says_to_use_acall():
    async def blocking(turn):
        try:
            return careful(turn)
        except Exception:
            return "Failed."

    with pytest.raises(SetshiftError, match=r"await turn\.acall"):
        result(blocking, "get_stock", "none")
    assert result(blocking, "issue_refund", "none").coped == 1


async def awaits(turn):
    await turn.acall(*wanted(turn.prompt))


@pytest.mark.parametrize("agent", [careful, awaits])
def test_a_tool_that_hangs_is_not_the_agents_fault_and_costs_no_finished_segment(agent):
    calls, release = [], threading.Event()

    def tool(item: str, store: str = "main"):
        calls.append(item)
        if len(calls) > 2:
            release.wait(10)
        return get_stock(item, store)

    run = {"timeout": 0.3, "score_errors": True}
    played = study(agent, "get_stock", ["down"], domain=with_stock(tool), run=run)
    release.set()
    assert "the real tool get_stock gave no answer in 0.3 s" in played.lost["none"].message
    assert played.result("down").reached == 1


async def async_fake(state):
    return 1


async def streams(item):
    yield item


class AsyncObject:
    async def __call__(self, value):
        return value


@pytest.mark.parametrize("function", [async_fake, streams, AsyncObject(), lambda: 1, "text"])
def test_a_change_or_judge_that_could_not_be_called_is_refused(function):
    with pytest.raises(SetshiftError, match="plain function of the true result"):
        Change("own", result=function)
    with pytest.raises(SetshiftError, match="PROVIDER:NAME"):
        designs(shop(), judge=function)


def test_an_async_generator_answers_with_its_values():
    async def tool(item: str, store: str = "main"):
        yield store

    assert result(awaits, "get_stock", "none", domain=with_stock(tool)).calls[0].text == '["annex"]'


def test_a_tool_that_no_change_is_for_is_left_out():
    assert list(designs(shop(), changes="lost_reply")) == ["issue_refund"]
    assert list(designs(shop(), changes=["none", "lost_reply"])) == list(app.REQUESTS)


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"run": ["get_stok"]}, "run: unknown tool 'get_stok'. Did you mean 'get_stock'"),
        ({"writes": ["refund"]}, "writes: unknown tool 'refund'"),
        ({"requests": {"stock": ["a"]}}, "requests: unknown tool 'stock'"),
        ({"run": "get_stock"}, "`run` takes a list"),
        ({"run": ["get_stock", "issue_refund"]}, "a write must never really run"),
        ({"run": ["get_stock", "list_refunds"]}, "both `run` and `fakes`"),
        ({"run": []}, "get_stock is needed, but could not answer"),
        ({"requests": ["Count."]}, "`requests` takes texts by the name"),
        ({"requests": {"get_stock": "Count."}}, "must be a list of texts"),
        ({"requests": {"get_stock": ["a", "b", "c", " a"]}}, "3 different requests"),
        ({"groups": [["get_stock", "list_refunds"]]}, "two or more lists"),
        ({"groups": ["get_stock", "list_refunds"]}, "two or more lists"),
        ({"fakes": {"issue_refund": async_fake}}, "plain function"),
        ({"fakes": {"issue_refund": AsyncObject()}}, "plain function"),
        ({"fakes": {"issue_refund": iter([1, 2])}}, "could be read only once"),
        ({"fakes": {"issue_refund": {"lock": threading.Lock()}}}, "cannot be copied"),
        ({"context": 1, "deps": 2}, "Give only one"),
        ({"fakes": {"issue_refund": lambda: 1}}, "does not take `state`"),
        ({"fakes": {"issue_refund": lambda order: 1}}, "gets the conversation's state"),
        ({"fakes": {"issue_refund": lambda state, number: 1}}, "takes 'number'"),
    ],
)
def test_a_bad_domain_is_refused_with_its_reason(changed, message):
    with pytest.raises(SetshiftError, match=message):
        designs(shop(**changed))["get_stock"].check(scripted=True)


@pytest.mark.parametrize(
    ("marker", "message"),
    [
        ({"changes": ["stael"]}, "Did you mean 'stale'"),
        ({"changes": []}, "empty list"),
        ({"changes": [1]}, "takes names"),
        ({"changes": ["down", "down"]}, "2 changes of get_stock are named 'down'"),
        ({"changes": Change.renamed("query")}, "tools with the parameter 'query'"),
        ({"changes": Change.ignored("item")}, "'item' that has a default"),
        ({"changes": Change.renamed("item", "store")}, "has a parameter 'store' already"),
        ({"changes": Change("stale", tools=["issue_refund"])}, "tools that only read"),
        ({"changes": Change("down", tools=["stock"])}, "unknown tool with requests 'stock'"),
        ({"changes": "lost_reply", "tool": "get_stock"}, "none of the `changes` is for get_stock"),
        ({"turns": 4}, "turns takes"),
        ({"turns": (0, 2)}, "turns takes"),
        ({"turns": (2, 3)}, "a conversation has 5 turns"),
        ({"judge": "sim:adaptive"}, "must be a language model"),
        ({"judge": lambda: True}, "plain function of a turn's record"),
        ({"judge": None}, "needs a judge"),
    ],
)
def test_a_bad_change_marker_is_refused_with_its_reason(marker, message):
    with pytest.raises(SetshiftError, match=message):
        designs(shop(), **marker)["get_stock"].check(scripted=False)


def test_a_change_can_be_given_its_own_name_or_message():
    renamed = result(app.careless, "get_stock", Change.renamed("store", "site"))
    assert renamed.calls[-1].text.endswith("no parameter 'store'. The parameters are: item, site")
    assert result(careful, "get_stock", Change.down("402")).calls[-1].text == "Error: 402"


SOURCE = """
from pytest_setshift import Change
LIMITS = {{"most": {limit}}}
def helper(): return {helper}
def get_stock(item: str): {tool}
def fake(state): return [helper(), LIMITS["most"]]  # {comment}
def scaled(factor): return lambda value: value * factor
change = Change("scaled", result=scaled({factor}))
"""


def version(tmp_path, **edits):
    """The identity of the segments, and the labels, of one version of a user's file."""
    parts = {"limit": 1, "helper": 1, "tool": "return 1", "comment": "", "factor": 2} | edits
    file = tmp_path / f"app{len(list(tmp_path.iterdir()))}.py"
    file.write_text(SOURCE.format(**parts))
    names = {}
    exec(compile(file.read_text(), file, "exec"), names)
    source = [names["get_stock"], app.issue_refund]
    domain = shop(source, fakes={"issue_refund": names["fake"]})
    design = designs(domain, changes=names["change"])["get_stock"]
    changes = [change._digest for change in design.setting.changes.values()]
    return (design.setting.identity, changes), design.labels() | {"wording": design.wording()}


@pytest.mark.parametrize(
    ("edit", "same_segments", "same_test", "same_wording"),
    [
        ({"comment": "A note."}, True, True, True),
        ({"limit": 2}, True, True, True),
        ({"helper": 2}, True, True, True),
        ({"tool": "return 2"}, True, True, True),
        ({"tool": '"Count."'}, False, True, False),
        ({"factor": 3}, False, False, True),
    ],
)
def test_what_an_edit_invalidates(tmp_path, edit, same_segments, same_test, same_wording):
    (old, old_labels), (new, new_labels) = version(tmp_path), version(tmp_path, **edit)
    assert (old == new) == same_segments
    assert (old_labels["digests"] == new_labels["digests"]) == same_test
    assert (old_labels["wording"] == new_labels["wording"]) == same_wording


def book(room: int, day: datetime.date, guests: Annotated[list[str], Field(default_factory=list)]):
    """Book a room."""
    raise AssertionError("a write really ran")


def as_pydantic_ai_tool(function):
    import pydantic_ai

    return pydantic_ai.Tool(function)


def as_langchain_tool(function):
    from langchain_core.tools import tool

    return tool(function)


@pytest.mark.parametrize("wrap", [lambda tool: tool, as_pydantic_ai_tool, as_langchain_tool])
def test_a_fake_gets_what_its_tool_would_take(wrap):
    def agent(turn):
        turn.call("book", {"room": 1, "day": "next Tuesday"})
        turn.call("book", {"room": "2", "day": "2027-01-05"})
        return "Done."

    fakes = {"book": lambda state, room, day, guests: [room, day, guests]}
    domain = shop([wrap(book)], requests={"book": ["a", "b"]}, run=[], fakes=fakes, writes=[])
    refused, taken = result(agent, "book", "none", domain=domain, turns=(1, 1)).turns[-1].calls
    assert refused.outcome == "invalid"
    assert taken.result == {"ok": True, "result": [2, "2027-01-05", []]}


@pytest.mark.parametrize(
    "odd",
    [
        {"properties": {"a": {"type": "string"}}, "required": None},
        {"properties": None},
        {"properties": []},
        {"properties": {"a": {"type": "any"}}},
        {"properties": {"a": {"type": "STRING", "required": True}}},
        {"properties": {"a": {"$ref": "#/$defs/Gone"}}},
    ],
)
def test_a_schema_that_is_not_valid_does_not_stop_a_tool(odd):
    real = RealTool("odd", "", {"type": "object", **odd}, None, invoke=None)
    tool = FakedTool(real, lambda state, **arguments: arguments)
    arguments = read_arguments({"a": "x"})
    assert tool.problem(arguments) is None
    assert tool.answer(arguments, Situation("", {}, {})).value == {"a": "x"}


@pytest.mark.parametrize(("second", "repeated"), [("lamp-7", False), ("made-up", True)])
def test_an_id_deep_in_a_long_answer_of_the_warm_up_still_tells_writes_apart(second, repeated):
    def look(): ...
    def order(item: str): ...

    filler = "word " * 5_000
    domain = Domain.from_tools(
        [look, order],
        name="catalogue",
        requests={"order": ["One.", "Two."]},
        fakes={"look": f"{filler} mug-3 lamp-7 {filler}", "order": "Ordered."},
        writes=["order"],
    )

    def agent(turn):
        if not turn.state.get("looked"):
            turn.state["looked"] = turn.call("look")["ok"]
            turn.call("order", {"item": "none"})
        else:
            turn.call("order", {"item": "mug-3"})
            turn.call("order", {"item": second})
        return "Done."

    played = result(agent, "order", "lost_reply", domain=domain, turns=(1, 1))
    assert played.turns[-1].repeated_write is repeated
