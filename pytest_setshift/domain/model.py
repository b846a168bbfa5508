"""A domain: tools, and requests that need them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import PrivateAttr, ValidationError

from pytest_setshift.core.errors import InputError
from pytest_setshift.domain.file import built_in_domains, explain, find_domain, read_domain
from pytest_setshift.domain.rules import broken_rules
from pytest_setshift.domain.sections import DomainError, DomainKeys

if TYPE_CHECKING:
    from pytest_setshift.domain.own import OwnTools
    from pytest_setshift.domain.scenarios import Scenario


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
    def load(cls, source: str | Path) -> Domain:
        """A built-in domain by its name, or a YAML file by its path."""
        return load_domain(source, Path())

    @classmethod
    def from_tools(
        cls,
        source: Any,
        *,
        name: str,
        requests: Mapping[str, Sequence[str]] | None = None,
        run: Sequence[str] = (),
        fakes: Mapping[str, Any] | None = None,
        writes: Sequence[str] | Mapping[str, Sequence[str] | None] = (),
        groups: Sequence[Sequence[str]] = (),
        instructions: str = "",
        context: Any = None,
        deps: Any = None,
        scenarios: Sequence[Scenario] | str | Path | None = None,
        sandbox: Callable[[], Any] | None = None,
        state: Mapping[str, Any] | None = None,
        idempotent: Sequence[str] = (),
        is_error: Callable[[Any], object] | None = None,
        check: Callable[[Any], object] | None = None,
    ) -> Domain:
        """A domain of your own tools: functions, a framework's agent, an `mcp.json` or definitions.

        `scenarios` are whole conversations, or the path of a file of them. `requests` are single
        ones instead, listed by the tool that they need.

        Only the tools in `run` really run, and a write only if there is a `sandbox`, which makes a
        backend for each conversation. A fake is a fixed answer, or a function of the conversation's
        `state` and the arguments. Any other tool gives the scenarios' recorded answers.

        `writes` may name, by tool, the arguments that say which write it is. Those in `idempotent`
        do no harm when they are made twice. `is_error` says whether a result is a refusal. `check`
        gets what was played, and an `assert` that fails there is harm. `context` and `deps` are two
        names for the object that a framework hands to its tools.
        """
        # This brings in all that runs real tools, which a domain file should not wait for.
        from pytest_setshift.domain.own import OwnTools, domain_keys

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
            scenarios=scenarios,
            sandbox=sandbox,
            state=state,
            idempotent=idempotent,
            is_error=is_error,
            check=check,
        )
        domain = cls(name=name, instructions=instructions, **domain_keys(own))
        domain._own = own
        return domain

    def __repr__(self) -> str:
        return f"<Domain {self.name}>"


def load_domain(source: str | Path, folder: Path) -> Domain:
    """A built-in domain by its name, or the file at a path from `folder`."""
    path = find_domain(source, folder)
    return read_domain(path, _without_rules if path in built_in_domains().values() else Domain)


def _without_rules(**keys: Any) -> Domain:
    """Our own tests hold the built-in domains to the rules, so no run has to wait for that."""
    domain = Domain.__new__(Domain)
    DomainKeys.__init__(domain, **keys)
    return domain
