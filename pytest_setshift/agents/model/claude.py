"""Which options each Claude model takes, and in what form. Other models' names pass unchecked."""

import re
from dataclasses import dataclass
from typing import Any

from pytest_setshift.agents.model.options import LoopOptions
from pytest_setshift.core.errors import InputError

API_VERSION = "2026-10-21"
"""The version that we ask for. It is also the first that refuses all sampling options."""

_SAMPLING = ("temperature", "top_p", "top_k")
_EFFORTS = ("low", "medium", "high", "xhigh", "max")
_SMALLEST_BUDGET = 1024
_BUDGET_OF_EFFORT = {"low": 2_000, "medium": 8_000, "high": 16_000, "xhigh": 24_000, "max": 32_000}
# The API requires a cap, and thinking counts against it.
_DEFAULT_CAP = 16_000
_ROOM_TO_ANSWER = 8_000

_NAME = re.compile(r"claude-(?:(?P<family>[a-z]+)-)?(?P<major>\d)(?:[-.](?P<minor>\d))?(?!\d)")


@dataclass(frozen=True)
class _Claude:
    """A model as its name describes it: `claude-opus-5-5` is the family opus at (5, 5)."""

    name: str
    family: str | None
    version: tuple[int, int]

    @property
    def takes_efforts(self) -> bool:
        return self.version >= (4, 6)

    @property
    def takes_budgets_and_sampling(self) -> bool:
        return self.version < (4, 7)

    @property
    def always_thinks(self) -> bool:
        return self.family in ("fable", "mythos") or (self.family, self.version) == ("opus", (5, 5))

    @property
    def takes_forced_calls(self) -> bool:
        return self.version < (5, 1) or self.family == "haiku"


def claude_settings(name: str, options: LoopOptions) -> dict[str, Any]:
    """A request's cap and thinking fields. Raises `InputError` for what the API would refuse."""
    claude = _identify(name)
    settings = _thinking(claude, options.reasoning)
    budget = settings.get("thinking", {}).get("budget_tokens", 0)
    _check_sampling(claude, options, has_budget=budget > 0)
    if options.tool_choice == "required":
        _check_forced_calls(claude, has_budget=budget > 0)
    if options.max_tokens and options.max_tokens <= budget:
        raise InputError(
            f"max_tokens={options.max_tokens} leaves no room for an answer after {budget} tokens "
            "of reasoning. Raise it, or leave it out."
        )
    cap = options.max_tokens or max(_DEFAULT_CAP, budget + _ROOM_TO_ANSWER)
    return {"max_tokens": cap} | settings


def _identify(name: str) -> _Claude | None:
    found = _NAME.search(name.lower())
    if found is None:
        return None
    return _Claude(name, found["family"], (int(found["major"]), int(found["minor"] or 0)))


def _thinking(claude: _Claude | None, reasoning: str | int | None) -> dict[str, Any]:
    if reasoning is None:
        return {}
    if reasoning == "none":
        return {"thinking": {"type": _without_thinking(claude)}}
    if isinstance(reasoning, int):
        return _with_budget(claude, reasoning)
    if claude:
        _check_effort(claude, reasoning)
        if not claude.takes_efforts:
            return _with_budget(claude, _BUDGET_OF_EFFORT[reasoning])
    return {"thinking": {"type": "adaptive"}, "output_config": {"effort": reasoning}}


def _without_thinking(claude: _Claude | None) -> str:
    if claude is None:
        return "disabled"
    if claude.always_thinks:
        raise InputError(f"{claude.name} always reasons. The least is reasoning=low.")
    if (claude.family, claude.version) == ("sonnet", (5, 5)):
        return "between_tools"
    return "disabled"


def _with_budget(claude: _Claude | None, budget: int) -> dict[str, Any]:
    if claude and not claude.takes_budgets_and_sampling:
        raise InputError(
            f"for {claude.name}, the option reasoning must be an effort such as low or high, "
            "and not a number of tokens."
        )
    if budget < _SMALLEST_BUDGET:
        raise InputError(f"for anthropic, reasoning takes at least {_SMALLEST_BUDGET} tokens.")
    return {"thinking": {"type": "enabled", "budget_tokens": budget}}


def _check_effort(claude: _Claude, effort: str) -> None:
    efforts = list(_EFFORTS)
    if claude.version == (4, 6):
        efforts.remove("xhigh")
    if effort not in efforts:
        raise InputError(
            f"{claude.name} has no effort {effort!r}. Set reasoning to one of: "
            f"{', '.join(efforts)}."
        )


def _check_sampling(claude: _Claude | None, options: LoopOptions, *, has_budget: bool) -> None:
    sent = {"temperature": options.temperature, "top_p": options.top_p} | options.extra_body
    given = [name for name in _SAMPLING if sent.get(name) is not None]
    if not given:
        return
    listed = " and ".join(given)
    if claude and not claude.takes_budgets_and_sampling:
        raise InputError(f"{claude.name} refuses {listed}. Leave out all sampling options.")
    headers = {name.lower(): value for name, value in options.extra_headers.items()}
    if headers.get("anthropic-version", API_VERSION) >= API_VERSION:
        raise InputError(
            f"Anthropic's current API refuses {listed}. Leave out all sampling options, or ask "
            "for the older API with the options auth_header=x-api-key and "
            'extra_headers={"anthropic-version": "2023-06-01"}.'
        )
    if claude is None:
        return
    if has_budget or options.reasoning not in (None, "none"):
        raise InputError(f"{claude.name} fixes its sampling while it reasons. Leave out {listed}.")
    if claude.version >= (4, 5) and {"temperature", "top_p"} <= set(given):
        raise InputError(f"{claude.name} takes temperature or top_p, but not both.")


def _check_forced_calls(claude: _Claude | None, *, has_budget: bool) -> None:
    if claude and not claude.takes_forced_calls:
        raise InputError(f"{claude.name} refuses tool_choice=required. Leave the option out.")
    if has_budget:
        raise InputError("Anthropic refuses tool_choice=required with a budget for reasoning.")
