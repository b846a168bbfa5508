"""Decides who plays a case."""

import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from pytest_setshift.agents.specs import built_in_agent, import_agent, unknown_provider
from pytest_setshift.core.agent import AgentFactory
from pytest_setshift.core.errors import InputError
from pytest_setshift.engine.spec import Player
from pytest_setshift.formats.labels import BUILT_IN
from pytest_setshift.plugin.cases import Cast, is_scripted
from pytest_setshift.plugin.collection import cases_of, plays
from pytest_setshift.plugin.in_force import fixtures_in_force
from pytest_setshift.plugin.keys import AGENT_FIXTURE, NO_AGENT_FIXTURE
from pytest_setshift.plugin.names import Names
from pytest_setshift.plugin.options import Options


@dataclass(frozen=True)
class Entrant:
    """A player, and the object that plays for it."""

    player: Player
    target: object
    """None if the agent is the fixture's, which is known only once the test is set up."""


class Players:
    """Finds each test's agent, from its marker, the options or its fixture."""

    def __init__(self, config: pytest.Config, options: Options) -> None:
        self.names = Names(config.rootpath)
        self._config = config
        self._options = options
        self._models: set[str] = set()
        self._resolved: dict[str, dict[tuple[str, ...], tuple[str, object]]] = {}
        self._from_fixture: dict[str, object] = {}

    def reserve_names(self, item: pytest.Item) -> None:
        """Name a test's objects before -k deselects any test, so that all runs name them alike."""
        for case in cases_of(item):
            self.names.of_fixture(item)
            self.names.of(case.cast.agent, item)
        if plays(item):
            fixtures_in_force(item, self.names)

    def choose(self, item: pytest.Item, cast: Cast, apart: str | None) -> Entrant:
        name, target = self._name_and_target(item, cast)
        standing = {} if cast.scripted else self._options.option
        fixtures: tuple[str, ...] = ()
        if not is_scripted(name):
            fixtures = (*fixtures_in_force(item, self.names), *filter(None, [apart]))
        return Entrant(Player(name, cast.model, {**standing, **cast.options}, fixtures), target)

    def refuse_if_meant_to_be_free(self, item: pytest.Item, player: Player) -> None:
        """A marker wins over the options, so `sim:` in those does not make its test free."""
        scripted = player.model if is_scripted(player.model) else self._typed_scripted_player()
        if scripted and not player.scripted:
            raise InputError(
                f"{scripted} looks like a free run, but {item.nodeid} names its own agent or "
                f"model, which would really play, with its tools and any judge. Leave out "
                f"{scripted}, deselect the test, or take the agent and model out of its marker."
            )

    def _typed_scripted_player(self) -> str | None:
        """The `sim:` agent that the command line asks for, if it asks for no other."""
        options = self._options
        if "agent" in options.typed and is_scripted(options.agent):
            return options.agent
        if "model" in options.typed and all(map(is_scripted, options.model)):
            return options.model[0]
        return None

    def from_fixture(self, request: pytest.FixtureRequest, player: Player) -> object:
        """The agent that a test's `setshift_agent` gives, now that it is set up."""
        target = request.getfixturevalue(AGENT_FIXTURE)
        inner = getattr(target, "func", target)
        code = getattr(inner, "__code__", None) or getattr(inner, "__qualname__", None)
        if isinstance(target, str):
            code, target = self.resolve(request.node, target)
        if self._from_fixture.setdefault(player.name, code) != code:
            raise InputError(
                f"{player.name} gave two different agents, which must not share results. "
                "Parametrize the fixture, or put the tests in classes of their own."
            )
        return target

    def default_meaning(self, spec: str) -> object:
        """The agent for a spec that no `pytest_setshift_agent` hook of the user's has taken."""
        is_ours = spec == "hermes" or spec.startswith(("sim:", "cmd:"))
        if spec in self._models:
            agent = built_in_agent(spec) if is_scripted(spec) or not is_ours else None
            if agent is None:
                raise unknown_provider(spec)
            return agent
        root = self._config.rootpath
        if str(root) not in sys.path:
            # The agent's own application is usually there.
            sys.path.append(str(root))
        if is_ours:
            return built_in_agent(spec)
        is_file = spec.rpartition(":")[0].endswith(".py")
        return import_agent(spec, root if is_file else self._config.invocation_params.dir)

    def _name_and_target(self, item: pytest.Item, cast: Cast) -> tuple[str, object]:
        agent, folder = cast.agent, item.path.parent
        if agent is None:
            agent, folder = self._unmarked(item)
            if is_scripted(cast.model) and agent is not None and not is_scripted(agent):
                raise InputError(
                    f"the scripted model {cast.model} would not test your agent ({agent}). Give "
                    f"a model that it can use, or --setshift-agent={cast.model} to replace it."
                )
        if agent is None:
            return self._model_alone(item, cast.model)
        if agent is AGENT_FIXTURE:
            return self.names.of_fixture(item), None
        if isinstance(agent, str):
            name, target = self.resolve(item, self._from_root(agent, folder))
        else:
            name, target = self.names.of(agent, item), agent
        if _has_fixture(item) and not is_scripted(name):
            # Whatever the fixture patches is part of the agent.
            name += f" with {self.names.of_fixture(item)}"
        return name, target

    def _unmarked(self, item: pytest.Item) -> tuple[object, Path]:
        """The command line wins over the fixture, and that over the ini file."""
        if "agent" in self._options.typed:
            return self._options.agent, self._config.invocation_params.dir
        return AGENT_FIXTURE if _has_fixture(item) else self._options.agent, self._config.rootpath

    def _model_alone(self, item: pytest.Item, model: str | None) -> tuple[str, object]:
        if model is None:
            raise InputError(
                "there is no agent to test. Give --setshift-model=PROVIDER:NAME (sim:adaptive "
                f"runs offline) or --setshift-agent=SPEC, or define a {AGENT_FIXTURE} fixture."
            )
        self._models.add(model)
        name, target = self.resolve(item, model)
        is_tool_loop = isinstance(target, AgentFactory) and not is_scripted(name)
        return BUILT_IN if is_tool_loop else name, target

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
    return NO_AGENT_FIXTURE not in getattr(item, "fixturenames", ())
