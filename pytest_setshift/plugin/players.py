"""Decides who plays a case, and gives every distinct agent a name of its own."""

import functools
import inspect
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from pytest_setshift.agents.specs import built_in_agent, import_agent, unknown_provider
from pytest_setshift.core.agent import AgentFactory
from pytest_setshift.core.errors import InputError
from pytest_setshift.core.secrets import MASK, mask
from pytest_setshift.core.seeds import digest
from pytest_setshift.plugin.cases import Case, is_scripted
from pytest_setshift.plugin.collection import cases_of
from pytest_setshift.plugin.fixtures import CASE_FIXTURES
from pytest_setshift.plugin.options import Options
from pytest_setshift.study.base import Player

FIXTURE = "setshift_agent"
BUILT_IN = "built-in"
_LONGEST_SHOWN = 30


@dataclass(frozen=True)
class Choice:
    player: Player
    target: object
    """None if the agent is the fixture's, which is known only once the test is set up."""


class Players:
    def __init__(self, config: pytest.Config, options: Options) -> None:
        self._config = config
        self._options = options
        self._models: set[str] = set()
        self._resolved: dict[str, dict[tuple[str, ...], tuple[str, object]]] = {}
        self._names: dict[int, tuple[str, object]] = {}

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        # Before -k deselects any test, so that a resumed run finds the same names.
        for case in cases_of(item):
            self.fixture_name(item)
            self.name(case.agent, item)

    def choose(self, item: pytest.Item, case: Case) -> Choice:
        options = self._options
        agent, folder = case.agent, item.path.parent
        if agent is None:
            agent, folder = self._unmarked(item)
            if is_scripted(case.model) and agent is not None and not is_scripted(agent):
                raise InputError(
                    f"the scripted model {case.model} would not test your agent ({agent}). Give "
                    f"a model that it can use, or --setshift-agent={case.model} to replace it."
                )
        standing = {} if case.marked_scripted else options.options
        player = functools.partial(Player, model=case.model, options={**standing, **case.options})
        if agent is FIXTURE:
            return Choice(player(self.fixture_name(item)), None)
        if agent is not None:
            name, target = (
                self.resolve(item, self._from_root(agent, folder))
                if isinstance(agent, str)
                else (self.name(agent, item), agent)
            )
            if _has_fixture(item) and not is_scripted(name):  # its patches are part of the agent
                name += f" with {self.fixture_name(item)}"
            return Choice(player(name), target)
        if case.model is None:
            raise InputError(
                "there is no agent to test. Give --setshift-model=PROVIDER:NAME (sim:adaptive "
                f"runs offline) or --setshift-agent=SPEC, or define a {FIXTURE} fixture."
            )
        self._models.add(case.model)
        name, target = self.resolve(item, case.model)
        ours = isinstance(target, AgentFactory) and not is_scripted(name)
        return Choice(player(BUILT_IN if ours else name), target)

    def _unmarked(self, item: pytest.Item) -> tuple[object, Path]:
        if self._options.agent:
            return self._options.agent, self._config.invocation_params.dir
        return FIXTURE if _has_fixture(item) else self._options.ini_agent, self._config.rootpath

    @pytest.hookimpl(trylast=True)
    def pytest_setshift_agent(self, spec: str, config: pytest.Config) -> object:
        is_ours = spec == "hermes" or spec.startswith(("sim:", "cmd:"))
        if spec not in self._models:
            sys.path += [root] if (root := str(config.rootpath)) not in sys.path else []  # its app
            is_file = spec.rpartition(":")[0].endswith(".py")
            folder = config.rootpath if is_file else config.invocation_params.dir
            return built_in_agent(spec) if is_ours else import_agent(spec, folder)
        if (is_scripted(spec) or not is_ours) and (agent := built_in_agent(spec)):
            return agent
        raise unknown_provider(spec)

    def resolve(self, item: pytest.Item, spec: str) -> tuple[str, object]:
        """The name and target of a spec. A `conftest.py` may give it another meaning."""
        hook = item.ihook.pytest_setshift_agent
        plugins = tuple(each.plugin_name for each in hook.get_hookimpls())
        meanings = self._resolved.setdefault(spec, {})
        if plugins not in meanings:
            target = hook(spec=spec, config=self._config)
            if is_scripted(spec) and not isinstance(target, AgentFactory):
                raise InputError(
                    f"pytest_setshift_agent answered {spec}, which must stay a free, scripted "
                    "agent. Return None for specs that are not yours."
                )
            first = next(iter(meanings.values()), (spec, target))[1]
            same = target is first or {type(target), type(first)} == {AgentFactory}
            place = self._relative(item.path.parent)
            meanings[plugins] = spec if same else f"{spec} in {place}", target
        return meanings[plugins]

    def _from_root(self, spec: str, folder: Path) -> str:
        """A spec whose file, if it names one, is relative to the root directory."""
        file, _, attribute = spec.rpartition(":")
        if spec.startswith("cmd:") or not file.endswith(".py"):
            return spec
        return f"{self._relative(folder / file)}:{attribute}"

    def fixture_name(self, item: pytest.Item) -> str:
        """The fixture's agent is shared within a module or class, and one set of parameters."""
        parameters = getattr(getattr(item, "callspec", None), "params", {})
        others = [
            f"{name}={_shown(value, name) if _is_plain(value) else self.name(value, item)}"
            for name, value in sorted(parameters.items())
            if name not in CASE_FIXTURES
        ]
        scope = item.parent.nodeid if item.parent else ""
        return f"{FIXTURE} in {scope}" + f" [{', '.join(others)}]" * bool(others)

    def name(self, value: Any, item: pytest.Item) -> str:
        """A name that is the same in every process, and that no other object has."""
        if _is_plain(value):
            return _shown(value)
        if id(value) not in self._names:
            name = self._import_name(value) or self._local_name(value, item)
            self._names[id(value)] = name, value  # kept alive, so that its id stays its own
        return self._names[id(value)][0]

    def _local_name(self, value: Any, item: pytest.Item) -> str:
        """By the test module's variable that holds an object, or else by where it is used."""
        variables = vars(getattr(item, "module", item)).items()
        if holders := [name for name, held in variables if held is value]:
            return f"{self._relative(item.path)}:{holders[0]}"
        place = item.nodeid
        for node, marker in item.iter_markers_with_node():
            if marker.kwargs.get("agent") is value:
                place = re.sub(r"(::\w+)\[.*", r"\1", node.nodeid)  # without the parameters' ids
        label = getattr(getattr(value, "func", value), "__name__", type(value).__name__)
        name = f"{label} in {place}"
        taken = sum(known.partition(" #")[0] == name for known, _ in self._names.values())
        return f"{name} #{taken + 1}" if taken else name

    def _import_name(self, value: Any) -> str | None:
        if isinstance(value, functools.partial) and _is_plain([value.args, value.keywords]):
            arguments = [
                *map(_shown, value.args),
                *(f"{k}={_shown(v, k)}" for k, v in value.keywords.items()),
            ]
            inner = self._import_name(value.func)
            return inner and f"{inner}({', '.join(arguments)})"
        module = sys.modules.get(getattr(value, "__module__", ""))
        name = getattr(value, "__qualname__", "")
        if not (module and getattr(module, name, None) is value):
            return None
        file = Path(inspect.getsourcefile(module) or "") if hasattr(module, "__file__") else Path()
        is_local = file.is_relative_to(self._config.rootpath) and "site-packages" not in file.parts
        return f"{self._relative(file) if is_local else module.__name__}:{name}"

    def _relative(self, path: Path) -> str:
        return Path(os.path.relpath(path, self._config.rootpath)).as_posix()


def _has_fixture(item: pytest.Item) -> bool:
    return "_setshift_no_agent" not in getattr(item, "fixturenames", ())


def _shown(value: object, name: str = "") -> str:
    """A plain value or, if it could be a key, a digest that still tells it from others."""
    text = repr(value)
    is_safe = len(text) <= _LONGEST_SHOWN and MASK not in repr(mask(value, name))
    return text if is_safe else f"<{digest(text)[:8]}>"


def _is_plain(value: object) -> bool:
    """Whether `repr` says all that there is to a value."""
    if type(value) in (list, tuple):
        return all(map(_is_plain, value))  # type: ignore[call-overload]
    if type(value) is dict:
        return _is_plain(list(value.items()))
    return value is None or type(value) in (str, int, float, bool)
