"""A read and a write under the default changes, with markup in the requests."""

import pytest

from pytest_setshift import Domain


def stock(item: str):
    """Count an item."""


def refund(order: int):
    """Pay an order back."""


SHOP = Domain.from_tools(
    [stock, refund],
    name="shop",
    requests={
        "stock": [f"Count item {n} <img src=x onerror=alert(1)>" for n in range(4)],
        "refund": [f"Refund order {n}." for n in range(4)],
    },
    fakes={"stock": 1, "refund": "paid"},
    writes=["refund"],
)


@pytest.mark.change(domain=SHOP)
def test_copes(change_result):
    assert change_result.coped == 1
