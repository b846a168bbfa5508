"""Each shape of message in each container, and what is left out rather than misread."""

import json
import random

import pytest

ARGUMENTS = {"order": 7}
REFUND = [(["Refund 7."], [("refund", ARGUMENTS, "Done.")])]


def user(text="Refund 7."):
    return {"role": "user", "content": text}


def reply(text="It is done."):
    return {"role": "assistant", "content": text}


def call(key="c", name="refund", arguments=ARGUMENTS):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"role": "assistant", "tool_calls": [{"id": key, "function": function}]}


def result(text="Done.", key="c"):
    return {"role": "tool", "tool_call_id": key, "content": text}


def parts(role, **part):
    return {"role": role, "parts": [part]}


CHAT = [user(), call(), result(), reply()]
SHAPES = {
    "chat": CHAT,
    "older chat": [
        user(),
        {"role": "assistant", "function_call": {"name": "refund", "arguments": '{"order": 7}'}},
        {"role": "function", "name": "refund", "content": "Done."},
        reply(),
    ],
    "langchain": [
        user(),
        {"role": "assistant", "tool_calls": [{"id": "c", "name": "refund", "args": ARGUMENTS}]},
        result(),
        reply(),
    ],
    "responses": [
        {
            "type": "message",
            "role": "user",
            "content": [{"type": "input_text", "text": "Refund 7."}],
        },
        {"type": "reasoning", "summary": []},
        {"type": "function_call", "call_id": "c", "name": "refund", "arguments": '{"order": 7}'},
        {"type": "function_call_output", "call_id": "c", "output": "Done."},
        reply([{"type": "output_text", "text": "It is done."}]),
    ],
    "anthropic": [
        user(),
        reply(
            [
                {"type": "thinking", "thinking": "So."},
                {"type": "tool_use", "id": "c", "name": "refund", "input": ARGUMENTS},
            ]
        ),
        user([{"type": "tool_result", "tool_use_id": "c", "content": "Done."}]),
        reply(),
    ],
    "opentelemetry": [
        parts("user", type="text", content="Refund 7."),
        parts("assistant", type="tool_call", id="c", name="refund", arguments=ARGUMENTS),
        parts("tool", type="tool_call_response", id="c", response="Done."),
        parts("assistant", type="text", content="It is done."),
    ],
}


def span(attributes, key="s", parent=None, start=1, **more):
    ids = {"trace_id": "t", "span_id": key, "parent_span_id": parent}
    return ids | {"start_time": start, "attributes": attributes} | more


def request_span(messages, **more):
    given, output = json.dumps(messages[:-1]), json.dumps(messages[-1:])
    return span({"gen_ai.input.messages": given, "gen_ai.output.messages": output}, **more)


def tool_span(name="refund", arguments=ARGUMENTS, answer="Done.", key="tool", **more):
    attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name}
    attributes["gen_ai.tool.call.arguments"] = json.dumps(arguments)
    return span(attributes | {"gen_ai.tool.call.result": answer}, key, **more)


def otlp(value):
    if isinstance(value, dict):
        pairs = [{"key": key, "value": otlp(each)} for key, each in value.items()]
        return {"kvlistValue": {"values": pairs}}
    if isinstance(value, list):
        return {"arrayValue": {"values": [otlp(each) for each in value]}}
    return {"intValue" if isinstance(value, int) else "stringValue": str(value)}


def otlp_export(messages):
    attributes = otlp({"gen_ai.input.messages": messages})["kvlistValue"]["values"]
    spans = [{"traceId": "t", "spanId": "s", "startTimeUnixNano": "1", "attributes": attributes}]
    return {"resourceSpans": [{"resource": {}, "scopeSpans": [{"spans": spans}]}]}


def observation(key="g", kind="GENERATION", **fields):
    return {"id": key, "traceId": "t", "type": kind, "startTime": "2026-03-01T09:30:00Z"} | fields


def langfuse_trace(messages):
    generation = observation(input=json.dumps(messages[:-1]), output=messages[-1])
    return {"id": "t", "input": [messages[0]], "observations": [generation]}


CONTAINERS = {
    "a list": lambda messages: json.dumps(messages, indent=1),
    "a message to a line": lambda messages: "\n".join(map(json.dumps, messages)),
    "records": lambda messages: json.dumps([{"id": 1, "traj": messages}], indent=1),
    "nested records": lambda messages: json.dumps({"data": [{"log": {"all": messages}}]}),
    "as text": lambda messages: json.dumps({"history": json.dumps(messages)}),
    "in and out": lambda messages: json.dumps({"in": messages[:-1], "out": messages[-1:]}),
    "flat spans": lambda messages: json.dumps([request_span(messages)]),
    "otlp": lambda messages: json.dumps(otlp_export(messages)),
    "langfuse": lambda messages: json.dumps(langfuse_trace(messages)),
}


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("shape", SHAPES)
def test_each_shape_in_each_container_gives_the_same_scenario(convert, shape, container):
    outcome = convert(CONTAINERS[container](SHAPES[shape]), name="log.json")
    assert outcome.scenarios == REFUND
    assert "Read 1 conversation: kept 1, and left out 0.\n\n" in outcome.printed
    assert "ends before" not in outcome.printed


OPENINFERENCE = {
    "llm.input_messages.0.message.role": "user",
    "llm.input_messages.0.message.contents.0.message_content.type": "text",
    "llm.input_messages.0.message.contents.0.message_content.text": "Refund 7.",
    "llm.input_messages.9.message.role": "assistant",
    "llm.input_messages.9.message.tool_calls.3.tool_call.id": "c",
    "llm.input_messages.9.message.tool_calls.3.tool_call.function.name": "refund",
    "llm.input_messages.9.message.tool_calls.3.tool_call.function.arguments": '{"order": 7}',
    "llm.input_messages.10.message.role": "tool",
    "llm.input_messages.10.message.tool_call_id": "c",
    "llm.input_messages.10.message.content": "Done.",
    "llm.output_messages.0.message.role": "assistant",
    "llm.tools.0.tool.json_schema": '{"type": "function", "function": {"name": "refund"}}',
}


def test_openinference_attributes_are_read_in_any_order_and_with_gaps(convert):
    outcome = convert([span(dict(reversed(OPENINFERENCE.items())))])
    assert outcome.scenarios == REFUND
    assert outcome.file.tools == [{"name": "refund", "description": ""}]


def test_requests_in_any_order_give_each_conversation_at_its_longest(convert):
    def conversation(number):
        turn = [call("a", "get", {}), result(str(number), "a"), reply(), user(f"Refund {number}.")]
        return [user("Hello."), *turn, call(), result(), reply()]

    log = [{"messages": conversation(n)[:end]} for n in range(5) for end in (1, 3, 5, 7, 8)]
    random.Random(0).shuffle(log)
    assert sorted(convert(log).scenarios) == [
        (["Hello.", f"Refund {n}."], [("get", {}, str(n)), ("refund", ARGUMENTS, "Done.")])
        for n in range(5)
    ]


def test_two_equal_calls_with_one_id_keep_their_own_answers(convert):
    log = [[user(), call(), result("First."), call(), result("Second."), reply()]]
    [(_, calls)] = convert(log).scenarios
    assert calls == [("refund", ARGUMENTS, "First."), ("refund", ARGUMENTS, "Second.")]


def test_answers_in_another_order_go_to_their_calls(convert):
    log = [[user(), call("a", "one"), call("b", "two"), result("2", "b"), result("1", "a")]]
    assert convert(log).scenarios[0][1] == [("one", ARGUMENTS, "1"), ("two", ARGUMENTS, "2")]


def test_messages_in_a_row_are_one_turn_and_an_unanswered_one_is_dropped(convert):
    log = [[reply("Welcome."), user("Hi."), user("Help."), reply(), user("Yes, refund it.")]]
    outcome = convert(log)
    assert outcome.scenarios == [(["Hi.\n\nHelp."], [])]
    assert "In 1 scenario, the user's last message had no reply" in outcome.printed


def test_a_response_that_is_among_the_messages_too_is_one_call(convert):
    log = [{"messages": [user(), call()], "response": {"choices": [{"message": call()}]}}]
    outcome = convert(log)
    assert outcome.scenarios == [(["Refund 7."], [("refund", ARGUMENTS)])]
    assert "In 1 scenario, the log ends before the agent's last reply" in outcome.printed


def test_lines_of_several_sessions_are_kept_apart(convert):
    lines = [user("A."), user("B."), reply(), reply()]
    log = [message | {"session_id": n % 2} for n, message in enumerate(lines)]
    assert convert(log).scenarios == [(["A."], []), (["B."], [])]


def test_a_request_goes_on_from_its_previous_response(convert):
    _, _, function_call, output, last = SHAPES["responses"]
    log = [
        {"model": "m", "input": "Refund 7."},
        {"model": "m", "input": [output], "previous_response_id": "r1"},
    ]
    log[0]["response"] = {"object": "response", "id": "r1", "output": [function_call]}
    log[1]["response"] = {"object": "response", "id": "r2", "output": [last]}
    assert convert(log).scenarios == REFUND
    assert "a response that is not before it" in convert(log[1:]).refusal


@pytest.mark.parametrize(
    "failed",
    [
        tool_span(status={"code": "ERROR"}),
        tool_span(status={"code": 2}),
        span(tool_span()["attributes"] | {"error.type": "Timeout"}, "tool"),
        observation("tool", "TOOL", name="refund", level="ERROR"),
    ],
    ids=["status", "otlp status", "error.type", "langfuse"],
)
def test_a_tools_span_says_that_its_call_failed(convert, failed):
    [(_, calls)] = convert([request_span(CHAT), failed]).scenarios
    assert calls == [("refund", ARGUMENTS, ("failed", "Done."))]


def test_of_two_calls_of_one_tool_the_span_with_its_arguments_marks_the_failed_one(convert):
    other = {"order": 8}
    messages = [user(), call(), call("d", arguments=other), result("No."), result("Yes.", "d")]
    log = [
        request_span([*messages, reply()]),
        tool_span(arguments=other, key="a", start=2),
        tool_span(key="b", start=3, status={"code": "ERROR"}),
    ]
    [(_, calls)] = convert(log).scenarios
    assert calls == [("refund", ARGUMENTS, ("failed", "No.")), ("refund", other, "Yes.")]


def test_a_tools_span_gives_the_answer_that_no_request_shows(convert):
    assert convert([request_span([user(), call()]), tool_span()]).scenarios == REFUND


def test_calls_that_only_spans_show_are_read_in_a_single_turn(convert):
    assert convert([request_span([user(), reply("<code>")]), tool_span()]).scenarios == REFUND
    two_turns = [request_span([user("Hi."), reply(), user(), reply()]), tool_span()]
    assert "a call of refund that cannot be placed" in convert(two_turns).refusal


def test_an_agent_inside_a_tool_is_no_conversation_of_a_user(convert):
    inner = request_span([user("Do the refund."), reply()], key="inner", parent="tool")
    assert convert([inner, request_span(CHAT), tool_span()]).scenarios == REFUND


def test_an_agents_span_does_not_add_a_conversation_without_the_calls(convert):
    agent = request_span([user(), reply()], key="agent")
    agent["attributes"]["gen_ai.operation.name"] = "invoke_agent"
    outcome = convert([agent, request_span(CHAT, parent="agent")])
    assert outcome.scenarios == REFUND
    assert "Read 1 conversation" in outcome.printed


def test_langfuse_with_langchain_has_calls_and_definitions_in_odd_places(convert):
    definition = {"role": "tool", "content": {"type": "function", "function": {"name": "refund"}}}
    asks = reply("") | {"additional_kwargs": {"tool_calls": call()["tool_calls"]}}
    outcome = convert([observation(input=[user(), asks, result(), definition], output="Done.")])
    assert outcome.scenarios == REFUND
    assert [tool["name"] for tool in outcome.file.tools] == ["refund"]


BAD_ARGUMENTS = {"id": "c", "function": {"name": "refund", "arguments": '{"order'}}
LEFT_OUT = {
    "type 'image_url'": [[user([{"type": "image_url"}]), reply()]],
    "type 'image'": [[user(), call(), result([{"type": "image"}]), reply()]],
    "no `type`, but the keys text": [{"contents": [{"role": "user", "parts": [{"text": "Hi."}]}]}],
    "role 'agent'": [[user(), {"role": "agent", "content": "Hi."}]],
    "type 'computer_call'": [[user(), {"type": "computer_call"}]],
    "are no JSON object": [[user(), {"role": "assistant", "tool_calls": [BAD_ARGUMENTS]}]],
    "belongs to no call": [[user(), result(), reply()]],
    "before any message from the user": [[call(), result(), user(), reply()]],
    "reply is not in the log": [{"messages": [user()]}],
    "conversation that OpenAI keeps": [{"model": "m", "input": CHAT, "conversation": "c"}],
    "found the keys id, conversations": [{"id": 1, "conversations": [{"from": "human"}]}],
    "unless that is switched on": [span({"gen_ai.operation.name": "chat"})],
    "attribute gen_ai.prompt.0.content": [span({"gen_ai.prompt.0.content": "Hi."})],
    "cut to a length": [span({"gen_ai.input.messages": '[{"role": "us'})],
    "dropped attributes": [span(OPENINFERENCE, droppedAttributesCount=2)],
    "past its limit": [span(OPENINFERENCE | {str(n): n for n in range(128 - len(OPENINFERENCE))})],
    "input was not recorded": [observation(input=None)],
    "only the ids of its observations": [{"htmlPath": "/", "input": CHAT, "observations": ["g"]}],
    "deeper than 32": [[user(), call(arguments={"a": json.loads("[" * 31 + "[]" + "]" * 31)})]],
}


@pytest.mark.parametrize("says", LEFT_OUT)
def test_what_cannot_be_read_exactly_is_refused_with_its_cause(convert, says):
    refusal = convert(LEFT_OUT[says]).refusal
    assert says in refusal
    assert "log.jsonl:1" in refusal
    assert "What is read: messages of OpenAI chat" in refusal


def test_the_beginning_of_an_unreadable_conversation_is_not_kept_in_its_place(convert):
    log = [[user(), call()], [user(), call(), {"role": "refund", "content": "Done."}, reply()]]
    assert "Read 1 conversation: kept 0" in convert(log).refusal


def test_a_value_of_any_type_in_any_place_is_read_or_counted_and_never_a_crash(convert):
    rng = random.Random(0)
    odd = [None, 7, True, "", "user", "[", [], [7], [{}], {}, {"type": []}, [user()], user()]

    def spoilt(value):
        if not isinstance(value, dict | list) or not value or rng.random() < 0.15:
            return rng.choice(odd)
        key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        changed = value.copy()
        changed[key] = spoilt(value[key])
        return changed

    log = []
    for number in range(1500):
        messages = rng.choice(list(SHAPES.values()))
        records = [
            {"model": "m", "system": "So.", "tools": [{"name": "a"}], "messages": messages},
            {"messages": messages[:1], "response": {"choices": [{"message": call()}]}},
            [span({"gen_ai.input.messages": messages}), tool_span(status={"code": 2})],
            [span(OPENINFERENCE, events=[{"attributes": {}}])],
            otlp_export(messages),
            {"observations": [observation(input=messages, output=reply(), metadata={})]},
        ]
        line = json.dumps(spoilt(rng.choice(records)))
        log.append(line.replace('"t"', f'"{number}"').replace("Refund 7", f"Refund {number}"))
    outcome = convert("\n".join(log))
    assert len(outcome.scenarios) == 20
    assert "Found no messages in" in outcome.printed


@pytest.mark.parametrize(
    "tag", [lambda n: {"session_id": n}, lambda n: {"metadata": {"chatId": n}}]
)
@pytest.mark.parametrize("in_one_list", [False, True])
def test_messages_that_name_their_conversations_are_kept_apart(convert, tag, in_one_list):
    messages = [user("One.") | tag(1), user("Two.") | tag(2), reply() | tag(2), reply() | tag(1)]
    outcome = convert([messages] if in_one_list else messages)
    assert outcome.scenarios == [(["One."], []), (["Two."], [])]


@pytest.mark.parametrize("key", ["user_id", "thread_id"])
def test_a_list_that_mixes_users_or_conversations_is_left_out(convert, key):
    messages = [user("One.") | {key: 1}, reply(), user("Two.") | {key: 2}, reply()]
    assert f"the messages differ in `{key}`" in convert([{"messages": messages}]).refusal


@pytest.mark.parametrize("key", ["toolCalls", "toolInvocations", "function_calls"])
def test_calls_under_a_key_that_is_not_read_leave_the_conversation_out(convert, key):
    calls = [{"toolName": "refund", "args": ARGUMENTS}]
    assert f"has {key!r}, which is not read" in convert([[user(), reply() | {key: calls}]]).refusal
    assert convert([[user(), reply() | {key: []}]]).scenarios == [(["Refund 7."], [])]


@pytest.mark.parametrize(
    "failure", [result("No.") | {"is_error": True}, result('{"content": [], "isError": true}')]
)
def test_a_flag_on_a_tool_message_or_in_an_mcp_result_marks_a_failure(convert, failure):
    [(_, calls)] = convert([[user(), call(), failure, reply()]]).scenarios
    assert calls == [("refund", ARGUMENTS, ("failed", failure["content"]))]


def test_a_call_that_got_no_answer_is_pointed_out(convert):
    assert "with no answer" not in convert([CHAT]).printed
    outcome = convert([[user(), call(), user("No, stop."), reply()]])
    assert "Found 1 call with no answer, of refund." in outcome.printed
