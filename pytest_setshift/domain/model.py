"""A domain: groups of tools that do the same job, and requests that need that job done."""

from pathlib import Path
from typing import Any

from pydantic import ValidationError

from pytest_setshift.domain.file import find_domain, read_domain
from pytest_setshift.domain.rules import broken_rules
from pytest_setshift.domain.sections import DomainError, DomainKeys
from pytest_setshift.domain.wording import explain


class Domain(DomainKeys):
    """Groups of tools that do the same job. Takes the keys of a domain file as arguments."""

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

    def __repr__(self) -> str:
        return f"<Domain {self.name}>"


def load_domain(source: str | Path, folder: Path) -> Domain:
    """A built-in domain by its name, or the file at a path from `folder`."""
    return read_domain(find_domain(source, folder), Domain)
