"""What a framework hands to an agent and its tools: the `context`, or pydantic-ai's `deps`.

A sandbox gives each conversation its own. One that is passed as `context=` or `deps=` goes to all
conversations, so it must stay as it is: whatever one wrote there, the others would remember.
"""

import asyncio
import re
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

from pytest_setshift.core.errors import PlayError
from pytest_setshift.core.sandbox import Sandbox
from pytest_setshift.core.turn import Turn, context_turn, control_of, current_sandbox

_OBJECT = re.compile(r"<[^<>]* at 0x[^<>]*>")
"""How Python shows an object that is no data, such as a client that is made on first use."""

_in_use: ContextVar[Any] = ContextVar("setshift_context", default=None)


def own_tools_of(turn: Turn) -> Any:
    """What `Domain.from_tools` was told, or None if the turn's tools come from elsewhere."""
    domain = getattr(control_of(turn).environment, "domain", None)
    return None if domain is None else domain._own


def sandbox_value() -> Any:
    """What the running conversation's sandbox gave, or None."""
    sandbox = current_sandbox()
    return None if sandbox is None else sandbox.value


class Context:
    """The `context` or `deps` that a domain or an adapter was given. Its `value` may be None."""

    def __init__(self, value: Any, name: str, sandbox: Callable[[], Any] | None = None) -> None:
        self.value = value
        self.name = name
        self._make_sandbox = sandbox
        self._first_conversation: object = None
        self._is_shared = False
        self._has_changed = False

    @property
    def current(self) -> Any:
        """What a tool gets now: the sandbox, or else this value, or else the running agent's."""
        candidates = (sandbox_value(), self.value, _in_use.get())
        return next((each for each in candidates if each is not None), None)

    async def for_listing(self, stack: AsyncExitStack) -> Any:
        """What the tools are listed with. A sandbox that is made for this goes on the stack."""
        if self._make_sandbox is None:
            return self.value
        sandbox = await asyncio.to_thread(Sandbox, self._make_sandbox)
        stack.push_async_callback(asyncio.to_thread, sandbox.close)
        return self.value if sandbox.value is None else sandbox.value

    @contextmanager
    def in_use(self, value: Any) -> Iterator[None]:
        """Surrounds the code that gets `value`.

        Raises `PlayError` once the given value has both changed and served two conversations.
        """
        turn = context_turn()
        is_watched = turn is not None and value is not None and value is self.value
        if turn is not None and is_watched:
            conversation = control_of(turn).environment
            self._first_conversation = self._first_conversation or conversation
            self._is_shared |= conversation is not self._first_conversation
            self._check()
        before = _shown(value) if is_watched else None
        token = _in_use.set(value)
        try:
            yield
        finally:
            _in_use.reset(token)
            if is_watched and _shown(value) != before:
                self._has_changed = True
        self._check()

    def _check(self) -> None:
        if self._is_shared and self._has_changed:
            raise PlayError(
                f"the agent or a tool changed the `{self.name}`, which all conversations share, so "
                "each would see the others' memory. Give each its own: pass Domain.from_tools a "
                "`sandbox=` that makes it, or make the adapter in the `__init__` of a class agent."
            )


def _shown(value: Any) -> str:
    """The data that an object shows of itself: its `repr`, or else its public attributes."""
    if not any("__repr__" in vars(cls) for cls in type(value).__mro__[:-1]):
        names = [*getattr(value, "__dict__", ()), *getattr(value, "__slots__", ())]
        value = {name: getattr(value, name, None) for name in names if not name.startswith("_")}
    return _OBJECT.sub("None", repr(value))
