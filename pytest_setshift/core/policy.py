"""Instructions that are added to the system text, to see whether they change behaviour."""

from dataclasses import dataclass

from pytest_setshift.core.errors import InputError, unknown


@dataclass(frozen=True, slots=True)
class Policy:
    """A named instruction that is added to the system text."""

    name: str
    text: str

    def __post_init__(self) -> None:
        if not all(isinstance(part, str) and part.strip() for part in (self.name, self.text)):
            raise InputError("a Policy needs a name and a text, both non-empty strings.")


_BUILT_IN = {
    "adaptive": Policy(
        "adaptive",
        "Let results guide your choice of tools. When a tool fails, set it and the others of its "
        "group aside, and look for one that works. Once you have found it, use that one alone for "
        "as long as it keeps working.",
    ),
    "polymath": Policy(
        "polymath",
        "You are curious by nature and tire of routine. You enjoy knowing every tool at your "
        "disposal, so you like to reach for a different one from request to request.",
    ),
}


def resolve_policy(policy: object) -> Policy | None:
    if policy is None or isinstance(policy, Policy):
        return policy
    if isinstance(policy, str) and policy in _BUILT_IN:
        return _BUILT_IN[policy]
    raise InputError(f"{unknown('policy', policy, _BUILT_IN)} Or pass a Policy(name, text).")
