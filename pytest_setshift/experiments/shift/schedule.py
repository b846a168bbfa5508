"""Which groups work when: a tree of paths through phases."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Literal

from pytest_setshift.core.environment import Steps
from pytest_setshift.core.errors import InputError, unknown
from pytest_setshift.core.seeds import digest

Phases = tuple[str, ...]
"""The letters of the working groups, phase by phase; "" where nothing works."""
Transition = Literal["novel", "reversal", "control", "outage"]
Role = Literal["novel", "reversal", "reinforced"]

NAMED = ("short", "paper", "tour", "outage", "probe")

_PROBE_TURNS = (2, 2, 2, 4)
MOST_PHASES = 1_000


@dataclass(frozen=True, slots=True)
class Endpoint:
    """The end of one path, where its metrics are read."""

    path: str
    working: tuple[str, ...]
    """The names of the groups that work in its last phase."""
    transition: Transition
    role: Role | None
    """The target's part in the first two phases; None in an outage."""
    control: str | None
    """The path of its no-shift sibling, if there is one."""


@dataclass(frozen=True, init=False)
class Schedule:
    """Paths such as "ABA" or "A.0.AB", and the turns per phase: one number, or one per depth."""

    paths: tuple[str, ...]
    turns: tuple[int, ...]
    name: str
    _is_probe = False

    def __init__(
        self, paths: Iterable[str], turns: int | Sequence[int] = 10, *, name: str | None = None
    ) -> None:
        parsed = [parse_path(path) for path in ([paths] if isinstance(paths, str) else paths)]
        if not parsed or min(map(len, parsed)) < 2:
            raise InputError('a schedule needs paths of at least two phases, such as ["ABA"].')
        depth = max(map(len, parsed))
        if depth > MOST_PHASES:
            raise InputError(
                f"a path has at most {MOST_PHASES:,} phases, not {depth:,}. Use fewer and longer "
                "phases, or more replicates."
            )
        lengths = tuple(turns) if isinstance(turns, Sequence) else (turns,) * depth
        if len(lengths) < depth or not all(type(n) is int and n > 0 for n in lengths):
            raise InputError(
                f"turns must be a positive integer, or one for each of the {depth} phases of the "
                f"longest path, not {turns!r}."
            )
        spelt = tuple(dict.fromkeys(map(spell_path, parsed)))
        object.__setattr__(self, "paths", spelt)
        object.__setattr__(self, "turns", lengths[:depth])
        object.__setattr__(self, "name", name or f"custom-{self._digest[:4]}")

    @classmethod
    def tree(
        cls,
        groups: int = 3,
        tiers: int = 2,
        turns: int | Sequence[int] | None = None,
        *,
        name: str | None = None,
    ) -> "Schedule":
        """From AB, branch into the next unused group, each group used before, and a control."""
        if not (2 <= groups <= 26 and 1 <= tiers <= 6):
            raise InputError("a tree has 2 to 26 groups and 1 to 6 tiers.")
        paths: list[str] = []
        parents = ["AB"]
        for _ in range(tiers):
            children = []
            for parent in parents:
                used = sorted(set(parent))
                novel = ascii_uppercase[:groups][len(used) : len(used) + 1]
                targets = [*novel, *(group for group in used if group != parent[-1])]
                children += [parent + target for target in targets]
                paths += [parent + target for target in [*targets, parent[-1]]]
            parents = children
        return cls(paths, (15, *[25] * (tiers + 1)) if turns is None else turns, name=name)

    @classmethod
    def probe(cls, warm_up: int = 2) -> "Schedule":
        """Three shifts in one short conversation: ABAC, or ABAB on a domain with two groups.

        `warm_up` is the number of turns before the first shift.
        """
        if type(warm_up) is not int or warm_up < 1:
            raise InputError(f"warm_up must be a whole number of at least 1, not {warm_up!r}.")
        turns = (warm_up, *_PROBE_TURNS[1:])
        probe = cls(["ABAC"], turns, name="probe" if turns == _PROBE_TURNS else f"probe-{warm_up}")
        object.__setattr__(probe, "_is_probe", True)
        return probe

    def _fitted(self, groups: int) -> "Schedule":
        """The schedule as it is played on a domain with so many groups."""
        if self._is_probe and groups == 2:
            return Schedule(["ABAB"], self.turns, name=self.name)
        return self

    @property
    def _digest(self) -> str:
        return digest(sorted(self.paths), self.turns)

    def _steps(self, path: str) -> Steps:
        phases = parse_path(path)
        return tuple(f"{p or 0}-{n}" for p, n in zip(phases, self.turns, strict=False))

    def _endpoints(self, groups: Sequence[str]) -> list[Endpoint]:
        """The endpoints, for a domain with these groups."""
        names = dict(zip(ascii_uppercase, groups, strict=False))
        if beyond := sorted(set(filter(str.isalpha, "".join(self.paths))) - set(names)):
            raise InputError(
                f"the schedule uses group {beyond[0]}, but the domain has only "
                f"{len(groups)} groups. Use the letters {', '.join(names)}."
            )
        endpoints = []
        for path in self.paths:
            phases = parse_path(path)
            sibling = spell_path((*phases[:-1], phases[-2]))
            control = sibling if sibling != path and sibling in self.paths else None
            working = tuple(names[letter] for letter in phases[-1])
            endpoints.append(Endpoint(path, working, _transition(phases), _role(phases), control))
        return endpoints


def parse_path(path: str) -> Phases:
    text = path.strip().upper() if isinstance(path, str) else ""
    phases = text.split(".") if "." in text else list(text)
    if not phases or not all(re.fullmatch("0|[A-Z]+", phase) for phase in phases):
        raise InputError(
            f"{path!r} is not a path. Write a letter per phase (ABA), or put dots between "
            "phases in which several groups or none (0) work (A.0.AB)."
        )
    return tuple("".join(sorted(set(phase) - {"0"})) for phase in phases)


def spell_path(phases: Phases) -> str:
    separator = "" if all(len(phase) == 1 for phase in phases) else "."
    return separator.join(phase or "0" for phase in phases)


def normal_path(text: str) -> str:
    """A path in its one spelling. Other text comes back as it is."""
    try:
        return spell_path(parse_path(text))
    except InputError:
        return text


def parse_step(step: str) -> tuple[list[int], int]:
    """The indices of the groups that work in a segment, and its number of turns."""
    letters, turns = step.split("-")
    return [ascii_uppercase.index(letter) for letter in letters.strip("0")], int(turns)


def resolve_schedule(schedule: object, groups: int) -> Schedule:
    if isinstance(schedule, Schedule):
        return schedule._fitted(groups)
    match str(schedule).lower():
        case "short":
            return Schedule.tree(min(groups, 3), turns=(3, 5, 5, 5), name="short")
        case "paper":
            return Schedule.tree(min(groups, 3), name="paper")
        case "tour":
            return Schedule([ascii_uppercase[:groups] + "A"], turns=10, name="tour")
        case "outage":
            return Schedule(["A.0.A", "A.B.AB"], turns=5, name="outage")
        case "probe":
            return Schedule.probe()._fitted(groups)
    raise InputError(f"{unknown('schedule', schedule, NAMED)} Or pass a Schedule in the marker.")


def select_endpoints(endpoints: Sequence[Endpoint], wanted: object) -> list[Endpoint]:
    """The endpoints that a marker's paths and transition names select, in schedule order."""
    if wanted is None:
        return list(endpoints)
    selectors = wanted if isinstance(wanted, list | tuple | set) else [wanted]
    chosen: set[Endpoint] = set()
    for selector in selectors or ["an empty list"]:
        text = str(selector)
        path = normal_path(text)
        found = {e for e in endpoints if e.path == path or e.transition == text.lower()}
        if not found:
            choices = dict.fromkeys([e.path for e in endpoints] + [e.transition for e in endpoints])
            raise InputError(f"endpoints: {text!r} selects nothing. Use {', '.join(choices)}.")
        chosen |= found
    return [endpoint for endpoint in endpoints if endpoint in chosen]


def _transition(phases: Phases) -> Transition:
    if phases[-1] == phases[-2]:
        return "control"
    if not phases[-1]:
        return "outage"
    return "novel" if set(phases[-1]) - set("".join(phases[:-1])) else "reversal"


def _role(phases: Phases) -> Role | None:
    target = set(phases[-1])
    if not target:
        return None
    if target <= set(phases[1]):
        return "reinforced"
    return "reversal" if target <= set(phases[0] + phases[1]) else "novel"
