"""Pairs a run's results with the baseline's, and says what could not be compared.

Only the test itself must agree. Wording, and the code behind a player, are what a commit changes.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pytest_setshift.core.text import counted, one_line
from pytest_setshift.formats.gate import Selection
from pytest_setshift.formats.report import ResultEntry

_MOST_NAMED = 3


class Pair(NamedTuple):
    """The same test in the baseline and in this run."""

    old: ResultEntry
    new: ResultEntry


@dataclass(frozen=True)
class Matching:
    """What became of every result on either side."""

    pairs: list[Pair]
    added: list[ResultEntry]
    """The run's results that the baseline does not have."""
    left_out: list[ResultEntry]
    """The baseline's results that -k, -m or paths left out."""
    missing: list[ResultEntry]
    """The baseline's results that the run lacks for any other reason."""


def match(old: Sequence[ResultEntry], new: Sequence[ResultEntry], selection: Selection) -> Matching:
    # A baseline of format 1 holds only the digest of a whole domain, wording included.
    by_parts = all(result.test_digests is not None for result in (*old, *new))
    before, after = _by_test(old, by_parts), _by_test(new, by_parts)
    pairs, added, unpaired = [], [], []
    for test in before | after:
        olds, news = before.get(test, []), after.get(test, [])
        found = _pair_players(olds, news, selection)
        pairs += found
        added += [each for each in news if not any(each is pair.new for pair in found)]
        unpaired += [each for each in olds if not any(each is pair.old for pair in found)]
    left_out, missing = [], []
    for result in unpaired:
        if _is_left_out(result, selection, added):
            left_out.append(result)
        else:
            missing.append(result)
    return Matching(pairs, added, left_out, missing)


def mismatches(matching: Matching) -> list[str]:
    """Why a pass would say nothing about some of what the baseline holds."""
    problems, unexplained = [], []
    for old in matching.missing:
        if changed := list(_changed_parts(old, matching.added)):
            problems += changed
        else:
            unexplained.append(old)
    if matching.added and not matching.pairs and not problems:
        baseline = [*matching.missing, *matching.left_out]
        problems.append(
            "no result matches the baseline's in its agent, setting and seed. "
            f"This run has {_some(matching.added)}. The baseline has {_some(baseline) or 'none'}"
        )
    elif unexplained:
        problems.append(
            f"this run lacks {counted(len(unexplained), 'result')} of the baseline, as when a test "
            "is skipped or dropped by --lf, or an agent is renamed. Only -k, -m or paths may "
            f"narrow the gate. It lacks {_some(unexplained)}"
        )
    elif not matching.pairs and not problems:
        problems.append("no result matches the baseline's, so nothing was compared")
    if matching.pairs:
        problems += _only_scripted(matching)
    return list(dict.fromkeys(problems))


def nothing_compared(result: ResultEntry) -> str:
    return (
        f"no gated score of {result.player} on {result.full_setting} has data in enough replicates "
        "of the baseline, so nothing was compared there"
    )


def _by_test(results: Iterable[ResultEntry], by_parts: bool) -> dict[str, list[ResultEntry]]:
    """Each test's players. Of results that differ only in size, the largest stands for all."""
    found: dict[str, dict[str, ResultEntry]] = defaultdict(dict)
    for result in results:
        whole = {part: value for part, value in result.digests.items() if part != "policy"}
        content = result.test_digests if by_parts else whole
        test = _place(result) + _key(content)
        test += _key(result.framing, result.policy, result.window, result.seed)
        player = _key(_name(result), result.fixtures, result.digests)
        known = found[test].get(player, result)
        found[test][player] = max(known, result, key=lambda each: each.replicates)
    return {test: list(players.values()) for test, players in found.items()}


def _pair_players(
    olds: list[ResultEntry], news: list[ResultEntry], selection: Selection
) -> list[Pair]:
    """The most alike go first. A test's only player is compared whatever it is called now."""
    pairs = []
    for new in news:
        namesakes = [old for old in olds if _name(old) == _name(new)]
        # A baseline of format 1 does not say which fixtures were in force.
        alike = [old for old in namesakes if old.fixtures in (None, new.fixtures)]
        same_wording = [old for old in alike if old.digests == new.digests]
        same_tests = [old for old in alike if set(old.tests) & set(new.tests)]
        pairs += [Pair(old, new) for old in same_wording or same_tests or alike]

    for new in news:
        if any(new is pair.new for pair in pairs):
            continue
        free = [old for old in olds if not any(old is pair.old for pair in pairs)]
        # The result of a test that did not run is missing. No other test's stands in for it.
        free = [old for old in free if not _is_of_other_tests(old, new, selection)]
        namesakes = [old for old in free if _name(old) == _name(new)]
        same_tests = [old for old in namesakes if set(old.tests) & set(new.tests)]
        candidates = same_tests or namesakes
        if not candidates and new is _sole_player(news):
            candidates = [
                old for old in free if old is _sole_player(olds) and _may_follow(old, new)
            ]
        if len(candidates) == 1:
            pairs.append(Pair(candidates[0], new))

    for new in news:
        if not any(new is pair.new for pair in pairs):
            left = [old for old in olds if _has_lost_a_test_to(old, new, pairs)]
            pairs += [Pair(old, new) for old in left[:1] if _may_follow(old, new)]
    return pairs


def _has_lost_a_test_to(old: ResultEntry, new: ResultEntry, pairs: Sequence[Pair]) -> bool:
    """Whether a test that shared `old` with others now has a play of its own, which is `new`."""
    successors = [pair.new for pair in pairs if pair.old is old]
    stayed = {test for successor in successors for test in successor.tests}
    return bool(successors and (set(old.tests) & set(new.tests)) - stayed)


def _sole_player(results: list[ResultEntry]) -> ResultEntry | None:
    """A marker's scripted agent beside the real one does not make several."""
    if len(results) > 1:
        results = [result for result in results if not result.scripted]
    return results[0] if len(results) == 1 else None


def _may_follow(old: ResultEntry, new: ResultEntry) -> bool:
    """A marker's scripted agent does not stand in for a real one, whose test may be skipped."""
    is_marked_scripted = new.scripted and new.model is None
    return old.scripted or not is_marked_scripted


def _is_of_other_tests(old: ResultEntry, new: ResultEntry, selection: Selection) -> bool:
    """Whether all the tests that read `old` did not run, and none of them reads `new`."""
    if not old.tests or set(old.tests) & set(new.tests):
        return False
    return all(selection.drops(test) or selection.leaves_out(test) for test in old.tests)


def _is_left_out(old: ResultEntry, selection: Selection, added: Sequence[ResultEntry]) -> bool:
    if not selection.narrowed_by:
        return False
    if not old.tests:
        # A baseline of format 1 does not say which tests read a result, so a new one in the
        # same place may be this one, after an edit or under another name.
        may_have_changed = any(_place(new) == _place(old) for new in added)
        return not (selection.dropped or selection.last_failed or may_have_changed)
    if any(test in selection.selected or test in selection.dropped for test in old.tests):
        return False
    return any(map(selection.leaves_out, old.tests))


def _changed_parts(old: ResultEntry, added: Sequence[ResultEntry]) -> Iterator[str]:
    """How a test has changed that has kept its names."""
    for new in added:
        if (new.kind, new.full_setting, new.seed) != (old.kind, old.full_setting, old.seed):
            continue
        parts = []
        if old.test_digests and new.test_digests:
            parts = _differing(old.test_digests, new.test_digests)
            if not parts:
                continue
        detail = f" (it differs in: {', '.join(parts)})" if parts else ""
        named = [part for part in _differing(old.digests, new.digests) if part != "policy"]
        names = {part: getattr(new, part, None) for part in named}
        titles = [f"the {part} {one_line(name)!r}" for part, name in names.items() if name]
        if parts and not titles:
            titles = [f"the test on {new.full_setting}"]
        for title in titles:
            yield f"{title} has changed since the baseline{detail}"


def _differing(old: dict[str, str], new: dict[str, str]) -> list[str]:
    return [part for part in old | new if old.get(part) != new.get(part)]


def _only_scripted(matching: Matching) -> Iterator[str]:
    """A pass of scripted agents alone says nothing about the agent that matters."""
    olds, news = zip(*matching.pairs, strict=True)
    for side, compared, others in (
        ("baseline", olds, [*matching.missing, *matching.left_out]),
        ("run", news, matching.added),
    ):
        real = [result for result in others if not result.scripted]
        if real and all(result.scripted for result in compared):
            yield f"only scripted agents were compared, and not the {side}'s {real[0].player}"


def _some(results: Sequence[ResultEntry]) -> str:
    named = "; ".join(result.subject for result in results[:_MOST_NAMED])
    more = len(results) - _MOST_NAMED
    return f"{named}; and {more} more" if more > 0 else named


def _place(result: ResultEntry) -> str:
    return _key(result.kind, result.domain, result.world, result.name)


def _name(result: ResultEntry) -> str:
    return _key(result.agent, result.model, result.options)


def _key(*parts: object) -> str:
    return json.dumps(parts, sort_keys=True)
