"""Makes the plugin's stateful part when it is first needed, so that other runs never import it."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from pytest_setshift.plugin.session import SetshiftPlugin

_PLUGIN: pytest.StashKey[SetshiftPlugin] = pytest.StashKey()


def plugin_of(config: pytest.Config) -> SetshiftPlugin:
    if _PLUGIN not in config.stash:
        from pytest_setshift.plugin.session import SetshiftPlugin

        config.stash[_PLUGIN] = SetshiftPlugin.start(config)
    return config.stash[_PLUGIN]
