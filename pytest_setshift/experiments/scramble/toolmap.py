"""Which identifier leads to which function."""

from collections.abc import Iterator, Mapping, Sequence

from pytest_setshift.core.errors import InputError
from pytest_setshift.core.seeds import seeded


class ToolMap(Mapping[str, str]):
    """An immutable, seeded mapping from identifiers to function names."""

    def __init__(self, functions: Mapping[str, str], seed: object, drifts: int = 0) -> None:
        self._functions = dict(functions)
        self._identifiers = {function: name for name, function in functions.items()}
        self._seed = seed
        self._drifts = drifts

    def __getitem__(self, identifier: str) -> str:
        return self._functions[identifier]

    def __iter__(self) -> Iterator[str]:
        return iter(self._functions)

    def __len__(self) -> int:
        return len(self._functions)

    def __repr__(self) -> str:
        return f"ToolMap({self._functions})"

    def identifier(self, function: str) -> str:
        """The identifier that leads to a function."""
        return self._identifiers[function]

    def drift(self, share: float = 0.25) -> "ToolMap":
        """The next map, in which `share` of the identifiers have rotated in one cycle."""
        rng = seeded("drift", self._seed, self._drifts)
        cycle = rng.sample(list(self), cycle_length(share, len(self)))
        moved = {new: self[old] for old, new in zip(cycle, cycle[1:] + cycle[:1], strict=True)}
        return ToolMap(self._functions | moved, self._seed, self._drifts + 1)


def first_map(functions: Sequence[str], seed: object, *, scrambled: bool) -> ToolMap:
    if not scrambled:
        return ToolMap({function: function for function in functions}, seed)
    identifiers = tokens("fn", len(functions), seed)
    # Sorted, so that the order of the tools says nothing.
    return ToolMap(dict(sorted(zip(identifiers, functions, strict=True))), seed)


def tokens(prefix: str, count: int, seed: object) -> list[str]:
    """Distinct names without meaning, such as fn_efc8."""
    return [f"{prefix}_{n:04x}" for n in seeded(prefix, seed).sample(range(16**4), count)]


def cycle_length(share: float, identifiers: int) -> int:
    length = int(share * identifiers + 0.5)
    if not 2 <= length <= identifiers:
        raise InputError(
            f"drift={share} would move {length} of {identifiers} identifiers, and a cycle needs "
            f"at least two. Use 0, or a share from {2 / identifiers:.3f} to 1."
        )
    return length
