"""A domain: tools, and requests that need them."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import PrivateAttr, ValidationError

from pytest_setshift.core.errors import InputError
from pytest_setshift.domain.file import find_domain, read_domain
from pytest_setshift.domain.own import OwnTools, domain_keys
from pytest_setshift.domain.rules import broken_rules
from pytest_setshift.domain.sections import DomainError, DomainKeys
from pytest_setshift.domain.wording import explain


class Domain(DomainKeys):
    """Tools, and requests that need them. Takes the keys of a domain file as arguments."""

    _own: OwnTools | None = PrivateAttr(default=None)

    def __init__(self, /, **keys: Any) -> None:
        try:
            super().__init__(**keys)
        except ValidationError as error:
            raise DomainError(explain(error)) from None
        if problems := list(broken_rules(self)):
            raise DomainError(problems)

    @classmethod
    def load(cls, source: str | Path) -> "Domain":
        """A built-in domain by its name, or a YAML file by its path."""
        return load_domain(source, Path())

    @classmethod
    def from_tools(
        cls,
        source: Any,
        *,
        name: str,
        requests: Mapping[str, Sequence[str]],
        run: Sequence[str] = (),
        fakes: Mapping[str, Any] | None = None,
        writes: Sequence[str] = (),
        groups: Sequence[Sequence[str]] = (),
        instructions: str = "",
        context: Any = None,
        deps: Any = None,
    ) -> "Domain":
        """A domain of your own tools: functions, a framework's tools or agent, or an `mcp.json`.

        `requests` are listed by the tool that they need. Only the tools in `run` really run. A
        fake is a fixed answer, or a function of the conversation's `state` and the arguments.
        `context` and `deps` are two names for the object that a framework hands to its tools.
        """
        if context is not None and deps is not None:
            raise InputError("`context` and `deps` are two names for one thing. Give only one.")
        own = OwnTools(
            source,
            context=deps if context is None else context,
            requests=requests,
            run=run,
            fakes={} if fakes is None else fakes,
            writes=writes,
            groups=groups,
        )
        domain = cls(name=name, instructions=instructions, **domain_keys(own))
        domain._own = own
        return domain

    def __repr__(self) -> str:
        return f"<Domain {self.name}>"


def load_domain(source: str | Path, folder: Path) -> Domain:
    """A built-in domain by its name, or the file at a path from `folder`."""
    return read_domain(find_domain(source, folder), Domain)
