import pytest

from pytest_setshift.core.errors import PlayError
from pytest_setshift.core.records import Usage
from pytest_setshift.engine.budget import Account, Budget, Limits


def test_a_worker_sees_what_another_has_spent_before_its_first_request(tmp_path):
    one, other = (
        Account(Budget(Limits(usd=5), None, tmp_path / "budget.json"), scripted=False)
        for _ in range(2)
    )
    other.begin_turn()
    one.charge(Usage(1, cost=5))
    with pytest.raises(PlayError, match="is spent"):
        other.begin_turn()
