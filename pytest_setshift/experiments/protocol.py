"""What an experiment tells the plugin about itself.

pytest loads this file and each experiment's `__init__.py` in every run, even one that plays
nothing. So they import the rest of the package only inside their methods.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

if TYPE_CHECKING:
    from pytest_setshift.experiments.design import Variant
    from pytest_setshift.experiments.marker import MarkerArguments
    from pytest_setshift.experiments.view import View

SHARED_ARGUMENTS = ("policy", "replicates", "agent", "model", "options", "gate", "share")
"""What every experiment's marker takes after its own arguments."""


class Fixture(NamedTuple):
    """One of an experiment's fixtures."""

    name: str
    doc: str
    per_path: bool
    """Whether a test that uses it runs once for each path, such as each endpoint."""
    read: Callable[[Any, Any, int], object] | None = None
    """Gives its value from the design, the path and the seed.

    Without this the fixture plays, and gives the path's result or else all results pooled.
    """


class Flag(NamedTuple):
    """A `--setshift-NAME` option."""

    name: str
    takes: str | None
    """What `--help` shows for its value. A flag without this is a switch."""
    ini_type: Any
    """The type of its ini key, or None if it has none."""
    help: str
    check: Callable[[str], object] | None = None
    """Raises `InputError` for a bad value. Each flag of an experiment has one."""


class Experiment(Protocol):
    """One kind of test. It owns its marker, its fixtures, its settings and how it is shown."""

    name: str
    """That of its marker, and the `kind` of its results in a report."""
    arguments: Sequence[str]
    """Its marker's own arguments. The first may be given without its name."""
    fixtures: Sequence[Fixture]
    flags: Sequence[Flag] = ()
    """Options that give the default of the marker's argument of the same name."""

    def variants(self, arguments: MarkerArguments) -> Iterable[Variant]:
        """The settings that a marker asks for. Raises `InputError`, and starts nothing."""

    def view(self) -> View:
        """How its stored results and transcripts are shown."""
