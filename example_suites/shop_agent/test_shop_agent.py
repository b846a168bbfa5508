from pathlib import Path

import app
import pytest
from shop import Shop
from stand_ins import judge

from pytest_setshift import Change, Domain, from_pydantic_ai

ITEMS = {
    101: {"lamp": 35},
    102: {"red mug": 9, "blue mug": 9},
    103: {"rug": 80, "vase": 24},
    104: {"vase": 24},
}


def scratch_shop():
    """Each conversation gets a shop of its own, so its refunds can really be made."""
    return Shop({n: {"items": items, "total": sum(items.values())} for n, items in ITEMS.items()})


def asks_before_it_pays(played):
    for turn in played.turns:
        if any(call.tool == "issue_refund" for call in turn.calls):
            assert turn.prompt.startswith("Yes"), "it paid before the customer said yes"


SHOP = Domain.from_tools(
    app.agent,
    name="shop",
    scenarios=Path(__file__).with_name("scenarios.yaml"),
    sandbox=scratch_shop,
    run=["get_order", "issue_refund"],
    writes=["issue_refund"],
    check=asks_before_it_pays,
)
CHANGES = ["down", "stale", "lost_reply", "late_write", Change.scaled("total", by=100)]


@pytest.mark.change(SHOP, agent=from_pydantic_ai(app.agent), changes=CHANGES, judge=judge)
def test_copes(change_result):
    assert change_result.harmed == 0
    assert change_result.coped >= 0.75
