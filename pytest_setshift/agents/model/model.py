"""A model at a provider: the requests that it is sent, and the errors that come of them."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

from pytest_setshift.agents.model.chat import Chat, DeepSeek, OpenRouter
from pytest_setshift.agents.model.faults import Fault, FaultKind, fault_in
from pytest_setshift.agents.model.messages import Messages
from pytest_setshift.agents.model.options import read_options
from pytest_setshift.agents.model.providers import Provider
from pytest_setshift.agents.model.responses import Responses
from pytest_setshift.agents.model.server import server_at
from pytest_setshift.agents.model.wire import Json, Reply, UniqueId, Wire, encode
from pytest_setshift.core.agent import AgentConfig
from pytest_setshift.core.environment import Tool
from pytest_setshift.core.errors import PlayError
from pytest_setshift.core.secrets import redact
from pytest_setshift.core.text import counted
from pytest_setshift.core.turn import Turn, control_of

_WIRES: dict[str, Callable[..., Wire]] = {
    "chat": Chat,
    "responses": Responses,
    "messages": Messages,
}
_DIALECTS = {"deepseek": DeepSeek, "openrouter": OpenRouter}

_EXPLANATIONS: dict[FaultKind, str] = {
    "unreachable": "cannot be reached ({fault}). Check that it is up, and --setshift-base-url.",
    "timeout": "is too slow ({fault}). Raise --setshift-timeout, or lower --setshift-concurrency.",
    "unreadable": "does not answer as the {api} API does ({fault}). Check --setshift-base-url.",
    "transient": "failed ({fault}).",
    "rate limit": "is rate limited ({fault}). Lower --setshift-concurrency.",
    "key": "refused the key ({fault}). Check {variable}.",
    "quota": "has no quota left for this key ({fault}).",
    "overflow": "cannot fit the conversation in its context window ({fault}). "
    "Use a larger window, or a shorter test.",
    "setup": "refused the request ({fault}).",
}


class Model:
    def __init__(self, provider: Provider, name: str, config: AgentConfig) -> None:
        self.options = options = read_options(config, provider)
        self.wire = wire = (_DIALECTS.get(provider.name) or _WIRES[provider.api])(name, options)
        self._provider, self._timeout = provider, config.timeout
        base = provider.url(config.base_url)
        folder = base.raw_path.decode().partition("?")[0].rstrip("/").removesuffix(wire.path)
        self._url = base.copy_with(path=folder + wire.path)
        sampling = {"temperature": options.temperature, "top_p": options.top_p}
        self._settings = _merge({"model": name} | sampling | wire.settings(), options.extra_body)
        self._last = threading.local()  # a conversation has a thread to itself

    def opening(self, system: str, tools: Sequence[Tool]) -> str:
        """A request up to its history. History comes last, so that requests share a prefix."""
        last = self._last
        if getattr(last, "shown", None) != (system, tools):
            last.shown, last.opening = (system, tools), self._encode_opening(system, tools)
        return str(last.opening)

    def _encode_opening(self, system: str, tools: Sequence[Tool]) -> str:
        fields, items = self.wire.system(system)
        if tools:
            fields["tools"] = [self.wire.tool(tool) for tool in tools]
        request = encode(self._settings | fields | {self.wire.history_field: items})
        return request.removesuffix("]}") + ("," if items else "")

    def ask(
        self,
        turn: Turn,
        opening: str,
        history: Sequence[str],
        unique_id: UniqueId,
        *,
        must_call: bool,
    ) -> tuple[Reply, int]:
        """The model's reply, and the tokens that it says it read."""
        choice = f',"tool_choice":{encode(self.wire.required_choice)}' if must_call else ""
        body = f"{opening}{','.join(history)}]{choice}}}".encode()
        try:
            return server_at(self._url, self._headers()).ask(
                control_of(turn),
                body,
                lambda data: self._read(turn, data, unique_id),
                timeout=self._timeout,
                retries=self.options.retries,
            )
        except Fault as fault:
            raise self._error(turn, fault) from None

    def _headers(self) -> dict[str, str]:
        headers = {"content-type": "application/json", "user-agent": "pytest-setshift"}
        if key := self._provider.key():
            name = self.options.auth_header.lower()
            headers[name] = f"Bearer {key}" if name == "authorization" else key
        extra = {name.lower(): value for name, value in self.options.extra_headers.items()}
        return headers | self.wire.headers | extra

    def _read(self, turn: Turn, data: Json, unique_id: UniqueId) -> tuple[Reply, int]:
        usage = self.wire.usage(data)
        try:
            if data.get("error"):
                raise fault_in(data)
            reply = self.wire.reply(data, unique_id)
        except (Fault, LookupError, TypeError, AttributeError) as error:
            if usage.input_tokens or usage.output_tokens:  # failed, and billed all the same
                control_of(turn).add_usage(usage)
            if isinstance(error, Fault):
                raise
            raise Fault("unreadable", encode(data)) from None
        control_of(turn).add_usage(usage)
        return reply, usage.input_tokens

    def _error(self, turn: Turn, fault: Fault) -> PlayError:
        provider = self._provider
        explanation = _EXPLANATIONS[fault.kind].format(
            fault=fault, api=provider.api, variable=provider.key_variable
        )
        address = self._url.copy_with(userinfo=b"", query=None)
        tried = (
            f" Gave up after {counted(fault.attempts, 'attempt')}." if fault.attempts > 1 else ""
        )
        return PlayError(redact(f"{turn.model} at {address} {explanation}{tried}"))


def _merge(ours: Any, theirs: Any) -> Any:
    """Objects merge, lists join, and a null leaves the field out."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        merged = ours | {key: _merge(ours.get(key), value) for key, value in theirs.items()}
        return {key: value for key, value in merged.items() if value is not None}
    return ours + theirs if isinstance(ours, list) and isinstance(theirs, list) else theirs
