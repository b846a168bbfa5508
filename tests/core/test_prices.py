"""Prices: our arithmetic against that of genai-prices, and which entry a model gets."""

import random

import genai_prices
import pytest

from pytest_setshift.core.prices import Price, price_of
from pytest_setshift.core.records import Usage


def listed_cost(usage, name, seller):
    counts = genai_prices.Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cached_tokens,
        cache_write_tokens=usage.cache_write_tokens,
    )
    return float(genai_prices.calc_price(counts, name, provider_id=seller).total_price)


@pytest.mark.parametrize(
    ("model", "url", "name", "seller"),
    [
        ("openai:gpt-5.5", None, "gpt-5.5", "openai"),
        ("openai:gpt-6-sol", "http://127.0.0.1:1/v1", "gpt-6-sol", "openai"),
        ("anthropic:claude-haiku-5-5", None, "claude-haiku-5-5", "anthropic"),
        ("gemini:gemini-2.5-pro", None, "gemini-2.5-pro", "google"),
        ("openrouter:openai/gpt-5.5", None, "openai/gpt-5.5", "openrouter"),
        ("chat:openai/gpt-oss-120b", "https://api.groq.com/v1", "openai/gpt-oss-120b", "groq"),
        ("chat:claude-sonnet-5", "https://proxy.test/v1", "claude-sonnet-5", "anthropic"),
        ("gpt-5.5", None, "gpt-5.5", "openai"),
        ("openai-chat:gpt-5.5", None, "gpt-5.5", "openai"),
    ],
)
def test_any_request_costs_what_the_list_says(model, url, name, seller):
    rng = random.Random(0)
    for _ in range(20):
        fresh, received, cached, written = (rng.randrange(150_000) for _ in range(4))
        usage = Usage(1, fresh + cached + written, received, cached, None, written)
        expected = listed_cost(usage, name, seller)
        assert price_of(model, url, None).of(usage) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("model", "url"),
    [
        (None, None),
        ("openai:no-such-model", None),
        ("ollama:deepseek-r1:8b", None),
        ("chat:mistral-small", "http://localhost:8000/v1"),
        ("chat:gpt-oss-120b", "https://our-gpus.test/v1"),
        ("my agent, second try", None),
    ],
)
def test_an_unknown_or_self_hosted_model_has_no_price(model, url):
    assert price_of(model, url, None) is None


def test_a_price_that_changes_with_the_hour_is_taken_at_its_dearest():
    usage = Usage(1, 1000, 1000)
    cost = price_of("deepseek:deepseek-v4-pro", None, None).of(usage)
    assert cost >= listed_cost(usage, "deepseek-v4-pro", "deepseek") * 0.999999


def test_many_short_requests_do_not_reach_the_tier_of_a_long_one():
    price = Price(1, 0, tiers=((1000, Price(2, 0)),))
    assert price.of(Usage(2, 2000)) == pytest.approx(0.002)
    assert price.of(Usage(1, 2000)) == pytest.approx(0.004)


@pytest.mark.parametrize(
    ("model", "given", "dollars"),
    [
        # Claude Sonnet 5 reads its cache at a tenth of the input price, and writes it at 1.25.
        ("anthropic:claude-sonnet-5", Price(4, 8), 4 + 8 + 0.4 + 5),
        ("anthropic:claude-sonnet-5", Price(4, 8, 1), 4 + 8 + 1 + 5),
        ("anthropic:claude-sonnet-5", Price(4, 8, 1, 2), 4 + 8 + 1 + 2),
        ("chat:unknown", Price(4, 8), 4 + 8 + 4 + 4),
    ],
)
def test_a_given_price_wins_and_borrows_the_cache_rates_that_it_lacks(model, given, dollars):
    a_million_of_each = Usage(1, 3_000_000, 1_000_000, 1_000_000, None, 1_000_000)
    assert price_of(model, None, given).of(a_million_of_each) == pytest.approx(dollars)
