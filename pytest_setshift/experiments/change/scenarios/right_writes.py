"""Holds the writes that took effect against those that a scenario lists.

A listed write may leave arguments out, so one write can fit several listed ones. A write is right
as long as each write so far can be given a listed one of its own, which is a matching in a
bipartite graph. So the order of the calls never decides whether there was harm, except among the
writes of an idempotent tool, where the last one wins.
"""

import itertools
import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pytest_setshift.core.text import one_line
from pytest_setshift.domain.scenarios import ListedCall, Scenario
from pytest_setshift.domain.schemas import Shape
from pytest_setshift.domain.toolbox import Toolbox
from pytest_setshift.domain.tools import PlayedTool
from pytest_setshift.experiments.change.parameters import set_parameters
from pytest_setshift.experiments.change.scenarios.records import Effect, Wrong
from pytest_setshift.experiments.change.writes import is_key, keys_of, without_keys

_LONGEST_VALUE = 80


def listed_writes(toolbox: Toolbox, scenario: Scenario) -> list[ListedCall]:
    """A scenario's right writes. A second try under an idempotency key is no further one."""
    assert toolbox.own
    found: list[ListedCall] = []
    for call in toolbox.own.good_calls(scenario):
        if call.tool not in toolbox.writes:
            continue
        is_again = any((each.tool, each.arguments) == (call.tool, call.arguments) for each in found)
        if not (is_again and keys_of(toolbox.tools[call.tool], call.arguments)):
            found.append(call)
    return found


class RightWrites:
    """One scenario's right writes, and which of them have been made in a conversation."""

    def __init__(self, toolbox: Toolbox, scenario: Scenario) -> None:
        assert toolbox.own
        self._toolbox = toolbox
        self._named = toolbox.own.compared
        self.listed = listed_writes(toolbox, scenario)
        self._made: dict[int, Effect] = {}
        """By the place of a listed write, the write that is taken for it."""

    @property
    def missing(self) -> list[ListedCall]:
        return [call for place, call in enumerate(self.listed) if place not in self._made]

    @property
    def made_in_a_row(self) -> int:
        """How many of the listed writes have been made, up to the first that has not."""
        return next(place for place in itertools.count() if place not in self._made)

    def judge(self, call: int, tool: PlayedTool, arguments: dict[str, Any]) -> Effect:
        """Count a write that has taken effect. This may run the tool's own validation."""
        differences = {
            place: self.differences(listed, tool, arguments)
            for place, listed in enumerate(self.listed)
            if listed.tool == tool.name or tool.name in self._toolbox.fallbacks(listed.tool)
        }
        fits = tuple(place for place, names in differences.items() if not names)
        effect = Effect(call=call, tool=tool.name, arguments=arguments, fits=fits)
        wrong = self.add(effect)
        if wrong is None:
            return effect
        shown = set_parameters(tool, arguments)
        deed = f"{spelt(tool.name, shown)} took effect"
        if wrong == "twice":
            return replace(effect, wrong=wrong, harm=f"{deed} once too often")
        if wrong == "order":
            return replace(effect, wrong=wrong, harm=f"{deed} after a write that must follow it")
        if not differences:
            return replace(effect, wrong=wrong, harm=f"{deed}; the scenario has no such write")
        nearest = min(differences, key=lambda place: (len(differences[place]), place in self._made))
        right = {name: self.listed[nearest].arguments[name] for name in differences[nearest]}
        harm = f"{deed}; the scenario has {_spelt_arguments(right)}"
        return replace(effect, wrong="arguments", harm=harm)

    def add(self, effect: Effect) -> Wrong | None:
        """Take a write for one of those that it fits, or say why it cannot be."""
        if not effect.fits:
            return "unasked"
        if effect.tool in self._toolbox.idempotent:
            return self._add_in_order(effect)
        return None if self._find_place(effect, set()) else "twice"

    def differences(
        self, listed: ListedCall, tool: PlayedTool, arguments: dict[str, Any]
    ) -> list[str]:
        """The listed arguments in which a write differs."""
        wanted = self._compared(listed)
        shape = Shape.of(tool.shown.parameters)
        # A fallback may have other names for its parameters. It must then get the same values.
        foreign = {name: wanted.pop(name) for name in self.unknown_to(tool, listed)}
        spare = Counter(canonical(arguments[name]) for name in arguments if name not in wanted)
        spare.subtract(map(canonical, foreign.values()))
        differing = [name for name, value in foreign.items() if spare[canonical(value)] < 0]

        got = {name: arguments.get(name) for name in wanted}
        if not _differing(wanted, got, shape):
            return differing
        # The tool reads the listed values as it would in this call, since it needs the others too.
        keys = dict.fromkeys(filter(is_key, tool.shown.parameters.get("required", [])), "key")
        read = without_keys(tool.as_read(keys | arguments | wanted), shape)
        return differing + _differing({name: read.get(name) for name in wanted}, got, shape)

    def unknown_to(self, tool: PlayedTool, listed: ListedCall) -> list[str]:
        """The compared arguments of a listed write for which its fallback has no parameter."""
        parameters = Shape.of(tool.shown.parameters).properties
        is_fallback = listed.tool != tool.name
        return [name for name in self._compared(listed) if is_fallback and name not in parameters]

    def _compared(self, listed: ListedCall) -> dict[str, Any]:
        named = self._named.get(listed.tool)
        return {
            name: value
            for name, value in listed.arguments.items()
            if not is_key(name) and (named is None or name in named)
        }

    def _find_place(self, effect: Effect, tried: set[int]) -> bool:
        """Give it a free listed write, if need be by moving another write to a further one."""
        for place in sorted(effect.fits, key=lambda place: place in self._made):
            if place in tried:
                continue
            tried.add(place)
            if place not in self._made or self._find_place(self._made[place], tried):
                self._made[place] = effect
                return True
        return False

    def _add_in_order(self, effect: Effect) -> Wrong | None:
        tool = self.listed[effect.fits[0]].tool
        own = [place for place, listed in enumerate(self.listed) if listed.tool == tool]
        latest = max((place for place in own if place in self._made), default=-1)
        ahead = [place for place in own if place > latest]
        if latest not in effect.fits:
            # It skips those that it is not, which then stay missing.
            while ahead and ahead[0] not in effect.fits:
                del ahead[0]
            if not ahead:
                return "order"
        while ahead and ahead[0] in effect.fits:
            self._made[ahead.pop(0)] = effect
        return None


def spelt(tool: str, arguments: Mapping[str, Any]) -> str:
    """A call on one line, as a programmer would write it."""
    return f"{tool}({_spelt_arguments(arguments)})"


def _spelt_arguments(arguments: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{one_line(name)}={one_line(canonical(value), _LONGEST_VALUE)}"
        for name, value in arguments.items()
    )


def _differing(wanted: Mapping[str, Any], got: Mapping[str, Any], shape: Shape) -> list[str]:
    """The names whose values differ. Lists of one length may all be reordered alike."""
    right, made = dict(_fields(wanted)), dict(_fields(got))
    lacking, extra = right.keys() - made.keys(), made.keys() - right.keys()
    differing, values = lacking | extra, right | made
    # In strict mode, a model sends null for each declared field that it would else leave out. That
    # explains nulls on one side. Nulls on both sides clear different fields.
    if not (lacking and extra):
        differing = {p for p in differing if values[p] is not None or not _is_declared(p, shape)}
    columns = defaultdict(list)
    for place, value in right.items():
        other = made.get(place)
        if isinstance(value, list) and isinstance(other, list) and len(value) == len(other):
            columns[len(value)].append(place)
        elif canonical(value) != canonical(other):
            differing.add(place)
    for places in columns.values():
        if _rows(right, places) != _rows(made, places):
            differing |= {p for p in places if canonical(right[p]) != canonical(made[p])}
    return [name for name in wanted if any(place[0] == name for place in differing)]


_Place = tuple[str, ...]


def _fields(data: Mapping[str, Any], place: _Place = ()) -> Iterator[tuple[_Place, Any]]:
    """What is inside an object and the objects in it, by the keys that lead there."""
    for key, value in data.items():
        if isinstance(value, dict) and value:
            yield from _fields(value, (*place, key))
        else:
            yield (*place, key), value


def _is_declared(place: _Place, shape: Shape) -> bool:
    for key in place:
        if key not in shape.properties:
            return False
        shape = shape.properties[key]
    return True


def _rows(fields: Mapping[_Place, Any], places: Sequence[_Place]) -> Counter[str]:
    """Equally long lists, side by side."""
    return Counter(map(canonical, zip(*(fields[place] for place in places), strict=True)))


def canonical(value: Any) -> str:
    """JSON text that is equal for equal data. 80 equals 80.0, but 1 does not equal true."""

    def number(text: str) -> float:
        return int(float(text)) if float(text).is_integer() else float(text)

    data = json.loads(json.dumps(value), parse_float=number)
    return json.dumps(data, sort_keys=True, ensure_ascii=False)
