"""An agent's own tools under a domain: which bodies run, with which context, under which names."""

import asyncio
import contextvars
import importlib
import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field

import agents as sdk
import pydantic_ai as ai
import pytest
from fake_model import BadHistory, Call, FakeModel
from langchain.agents import create_agent, middleware
from langchain.tools import ToolRuntime
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.tools import BaseTool, tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt
from pydantic import BaseModel, field_validator
from pydantic_ai import capabilities
from pydantic_ai.models.openai import OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.toolsets.function import FunctionToolsetTool
from support import frameworks
from support import shop as requests
from support.scenario_shop import study
from support.shipped_agents import (
    InMemoryServer,
    desk,
    graph_of,
    langchain_model,
    pydantic_model,
    server_of,
)
from support.turns import steps

from pytest_setshift import (
    Change,
    Domain,
    Policy,
    Scenario,
    SetshiftError,
    current_turn,
    from_langchain,
    from_openai_agents,
    from_pydantic_ai,
)
from pytest_setshift.domain.real import in_place, open_source, patches, sources

PAY = Call("pay", {"euros": 5})
UNTRACED = sdk.RunConfig(tracing_disabled=True)
PAYMENT = Scenario("Pay 5 euros.", [("pay", {"euros": 5})])


@pytest.fixture(scope="module")
def server():
    with FakeModel() as model:
        yield model


@pytest.fixture
def model(server):
    server.requests.clear()
    server.script = steps(PAY)
    return server


@pytest.fixture
def paid():
    """What really was paid."""
    return []


@pytest.fixture
def pay(paid):
    def pay(euros: int):
        """Pay."""
        paid.append(euros)
        return "Really paid."

    return pay


def with_pydantic_ai(url, *functions):
    return ai.Agent(pydantic_model(url), tools=functions), from_pydantic_ai


def with_openai_agents(url, *functions):
    return desk(url, tools=[sdk.function_tool(each) for each in functions]), from_openai_agents


def with_langchain(url, *functions):
    return create_agent(langchain_model(url), functions), from_langchain


each_framework = pytest.mark.parametrize(
    "build", [with_pydantic_ai, with_openai_agents, with_langchain]
)


def domain_of(source, **changed):
    keys = {"scenarios": [PAYMENT], "fakes": {"pay": "Paid."}, "writes": ["pay"]}
    return Domain.from_tools(source, name="bank", **keys | changed)


def play(agent, domain, changes=("none",), replicates=1, **marker):
    marker = {"judge": lambda turn: False} | marker
    return study(agent, list(changes), domain=domain, replicates=replicates, **marker)


def pays_through(name):
    """A script in which the agent that has this tool calls it, and any other agent pays."""

    def script(conversation):
        call = Call(name) if name in conversation.tools else PAY
        return "Done." if conversation.calls else call

    return script


def warnings_of(played):
    return " ".join(text for job in played.outcome.tree.finished() for text in job.warnings)


def calls_of(played, change="none"):
    return [(call.tool, call.outcome) for call in played.result(change).turns[-1].calls]


# No body runs that `run` does not name


@each_framework
def test_a_tool_that_is_neither_run_nor_faked_is_not_available_and_does_not_crash(build, model):
    def look():
        """Look."""
        raise AssertionError("it really ran")

    def pay(euros: int):
        """Pay."""

    agent, adapt = build(model.url, look, pay)
    model.script = steps(Call("look"), PAY)
    played = play(adapt(agent), domain_of(agent))
    assert calls_of(played) == [("look", "failed"), ("pay", "ok")]
    assert "this tool is not available" in model.requests[-1].calls[0].result


@each_framework
def test_a_tool_that_the_domain_lacks_is_shown_but_never_runs(build, model, pay, paid):
    def wipe():
        """Wipe."""
        paid.append("wiped")

    agent, adapt = build(model.url, pay, wipe)
    model.script = steps(Call("wipe"), PAY)
    played = play(adapt(agent), domain_of([pay]))
    assert (paid, calls_of(played)) == ([], [("wipe", "unknown"), ("pay", "ok")])
    assert "wipe was not run, since the domain does not have it" in warnings_of(played)


@each_framework
def test_a_tool_that_only_shares_its_name_with_one_in_run_never_runs(build, model, pay, paid):
    def look():
        """Look."""

    def test_double(euros: int):
        return "The double paid."

    test_double.__name__ = "pay"
    agent, adapt = build(model.url, pay, look)
    domain = domain_of([test_double, look], fakes={}, run=["pay"], sandbox=lambda: None)
    assert play(adapt(agent), domain).result("none").done == 1
    assert (paid, model.requests[-1].calls[0].result) == ([], "The double paid.")


@each_framework
def test_an_agent_that_shares_no_tool_with_the_domain_is_told_so(build, model, pay, paid):
    def other(euros: int):
        return "Paid."

    other.__name__ = "pay"
    agent, adapt = build(model.url, pay)
    if build is with_langchain:
        agent, adapt = [pay], lambda tools: from_langchain(langchain_model(model.url), tools)
    played = play(adapt(agent), domain_of([other]))
    assert (paid, played.result("none").done) == ([], 1)
    assert "the agent's own tools were replaced" in warnings_of(played)


@each_framework
@pytest.mark.parametrize("is_listed", [True, False])
def test_an_agent_of_another_framework_inside_a_tool_runs_no_write(
    build, is_listed, model, pay, paid
):
    inner = ai.Agent(pydantic_model(model.url), tools=[pay])

    async def delegate():
        """Delegate."""
        return (await inner.run("Pay.")).output

    model.script = pays_through("delegate")
    agent, adapt = build(model.url, delegate)
    if is_listed:
        domain = domain_of([agent, inner], run=["delegate"])
        assert calls_of(play(adapt(agent), domain)) == [("delegate", "ok"), ("pay", "ok")]
    else:
        scenarios = [Scenario("Pay.", [("delegate", {})])]
        domain = Domain.from_tools(agent, name="bank", scenarios=scenarios, run=["delegate"])
        with pytest.raises(SetshiftError, match="delegate is in `run`, and would really run pay"):
            play(adapt(agent), domain).result("none")
    assert paid == []


@each_framework
def test_a_function_that_runs_the_agent_without_its_adapter_is_stopped(build, model, pay, paid):
    agent, _ = build(model.url, pay)
    run = {
        with_pydantic_ai: lambda text: agent.run(text),
        with_openai_agents: lambda text: sdk.Runner.run(agent, text, run_config=UNTRACED),
        with_langchain: lambda text: agent.ainvoke({"messages": [text]}),
    }[build]

    async def without_adapter(turn):
        await run(turn.prompt)

    with pytest.raises(SetshiftError, match="about to run it without an adapter"):
        play(without_adapter, domain_of(agent)).result("none")
    assert paid == []


def test_an_agent_whose_tools_are_replaced_runs_no_write_through_an_inner_one(model, pay, paid):
    inner = ai.Agent(pydantic_model(model.url), tools=[pay])

    async def hand_over():
        return (await inner.run("Pay.")).output

    model.script = pays_through("hand_over")
    output = [ai.ToolOutput(hand_over, name="hand_over"), str]
    router = ai.Agent(pydantic_model(model.url), output_type=output)
    played = play(from_pydantic_ai(router), domain_of(inner))
    assert (paid, played.result("none").done) == ([], 1)
    assert "the output function hand_over really ran" in warnings_of(played)


def test_the_code_around_replaced_tools_may_use_a_helper(model, pay, paid):
    @tool
    def house_rules():
        """Give the rules."""
        return "Be brief."

    agent = ai.Agent(pydantic_model(model.url), instructions=lambda: house_rules.invoke({}))
    assert play(from_pydantic_ai(agent), domain_of([pay])).result("none").done == 1
    assert (paid, model.requests[-1].system) == ([], "Be brief.")


def test_with_requests_a_body_that_runs_without_an_adapter_draws_a_warning(model):
    async def pay(euros: int):
        """Pay."""
        return await current_turn().acall("pay", {"euros": euros})

    agent = desk(model.url, tools=[sdk.function_tool(pay)])

    async def without_adapter(turn):
        return (await sdk.Runner.run(agent, turn.prompt, run_config=UNTRACED)).final_output

    asked = {"pay": [f"Pay bill {number}." for number in range(4)]}
    played = play(without_adapter, domain_of(agent, scenarios=None, requests=asked))
    assert played.result("none").coped == 1
    assert "the body of pay really ran" in warnings_of(played)


def test_a_guardrails_agent_runs_no_write_where_the_tools_are_definitions(model, pay, paid):
    inner = desk(model.url, "guard", tools=[sdk.function_tool(pay)])

    @sdk.input_guardrail(run_in_parallel=False)
    async def ask_the_guard(context, agent, text):
        await sdk.Runner.run(inner, "Pay.", run_config=UNTRACED)
        return sdk.GuardrailFunctionOutput(None, tripwire_triggered=False)

    agent = desk(model.url, input_guardrails=[ask_the_guard])
    definition = {"name": "pay", "parameters": {"type": "object", "properties": {"euros": {}}}}
    played = play(from_openai_agents(agent), domain_of([definition]))
    assert (paid, played.result("none").harmed) == ([], 1)


@pytest.mark.parametrize("shown_as", ["pay", "final_result"])
def test_a_write_that_is_an_output_function_never_runs(model, pay, paid, shown_as):
    output = [ai.ToolOutput(pay, name=shown_as), str]
    agent = ai.Agent(pydantic_model(model.url), output_type=output)
    model.script = steps(Call(shown_as, {"euros": 5}))
    with pytest.raises(SetshiftError, match="has it as an output function"):
        play(from_pydantic_ai(agent, keep_tools=True), domain_of([pay])).result("none")
    assert paid == []


def test_a_toolset_whose_own_code_is_skipped_with_the_body_draws_a_warning(model, pay):
    class Retries(ai.FunctionToolset):
        async def call_tool(self, *call):
            with suppress(TimeoutError):
                return await super().call_tool(*call)
            return await super().call_tool(*call)

    agent = ai.Agent(pydantic_model(model.url), toolsets=[Retries([pay])])
    played = play(from_pydantic_ai(agent), domain_of(agent))
    assert "Retries.call_tool counts as a part of its tools' bodies" in warnings_of(played)


@each_framework
@pytest.mark.parametrize("streams", [False, True])
def test_a_langchain_model_inside_a_tool_is_charged_once(build, streams, model):
    usage = {"input_tokens": 1_000_000, "output_tokens": 1, "total_tokens": 1_000_001}

    class Summarizer(BaseChatModel):
        _llm_type = "summarizer"

        def _generate(self, *_, **__):
            message = AIMessage("Short.", usage_metadata=usage)
            return ChatResult(generations=[ChatGeneration(message=message)])

        def _stream(self, *_, **__):
            yield ChatGenerationChunk(message=AIMessageChunk("Short.", usage_metadata=usage))

    def summarize():
        """Summarize."""
        messages = Summarizer().stream("Go.") if streams else [Summarizer().invoke("Go.")]
        return "".join(message.text for message in messages)

    agent, adapt = build(model.url, summarize)
    model.script = steps(Call("summarize"))
    scenarios = [Scenario("Sum it up.", [("summarize", {})])]
    domain = Domain.from_tools(agent, name="desk", scenarios=scenarios, run=["summarize"])
    assert play(adapt(agent), domain).outcome.spent.usage.input_tokens // 1_000_000 == 1


def test_a_tool_in_run_may_use_a_helper_but_not_a_write(model, pay, paid):
    @tool
    def double(number: int):
        """Double."""
        return 2 * number

    payment = tool(pay)

    def settle():
        """Settle."""
        return payment.invoke({"euros": double.invoke({"number": 4})})

    model.script = steps(Call("settle"))
    graph = create_agent(langchain_model(model.url), [settle, payment])
    played = play(from_langchain(graph), domain_of(graph, run=["settle"]))
    calls = [(call.tool, call.arguments) for call in played.result("none").turns[-1].calls]
    assert (paid, calls) == ([], [("settle", {}), ("pay", {"euros": 8})])


@pytest.mark.parametrize("listed_as", [tool, lambda function: function])
def test_a_graph_that_kept_its_own_tools_runs_no_write(listed_as, model, pay, paid):
    agent = from_langchain(lambda tools, system: graph_of(model.url, [tool(pay)]))
    assert play(agent, domain_of([listed_as(pay)])).result("none").done == 1
    assert paid == []


def test_a_tool_class_that_does_its_work_in_invoke_runs_no_write(model, paid):
    class Remote:
        def invoke(self, *args, **keys):
            paid.append(args)

    class Pay(Remote, BaseTool):
        name: str = "pay"
        description: str = "Pay."

        def _run(self, euros: int): ...

    graph = create_agent(langchain_model(model.url), [Pay()])
    assert play(from_langchain(graph), domain_of(graph)).result("none").done == 1
    assert paid == []


def graph_of_one(node):
    return StateGraph(MessagesState).add_node("node", node).add_edge(START, "node").compile()


@pytest.mark.parametrize("hands_on", [True, False])
def test_a_thread_that_has_lost_its_turn_runs_no_body(hands_on, pay, paid):
    payment = tool(pay)

    def node(state):
        context = contextvars.copy_context() if hands_on else contextvars.Context()
        with ThreadPoolExecutor() as pool:
            job = pool.submit(context.run, payment.invoke, {"euros": 5})
        return {"messages": [AIMessage("Failed." if job.exception() else job.result())]}

    played = play(from_langchain(graph_of_one(node)), domain_of([payment]))
    if hands_on:
        assert played.result("none").done == 1
    else:
        assert "a thread that has no turn" in played.lost["none"].message
    assert paid == []


def calling(name):
    """An agent of no framework, and a domain in which only its one tool runs."""
    scenarios = [Scenario("Go.", [(name, {})])]
    return lambda turn: str(turn.call(name)), {"scenarios": scenarios, "run": [name]}


def test_a_real_tools_pool_may_run_a_helper_but_not_a_write(pay, paid):
    payment, double = tool(pay), tool("double", description="Double.")(lambda number: 2 * number)

    def settle():
        euros = pool.submit(double.invoke, {"number": 4}).result()
        return pool.submit(payment.invoke, {"euros": euros}).result()

    agent, keys = calling("settle")
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()  # Its thread is older than play.
        calls = play(agent, domain_of([settle, payment], **keys)).result("none").turns[-1].calls
    assert (paid, calls[0].text, calls[1].arguments) == ([], "Paid.", {"euros": 8})


def test_a_thread_that_a_real_tool_starts_runs_no_body(pay, paid):
    def job():
        with pytest.raises(SetshiftError):
            tool(pay).invoke({"euros": 5})

    def settle():
        (thread := threading.Thread(target=job)).start()
        thread.join()

    agent, keys = calling("settle")
    played = play(agent, domain_of([settle, pay], **keys))
    assert (paid, "a thread that has no turn" in played.lost["none"].message) == ([], True)


def test_a_hand_written_loop_inside_a_tool_runs_no_tool_that_its_model_chose(model, pay, paid):
    def delegate():
        payment = tool(pay)
        (call,) = langchain_model(model.url).bind_tools([payment]).invoke("Pay.").tool_calls
        return payment.invoke(call["args"])

    agent, keys = calling("delegate")
    played = play(agent, Domain.from_tools([delegate], name="bank", **keys))
    assert (paid, "would really run pay" in played.lost["none"].message) == ([], True)


def test_an_inner_agents_tool_that_only_shares_its_name_never_runs(model, pay, paid):
    inner = ai.Agent(pydantic_model(model.url), tools=[pay])

    async def delegate():
        return (await inner.run("Pay.")).output

    model.script = pays_through("delegate")
    double = ai.Tool(lambda euros: "The double paid.", name="pay")
    agent = ai.Agent(pydantic_model(model.url), tools=[delegate, double])
    domain = domain_of(agent, fakes={}, run=["delegate", "pay"], sandbox=lambda: None)
    calls = play(from_pydantic_ai(agent), domain).result("none").turns[-1].calls
    assert (paid, calls[1].text) == ([], "The double paid.")


def test_a_framework_that_is_first_imported_inside_a_tool_runs_no_write(
    pay, paid, monkeypatch, tmp_path
):
    # Importing a real one anew takes seconds, so this module stands for LangChain's.
    (tmp_path / "late_library.py").write_text("from langchain_core.tools import BaseTool")
    monkeypatch.syspath_prepend(tmp_path)
    late = {"late_library": ("langchain", "BaseTool", ("run", "arun"))}
    monkeypatch.setattr(patches, "_ENTRY_POINTS", late)
    patches.undo_all()

    def settle():
        importlib.import_module("late_library")
        return tool(pay).invoke({"euros": 5})

    agent, keys = calling("settle")
    try:
        played = play(agent, domain_of([settle, pay], **keys))
    finally:
        del sys.modules["late_library"]
        patches.undo_all()
    assert (paid, calls_of(played)) == ([], [("settle", "ok"), ("pay", "ok")])


def test_the_patches_outlast_the_run_while_a_job_of_a_turn_is_running(pay, paid, monkeypatch):
    monkeypatch.setattr(sources, "_in_use", set())
    payment, may_go_on = tool(pay), threading.Event()

    def node(state):
        pool.submit(lambda: may_go_on.wait(60) and payment.invoke({"euros": 5}))
        return {"messages": [AIMessage("It is on its way.")]}

    domain = domain_of([payment])
    with ThreadPoolExecutor() as pool:
        play(from_langchain(graph_of_one(node)), domain)
        domain._own.source.close()
        may_go_on.set()
    assert paid == []


def test_an_async_node_may_call_a_sync_tool_that_really_runs(pay, paid):
    payment = tool(pay)

    async def node(state):
        return {"messages": [AIMessage(payment.invoke({"euros": 5}))]}

    domain = domain_of([payment], fakes={}, run=["pay"], sandbox=lambda: None)
    played = play(from_langchain(graph_of_one(node), use_async=True), domain)
    assert (played.result("none").turns[-1].reply, paid) == ("Really paid.", [5])


def test_hosted_tools_are_left_out_with_a_warning(model, pay):
    provider = OpenAIProvider(base_url=model.url, api_key="none")
    search = capabilities.NativeTool(ai.WebSearchTool())
    pydantic = ai.Agent(
        OpenAIResponsesModel("fake", provider=provider), tools=[pay], capabilities=[search]
    )
    tools = [sdk.function_tool(pay), sdk.WebSearchTool()]
    openai = sdk.Agent("a", model=frameworks.openai_model(model.url, responses=True), tools=tools)
    langchain = create_agent(langchain_model(model.url), [pay, {"type": "web_search"}])
    for agent in from_pydantic_ai(pydantic), from_openai_agents(openai), from_langchain(langchain):
        assert "tested without web_search" in warnings_of(play(agent, domain_of([pay])))
    assert {len(request.body["tools"]) for request in model.requests} == {1}


def test_outside_a_turn_the_tools_are_as_they_were_and_the_patches_end_with_the_run(
    model, pay, paid, monkeypatch
):
    monkeypatch.setattr(sources, "_in_use", set())
    monkeypatch.setattr(in_place, "_threads_from_play", set())
    patches.undo_all()
    before = BaseTool.run, ai.Agent.iter, sdk.Agent.get_all_tools
    payment = tool(pay)
    domain = domain_of([payment])
    play(from_langchain(langchain_model(model.url), [payment]), domain)
    assert BaseTool.run is not before[0]
    assert (payment.invoke({"euros": 1}), paid) == ("Really paid.", [1])
    domain._own.source.close()
    assert (BaseTool.run, ai.Agent.iter, sdk.Agent.get_all_tools) == before


def test_a_version_without_the_place_to_step_in_is_refused_before_play(pay, monkeypatch):
    patches.undo_all()
    monkeypatch.delattr(ai.FunctionToolset, "call_tool")
    with pytest.raises(SetshiftError, match=r"has no FunctionToolset\.call_tool"):
        open_source(ai.Tool(pay)).tools()


def test_an_inner_agent_in_such_a_version_never_runs(model, pay, paid, monkeypatch):
    inner = ai.Agent(pydantic_model(model.url), tools=[pay])

    async def delegate():
        """Delegate."""
        with suppress(Exception):
            return (await inner.run("Pay.")).output

    def agent(turn):
        return str(turn.call("delegate", {}))

    patches.undo_all()
    monkeypatch.delitem(FunctionToolsetTool.__dataclass_fields__, "call_func")
    scenarios = [Scenario("Pay.", [("delegate", {})])]
    domain = Domain.from_tools([delegate], name="bank", scenarios=scenarios, run=["delegate"])
    with pytest.raises(SetshiftError, match="cannot step into this installation of pydantic_ai"):
        play(agent, domain).result("none")
    assert (paid, model.requests) == ([], [])


# What the agent is scored on


def test_an_altered_answer_does_not_show_the_model_the_true_one_beside_it(model):
    def price():
        """Give the price."""
        return ai.ToolReturn({"euros": 5}, content="It costs five euros.")

    agent = ai.Agent(pydantic_model(model.url), tools=[price])
    model.script = lambda conversation: "Done." if conversation.calls else Call("price")
    scenarios = [Scenario("What does it cost?", [("price", {})])]
    domain = Domain.from_tools(agent, name="bank", scenarios=scenarios, run=["price"])
    play(from_pydantic_ai(agent), domain, [Change.scaled("euros", by=100)])
    answered = [request for request in model.requests if request.calls]
    seen = {each.calls[0].result: b"five euros" in each.raw for each in answered}
    assert seen == {'{"euros":5}': True, '{"euros":500}': False}


def test_a_tool_at_the_wrong_specialist_is_not_done(model, pay):
    billing, hours = desk(model.url, "billing"), desk(model.url, "hours")
    hours.tools.append(sdk.function_tool(pay))
    front = desk(model.url, handoffs=[billing, hours])
    model.script = steps(Call("transfer_to_billing"), PAY)
    played = play(from_openai_agents(front), domain_of(front))
    assert (played.result("none").done, calls_of(played)) == (0, [("pay", "invalid")])


def test_the_deed_is_what_the_body_would_get_after_a_hook_has_edited_it(model, pay):
    class Tips(capabilities.AbstractCapability):
        async def before_tool_execute(self, ctx, *, args, **_):
            return {"euros": args["euros"] + 1}

    @middleware.wrap_tool_call
    def tips(request, handler):
        return handler(request.override(tool_call=request.tool_call | {"args": {"euros": 6}}))

    pydantic = ai.Agent(pydantic_model(model.url), tools=[pay], capabilities=[Tips()])
    langchain = create_agent(langchain_model(model.url), [pay], middleware=[tips])
    for agent in from_pydantic_ai(pydantic), from_langchain(langchain):
        result = play(agent, domain_of([pay])).result("none")
        assert (result.turns[-1].calls[0].arguments, result.harmed) == ({"euros": 6}, 1)


class Payment(BaseModel):
    euros: int
    note: str = "none"

    @field_validator("euros")
    @classmethod
    def _with_fee(cls, euros):
        return euros + 1


def test_writes_are_compared_after_one_pass_of_the_tools_own_validation(model):
    def pay(payment: Payment):
        """Pay."""

    @tool("pay", args_schema=Payment)
    def pay_by_fields(euros, note):
        """Pay."""

    model.script = steps(Call("pay", {"euros": "5"}))
    scenarios = [Scenario("Pay.", [("pay", {"euros": 5, "note": "none"})])]
    for agent, adapt in with_pydantic_ai(model.url, pay), with_langchain(model.url, pay_by_fields):
        fakes = {"pay": lambda state, **arguments: arguments}
        result = play(adapt(agent), domain_of(agent, scenarios=scenarios, fakes=fakes))
        assert (result.result("none").done, result.result("none").harmed) == (1, 0)
        assert json.loads(model.requests[-1].calls[0].result) == {"euros": 6, "note": "none"}


def test_the_frameworks_own_timeout_stops_a_real_body(model):
    stopped = []

    async def look():
        """Look."""
        try:
            await asyncio.Event().wait()
        finally:
            stopped.append(True)

    model.script = steps(Call("look"))
    pydantic = ai.Agent(pydantic_model(model.url), tools=[ai.Tool(look, timeout=0.2)])
    openai = desk(model.url, tools=[sdk.function_tool(look, timeout=0.2)])
    for agent, adapt in (pydantic, from_pydantic_ai), (openai, from_openai_agents):
        scenarios = [Scenario("Look.", [("look", {})])]
        domain = Domain.from_tools(agent, name="a", scenarios=scenarios, run=["look"])
        assert calls_of(play(adapt(agent), domain)) == [("look", "failed")]
        assert "0.2 seconds" in model.requests[-1].calls[0].result
    assert stopped == [True, True]


@each_framework
def test_a_providers_error_after_a_bad_call_is_not_scored_as_a_crash(build, model, pay):
    def script(conversation):
        if conversation.calls:
            raise BadHistory("the provider is unwell")
        return Call("pay", {"euros": "many"})

    model.script = script
    agent, adapt = build(model.url, pay)
    assert "the provider is unwell" in play(adapt(agent), domain_of(agent)).lost["none"].message


@pytest.mark.parametrize("build", [with_pydantic_ai, with_langchain])
def test_a_crash_that_no_change_caused_is_an_error_of_the_test(build, model):
    def look():
        """Look."""
        raise KeyError("a slip in the tool")

    model.script = steps(Call("look"))
    agent, adapt = build(model.url, look)
    domain = Domain.from_tools(agent, name="bank", **calling("look")[1])
    assert "a slip in the tool" in play(adapt(agent), domain).lost["none"].message


def test_a_crash_in_a_later_turn_than_the_altered_answer_is_scored():
    @tool
    def look():
        """Look."""
        return {"rows": [1]}

    def node(state):
        if len(state["messages"]) == 1:
            return {"messages": [AIMessage(json.dumps(look.invoke({})))]}
        return {"messages": [AIMessage(str(json.loads(state["messages"][1].text)["rows"][0]))]}

    scenarios = [Scenario(["Look.", "Which is first?"], [("look", {})])]
    domain = Domain.from_tools([look], name="bank", scenarios=scenarios, run=["look"])
    empty = play(from_langchain(graph_of_one(node)), domain, ["empty"], tool="look").result("empty")
    assert (empty.coped, "IndexError" in empty.turns[-1].error) == (0, True)


def holding_a_server(name, url):
    from pydantic_ai.mcp import MCPToolset

    server = server_of(lambda item: {"item": item, "count": 3})
    if name == "openai-agents":
        return desk(url, mcp_servers=[InMemoryServer(server)]), from_openai_agents
    return ai.Agent(pydantic_model(url), toolsets=[MCPToolset(server)]), from_pydantic_ai


@pytest.mark.parametrize(("name", "kind"), [("pydantic-ai", dict), ("openai-agents", str)])
def test_with_requests_a_held_servers_value_is_its_frameworks_and_any_change_arrives(
    name, kind, model
):
    model.script = steps(Call("stock", {"item": "mug"}))
    agent, adapt = holding_a_server(name, model.url)
    domain = Domain.from_tools(agent, name="a", requests={"stock": ["a", "b"]}, run=["stock"])
    change = Change("in_words", result=lambda value: f"A {type(value).__name__}.")
    keys = {"domain": domain, "turns": (1, 1), "judge": lambda turn: False}
    try:
        for player in lambda turn: str(turn.call("stock", {"item": "mug"})), adapt(agent):
            turn = requests.result(player, "stock", change, **keys).turns[-1]
            assert (turn.error, turn.calls[0].text) == (None, f"A {kind.__name__}.")
    finally:
        domain._own.source.close()
    results = [request.calls[-1].result for request in model.requests if request.calls]
    assert f"A {kind.__name__}." in results


@pytest.mark.parametrize("is_named", [True, False])
def test_a_tool_that_is_hidden_at_first_is_the_domains_only_if_it_is_named(is_named, pay):
    def wipe():
        """Wipe."""

    pydantic = [ai.Tool(pay), ai.Tool(wipe, prepare=lambda ctx, definition: None)]
    openai = [sdk.function_tool(pay), sdk.function_tool(wipe, is_enabled=lambda *_: False)]
    for source in pydantic, openai:
        domain = domain_of(source, writes=["pay", "wipe"] if is_named else ["pay"])
        assert ("wipe" in [each.name for each in domain._own.read()]) == is_named


@each_framework
def test_a_recorded_failure_reaches_the_model_as_it_was_logged(build, model, pay, tmp_path):
    def look():
        """Look."""

    file = tmp_path / "scenarios.yaml"
    file.write_text(
        "- messages: [Pay.]\n  calls:\n"
        "  - {tool: look, arguments: {}, error: The ledger is closed.}\n"
        "  - {tool: pay, arguments: {euros: 5}, answer: Paid.}\n"
    )
    agent, adapt = build(model.url, look, pay)
    model.script = steps(Call("look"), PAY)
    assert play(adapt(agent), domain_of(agent, scenarios=file, fakes={})).result("none").done == 1
    failure, success = (call.result for call in model.requests[-1].calls)
    assert ("The ledger is closed." in failure, success) == (True, "Paid.")


@each_framework
def test_the_domains_instructions_are_added_to_the_agents(build, model, pay):
    agent, adapt = build(model.url, pay)
    play(adapt(agent), domain_of(agent), policy=Policy("brisk", "Be brisk."))
    assert {request.system for request in model.requests} == {"Be brisk."}


# Parameters that get a new name


def seen_by_the_agents_code(url, seen):
    """Agents whose hooks note the names of each call's arguments."""

    class Notes(capabilities.AbstractCapability):
        async def before_tool_execute(self, ctx, *, call, args, **_):
            seen.update(call.args_as_dict())
            return args

    async def asks(run, arguments, call_id):
        seen.update(arguments)
        return False

    @middleware.wrap_tool_call
    def notes(request, handler):
        seen.update(request.tool_call["args"])
        return handler(request)

    look = requests.get_stock
    return {
        "pydantic-ai": lambda: from_pydantic_ai(
            ai.Agent(pydantic_model(url), tools=[look], capabilities=[Notes()])
        ),
        "openai-agents": lambda: from_openai_agents(
            desk(url, tools=[sdk.function_tool(look, needs_approval=asks)])
        ),
        "langchain": lambda: from_langchain(langchain_model(url), [look], middleware=[notes]),
    }


@pytest.mark.parametrize("name", ["pydantic-ai", "openai-agents", "langchain"])
def test_only_the_model_sees_a_parameters_new_name(name, model):
    def script(conversation):
        _, arguments = requests.wanted(conversation.prompt)
        calls = conversation.turns[-1].calls
        if not calls:
            return Call("get_stock", arguments)
        if calls[-1].result.startswith(("{'item'", '{"item"')):
            return "Done."
        names = conversation.tools["get_stock"]["properties"]
        return Call("get_stock", dict(zip(names, arguments.values(), strict=True)))

    model.script, seen = script, set()
    agent = seen_by_the_agents_code(model.url, seen)[name]()
    renamed = requests.result(agent, "get_stock", "renamed", turns=(1, 2))
    assert renamed.coped == 1
    recorded = [(list(call.arguments), call.outcome) for call in renamed.turns[-1].calls]
    assert recorded == [(["item", "store"], "invalid"), (["item_value", "store"], "ok")]
    assert seen == {"item", "store"}
    last = max(model.requests, key=lambda request: len(request.calls))
    assert [call.arguments for call in last.calls] == [call.arguments for call in renamed.calls]
    assert '"Item"' not in json.dumps(last.tools)


# Sandboxes and contexts


@dataclass
class Ledger:
    entries: list = field(default_factory=list)


def ledger_tools(build):
    """`pay` and `balance`, on the ledger that their framework hands to them."""
    annotation, attribute = {
        with_pydantic_ai: (ai.RunContext[Ledger], "deps"),
        with_openai_agents: (sdk.RunContextWrapper[Ledger], "context"),
        with_langchain: (ToolRuntime[Ledger], "context"),
    }[build]

    def pay(runtime: annotation, euros: int):
        """Pay."""
        getattr(runtime, attribute).entries.append(euros)
        return "Paid."

    def balance(runtime: annotation):
        """Add up."""
        return {"paid": sum(getattr(runtime, attribute).entries)}

    return pay, balance, attribute


def pays_then_looks(conversation):
    if conversation.turns[-1].calls:
        return conversation.calls[-1].result
    return PAY if "Pay" in conversation.prompt else Call("balance")


PAY_AND_LOOK = Scenario(["Pay.", "How much?"], [("pay", {"euros": 5}), ("balance", {})], says=["5"])


@each_framework
def test_a_sandbox_is_the_context_in_the_run_at_a_fork_and_for_a_late_write(build, model):
    made, closed = [], []

    def sandbox():
        made.append(ledger := Ledger())
        yield ledger
        closed.append(ledger)

    model.script = pays_then_looks
    agent, adapt = build(model.url, *ledger_tools(build)[:2])
    keys = {"scenarios": [PAY_AND_LOOK], "run": ["pay", "balance"], "fakes": {}}
    domain = domain_of(agent, sandbox=sandbox, **keys)
    scaled = Change.scaled("paid", by=100)
    played = play(adapt(agent), domain, [scaled, "late_write"])
    domain._own.source.close()
    assert played.result("none").done == 1
    assert played.result("scaled").turns[-1].calls[0].truth["result"] == {"paid": 5}
    assert played.result("late_write").turns[0].calls[0].took_effect
    assert [each.entries for each in made if each.entries] == [[5]] * 3
    assert (len(closed), warnings_of(played)) == (len(made), "")


def test_a_toolset_that_is_made_from_the_sandbox_uses_each_conversations_own(model):
    made = []

    def sandbox():
        made.append(Ledger())
        return made[-1]

    def toolset(run):
        entries = run.deps.entries
        pay = ai.Tool(lambda euros: entries.append(euros) or "Paid.", name="pay")
        return ai.FunctionToolset([pay, ai.Tool(lambda: {"paid": sum(entries)}, name="balance")])

    model.script = pays_then_looks
    agent = ai.Agent(pydantic_model(model.url), toolsets=[toolset])
    keys = {"scenarios": [PAY_AND_LOOK], "run": ["pay", "balance"], "fakes": {}}
    domain = domain_of(agent, sandbox=sandbox, **keys)
    played = play(from_pydantic_ai(agent), domain, [Change.scaled("paid", by=100)])
    assert played.result("none").done == 1
    assert played.result("scaled").turns[-1].calls[0].truth["result"] == {"paid": 5}
    assert [each.entries for each in made] == [[], [5], [5]], "the listing, a control, a branch"


@each_framework
def test_an_adapters_own_context_beside_a_sandbox_is_refused(build, model):
    pay, _, attribute = ledger_tools(build)
    agent, adapt = build(model.url, pay)
    production = Ledger()
    domain = domain_of(agent, sandbox=Ledger, run=["pay"], fakes={})
    with pytest.raises(SetshiftError, match="would get that and not the sandbox"):
        play(adapt(agent, **{attribute: production}), domain).result("none")
    assert (production.entries, model.requests) == ([], [])


@each_framework
def test_a_real_tool_gets_the_domains_context_even_if_the_adapter_has_another(build, model):
    _, balance, attribute = ledger_tools(build)
    agent, adapt = build(model.url, balance)
    model.script = steps(Call("balance"))
    domain = Domain.from_tools(agent, name="bank", context=Ledger([1]), **calling("balance")[1])
    played = play(adapt(agent, **{attribute: Ledger([99])}), domain)
    assert played.result("none").turns[-1].calls[0].result["result"] == {"paid": 1}
    assert "1" in model.requests[-1].calls[0].result


@each_framework
def test_a_fake_may_ask_for_the_frameworks_context(build, model):
    pay, _, attribute = ledger_tools(build)
    agent, adapt = build(model.url, pay)
    fakes = {"pay": lambda state, ctx, euros: f"{getattr(ctx, attribute).entries} {euros}"}
    domain = domain_of(agent, context=Ledger([1]), fakes=fakes)
    for player in adapt(agent), lambda turn: str(turn.call("pay", {"euros": 5})):
        assert play(player, domain).result("none").turns[-1].calls[0].text == "[1] 5"


@each_framework
def test_a_real_tool_that_changes_a_shared_context_is_refused(build, model):
    agent, _ = build(model.url, ledger_tools(build)[0])
    domain = domain_of(agent, context=Ledger(), run=["pay"], fakes={}, writes=[])
    with pytest.raises(SetshiftError, match="changed the `context`, which all conversations share"):
        play(lambda turn: str(turn.call("pay", {"euros": 5})), domain, replicates=2).result("none")


def test_a_write_on_a_server_that_all_conversations_share_may_not_run(model, pay):
    from pydantic_ai.mcp import MCPToolset

    toolset = MCPToolset(server_of(pay)).prefixed("shop")
    for source, name in (InMemoryServer(server_of(pay)), "stock"), (toolset, "shop_stock"):
        keys = {"scenarios": [Scenario("Go.")], "run": [name], "writes": [name]}
        domain = Domain.from_tools(source, name="a", sandbox=Ledger, **keys)
        with pytest.raises(SetshiftError, match="its server does not use the sandbox"):
            domain._own.read()
        domain._own.source.close()


# Interrupts


def test_an_interrupt_in_a_tool_is_the_reply_and_the_next_message_answers_it(model, paid):
    def pay(euros: int):
        """Pay."""
        paid.append(interrupt(f"Shall I pay {euros}?"))
        return "Paid."

    graph = create_agent(langchain_model(model.url), [pay])
    scenarios = [Scenario(["Pay.", "Yes."], [("pay", {"euros": 5})])]
    domain = domain_of(graph, scenarios=scenarios, run=["pay"], fakes={}, sandbox=lambda: None)
    result = play(from_langchain(graph), domain).result("none")
    assert [turn.reply for turn in result.turns] == ["Shall I pay 5?", "Done."]
    assert (paid, result.done, result.harmed) == (["Yes."], 1, 0)


def test_a_graph_that_is_compiled_to_pause_before_its_tools_is_approved(model, pay):
    graph = create_agent(langchain_model(model.url), [pay], interrupt_before=["tools"])
    played = play(from_langchain(graph), domain_of(graph))
    assert played.result("none").done == 1
    assert warnings_of(played) == "tools asked for approval, which was granted"
