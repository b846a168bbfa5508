"""Set shifting: the working group of redundant tools changes at hidden boundaries."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from pytest_setshift.experiments.protocol import Experiment, Fixture, Flag

if TYPE_CHECKING:
    from pytest_setshift.experiments.design import Variant
    from pytest_setshift.experiments.marker import MarkerArguments
    from pytest_setshift.experiments.view import View


def _check_schedule(name: str) -> None:
    from pytest_setshift.experiments.shift.schedule import resolve_schedule

    resolve_schedule(name, groups=3)


class Shift(Experiment):
    """The `shift` marker and its fixtures."""

    name = "shift"
    arguments = ("domain", "schedule", "endpoints", "framing", "window", "prefer", "failure")
    fixtures = (
        Fixture(
            "shift_result", "The metrics and records of each selected endpoint.", per_path=True
        ),
        Fixture(
            "shift_tree",
            "The results of the selected endpoints by path, and their metrics pooled.",
            per_path=False,
        ),
        Fixture(
            "shift_endpoint",
            "Each selected endpoint of the schedule.",
            per_path=True,
            read=lambda design, path, seed: design.endpoints[path],
        ),
        Fixture(
            "shift_domain",
            "The test's Domain.",
            per_path=False,
            read=lambda design, path, seed: design.setting.domain,
        ),
        Fixture(
            "shift_schedule",
            "The test's Schedule.",
            per_path=False,
            read=lambda design, path, seed: design.schedule,
        ),
    )
    flags = (
        Flag(
            "schedule",
            "NAME",
            "string",
            "short (default), paper, tour, outage or probe",
            _check_schedule,
        ),
    )

    def variants(self, arguments: MarkerArguments) -> Iterable[Variant]:
        from pytest_setshift.experiments.shift.design import variants

        return variants(arguments)

    def view(self) -> View:
        from pytest_setshift.experiments.shift.view import ShiftView

        return ShiftView()
