"""What a run may spend, and what each study has spent."""

import json
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from pytest_setshift.core.errors import BudgetSpent, PlayError
from pytest_setshift.core.files import locked, write_atomically
from pytest_setshift.core.prices import Price, price_of
from pytest_setshift.core.records import Usage

# An agent may crash before it has anything to report, and a model's reply may be empty. When
# either happens more often than this, usage is going missing.
_EXCUSED = 8

_PARTIAL_USAGE = (
    "a request came without usage, or with only a part of it. "
    "Use --setshift-budget-turns with this server or agent."
)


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
        self,
        limits: Limits,
        price: Price | None,
        shared_file: Path | None = None,
        base_url: str | None = None,
    ) -> None:
        """`price` is `--setshift-price`, and `base_url` says who sells the run's models."""
        self.limits = limits
        self.price = price
        self.base_url = base_url
        self._shared_file = shared_file if limits else None
        self._totals: dict[str, float] = {"format": 1, "turns": 0, "tokens": 0, "usd": 0}
        self._lock = threading.Lock()

    def price_of(self, model: str | None) -> Price | None:
        return price_of(model, self.base_url, self.price)

    def price_of_judge(
        self, model: str, base_url: str | None, agents_model: str | None
    ) -> Price | None:
        """`--setshift-price` is meant for the agent, so another model keeps its listed price."""
        listed = None if model == agents_model else price_of(model, base_url, None)
        return listed or price_of(model, base_url, self.price)

    def add(self, **amounts: float) -> dict[str, float]:
        """Add to the totals, and return them."""
        with self._lock:
            if self._shared_file is None:
                return self._add(self._totals, amounts)
            with locked(self._shared_file.with_suffix(".lock")):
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
                raise BudgetSpent(f"--setshift-budget-{name}={limit} is spent ({spent} used).")

    def check_turns(self, more: int) -> None:
        """Raise unless so many more turns fit."""
        if (
            self.limits.turns is not None
            and (used := self.add()["turns"]) + more > self.limits.turns
        ):
            raise BudgetSpent(
                f"{more:,} more turns, after {used:,}, would exceed "
                f"--setshift-budget-turns={self.limits.turns}."
            )


class Account:
    """What one play of a study has spent, on lost turns too."""

    def __init__(self, budget: Budget, *, scripted: bool, model: str | None = None) -> None:
        self.turns = 0
        self.usage = Usage()
        self.unpriced_requests = 0
        self._budget = budget
        self._scripted = scripted
        self._model = model
        self._failed_turns_without_usage = 0
        self._requests_since_output = 0
        self._unmeasurable: str | None = None
        self._lock = threading.Lock()

    def begin_turn(self) -> None:
        self._budget.add()  # to see what other workers have spent
        self.check()
        limit = self._budget.limits.turns
        if limit is not None and self._budget.add(turns=1)["turns"] > limit:
            raise BudgetSpent(f"--setshift-budget-turns={limit} is spent.")
        with self._lock:
            self.turns += 1

    def charge(self, usage: Usage) -> Usage:
        """Count one request of the agent, and return it with its cost filled in."""
        return self._charge(usage, self._model, partial(self._budget.price_of, self._model))

    def charge_for(self, model: str, base_url: str | None, usage: Usage) -> Usage:
        """Count one request to the judge, and return it with its cost filled in."""
        price = partial(self._budget.price_of_judge, model, base_url, self._model)
        return self._charge(usage, model, price)

    def _charge(self, usage: Usage, model: str | None, price: Callable[[], Price | None]) -> Usage:
        """The price is looked up only where it is needed, since loading the list takes time."""
        tokens = usage.input_tokens + usage.output_tokens
        with self._lock:
            self._check_counts(usage)
            if usage.cost is None and tokens:
                usage = replace(usage, cost=self._cost(model, price(), usage))
            if usage.cost is None:
                self.unpriced_requests += usage.requests
            self.usage += usage
        self._budget.add(tokens=tokens, usd=usage.cost or 0)
        return usage

    def check(self) -> None:
        if self._unmeasurable:
            raise PlayError(self._unmeasurable)
        if not self._scripted:
            self._budget.check()

    def note_partial_usage(self) -> None:
        """A request is known to have used more than was charged."""
        self._give_up(_PARTIAL_USAGE)

    def end_turn(self, usage: Usage, *, failed: bool, built_in: bool) -> None:
        """Raise if a budget is set that this turn's `usage` cannot be held against."""
        with self._lock:
            # Our own loop reports every request that was answered.
            if not (usage.requests or built_in or self._scripted):
                self._note_silent_turn(failed=failed)
        if self._unmeasurable:
            raise PlayError(self._unmeasurable)

    def _check_counts(self, usage: Usage) -> None:
        if usage.cost is not None and self._budget.limits.tokens is None:
            return  # Dollars are known without the counts.
        if usage.cost == 0 and not (usage.input_tokens or usage.output_tokens):
            return  # This is how an agent says that it asked no model.
        self._requests_since_output = 0 if usage.output_tokens else self._requests_since_output + 1
        if not usage.input_tokens or self._requests_since_output > _EXCUSED:
            budget = "tokens" if usage.cost is not None else None
            self._give_up(_PARTIAL_USAGE, budget)

    def _cost(self, model: str | None, price: Price | None, usage: Usage) -> float | None:
        if price:
            return price.of(usage)
        if self._budget.limits.usd is not None:
            self._give_up(
                f"no cost is reported, and no price is known for {model or 'the agent'}. "
                "Give --setshift-price=IN,OUT,CACHED in dollars per million tokens."
            )
        return None

    def _note_silent_turn(self, *, failed: bool) -> None:
        if failed:
            self._failed_turns_without_usage += 1
        if not failed or self._failed_turns_without_usage > _EXCUSED:
            self._give_up(
                "a turn reported no usage. Call turn.add_usage(...) for each model request, and "
                "turn.add_usage(cost=0) in a turn without any; or use --setshift-budget-turns."
            )

    def _give_up(self, cause: str, budget: str | None = None) -> None:
        """Stop the study at its next step, if there is a budget of tokens or dollars to keep."""
        limits = self._budget.limits
        if self._unmeasurable or (limits.usd is None and limits.tokens is None):
            return
        budget = budget or ("tokens" if limits.usd is None else "usd")
        self._unmeasurable = f"--setshift-budget-{budget} cannot be measured: {cause}"


@dataclass(frozen=True, repr=False)
class JudgeMeter:
    """Charges the requests of the judge to a study, at the judge's price."""

    account: Account
    model: str
    base_url: str | None

    def charge(self, usage: Usage) -> Usage:
        return self.account.charge_for(self.model, self.base_url, usage)

    def check(self) -> None:
        self.account.check()
