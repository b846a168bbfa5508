"""Logs that the real libraries write, while they talk to a scripted model on loopback."""

import asyncio
import json

import pytest
from fake_model import Call, FakeModel

MESSAGES = ["Where is order 7?", "Refund it."]
SCHEMA = {"type": "object", "properties": {"order": {"type": "integer"}}, "required": ["order"]}
TOOLS = [{"name": name, "description": "An order."} for name in ("get_order", "refund")]
ANSWERS = {"get_order": '{"total": 20}', "refund": "Too late."}
CALLS = [("get_order", {"order": 7}, '{"total": 20}'), ("refund", {"order": 7}, "Too late.")]


def script(conversation):
    if conversation.turns[-1].calls:
        return "That is all."
    return Call("get_order" if conversation.prompt == MESSAGES[0] else "refund", {"order": 7})


@pytest.fixture(scope="module")
def model():
    with FakeModel(script) as model:
        yield model


@pytest.fixture
def logged():
    """An HTTP client for an SDK, and the list in which it logs each request with its response."""
    httpx2 = pytest.importorskip("httpx2")
    log = []

    def note(response):
        request = {
            "headers": dict(response.request.headers),
            "body": response.request.content.decode(),
        }
        log.append({"request": request, "response": json.loads(response.read())})

    with httpx2.Client(event_hooks={"response": [note]}) as client:
        yield client, log


def assert_whole(outcome, calls=CALLS):
    assert outcome.scenarios == [(MESSAGES, calls)]
    assert outcome.file.system_prompt == "Be brief."
    assert [(tool["name"], tool["parameters"]["required"]) for tool in outcome.file.tools] == [
        ("get_order", ["order"]),
        ("refund", ["order"]),
    ]


def test_requests_of_the_openai_sdk_in_chat_are_one_scenario(convert, model, logged):
    http, log = logged
    client = pytest.importorskip("openai").OpenAI(base_url=model.url, api_key="k", http_client=http)
    tools = [{"type": "function", "function": tool | {"parameters": SCHEMA}} for tool in TOOLS]
    history = [{"role": "system", "content": "Be brief."}]
    for text in MESSAGES:
        history.append({"role": "user", "content": text})
        for _ in range(2):
            reply = client.chat.completions.create(model="m", messages=history, tools=tools)
            history.append(reply.choices[0].message)
            for call in history[-1].tool_calls or []:
                answer = ANSWERS[call.function.name]
                history.append({"role": "tool", "tool_call_id": call.id, "content": answer})
    outcome = convert(log)
    assert_whole(outcome)
    assert "Read 1 conversation: kept 1" in outcome.printed
    assert "Merged 3 requests" in outcome.printed


def test_requests_of_the_openai_sdk_in_responses_are_one_scenario(convert, model, logged):
    http, log = logged
    client = pytest.importorskip("openai").OpenAI(base_url=model.url, api_key="k", http_client=http)
    tools = [tool | {"type": "function", "parameters": SCHEMA} for tool in TOOLS]
    history = []
    for text in MESSAGES:
        history.append({"role": "user", "content": text})
        for _ in range(2):
            reply = client.responses.create(
                model="m", instructions="Be brief.", input=history, tools=tools
            )
            history += reply.output
            for call in (item for item in reply.output if item.type == "function_call"):
                output = {"call_id": call.call_id, "output": ANSWERS[call.name]}
                history.append({"type": "function_call_output", **output})
    assert_whole(convert(log))


def test_requests_to_the_messages_api_are_one_scenario_with_its_failure(convert, model, logged):
    http, log = logged
    settings = {"model": "m", "max_tokens": 9, "system": [{"type": "text", "text": "Be brief."}]}
    settings["tools"] = [tool | {"input_schema": SCHEMA} for tool in TOOLS]
    history = []
    for text in MESSAGES:
        history.append({"role": "user", "content": text})
        for _ in range(2):
            reply = http.post(f"{model.url}/messages", json=settings | {"messages": history}).json()
            history.append({"role": "assistant", "content": reply["content"]})
            for call in (block for block in reply["content"] if block["type"] == "tool_use"):
                content = [{"type": "text", "text": ANSWERS[call["name"]]}]
                result = {"type": "tool_result", "tool_use_id": call["id"], "content": content}
                result["is_error"] = call["name"] == "refund"
                history.append({"role": "user", "content": [result]})
    assert_whole(convert(log), [CALLS[0], ("refund", {"order": 7}, ("failed", "Too late."))])


def spans_of_pydantic_ai(model, *, include_content):
    """As OpenTelemetry's console exporter prints them. The first turn's call fails."""
    ai = pytest.importorskip("pydantic_ai")
    trace = pytest.importorskip("opentelemetry.sdk.trace")
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    def get_order(order: int):
        raise ai.ModelRetry("No such order.")

    def refund(order: int):
        return {"refunded": 20}

    exporter, provider = InMemorySpanExporter(), trace.TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    llm = OpenAIChatModel("m", provider=OpenAIProvider(base_url=model.url, api_key="k"))
    agent = ai.Agent(llm, instructions="Be brief.", tools=[get_order, refund])
    agent.instrument = ai.InstrumentationSettings(
        tracer_provider=provider, include_content=include_content
    )

    async def talk():
        history = []
        async with agent:
            for text in MESSAGES:
                history = (await agent.run(text, message_history=history)).all_messages()

    asyncio.run(talk())
    return "\n".join(span.to_json() for span in exporter.get_finished_spans())


def test_spans_of_pydantic_ai_are_one_scenario_with_a_failure_of_an_earlier_trace(convert, model):
    outcome = convert(spans_of_pydantic_ai(model, include_content=True), name="spans.json")
    [(_, [(_, _, (_, message)), _])] = outcome.scenarios
    assert message.startswith("No such order.")
    failed = ("get_order", {"order": 7}, ("failed", message))
    assert_whole(outcome, [failed, ("refund", {"order": 7}, {"refunded": 20})])


def test_spans_of_pydantic_ai_without_content_say_that_it_must_be_switched_on(convert, model):
    outcome = convert(spans_of_pydantic_ai(model, include_content=False), name="spans.json")
    assert "unless that is switched on" in outcome.refusal
