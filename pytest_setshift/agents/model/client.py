"""A model at a provider: the requests that it is sent, and what is made of its answers.

A request is put together from text that is already encoded: a `Prefix` with the settings, the
system text and the tools, and then the items of the history. So a long conversation costs little
CPU, and each request begins with the bytes of the last, as prompt caches need.

Only the model's own behaviour comes back as a `Completion`. Whatever its provider did instead is a
`RequestFailure`, which the server may retry, and which ends as a `ProviderError` that is never
scored.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from pytest_setshift.agents.model.chat import Chat, DeepSeek, OpenRouter
from pytest_setshift.agents.model.faults import FaultKind, RequestFailure, fault_in
from pytest_setshift.agents.model.messages import Messages
from pytest_setshift.agents.model.providers import Provider, read_options
from pytest_setshift.agents.model.responses import Responses
from pytest_setshift.agents.model.server import Server, server_at
from pytest_setshift.agents.model.wire import (
    CallReader,
    Completion,
    Json,
    Stop,
    ToolNames,
    UniqueId,
    WireFormat,
    announces_a_call,
    encode,
    stop_of,
)
from pytest_setshift.core.agent import AgentConfig
from pytest_setshift.core.environment import Tool
from pytest_setshift.core.errors import PlayError
from pytest_setshift.core.secrets import redact
from pytest_setshift.core.seeds import digest
from pytest_setshift.core.text import counted
from pytest_setshift.core.turn import TurnControl

_FORMATS: dict[str, Callable[..., WireFormat]] = {
    "chat": Chat,
    "responses": Responses,
    "messages": Messages,
}
_DIALECTS = {"deepseek": DeepSeek, "openrouter": OpenRouter}
# Other servers of chat completions may refuse a field that they do not know.
_HOSTS_WITH_CACHE_KEYS = ("api.openai.com", "api.mistral.ai")

_EXPLANATIONS: dict[FaultKind, str] = {
    "unreachable": "cannot be reached ({fault}). Check that it is up, and --setshift-base-url.",
    "timeout": "is too slow ({fault}). Raise --setshift-timeout, or lower --setshift-concurrency.",
    "unreadable": "does not answer as the {api} API does ({fault}). Check --setshift-base-url.",
    "transient": "failed ({fault}).",
    "unknown ending": "may not have finished ({fault}). If this server ends its normal replies so, "
    "give that reason as --setshift-option=finish_reason=REASON.",
    "rate limit": "is rate limited ({fault}). Lower --setshift-concurrency.",
    "key": "refused the key ({fault}). Check {variable}.",
    "quota": "has no quota left for this key ({fault}).",
    "overflow": "cannot fit the conversation in its context window ({fault}). "
    "Use a larger window, or a shorter test.",
    "refusal": "declined to answer ({fault}). A refusal or a content filter is never scored. "
    "Reword the requests, tools or policy, or test another model.",
    "stale reasoning": "refused its own earlier reasoning ({fault}).",
    "setup": "refused the request ({fault}). Check the model's name and its options.",
}


class ProviderError(PlayError):
    """A request failed for good."""

    kind: FaultKind
    cause: str
    """Its last fault, in the provider's words."""


@dataclass(frozen=True, slots=True)
class Prefix:
    """A request up to its history, with the server that it goes to."""

    text: str
    server: Server
    digest: str
    """That of the system text and the tools."""


class ModelClient:
    """A named model at a provider. Building one checks its options, and sends nothing."""

    def __init__(self, provider: Provider, name: str, config: AgentConfig) -> None:
        self.name = f"{provider.name}:{name}"
        self.options = options = read_options(config, provider)
        self.wire = wire = (_DIALECTS.get(provider.name) or _FORMATS[provider.api])(name, options)
        self._provider = provider
        self._timeout = config.timeout
        base = provider.url(config.base_url)
        folder = base.raw_path.decode().partition("?")[0].rstrip("/").removesuffix(wire.path)
        self._url = base.copy_with(path=folder + wire.path)
        self._takes_cache_key = wire.takes_cache_key or base.host in _HOSTS_WITH_CACHE_KEYS
        sampling = {"temperature": options.temperature, "top_p": options.top_p}
        self._settings = {"model": name} | sampling | wire.settings()
        self._prefixes: dict[str | None, tuple[object, Prefix]] = {}
        """By cache key, which forks inherit: the latest prefix, and what it was made of."""

    def prefix(
        self,
        system: str,
        tools: Sequence[Tool] = (),
        *,
        cache_key: str | None = None,
        fields: Json | None = None,
        headers: dict[str, str] | None = None,
    ) -> Prefix:
        """The start of a request, for `ask`. Requests with one `cache_key` share a cache."""
        arguments = (system, tools, cache_key, fields or {}, headers or {})
        parts = (*arguments, self._provider.key())
        latest = self._prefixes.get(cache_key)
        if latest is None or latest[0] != parts:
            latest = self._prefixes[cache_key] = (parts, self._encode_prefix(*arguments))
        return latest[1]

    def _encode_prefix(
        self,
        system: str,
        tools: Sequence[Tool],
        cache_key: str | None,
        fields: Json,
        headers: dict[str, str],
    ) -> Prefix:
        settings = dict(self._settings)
        if self._takes_cache_key:
            settings["prompt_cache_key"] = cache_key
        settings = _merge(settings | fields, self.options.extra_body)
        # Some servers refuse a blank system text.
        shown, items = self.wire.system(system) if system.strip() else ({}, [])
        if tools:
            shown["tools"] = [self.wire.tool(tool) for tool in tools]
        shown[self.wire.history_field] = items
        encoded = encode(shown)
        # The two objects are joined into one, and the history's list is left open.
        text = f"{encode(settings)[:-1]},{encoded[1:-2]}{',' if items else ''}"
        return Prefix(text, server_at(self._url, self._headers(headers)), digest(encoded))

    def _headers(self, more: dict[str, str]) -> dict[str, str]:
        headers = {"content-type": "application/json", "user-agent": "pytest-setshift"}
        if key := self._provider.key():
            name = self.options.auth_header.lower()
            headers[name] = f"Bearer {key}" if name == "authorization" else key
        headers |= self.wire.headers
        headers |= {name.lower(): value for name, value in self.options.extra_headers.items()}
        for name, value in more.items():
            headers[name] = f"{headers[name]},{value}" if name in headers else value
        return headers

    def ask(
        self,
        control: TurnControl,
        prefix: Prefix,
        history: Sequence[str],
        *,
        unique_id: UniqueId = str,
        tool_names: ToolNames | None = None,
        must_call: bool = False,
    ) -> tuple[Completion, int]:
        """The model's completion, and the tokens that it says it read. The control pays."""
        choice = f',"tool_choice":{encode(self.wire.required_choice)}' if must_call else ""
        body = f"{prefix.text}{','.join(history)}]{choice}}}".encode()
        reader_after = partial(CallReader, unique_id, tool_names or ToolNames({}))
        try:
            return prefix.server.ask(
                control,
                body,
                partial(self._read_and_charge, control, reader_after),
                timeout=self._timeout,
                retries=self.options.retries,
            )
        except RequestFailure as fault:
            if fault.kind == "unreadable call":  # It is the model's mistake, and so its reply.
                control.warn(
                    f"the server of {self.name} could not read some of the model's tool calls, "
                    "which count as invalid"
                )
                return Completion(fault.generated, (), (), Stop.MALFORMED), 0
            if fault.kind == "silence":  # So many times over, it is no slip of the server's.
                control.warn(f"{self.name} gave no output, even when asked again")
                return Completion("", (), (), Stop.FINISHED), 0
            raise self._error(fault) from None

    def _read_and_charge(
        self, control: TurnControl, reader_after: Callable[[Stop], CallReader], data: Json
    ) -> tuple[Completion, int]:
        usage = self.wire.usage(data)
        try:
            completion = self._read(control, reader_after, data)
        except (RequestFailure, LookupError, TypeError, AttributeError) as error:
            if usage.input_tokens or usage.output_tokens:  # It failed, and was billed all the same.
                control.add_usage(usage)
            if isinstance(error, RequestFailure):
                raise
            raise RequestFailure("unreadable", encode(data)) from None
        if completion.items and not usage.output_tokens:
            control.usage_is_partial = True
        control.add_usage(usage)
        return completion, usage.input_tokens

    def _read(
        self, control: TurnControl, reader_after: Callable[[Stop], CallReader], data: Json
    ) -> Completion:
        """Raises `RequestFailure` unless the answer is the model's own."""
        if data.get("error"):
            raise fault_in(data)
        reason = self.wire.finish_reason(data)
        stop = stop_of(reason)
        if stop is Stop.UNKNOWN and reason == self.options.finish_reason:
            stop = Stop.FINISHED
        ended = f"the reply ended with {reason!r}"
        if refusal := self.wire.refusal(data):
            raise RequestFailure("refusal", refusal)
        if stop is Stop.REFUSED:
            raise RequestFailure("refusal", ended)
        if stop is Stop.OVERFLOWED:
            raise RequestFailure("overflow", ended)

        # An error inside the reply says more than its finish reason, so it is read first.
        completion = self.wire.completion(data, reader_after(stop))
        if stop is Stop.FAILED:
            control.warn(f"a request to {self.name} was repeated, since {ended}")
            raise RequestFailure("transient", ended)
        if stop is Stop.UNKNOWN:
            control.warn(f"a reply of {self.name} ended with {reason!r}, which is not known")
        if completion.stop is Stop.UNKNOWN and not completion.is_plainly_whole:
            raise RequestFailure("unknown ending", f"{ended}, which is not known")
        if completion.stop is Stop.FINISHED and not completion.items and announces_a_call(reason):
            raise RequestFailure("transient", f"{ended}, but holds no call")
        if stop is Stop.UNSTATED and not completion.items:
            raise RequestFailure("transient", "the reply has no message")
        return completion

    def _error(self, fault: RequestFailure) -> PlayError:
        provider = self._provider
        explanation = _EXPLANATIONS[fault.kind].format(
            fault=fault, api=provider.api, variable=provider.key_variable
        )
        address = self._url.copy_with(userinfo=b"", query=None)
        message = f"{self.name} at {address} {explanation}"
        if fault.attempts > 1:
            message += f" Gave up after {counted(fault.attempts, 'attempt')}."
        error = ProviderError(redact(message))
        error.kind, error.cause = fault.kind, redact(str(fault))
        return error


def _merge(ours: Any, theirs: Any) -> Any:
    """Objects merge, lists join, and a null leaves the field out."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        merged = ours | {key: _merge(ours.get(key), value) for key, value in theirs.items()}
        return {key: value for key, value in merged.items() if value is not None}
    return ours + theirs if isinstance(ours, list) and isinstance(theirs, list) else theirs
