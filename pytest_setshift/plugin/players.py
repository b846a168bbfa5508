"""Decides who plays a case."""

import functools
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from pytest_setshift.agents.specs import built_in_agent, import_agent, unknown_provider
from pytest_setshift.core.agent import AgentFactory
from pytest_setshift.core.errors import InputError
from pytest_setshift.plugin.cases import Case, is_scripted
from pytest_setshift.plugin.names import FIXTURE, Names
from pytest_setshift.plugin.options import Options
from pytest_setshift.study.base import Player

BUILT_IN = "built-in"


@dataclass(frozen=True)
class Choice:
    player: Player
    target: object
    """None if the agent is the fixture's, which is known only once the test is set up."""


class Players:
    def __init__(self, config: pytest.Config, options: Options) -> None:
        self.names = Names(config.rootpath)
        self._config = config
        self._options = options
        self._models: set[str] = set()
        self._resolved: dict[str, dict[tuple[str, ...], tuple[str, object]]] = {}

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
            return Choice(player(self.names.of_fixture(item)), None)
        if agent is not None:
            name, target = (
                self.resolve(item, self._from_root(agent, folder))
                if isinstance(agent, str)
                else (self.names.of(agent, item), agent)
            )
            if _has_fixture(item) and not is_scripted(name):  # its patches are part of the agent
                name += f" with {self.names.of_fixture(item)}"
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
            place = self.names.of_path(item.path.parent)
            meanings[plugins] = spec if same else f"{spec} in {place}", target
        return meanings[plugins]

    def _from_root(self, spec: str, folder: Path) -> str:
        """A spec whose file, if it names one, is relative to the root directory."""
        file, _, attribute = spec.rpartition(":")
        if spec.startswith("cmd:") or not file.endswith(".py"):
            return spec
        return f"{self.names.of_path(folder / file)}:{attribute}"


def _has_fixture(item: pytest.Item) -> bool:
    return "_setshift_no_agent" not in getattr(item, "fixturenames", ())
