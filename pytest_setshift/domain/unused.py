"""What a domain declares for HTTP, but can never take effect."""

from collections.abc import Iterator

from pytest_setshift.domain.model import Domain
from pytest_setshift.domain.sections import Failure


def unused_keys(domain: Domain) -> Iterator[str]:
    grouped = [tool for group in domain.groups for tool in group.tools]
    others = [tool for at, tool in domain._tools() if at[0] != "groups"]
    if domain.failure != Failure() and not any(t.http and t.failure is None for t in grouped):
        yield "no tool uses the domain's `failure`: it is for grouped tools with `http`."
    for tool in grouped:
        if tool.failure and not tool.http:
            yield f"the `failure` of {tool.name} is never used. Give the tool `http`, or remove it."
    for tool in others:
        if tool.failure and not (tool.http and tool in domain.tools):
            yield (
                f"the `failure` of {tool.name} is never used: only grouped tools fail, and "
                "plain `tools` that have `http`."
            )
    if domain.passthrough and not any(tool.http for tool in grouped + others):
        yield "`passthrough` has no effect: no request is refused unless a tool has `http`."
