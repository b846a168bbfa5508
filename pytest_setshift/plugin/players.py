"""Decides who plays a case: the agent, its model and options, and what it is called.

An agent comes from the marker, the command line, the `setshift_agent` fixture or the ini file, in
that order. With none of them, the built-in tool loop plays the model. The `target` of an agent is
the object that plays, as the user gave it or as its spec resolves.
"""

import sys
from pathlib import Path

import pytest

from pytest_setshift.agents.specs import built_in_agent, import_agent, unknown_provider
from pytest_setshift.core.agent import AgentFactory
from pytest_setshift.core.errors import InputError
from pytest_setshift.engine.spec import Player, Spec
from pytest_setshift.formats.labels import BUILT_IN
from pytest_setshift.plugin.collection import Case, PlayArguments, is_scripted
from pytest_setshift.plugin.options import Options
from pytest_setshift.plugin.sharing import AGENT_FIXTURE, Sharing

_NO_AGENT_FIXTURE = "_setshift_no_agent"
"""It is among a test's fixtures exactly when nothing overrides `setshift_agent`."""


class Players:
    """Finds each test's agent, from its marker, the options or its fixture."""

    def __init__(self, config: pytest.Config, options: Options, sharing: Sharing) -> None:
        self._sharing = sharing
        self._names = sharing.names
        self._config = config
        self._options = options
        self._models: set[str] = set()
        self._resolved: dict[str, dict[tuple[str, ...], tuple[str, object]]] = {}
        self._from_fixture: dict[str, object] = {}

    def choose(self, item: pytest.Item, case: Case) -> tuple[Player, object]:
        """A case's player and target. The target is None if it has to come from the fixture."""
        arguments = case.arguments
        name, target = self._name_and_target(item, arguments)
        options = {**({} if arguments.scripted else self._options.option), **arguments.options}
        # No fixture changes a scripted agent, but one may change the user's tools or judge.
        is_all_ours = is_scripted(name) and not case.design.user_objects
        fixtures = () if is_all_ours else self._sharing.conditions(item, case)
        return Player(name, arguments.model, options, fixtures), target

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

    def from_fixture(self, request: pytest.FixtureRequest, spec: Spec) -> object:
        """The agent that a test's `setshift_agent` gives, now that it is set up."""
        target = request.getfixturevalue(AGENT_FIXTURE)
        inner = getattr(target, "func", target)
        code = getattr(inner, "__code__", None) or getattr(inner, "__qualname__", None)
        if isinstance(target, str):
            code, target = self.resolve(request.node, target)
        if self._from_fixture.setdefault(spec.key, code) != code:
            raise InputError(
                f"{spec.player.name} gave two different agents to tests that share their play. "
                "Parametrize the fixture, or give the tests different `share` names."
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

    def _name_and_target(self, item: pytest.Item, arguments: PlayArguments) -> tuple[str, object]:
        agent, model, folder = arguments.agent, arguments.model, item.path.parent
        if agent is None:
            agent, folder = self._unmarked(item)
            if is_scripted(model) and agent is not None and not is_scripted(agent):
                raise InputError(
                    f"the scripted model {model} would not test your agent ({agent}). Give "
                    f"a model that it can use, or --setshift-agent={model} to replace it."
                )
        if agent is None:
            return self._model_alone(item, model)
        if agent is AGENT_FIXTURE:
            return self._sharing.name_of_fixture(item, arguments.share), None
        if isinstance(agent, str):
            name, target = self.resolve(item, self._from_root(agent, folder))
        else:
            name, target = self._names.of(agent, item), agent
        if _has_fixture(item) and not is_scripted(name):
            # Whatever the fixture patches is part of the agent.
            name += f" with {self._sharing.name_of_fixture(item, arguments.share)}"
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
            place = self._names.of_path(item.path.parent)
            meanings[plugins] = spec if same else f"{spec} in {place}", target
        return meanings[plugins]

    def _from_root(self, spec: str, folder: Path) -> str:
        """A spec whose file, if it names one, is relative to the root directory."""
        file, _, attribute = spec.rpartition(":")
        if spec.startswith("cmd:") or not file.endswith(".py"):
            return spec
        return f"{self._names.of_path(folder / file)}:{attribute}"


def _has_fixture(item: pytest.Item) -> bool:
    return _NO_AGENT_FIXTURE not in getattr(item, "fixturenames", ())
