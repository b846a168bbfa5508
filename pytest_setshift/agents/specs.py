"""Turns the specs that this package knows into agents."""

import importlib
import importlib.util
import sys
from functools import partial, reduce
from pathlib import Path
from types import ModuleType

from pytest_setshift.core.agent import Agent, AgentConfig, AgentFactory, Dialogue
from pytest_setshift.core.errors import InputError, unknown
from pytest_setshift.core.seeds import digest


def scripted_agent(spec: str, dialogue: Dialogue) -> Agent:
    agents = dialogue.scripted_agents
    name = spec.removeprefix("sim:")
    if name not in agents:
        raise unknown("scripted agent", spec, [f"sim:{each}" for each in agents])
    return Agent(target=agents[name], scripted=True)


def built_in_agent(spec: str) -> AgentFactory | None:
    """The agent for `sim:NAME`, `cmd:COMMAND`, `hermes` or `PROVIDER:MODEL`. Each loads on use."""
    scheme, _, rest = spec.partition(":")
    if scheme == "sim":
        return AgentFactory(partial(_scripted, spec))
    if scheme == "cmd":
        from pytest_setshift.agents.command import command_agent

        return command_agent(rest)
    if spec == "hermes":
        from pytest_setshift.agents.hermes import HERMES

        return HERMES
    from pytest_setshift.agents.model import model_agent

    return model_agent(spec)


def unknown_provider(spec: str) -> InputError:
    from pytest_setshift.agents.model import PROVIDERS

    error = unknown("provider", spec.partition(":")[0], [*PROVIDERS, "sim"])
    return InputError(f"{error} Write PROVIDER:NAME, or give your own agent with --setshift-agent.")


def _scripted(spec: str, config: AgentConfig) -> Agent:
    if config.options:
        from pytest_setshift.agents.model.providers import LoopOptions

        # It stands in for a model, so that a suite which sets a temperature runs offline too.
        for name in config.options.keys() - LoopOptions.model_fields:
            raise unknown("option", name, LoopOptions.model_fields)
    return scripted_agent(spec, config.dialogue)


def import_agent(spec: str, folder: Path, noun: str = "agent") -> object:
    """The object named by `module:attribute`, or by `path.py:attribute` from `folder`."""
    source, _, attribute = spec.rpartition(":")
    if not (source and attribute):
        raise InputError(
            f"{spec!r} is not an agent. Write module:attribute, path.py:attribute, cmd:COMMAND, "
            "hermes or sim:NAME."
        )
    is_file = source.endswith(".py")
    # As `python -m` and `python path.py` would, so that the agent finds its neighbours.
    home = str((folder / source).parent if is_file else folder)
    if home not in sys.path:
        sys.path.append(home)
    try:
        module = _load(folder / source) if is_file else importlib.import_module(source)
    except (Exception, SystemExit) as error:
        cause = f"{type(error).__name__}: {error}"
        raise InputError(f"the {noun} {spec} cannot be imported: {cause}") from None
    try:
        return reduce(getattr, attribute.split("."), module)
    except AttributeError:
        names = [name for name, value in vars(module).items() if callable(value) and name[0] != "_"]
        raise InputError(f"the {noun} {spec}: {unknown('attribute', attribute, names)}") from None


def _load(path: Path) -> ModuleType:
    path = path.resolve(strict=True)
    name = path.stem
    # Under its own name where that leads to it, so that a test which imports it gets the same.
    found = importlib.util.find_spec(name) if name.isidentifier() else None
    if found and found.origin and Path(found.origin).resolve() == path:
        return importlib.import_module(name)
    name = f"setshift_agent_{digest(str(path))}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec
        assert spec.loader
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]
