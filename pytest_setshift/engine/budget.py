"""What a run may spend, and what each study has spent."""

import json
import threading
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock

from pytest_setshift.core.errors import PlayError
from pytest_setshift.core.files import write_atomically
from pytest_setshift.core.records import Usage

_EXCUSED = 8


@dataclass(frozen=True)
class Price:
    """Dollars per million tokens."""

    input: float
    output: float
    cached: float

    def of(self, usage: Usage) -> float:
        cached = min(usage.cached_tokens, usage.input_tokens)
        fresh = usage.input_tokens - cached
        return (fresh * self.input + cached * self.cached + usage.output_tokens * self.output) / 1e6


@dataclass(frozen=True)
class Limits:
    """The most that a run may spend. None is no limit."""

    turns: int | None = None
    tokens: int | None = None
    usd: float | None = None

    def __bool__(self) -> bool:
        return self != Limits()


class Budget:
    """The run's totals. With a `shared_file`, they are those of all processes that share it."""

    def __init__(
        self, limits: Limits, price: Price | None, shared_file: Path | None = None
    ) -> None:
        self.limits = limits
        self.price = price
        self._shared_file = shared_file if limits else None
        self._totals: dict[str, float] = {"format": 1, "turns": 0, "tokens": 0, "usd": 0}
        self._lock = threading.Lock()

    def add(self, **amounts: float) -> dict[str, float]:
        """Add to the totals, and return them."""
        with self._lock:
            if self._shared_file is None:
                return self._add(self._totals, amounts)
            with FileLock(self._shared_file.with_suffix(".lock")):
                shared = (
                    json.loads(self._shared_file.read_bytes()) if self._shared_file.exists() else {}
                )
                totals = self._add(self._totals | shared, amounts)
                write_atomically(self._shared_file, json.dumps(totals).encode())
                return totals

    def _add(self, totals: dict[str, float], amounts: dict[str, float]) -> dict[str, float]:
        self._totals = {name: total + amounts.get(name, 0) for name, total in totals.items()}
        return self._totals

    def check(self) -> None:
        for name, limit in (("tokens", self.limits.tokens), ("usd", self.limits.usd)):
            if limit is not None and self._totals[name] >= limit:
                spent = f"{self._totals[name]:,.10g}"
                raise PlayError(f"--setshift-budget-{name}={limit} is spent ({spent} used).")

    def check_turns(self, more: int) -> None:
        """Raise unless so many more turns fit."""
        if (
            self.limits.turns is not None
            and (used := self.add()["turns"]) + more > self.limits.turns
        ):
            raise PlayError(
                f"{more:,} more turns, after {used:,}, would exceed "
                f"--setshift-budget-turns={self.limits.turns}."
            )


class Account:
    """What one play of a study has spent, on lost turns too."""

    def __init__(self, budget: Budget, *, scripted: bool) -> None:
        self.turns = 0
        self.usage = Usage()
        self._budget = budget
        self._scripted = scripted
        self._unmeasurable: str | None = None
        self._lock = threading.Lock()

    def begin_turn(self) -> None:
        self._budget.add()  # to see what other workers have spent
        self.check()
        limit = self._budget.limits.turns
        if limit is not None and self._budget.add(turns=1)["turns"] > limit:
            raise PlayError(f"--setshift-budget-turns={limit} is spent.")
        with self._lock:
            self.turns += 1

    def charge(self, usage: Usage) -> Usage:
        tokens = usage.input_tokens + usage.output_tokens
        limits = self._budget.limits
        if usage.cost is None and not tokens and (limits.tokens or limits.usd):
            self._unmeasurable = (
                f"--setshift-budget-{'usd' if limits.usd else 'tokens'} cannot be measured: a "
                "request came without usage. Use --setshift-budget-turns with this server."
            )
        elif usage.cost is None and tokens:
            if price := self._budget.price:
                usage = replace(usage, cost=price.of(usage))
            elif limits.usd is not None:
                self._unmeasurable = (
                    "--setshift-budget-usd cannot be measured: no cost is reported. "
                    "Give --setshift-price=IN,OUT in dollars per million tokens."
                )
        with self._lock:
            self.usage += usage
        self._budget.add(tokens=tokens, usd=usage.cost or 0)
        return usage

    def check(self) -> None:
        if self._unmeasurable:
            raise PlayError(self._unmeasurable)
        if not self._scripted:
            self._budget.check()

    def end_turn(self, *, failed: bool) -> None:
        """Raise if a budget is set that this agent's reports cannot be held against."""
        if failed and self.turns <= _EXCUSED:  # perhaps before it had anything to report
            return
        limits, usage = self._budget.limits, self.usage
        for name, limit, measured in (
            ("usd", limits.usd, usage.cost is not None),
            ("tokens", limits.tokens, usage.input_tokens + usage.output_tokens > 0),
        ):
            if limit is not None and not (measured or self._scripted):
                self._unmeasurable = self._unmeasurable or (
                    f"--setshift-budget-{name} cannot be measured: no usage is reported. Call "
                    "turn.add_usage(...) for each model request, or use --setshift-budget-turns."
                )
        if self._unmeasurable:
            raise PlayError(self._unmeasurable)
