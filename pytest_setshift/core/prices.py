"""What tokens cost: by the list that `genai-prices` ships, or by `--setshift-price`."""

import functools
import re
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Any

from pytest_setshift.core.records import Usage

# The providers whose name in the list is not the one that `--setshift-model` has.
_LISTED_AS = {"gemini": "google"}
# Only their makers sell these, so a proxy that serves one passes on its price. Any other model at
# an unknown address may be running on the user's own machine.
_CLOSED_MODEL = re.compile(r"gpt-\d|o\d|claude-|gemini-|grok-", re.IGNORECASE)
_SELF_HOSTED = ("chat", "ollama")


@dataclass(frozen=True)
class Price:
    """Dollars per million tokens. Cache reads and writes without a rate cost as much as input."""

    input: float
    output: float
    cached: float | None = None
    cache_write: float | None = None
    tiers: tuple[tuple[int, "Price"], ...] = ()
    """The prices of requests with more than so many input tokens, in rising order."""

    def of(self, usage: Usage) -> float:
        """The cost of `usage`, whose requests are taken to be equally long."""
        for start, price in reversed(self.tiers):
            if usage.input_tokens > start * max(usage.requests, 1):
                return price.of(usage)
        cached = min(usage.cached_tokens, usage.input_tokens)
        written = min(usage.cache_write_tokens, usage.input_tokens - cached)
        millionths = (
            (usage.input_tokens - cached - written) * self.input
            + cached * (self.input if self.cached is None else self.cached)
            + written * (self.input if self.cache_write is None else self.cache_write)
            + usage.output_tokens * self.output
        )
        return millionths / 1e6


@functools.cache
def price_of(model: str | None, base_url: str | None, given: Price | None) -> Price | None:
    """The price that was `given`, or else the listed one. None if there is neither.

    The cache rates that `given` leaves out stand to its input rate as they do in the list.
    """
    if given and given.cache_write is not None:
        return given
    listed = _listed_price(model, base_url) if model else None
    if given is None:
        return listed
    if listed is None or not listed.input:
        return given
    scale = given.input / listed.input
    if given.cached is None and listed.cached is not None:
        given = replace(given, cached=listed.cached * scale)
    if listed.cache_write is not None:
        given = replace(given, cache_write=listed.cache_write * scale)
    return given


def _listed_price(model: str, base_url: str | None) -> Price | None:
    prefix, colon, name = model.strip().partition(":")
    if not colon:  # a user's own agent takes any text
        prefix, name = "", prefix
    name = name.strip()
    sellers: list[dict[str, str]] = []
    if base_url and base_url.strip().startswith("https://"):
        sellers.append({"provider_api_url": base_url.strip()})
    if prefix and prefix not in _SELF_HOSTED:
        sellers.append({"provider_id": _LISTED_AS.get(prefix, prefix)})
    if _CLOSED_MODEL.match(name) or not (prefix or base_url):
        sellers.append({})  # whoever makes it
    for seller in sellers:
        try:
            return _look_up(name, seller)
        except LookupError:
            continue
    return None


def _look_up(name: str, seller: dict[str, Any]) -> Price:
    # Loading the list takes a fifth of a second. It is updated over the network only on request.
    import genai_prices

    model = genai_prices.calc_price(genai_prices.Usage(), name, **seller).model
    # Some prices change with the hour. The dearest is taken, so that a budget is never passed.
    now = datetime.now(UTC)
    prices = [_convert(model.get_prices(now + timedelta(hours=hours))) for hours in range(24)]
    return max(prices, key=lambda price: price.input)


def _convert(listed: Any) -> Price:
    if listed.input_mtok is None:  # which must not look free to a budget
        raise LookupError("the model is listed without a price for tokens")
    rates = [listed.input_mtok, listed.output_mtok, listed.cache_read_mtok, listed.cache_write_mtok]

    def above(size: int) -> Price:
        sent, received, cached, written = (_rate_above(size, rate) for rate in rates)
        return Price(sent or 0, received or 0, cached, written)

    starts = sorted({tier.start for rate in rates for tier in getattr(rate, "tiers", ())})
    return replace(above(0), tiers=tuple((start, above(start)) for start in starts))


def _rate_above(size: int, rate: Any) -> float | None:
    """A rate of the list is missing, a number, or a base with tiers in rising order."""
    if rate is None:
        return None
    if not hasattr(rate, "tiers"):
        return float(rate)
    reached = [tier.price for tier in rate.tiers if tier.start <= size]
    return float(reached[-1] if reached else rate.base)
