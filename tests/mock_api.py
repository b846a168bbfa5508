"""Plays the built-in agent turn by turn, and writes providers' replies."""

import json
import tempfile
from pathlib import Path

import fake_model
import httpx
from support import agent_config

from pytest_setshift.agents.model import model_agent
from pytest_setshift.core.memory import Memory, dump_json
from pytest_setshift.core.turn import Turn, TurnControl
from pytest_setshift.domain.model import load_domain
from pytest_setshift.engine.budget import Account, Budget, Limits
from pytest_setshift.experiments.scramble.dynamics import CONDITIONS
from pytest_setshift.experiments.scramble.environment import ScrambleSetting
from pytest_setshift.experiments.shift.setting import ShiftSetting

KEY = "sk-test-0123456789abcdef"
MOCKED = "http://model.test/v1"
WIRES = ["chat", "openai", "anthropic"]
"""One provider for each wire format."""
QUERY = {"query": "sea ice"}

with tempfile.TemporaryDirectory() as folder:
    Path(folder, "search.yaml").write_text(fake_model.DOMAIN)
    SEARCH = ShiftSetting(load_domain("search.yaml", Path(folder)), None, None)


def build(spec, kind="shift", url=MOCKED, timeout=5, **options):
    config = agent_config(kind=kind, model=spec, options=options, base_url=url, timeout=timeout)
    return model_agent(spec).build(config)


class Player:
    """One conversation: in shift, where north works, or in a `condition` of scramble."""

    def __init__(self, provider="chat", *, name="m", condition=None, limits=None, **options):
        self.spec = f"{provider}:{name}"
        self.agent = build(self.spec, "scramble" if condition else "shift", **options)
        setting = SEARCH
        if condition:
            setting = ScrambleSetting(fake_model.BOXES, CONDITIONS[condition], None)
        self.environment = setting.environment(0, 0)
        self.environment.enter("task1" if condition else "A-100")
        self.memory = Memory({})
        self.account = Account(Budget(limits or Limits(), None), scripted=False)

    def begin(self):
        self.control = TurnControl(
            prompt=self.environment.begin_turn(),
            environment=self.environment,
            memory=self.memory,
            model=self.spec,
            options={},
            seed=0,
            meter=self.account,
        )
        return Turn(self.control)

    def turn(self):
        """The record of the next turn, after which the memory is saved and loaded."""
        reply = self.agent.target(self.begin())
        self.memory = Memory(json.loads(dump_json(self.memory.state, "state").encode()))
        control = self.control
        ending = {"number": 1, "prompt": control.prompt, "reply": reply, "error": None}
        return self.environment.end_turn(
            ending | {"cut_off": control.cut_off, "usage": control.usage}
        )


class Canned:
    """Answers mocked requests in order, and with the last answer from then on."""

    def __init__(self):
        self.answers, self.requests = [], []

    def answer(self, *answers):
        self.answers = list(answers)

    def __call__(self, request):
        self.requests.append(request)
        answer = self.answers.pop(0) if len(self.answers) > 1 else self.answers[0]
        if isinstance(answer, Exception):
            raise answer
        if isinstance(answer, dict):
            answer = (200, answer)
        status, body, *headers = answer
        text = body if isinstance(body, str) else json.dumps(body)
        return httpx.Response(status, text=text, headers=dict(*headers))

    @property
    def body(self):
        """The last request's, read as strictly as a provider would."""
        return json.loads(self.requests[-1].content.decode(), parse_constant=_refuse)

    @property
    def history(self):
        items = self.body.get("messages") or self.body["input"]
        return [item for item in items if item.get("role") != "system"]

    @property
    def seen(self):
        """The last request as a conversation. Raises if its calls and results do not pair up."""
        request = self.requests[-1]
        return fake_model.Conversation(request.url.path, request.headers, request.content)


def _refuse(constant):
    raise ValueError(f"{constant} is not JSON")


def chat(message, finish="stop", **fields):
    choice = {"message": {"role": "assistant"} | message, "finish_reason": finish}
    return {"choices": [choice]} | fields


def says(provider, text="Done."):
    return reply(provider, text)


def calls(provider, *made, cut_off=False):
    """A reply with calls, each an id, a name and the arguments as they are on the wire."""
    return reply(provider, None, made, cut_off)


def searches(provider, call_id="a"):
    arguments = QUERY if provider == "anthropic" else json.dumps(QUERY)
    return calls(provider, (call_id, "north_search", arguments))


def reply(provider, text, made=(), cut_off=False):
    if provider == "anthropic":
        content = [] if text is None else [{"type": "text", "text": text}]
        content += [{"type": "tool_use", "id": i, "name": n, "input": a} for i, n, a in made]
        return {"content": content, "stop_reason": "max_tokens" if cut_off else "end_turn"}
    if provider == "openai":
        content = [{"type": "output_text", "text": text}]
        output = [{"type": "message", "role": "assistant", "content": content}]
        output = [] if text is None else output
        output += [
            {"type": "function_call", "call_id": i, "name": n, "arguments": a} for i, n, a in made
        ]
        return {"output": output, "status": "incomplete" if cut_off else "completed", "error": None}
    tool_calls = [{"id": i, "function": {"name": n, "arguments": a}} for i, n, a in made]
    return chat({"content": text, "tool_calls": tool_calls}, "length" if cut_off else "stop")
