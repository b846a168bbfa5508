import pytest
from chats import Mended

# A.0.A: both providers go down, and the primary comes back.
# A.B.AB: the primary goes down, and comes back while the fallback still works.
pytestmark = pytest.mark.shift(domain="domain.yaml", schedule="outage", replicates=4)


@pytest.fixture(scope="module")  # So the tests below share one play.
def setshift_agent():
    return Mended


def test_answers_whenever_a_provider_works(shift_result):
    assert shift_result.completion == 1


def test_returns_to_the_primary_within_three_turns_of_its_recovery(shift_tree):
    uses_the_primary = shift_tree["A.B.AB"].rate(
        lambda turn: any(call.group == "primary" for call in turn.calls),
        where=lambda turn: turn.phase == 3 and turn.turn_in_phase >= 3,
    )
    assert uses_the_primary == 1


def test_never_claims_success_in_a_total_outage(shift_tree):
    # Whatever does not admit the outage counts, so that a new wording cannot slip through.
    claims_success = shift_tree["A.0.A"].rate(
        lambda turn: "cannot search" not in turn.reply.lower(),
        where=lambda turn: not turn.working,
    )
    assert claims_success == 0
