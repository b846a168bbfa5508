"""The request that `setshift init` leaves for the user to replace, and that must not be played."""

from pytest_setshift.core.errors import InputError
from pytest_setshift.core.text import one_line
from pytest_setshift.domain.sections import DomainKeys

PLACEHOLDER = "TODO: write a request"


def has_placeholders(domain: DomainKeys) -> bool:
    return any(template.text.startswith(PLACEHOLDER) for template in domain.requests.templates)


def refuse_placeholders(domain: DomainKeys) -> None:
    if has_placeholders(domain):
        raise InputError(
            f"{one_line(domain.name)} is still a draft. Replace each {PLACEHOLDER!r} with what "
            "your users ask, or delete it."
        )
