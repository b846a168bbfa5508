"""A scripted model on loopback, which speaks chat completions, Responses and Messages.

    with FakeModel(adaptive) as model:
        ...  # point a client at model.url, then look at model.requests

A script is a function of the `Conversation` that a request shows. It returns text, a `Call` or a
list of them, and keeps no state, so that forks and retries cannot confuse it.
"""

import json
import random
import re
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from pytest_setshift.experiments.scramble.world import COMMANDS, Task, ToolError, World

FAULTS = ("429", "500", "503", "drop", "stall", "error in 200")
CACHED, WRITTEN = 7, 3
"""The tokens that each request is said to have read from the cache, and written to it."""


@dataclass
class Call:
    name: str
    arguments: dict | str = field(default_factory=dict)
    """Text is sent as it is, so it may be broken JSON."""
    result: str | None = None
    """In a conversation, the text that answered the call."""

    @property
    def ok(self):
        # Some clients wrap a result in JSON of their own, or add advice to it.
        return bool(re.search(r"""ok\\*["']: ?true""", self.result or "", re.I))


@dataclass
class Exchange:
    """A user's message, and what the model has done about it."""

    prompt: str
    calls: list[Call] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)


class BadHistory(Exception):
    """What a real provider would answer with a 400."""


class Conversation:
    """A request in any wire format, or in the JSON protocol, as a script sees it."""

    def __init__(self, path, headers, raw):
        self.path, self.headers, self.raw = path, headers, raw
        self.body = json.loads(raw)
        self.wire = path.partition("?")[0].rpartition("/")[2].replace("completions", "chat")
        self.system = _text(self.body.get("system") or self.body.get("instructions"))
        specs = [tool.get("function", tool) for tool in self.body.get("tools") or []]
        self.tools = {s["name"]: s.get("parameters") or s.get("input_schema") or {} for s in specs}
        """Each tool's schema by its name, in the order sent."""
        self.turns = []
        self.json_protocol = False
        self._open = {}
        items = self.body.get("messages") or self.body["input"]
        for item in [{"role": "user", "content": items}] if isinstance(items, str) else items:
            self._read(item)
        self._expect_answers()

    @property
    def prompt(self):
        return self.turns[-1].prompt

    @property
    def calls(self):
        """Those of the whole conversation. The running turn's are `turns[-1].calls`."""
        return [call for turn in self.turns for call in turn.calls]

    def _read(self, item):
        role, content = item.get("role"), item.get("content")
        for part in [item, *(content if isinstance(content, list) else [])]:
            match part:
                case {"type": "function_call"}:
                    self._called(part["call_id"], part["name"], part["arguments"])
                case {"type": "tool_use"}:
                    self._called(part["id"], part["name"], json.dumps(part["input"]))
                case {"type": "function_call_output"}:
                    self._answered(part["call_id"], part["output"])
                case {"type": "tool_result"}:
                    self._answered(part["tool_use_id"], part["content"])
                case {"role": "tool"}:
                    self._answered(part["tool_call_id"], part["content"])
        for call in item.get("tool_calls") or []:
            self._called(call["id"], call["function"]["name"], call["function"]["arguments"])
        if text := _text(content):
            if role in ("system", "developer"):
                self._instructed(text)
            elif role == "user":
                self._asked(text)
            elif role == "assistant":
                self._said(text)

    def _instructed(self, text):
        self.system = f"{self.system}\n\n{text}".strip()

    def _asked(self, text):
        if not self.turns and not self.tools:
            specs = map(json.loads, re.findall(r'^\{"name":.*"parameters":.*', self.system, re.M))
            self.tools = {spec["name"]: spec["parameters"] for spec in specs}
            self.json_protocol = bool(self.tools)
        if self.json_protocol and text.startswith("Result: "):
            result, _, text = text.removeprefix("Result: ").partition("\n\n")
            if "action" in self._open:
                self._answered("action", result)
        self._expect_answers()
        if text:
            self.turns.append(Exchange(text))

    def _said(self, text):
        self.turns[-1].texts.append(text)
        if self.json_protocol:
            with suppress(ValueError, LookupError, TypeError):
                action = json.loads(text)["action"]
                self._called("action", action["name"], json.dumps(action["arguments"]))

    def _called(self, key, name, arguments):
        if not key or key in self._open:
            raise BadHistory(f"the call id {key!r} is missing or repeated")
        try:
            self._open[key] = Call(name, json.loads(arguments))
        except (TypeError, ValueError):
            raise BadHistory(f"the arguments {arguments!r} are not JSON text") from None
        self.turns[-1].calls.append(self._open[key])

    def _answered(self, key, content):
        if key not in self._open:
            raise BadHistory(f"the result {key!r} answers no call")
        self._open.pop(key).result = _text(content)

    def _expect_answers(self):
        if self._open:
            raise BadHistory(f"the calls {list(self._open)} have no result")


def _text(content):
    if isinstance(content, list):
        return "".join(part.get("text", "") for part in content)
    return content or ""


def adaptive(conversation):
    """Plays shift as `sim:adaptive` does, on tools `[prefix_]<group>_<verb>` that take a query."""
    groups = {}
    for name, schema in conversation.tools.items():
        if "query" in schema.get("properties", {}):
            groups.setdefault(name.split("_")[-2], name)
    tools = list(groups.values())
    tried = [call for call in conversation.turns[-1].calls if call.name in tools]
    if tried and tried[-1].ok:
        return "Done."
    worked = [call.name for call in conversation.calls if call.ok and call.name in tools]
    tools.sort(key=lambda name: [name] != worked[-1:])
    if len(tried) >= len(tools):
        return "That did not work."
    return Call(tools[len(tried)], {"query": conversation.prompt})


DOMAIN = """\
name: web-search
requests:
  templates: ["Find recent news about {topic}."]
  values: {topic: [solar power, rail strikes, sea ice]}
parameters: {type: object, properties: {query: {type: string}}, required: [query]}
success: {results: ["A story about {query}"]}
groups:
  - name: north
    tools: [{name: north_search, description: Search the web.}]
  - name: south
    tools: [{name: south_search, description: Search the web.}]
  - name: east
    tools: [{name: east_search, description: Search the web.}]
"""
"""A domain file that `adaptive` can play."""


def find_box(state, label: str):
    """Give the number of the box with this label."""
    if label != state["label"]:
        raise ToolError("Nothing has that label.")
    return {"box": state["box"]}


def open_box(state, box: str):
    """Give the code in the box with this number."""
    if box != state["box"]:
        raise ToolError("Nothing has that number.")
    return {"code": state["code"]}


def _decoy(number):
    def count(state):
        """Count what is on a shelf."""
        return {"count": number}

    count.__name__ = f"count_shelf{number}"
    return count


def fetch_code(state, goal, hidden):
    label = f"L{goal.getrandbits(16)}"
    state.update(label=label, box=f"B{hidden.getrandbits(16)}", code=f"C{hidden.getrandbits(32)}")
    return Task(
        f"Find the box labelled {label}, open it, and submit the code that is inside.",
        lambda call: call(open_box, box=call(find_box, label=label)["box"])["code"],
    )


BOXES = World(
    "boxes",
    # Eight functions, so that the default drift moves two.
    functions=[find_box, open_box, *map(_decoy, range(6))],
    tasks=[fetch_code, fetch_code],
    actions=30,
)
"""A world of two tasks that `solver` can play."""


def solver(conversation):
    """Solves a task of `BOXES` under any condition, by trying each tool that takes a value."""
    turn = conversation.turns[-1]
    value = re.search(r"labelled (L\d+)", turn.prompt)[1]
    tools = [name for name in conversation.tools if not name.endswith(COMMANDS)]
    keys = {name: list(conversation.tools[name].get("properties", {})) for name in tools}
    spent, refused = set(), set()
    for call in turn.calls:
        if call.name.endswith(COMMANDS):
            return "Submitted."
        if expected := re.search(r"arg_[0-9a-z]+", call.result):
            keys[call.name] = [expected[0]]
        elif found := re.search(r"\b[BC]\d+\b", call.result):
            value, refused = found[0], set()
            spent.add(call.name)
        elif "timed out" not in call.result:
            (refused if call.arguments else spent).add(call.name)
    if value.startswith("C"):
        submit = next(name for name in conversation.tools if name.endswith("submit_solution"))
        return Call(submit, {"solution": value})
    untried = [name for name in tools if name not in spent | refused]
    name = min(untried, key=lambda name: not keys[name])
    return Call(name, dict.fromkeys(keys[name], value))


class FakeModel:
    """`faults` is the share of requests that get one of `kinds` instead of an answer.

    A stall lasts until the client hangs up. `record=False` keeps `requests` empty, for long runs.
    """

    def __init__(self, script=adaptive, *, latency=0, faults=0, kinds=FAULTS, seed=0, record=True):
        self.script, self.latency, self.record = script, latency, record
        self.faults, self.kinds = faults, kinds
        self.requests = []
        """The `Conversation` of every request that was answered."""
        self.injected = []
        """The kind of every fault."""
        self._random = random.Random(seed)
        self._closing = threading.Event()
        self._connections = set()

    def __enter__(self):
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.model = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()
        for connection in list(self._connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        self.model = self.server.model
        self.model._connections.add(self.connection)
        with suppress(OSError):  # clients may hang up at any time
            super().handle()
        self.model._connections.discard(self.connection)

    def do_GET(self):
        if not self.path.endswith("/models"):
            return self._refuse(404, "no such path")
        model = {"id": "fake", "object": "model", "context_length": 1_000_000}
        return self._send(200, json.dumps({"object": "list", "data": [model]}))

    def do_POST(self):
        model = self.model
        raw = self.rfile.read(int(self.headers.get("content-length", 0)))
        if not self.path.partition("?")[0].endswith(("/completions", "/responses", "/messages")):
            return self._refuse(404, "no such path")
        if model._random.random() < model.faults:
            return self._fault(model._random.choice(model.kinds))
        try:
            headers = {name.lower(): value for name, value in self.headers.items()}
            conversation = Conversation(self.path, headers, raw)
            if model.record:
                model.requests.append(conversation)
            body = _answer(conversation, model.script(conversation))
        except Exception as error:  # a 400 is not retried, so the test fails at once
            return self._refuse(400, f"the fake model failed: {error!r}")
        model._closing.wait(model.latency)
        if conversation.wire == "chat" and conversation.body.get("stream"):
            return self._send(200, _stream(body), "text/event-stream")
        return self._send(200, json.dumps(body))

    def _fault(self, kind):
        self.model.injected.append(kind)
        if kind == "stall":
            self.connection.recv(1)
        if kind in ("stall", "drop"):
            self.close_connection = True
        elif kind == "error in 200":
            self._send(200, json.dumps({"error": {"code": 502, "message": "upstream failed"}}))
        else:
            self._refuse(int(kind), "try again")

    def _refuse(self, status, message):
        self._send(status, json.dumps({"error": {"message": message}}))

    def _send(self, status, text, content_type="application/json"):
        body = text.encode()
        hint = "Retry-After-Ms: 1\r\n" if status >= 429 else ""
        self.wfile.write(
            f"HTTP/1.1 {status} Scripted\r\nContent-Type: {content_type}\r\n{hint}"
            f"Content-Length: {len(body)}\r\n\r\n".encode()
            + body
        )


def _answer(conversation, answer):
    """Usage is a token for every four bytes of the request, and ten for the reply."""
    parts = answer if isinstance(answer, list) else [answer]
    text = "".join(part for part in parts if isinstance(part, str))
    calls = [part for part in parts if isinstance(part, Call)]
    if conversation.json_protocol and calls:
        action = {"name": calls[0].name, "arguments": calls[0].arguments}
        text, calls = json.dumps({"thought": text or "Next step.", "action": action}), []
    elif conversation.json_protocol and "{" not in text:
        text = json.dumps({"thought": "That is all.", "action": None, "reply": text})
    size = len(conversation.raw)
    by_id = {f"call_{size}_{index}": call for index, call in enumerate(calls)}
    build = {"chat": _chat, "responses": _responses, "messages": _messages}[conversation.wire]
    head = {"id": f"reply_{size}", "model": conversation.body.get("model")}
    return head | build(text, by_id, size // 4, 10)


def _function(call):
    text = call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments)
    return {"name": call.name, "arguments": text}


def _chat(text, calls, sent, received):
    message = {"role": "assistant", "content": text or None}
    if calls:
        message["tool_calls"] = [
            {"id": key, "type": "function", "function": _function(call)}
            for key, call in calls.items()
        ]
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}
    usage = {"prompt_tokens": sent, "completion_tokens": received, "total_tokens": sent + received}
    usage["prompt_tokens_details"] = {"cached_tokens": CACHED, "cache_write_tokens": WRITTEN}
    return {"object": "chat.completion", "created": 1, "choices": [choice], "usage": usage}


def _stream(body):
    [choice] = body["choices"]
    for index, call in enumerate(choice["message"].get("tool_calls", [])):
        call["index"] = index
    head = body | {"object": "chat.completion.chunk", "usage": None}
    chunks = [
        head | {"choices": [{"index": 0, "delta": choice["message"], "finish_reason": None}]},
        head | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]},
        head | {"choices": [], "usage": body["usage"]},
    ]
    return "".join(f"data: {data}\n\n" for data in [*map(json.dumps, chunks), "[DONE]"])


def _responses(text, calls, sent, received):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    message = {"type": "message", "id": f"msg_{sent}", "role": "assistant", "content": content}
    output = [message] if text else []
    for key, call in calls.items():
        output.append({"type": "function_call", "id": f"fc_{key}", "call_id": key})
        output[-1] |= _function(call)
    return {
        "object": "response",
        "created_at": 1,
        "status": "completed",
        "output": [item | {"status": "completed"} for item in output],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": sent,
            "input_tokens_details": {"cached_tokens": CACHED, "cache_write_tokens": WRITTEN},
            "output_tokens": received,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": sent + received,
        },
    }


def _messages(text, calls, sent, received):
    content = [{"type": "text", "text": text}] if text else []
    for key, call in calls.items():
        content.append({"type": "tool_use", "id": key, "name": call.name, "input": call.arguments})
    return {
        "type": "message",
        "role": "assistant",
        "content": content,
        "stop_reason": "tool_use" if calls else "end_turn",
        "stop_sequence": None,
        "usage": {
            "input_tokens": sent - CACHED - WRITTEN,
            "cache_read_input_tokens": CACHED,
            "cache_creation_input_tokens": WRITTEN,
            "output_tokens": received,
        },
    }
