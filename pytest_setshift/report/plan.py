"""What a run is about to play, as lines of text."""

from collections.abc import Sequence
from dataclasses import replace

from pytest_setshift.core.records import Usage
from pytest_setshift.core.text import counted
from pytest_setshift.engine.budget import Price
from pytest_setshift.engine.forecast import Forecast
from pytest_setshift.formats.report import Labels
from pytest_setshift.report.terminal import table, wrap


def header(forecasts: Sequence[Forecast], *, more: bool) -> list[str]:
    """`more` says that tests will play further settings through the `setshift` fixture."""
    turns, reused = sum(f.turns for f in forecasts), sum(f.reused for f in forecasts)
    line = f"setshift: {counted(turns, 'turn')} to play in {counted(len(forecasts), 'study')}"
    if reused:
        line += f", and {reused:,} reused"
    if not more and all(forecast.spec.player.scripted for forecast in forecasts):
        line += " (scripted agents only)"
    paid = [each for each in forecasts if each.turns and not each.spec.player.scripted]
    caveats = [note for each in paid if (note := each.spec.design.plan_note)]
    if any(each.agent is None and len(each.spec.design.paths) > 1 for each in paid):
        caveats.append("more if the fixture's agent cannot be forked")
    if more:
        caveats.append("tests that use the setshift fixture play more")
    return wrap("; ".join([line, *dict.fromkeys(caveats)]))


def plan(forecasts: Sequence[Forecast], price: Price | None) -> list[str]:
    rows, total = [], Usage()
    for forecast in forecasts:
        labels, usage = Labels(**forecast.spec.labels), forecast.usage()
        total += usage
        replicates = counted(forecast.spec.replicates, "replicate")
        name = f"{labels.player} on {labels.full_setting}; {replicates}"
        rows.append([*_columns(forecast.turns, usage, price), name])
    rows.append([*_columns(sum(forecast.turns for forecast in forecasts), total, price), "in all"])
    return [
        *table(["turns", "requests", "tokens in", "out", "dollars", "study"], rows),
        *wrap(
            "Tokens are estimated at 4 characters each, for a model that acts like sim:adaptive "
            "and does not reason. One that searches or reasons uses several times as many. "
            + (
                "Dollars run from every repeated prefix cached to none."
                if price
                else "For dollars, give --setshift-price=IN,OUT[,CACHED]."
            )
        ),
    ]


def _columns(turns: int, usage: Usage, price: Price | None) -> list[str]:
    amounts = (turns, usage.requests, usage.input_tokens, usage.output_tokens)
    costs = [price.of(usage), price.of(replace(usage, cached_tokens=0))] if price else []
    dollars = "-".join(dict.fromkeys(f"{cost:,.2f}" for cost in costs))
    return [*(f"{amount:,}" for amount in amounts), f"${dollars}" if price else "-"]
