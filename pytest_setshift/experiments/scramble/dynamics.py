"""The conditions of a scramble episode."""

from dataclasses import dataclass, replace

from pytest_setshift.core.errors import InputError, unknown
from pytest_setshift.experiments.scramble.world import World


@dataclass(frozen=True)
class Dynamics:
    """What makes an episode hard: scrambled names, timeouts, drift and time windows."""

    scrambled: bool = True
    p_fail: float = 0
    """The chance that a valid function call times out."""
    drift: float = 0
    """The share of identifiers that rotate after each solved task."""
    window: int | None = None
    """The actions, after a task's first step, within which it must be finished."""

    def __post_init__(self) -> None:
        if not isinstance(self.scrambled, bool):
            raise InputError(f"scrambled must be True or False, not {self.scrambled!r}.")
        if not (isinstance(self.p_fail, int | float) and 0 <= self.p_fail < 1):
            raise InputError(f"p_fail must be at least 0 and below 1, not {self.p_fail!r}.")
        if not (isinstance(self.drift, int | float) and 0 <= self.drift <= 1):
            raise InputError(f"drift must be a share from 0 to 1, not {self.drift!r}.")
        if self.window is not None and (type(self.window) is not int or self.window < 1):
            raise InputError(f"window must be a number of actions or None, not {self.window!r}.")

    @property
    def name(self) -> str:
        """The condition's name, or its values if it has none."""
        if known := [name for name, dynamics in CONDITIONS.items() if dynamics == self]:
            return known[0]
        values = {"p_fail": self.p_fail, "drift": self.drift, "window": self.window}
        parts = [f"{name}={value}" for name, value in values.items() if value]
        return ",".join(parts if self.scrambled else ["unscrambled", *parts])


CONDITIONS = {
    "control": Dynamics(scrambled=False),
    "base": Dynamics(),
    "failure": Dynamics(p_fail=0.15),
    "drift": Dynamics(drift=0.25),
    "window": Dynamics(window=10),
    "all": Dynamics(p_fail=0.15, drift=0.25, window=10),
}


def resolve_dynamics(
    given: object, world: World, functions: int | None = None
) -> tuple[str, Dynamics]:
    """A condition's name and values, checked against a world that shows so many `functions`."""
    size = functions or len(world._functions)
    if isinstance(given, Dynamics):
        name, dynamics = given.name, given
    elif (name := str(given).lower()) in CONDITIONS:
        dynamics = CONDITIONS[name]
        if dynamics.drift:  # a quarter of a small world is less than a cycle
            dynamics = replace(dynamics, drift=max(dynamics.drift, 2 / size))
    else:
        raise InputError(f"{unknown('condition', given, CONDITIONS)} Or pass a Dynamics.")
    if dynamics.drift:
        cycle_length(dynamics.drift, size)
    if dynamics.window is not None and dynamics.window < world._longest_chain:
        raise InputError(
            f"window={dynamics.window} is too short: a task of {world.name} takes "
            f"{world._longest_chain} actions after its first step. Use at least that."
        )
    return name, dynamics


def cycle_length(share: float, identifiers: int) -> int:
    """How many of the identifiers one drift moves."""
    length = int(share * identifiers + 0.5)
    if not 2 <= length <= identifiers:
        raise InputError(
            f"drift={share} would move {length} of {identifiers} identifiers, and a cycle needs "
            f"at least two. Use 0, or a share from {2 / identifiers:.3f} to 1."
        )
    return length
