"""The run's studies: one for each setting and player, however many tests read it."""

from typing import Any

import pytest

from pytest_setshift.core.agent import Agent, AgentConfig, as_agent
from pytest_setshift.core.errors import InputError
from pytest_setshift.core.secrets import protect_environment
from pytest_setshift.plugin.cases import Case
from pytest_setshift.plugin.names import FIXTURE
from pytest_setshift.plugin.players import Players
from pytest_setshift.plugin.startup import Setup
from pytest_setshift.study.base import Study


class Studies:
    def __init__(self, config: pytest.Config, setup: Setup) -> None:
        self.players = Players(config, setup.options)
        self._setup = setup
        self._studies: dict[str, Study[Any]] = {}
        self._from_fixture: dict[str, object] = {}

    def of(self, item: pytest.Item, case: Case) -> Study[Any]:
        """The study that a case is part of, which from now on wants the case's endpoints."""
        options, choice = self._setup.options, self.players.choose(item, case)
        replicates = options.replicates or case.replicates or options.default_replicates
        new = case.design.study(self._setup.run, choice.player, replicates)
        study = self._studies.setdefault(new.id, new)
        study.want(case.names)
        if study.agent is None and choice.target is not None:
            study.agent = self._agent(study, choice.target)
        return study

    def ready(self, request: pytest.FixtureRequest, case: Case) -> Study[Any]:
        """The same, with its agent, now that the test's fixtures are set up."""
        study = self.of(request.node, case)
        if self.players.choose(request.node, case).target is not None:
            return study
        target = request.getfixturevalue(FIXTURE)
        # Its arguments and closure are not compared: a new server's port makes no new agent.
        inner = getattr(target, "func", target)
        code = getattr(inner, "__code__", None) or getattr(inner, "__qualname__", None)
        if isinstance(target, str):
            code, target = self.players.resolve(request.node, target)
        if self._from_fixture.setdefault(study.player.name, code) != code:
            raise InputError(
                f"{study.player.name} gave two different agents, which must not share results. "
                "Parametrize the fixture, or put the tests in classes of their own."
            )
        protect_environment()
        # This test's, since the fixture that made an earlier test's may have been torn down.
        study.agent = self._agent(study, target)
        return study

    def _agent(self, study: Study[Any], target: object) -> Agent:
        options, player = self._setup.options, study.player
        config = AgentConfig(
            kind=study.kind,
            model=player.model,
            options=player.options,
            base_url=options.base_url,
            timeout=options.timeout,
        )
        return as_agent(target, config)
