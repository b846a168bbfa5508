"""Errors meant for the user. Those meant for a model are ordinary tool results."""

import difflib
from collections.abc import Iterable


class SetshiftError(Exception):
    """An error whose message is complete, and is shown without a traceback."""


class InputError(SetshiftError, ValueError):
    """A bad option, marker or file. The message says what to change."""


class PlayError(SetshiftError):
    """Play could not go on, for a reason that is never scored as the agent's behaviour."""


class BudgetSpent(PlayError):
    """One of the run's budgets allows no more play."""


class NothingTested(PlayError):
    """The agent never met what the test is about. Going on from the same turns cannot mend it."""


class JudgeFailed(PlayError):
    """The judge gave no verdict, so further turns could not be scored either."""


class AgentError(SetshiftError):
    """The agent crashed or hung. `--setshift-agent-errors=score` scores these."""


class TurnOver(BaseException):
    """Unwinds an agent that keeps going after its turn is over.

    Not an `Exception`, so that an agent's own retry loop cannot swallow it.
    """


def unknown(what: str, name: object, choices: Iterable[str]) -> InputError:
    """The error for a name that is not among `choices`, with the nearest one if any is near."""
    known = list(choices)
    near = difflib.get_close_matches(str(name).lower(), known, n=1)
    hint = f" Did you mean {near[0]!r}?" if near else ""
    return InputError(f"unknown {what} {name!r}.{hint} Choose from: {', '.join(known) or 'none'}.")


def missing_extra(feature: str, extra: str) -> InputError:
    """The error for a feature whose optional dependency is not installed."""
    return InputError(
        f"{feature} needs the {extra!r} extra. Install it with "
        f"`pip install 'PATH/TO/pytest-setshift[{extra}]'`, or from git with "
        f"`pip install 'pytest-setshift[{extra}] @ git+https://HOST/PATH'`."
    )
