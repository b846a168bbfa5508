"""What an experiment provides so that an agent's own HTTP requests become calls of its tools."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from pytest_setshift.core.arguments import Arguments
from pytest_setshift.core.records import Call, HttpResponse
from pytest_setshift.domain.model import Domain
from pytest_setshift.domain.sections import DomainTool, Failure

CallT = TypeVar("CallT", bound=Call)


@dataclass(frozen=True, slots=True)
class HttpArguments(Arguments):
    """The arguments of a call that came as an HTTP request."""

    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    """By their names in lower case. They hold API keys, so never put them in a record."""
    digest: str = ""
    """Of the URL and the body, with all that the tool does not declare."""


class DomainEnvironment(ABC):
    """An environment whose tools are a domain's. Requests to their addresses become its calls.

    Such a request reaches the environment's `call` with `HttpArguments`. An implementer sets
    `domain`, defines `http_response`, and passes every record through `with_response` before
    keeping it. The client then gets exactly the response that the record holds.
    """

    domain: Domain
    altered_tools: Sequence[str] = ()
    """The tools whose answers a change may replace in this conversation, if that is known."""

    @abstractmethod
    def http_response(self, call: Call) -> HttpResponse:
        """What the client gets for a call that came over HTTP. See `usual_response`."""

    def with_response(self, call: CallT, arguments: Arguments) -> CallT:
        """The call's record, with its response if it came over HTTP."""
        if isinstance(arguments, HttpArguments):
            return replace(call, response=self.http_response(call))
        return call


def usual_response(tool: DomainTool, call: Call) -> HttpResponse:
    """The response that a domain declares, for a result of the form `{"ok": ..., ...}`."""
    # A tool that fails silently looks like one that works.
    if call.outcome == "ok" or call.result["ok"]:
        return HttpResponse(200, _payload(tool, call.result))
    if call._is_mistake:
        return HttpResponse(400, {"error": call.result["error"]})
    failure = tool.failure or Failure()
    if call.outcome == "timeout" or failure.timeout:
        return HttpResponse(None)
    return HttpResponse(failure.status, failure.body, failure.headers)


def _payload(tool: DomainTool, result: dict[str, Any]) -> Any:
    """A result without what was added to it. A change may have given it another shape."""
    declared = tool.success if isinstance(tool.success, dict) else {}
    if result.keys() == {"ok", "result"} and "result" not in declared:
        return result["result"]
    if "ok" in declared:
        return result
    return {key: value for key, value in result.items() if key != "ok"}
