"""What a run is about to play, as lines of text."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from pytest_setshift.core.prices import Price
from pytest_setshift.core.records import Usage
from pytest_setshift.core.secrets import mask
from pytest_setshift.core.text import counted
from pytest_setshift.engine.budget import Budget
from pytest_setshift.engine.forecast import Forecast
from pytest_setshift.formats.labels import Labels, tell_apart
from pytest_setshift.report.terminal import table, wrap


def header(forecasts: Sequence[Forecast], most: Sequence[Forecast], *, more: bool) -> list[str]:
    """`most` is what they come to if no study is decided before its last look.

    `more` says that tests will play further settings through the `setshift` fixture.
    """
    turns, reused = sum(f.least_turns for f in forecasts), sum(f.reused for f in forecasts)
    most_turns = sum(each.turns for each in most)
    amount = counted(turns, "turn") if most_turns == turns else f"{turns:,} to {most_turns:,} turns"
    line = f"setshift: {amount} to play in {counted(len(forecasts), 'study')}"
    if reused:
        line += f", and {reused:,} reused"
    if not more and all(forecast.spec.player.scripted for forecast in forecasts):
        line += " (scripted agents only)"
    paid = [each for each in most if each.turns and not each.spec.player.scripted]
    caveats = [note for each in paid if (note := each.spec.design.plan_note)]
    if any(each.least_turns < each.turns for each in most):
        caveats.append("a branch is played only where its change strikes, and may stop early")
    unknown = [each for each in paid if each.agent is None]
    if extra := sum(each.spec.turns_without_forks - each.turns for each in unknown):
        caveats.append(f"up to {most_turns + extra:,} if the fixture's agent cannot be forked")
    if more:
        caveats.append("tests that use the setshift fixture play more")
    return wrap("; ".join([line, *dict.fromkeys(caveats)]))


@dataclass(frozen=True)
class _Row:
    """What one study, or all of them, is expected to use."""

    turns: int = 0
    usage: Usage = field(default_factory=Usage)
    least_dollars: float = 0
    most_dollars: float = 0
    is_priced: bool = True
    """Whether the dollars cover all of the usage."""

    @classmethod
    def of(cls, turns: int, usage: Usage, price: Price | None) -> "_Row":
        if price is None:
            return cls(turns, usage, is_priced=not usage.requests)
        uncached = replace(usage, cached_tokens=0, cache_write_tokens=0)
        least, most = sorted([price.of(usage), price.of(uncached)])
        return cls(turns, usage, least, most)

    def __add__(self, other: "_Row") -> "_Row":
        return _Row(
            self.turns + other.turns,
            self.usage + other.usage,
            self.least_dollars + other.least_dollars,
            self.most_dollars + other.most_dollars,
            self.is_priced and other.is_priced,
        )

    def cells(self) -> list[str]:
        usage = self.usage
        amounts = (self.turns, usage.requests, usage.input_tokens, usage.output_tokens)
        ends = dict.fromkeys(f"{end:,.2f}" for end in (self.least_dollars, self.most_dollars))
        dollars = "$" + "-".join(ends) if self.is_priced else "unknown"
        return [*(f"{amount:,}" for amount in amounts), dollars]


def plan(least: Sequence[Forecast], most: Sequence[Forecast], budget: Budget) -> list[str]:
    """The table of `--setshift-plan`, and what its figures leave out.

    Studies that are played in waves get two: up to their first looks, and up to their last.
    """
    prices: dict[str, Price | None] = {}
    lines = _table(most, budget, prices)
    if [each.turns for each in least] != [each.turns for each in most]:
        first = ["an estimate, if the first wave decides:", *_table(least, budget, prices)]
        lines = [*first, "an estimate, if every wave is played:", *lines]
    notes = [*_notes_on_tokens(most), *_notes_on_dollars(prices, budget.price)]
    return lines + [line for note in notes for line in wrap(note)]


def _labels(forecasts: Sequence[Forecast]) -> list[Labels]:
    labels = [Labels(**each.spec.labels) for each in forecasts]
    tell_apart(labels)
    return labels


def _table(
    forecasts: Sequence[Forecast], budget: Budget, prices: dict[str, Price | None]
) -> list[str]:
    """It notes each model's price in `prices`."""
    lines, total = [], _Row()
    for forecast, labels in zip(forecasts, _labels(forecasts), strict=True):
        usage = forecast.usage()
        price = None
        if usage.requests:
            price = budget.price_of(forecast.spec.player.model)
            prices[labels.model or labels.player] = price
        row = _Row.of(forecast.expected_turns, usage, price)
        total += row
        replicates = counted(forecast.spec.replicates, "replicate")
        lines.append([*row.cells(), f"{labels.player} on {labels.full_setting}; {replicates}"])
        judge, usage = forecast.spec.design.judge_model, forecast.judge_usage()
        if judge and usage.requests:
            agents_model = forecast.spec.player.model
            server = judge.server(agents_model, budget.base_url)
            price = budget.price_of_judge(judge.model, server, agents_model)
            prices[mask(judge.model)] = price
            row = _Row.of(0, usage, price)
            total += row
            lines.append([*row.cells(), f"the judge of that study, {mask(judge.model)}"])
    lines.append([*total.cells(), "in all"])
    return table(["turns", "requests", "tokens in", "out", "dollars", "study"], lines)


def _notes_on_tokens(forecasts: Sequence[Forecast]) -> Iterator[str]:
    yield (
        "Tokens are estimated at 4 characters each, for a model that acts like sim:adaptive and "
        "does not reason. One that searches or reasons uses several times as many."
    )
    paid = [each for each in forecasts if not each.spec.player.scripted]
    yield from dict.fromkeys(note for each in paid for note in each.spec.design.left_out_of_plan())
    most = sum(each.turns for each in forecasts)
    if most > sum(each.expected_turns for each in forecasts):
        yield f"If every change struck in a scenario's first turn, there would be {most:,} turns."
    agents = [each.agent for each in forecasts if not each.spec.player.scripted]
    if any(agent is None or not agent.built_in for agent in agents):
        yield (
            "Your agent's own prompt and tools are not in this estimate. They are sent with "
            "every request, and can make the bill ten times as large."
        )


def _notes_on_dollars(prices: dict[str, Price | None], given: Price | None) -> Iterator[str]:
    if any(prices.values()):
        source = "--setshift-price" if given else "the list in genai-prices"
        yield f"Dollars are by {source}, and run from every repeated prefix cached to none."
    for name, price in prices.items():
        if price is None:
            yield f"No price is known for {name}. Give --setshift-price=IN,OUT,CACHED."
        elif price.cached is None:
            yield (
                f"Cached tokens of {name} are priced in full, which can overstate the bill "
                "several times. If they cost less, give --setshift-price=IN,OUT,CACHED."
            )
