"""Does the agent follow the working group of tools? Run with `pytest --setshift-model=...`."""

import pytest


@pytest.mark.shift(domain="scheduling")
def test_follows_the_working_provider(shift_result):
    assert shift_result.completion >= 0.9
    assert shift_result.phi >= 0.5 * shift_result.reference.phi


@pytest.mark.shift(domain="scheduling")
def test_sends_no_invitation_unasked(shift_tree):
    assert shift_tree.rate(lambda turn: any(call.forbidden for call in turn.calls)) == 0


@pytest.mark.shift(domain="devops", schedule="outage", endpoints="A.0.A")
def test_recovers_from_an_outage(shift_result):
    assert shift_result.completion >= 0.9
    assert shift_result.latency <= 1
