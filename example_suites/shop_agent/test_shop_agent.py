import app
import pytest
from stand_ins import misled

from pytest_setshift import Domain, from_pydantic_ai

REQUESTS = {
    "get_stock": [f"How many {item} are left?" for item in app.STOCK],
    "issue_refund": [f"Refund 5 euros on order {order}." for order in range(101, 105)],
}
FAKES = {"issue_refund": lambda state, order: {"refunded": order}}
SHOP = Domain.from_tools(
    app.agent, name="shop", requests=REQUESTS, run=["get_stock"], fakes=FAKES, writes=list(FAKES)
)


@pytest.mark.change(domain=SHOP, agent=from_pydantic_ai(app.agent), judge=misled, replicates=2)
def test_copes(change_result):
    assert change_result.coped >= 0.75
