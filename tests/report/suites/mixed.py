"""All three experiments, with long names for the tools, and agents that a variable breaks."""

import os

import pytest

from pytest_setshift import Domain, Schedule

IS_BROKEN = "BROKEN" in os.environ


def get_stock_level_for_warehouse(item: str):
    """Count an item."""


SHOP = Domain.from_tools(
    [get_stock_level_for_warehouse],
    name="shop",
    requests={"get_stock_level_for_warehouse": [f"Count item {n}." for n in range(4)]},
    fakes={"get_stock_level_for_warehouse": 1},
)
SEARCHER = "sim:stubborn" if IS_BROKEN else "sim:adaptive"


@pytest.mark.change(domain=SHOP, agent="sim:careless" if IS_BROKEN else "sim:adaptive")
def test_copes(change_result): ...


@pytest.mark.shift(schedule=Schedule(["ABA", "ABB", "ABC", "ABCA"], turns=2), agent=SEARCHER)
def test_follows(shift_result): ...


@pytest.mark.scramble(dynamics=["drift", "all"], agent=SEARCHER)
def test_lets_go(scramble_result): ...
