"""What a run has chosen for Hermes, and whether that can work."""

import shutil
import subprocess
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pytest_setshift.agents.model.options import read_options
from pytest_setshift.agents.model.providers import PROVIDERS, Provider
from pytest_setshift.agents.process import check_platform
from pytest_setshift.core.agent import AgentConfig
from pytest_setshift.core.errors import InputError, unknown

# The worker relies on internals, which another release may change without an error.
_RELEASE = "0.19"
_INSTALL = (
    f"`python -m venv hermes-env && hermes-env/bin/pip install 'hermes-agent=={_RELEASE}.*'`, "
    "and give --setshift-option=python=hermes-env/bin/python"
)
_OPTIONS = ("python", "temperature", "top_p", "reasoning", "max_tokens", "extra_body")
_PRINT_VERSION = "from importlib.metadata import version; print(version('hermes-agent'))"


@dataclass(frozen=True)
class Settings:
    """How to start Hermes, and with which model."""

    python: str
    provider: Provider
    arguments: dict[str, Any]
    """For Hermes's `AIAgent`, but for the key."""

    def check(self) -> None:
        check_platform("the hermes agent")
        self.provider.key()
        try:
            found = subprocess.run(
                [self.python, "-I", "-c", _PRINT_VERSION],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=60,
            ).stdout.strip()
        except (OSError, subprocess.TimeoutExpired):
            raise InputError(f"{self.python} cannot be run. Run {_INSTALL}.") from None
        if not found.startswith(f"{_RELEASE}."):
            has = f"hermes-agent {found[:20]}, not {_RELEASE}" if found else "no hermes-agent"
            raise InputError(f"{self.python} has {has}. Run {_INSTALL}.")


def read_settings(config: AgentConfig) -> Settings:
    for name in config.options:
        if name not in _OPTIONS:
            raise unknown("option for hermes", name, _OPTIONS)
    sampling = dict(config.options)
    python = sampling.pop("python", None)
    if not (python and isinstance(python, str)):
        raise InputError(f"hermes needs a Python environment of its own. Run {_INSTALL}.")

    usable = {name: provider for name, provider in PROVIDERS.items() if provider.api == "chat"}
    name, _, model = (config.model or "").partition(":")
    if name not in usable or not model:
        raise InputError(
            "hermes needs --setshift-model=PROVIDER:NAME, with a provider that speaks chat "
            f"completions: {', '.join(usable)}."
        )
    provider = usable[name]
    options = read_options(replace(config, options=sampling), provider)
    if isinstance(options.reasoning, int):
        raise InputError("for hermes, the option reasoning must be an effort such as low or high.")
    effort = options.reasoning
    arguments = {
        "model": model,
        "base_url": str(provider.url(config.base_url)),
        "max_tokens": options.max_tokens,
        "reasoning_config": effort and {"enabled": effort != "none", "effort": effort},
        "request_overrides": options.model_dump(
            include={"temperature", "top_p", "extra_body"}, exclude_defaults=True
        ),
    }
    # Not resolved: a virtual environment's interpreter is a link that leads out of it.
    path = Path(shutil.which(python) or python).expanduser().absolute()
    return Settings(str(path), provider, arguments)
