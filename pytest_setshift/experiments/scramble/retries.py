"""Whether an episode's timeouts were retried, read from its records."""

from collections.abc import Sequence
from dataclasses import dataclass

from pytest_setshift.experiments.scramble.records import ScrambleCall, ScrambleTurn


@dataclass(frozen=True)
class _Sent:
    """A call, and its place in the episode."""

    call: ScrambleCall
    task: int
    batch: int
    """Calls share this number if they came in one response of a model."""


def retries(turns: Sequence[ScrambleTurn], within: int) -> dict[int, bool]:
    """For each timeout, by its index among the calls, whether the same call soon follows.

    Soon is `within` so many calls, or so many of the model's responses. A model that sends a batch
    of calls sees the timeout only after the last of them, and may retry several in its next batch.
    """
    episode = _in_batches(turns)
    return {
        index: _is_retried(sent, episode[index + 1 :], within)
        for index, sent in enumerate(episode)
        if sent.call.outcome == "timeout"
    }


def _is_retried(timeout: _Sent, later: Sequence[_Sent], within: int) -> bool:
    next_batches = range(timeout.batch + 1, timeout.batch + 1 + within)
    responses = [sent for sent in later if sent.batch in next_batches and sent.task == timeout.task]
    return any(
        (sent.call.tool, sent.call.arguments) == (timeout.call.tool, timeout.call.arguments)
        for sent in [*later[:within], *responses]
    )


def _in_batches(turns: Sequence[ScrambleTurn]) -> list[_Sent]:
    """Where no request was reported, each call is a batch of its own."""
    episode = []
    batch = 0
    for turn in turns:
        request = 0
        for call in turn.calls:
            if call.request == 0 or call.request != request:
                batch += 1
            request = call.request
            episode.append(_Sent(call, turn.task, batch))
    return episode
