"""Tool changes: after a warm-up, one of the agent's own tools changes, loudly or quietly."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from pytest_setshift.experiments.protocol import Experiment, Fixture, Flag

if TYPE_CHECKING:
    from pytest_setshift.experiments.design import Variant
    from pytest_setshift.experiments.marker import MarkerArguments
    from pytest_setshift.experiments.view import View


def _check_judge(model: str) -> None:
    from pytest_setshift.experiments.change.judge import Judge

    Judge(model)


def _check_url(url: str) -> None:
    from pytest_setshift.core.errors import InputError
    from pytest_setshift.core.secrets import protect_url

    try:
        protect_url(url)
    except ValueError:
        raise InputError("this is not a URL.") from None


class ToolChanges(Experiment):
    """The `change` marker and its fixtures."""

    name = "change"
    arguments = ("domain", "tool", "changes", "turns", "judge", "warm_up")
    fixtures = (
        Fixture("change_result", "The metrics and records of each tool and change.", per_path=True),
        Fixture(
            "change_tree",
            "Each tool's results by change, and their metrics pooled.",
            per_path=False,
        ),
    )
    flags = (
        Flag("judge", "PROVIDER:NAME", "string", "the model that judges replies", _check_judge),
        Flag("judge-base-url", "URL", "string", "the judge's own server, if any", _check_url),
    )

    def variants(self, arguments: MarkerArguments) -> Iterable[Variant]:
        from pytest_setshift.experiments.change.design import variants

        return variants(arguments)

    def view(self) -> View:
        from pytest_setshift.experiments.change.scenarios.view import ScenarioView

        return ScenarioView()
