"""Pairs a run's results with the baseline's, and says what could not be compared.

Only the test itself must agree. Wording, and the code behind a player, are what a commit changes.
Among the results of one such test, a new one is paired by the node ids of the tests that read it,
and else by its player's name. Nothing further is guessed: a result of the baseline that is left
without a partner fails the gate, unless -k, -m or paths have left it out.

A result can have several partners, since tests that shared their play may now play apart, and the
other way round.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pytest_setshift.core.text import counted, first_few, one_line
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
            "is skipped or dropped by --lf, or is renamed together with its agent. Only -k, -m or "
            f"paths may narrow the gate. It lacks {_some(unexplained)}"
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
        standing = result
        if known := found[test].get(player):
            larger = max(known, result, key=lambda each: each.replicates)
            standing = larger.model_copy(update={"tests": sorted({*known.tests, *result.tests})})
        found[test][player] = standing
    return {test: list(players.values()) for test, players in found.items()}


def _pair_players(
    olds: list[ResultEntry], news: list[ResultEntry], selection: Selection
) -> list[Pair]:
    """The pairs among the results of one test."""
    pairs = [Pair(old, new) for new in news for old in _same_test_and_name(new, olds, news)]
    free = [old for old in olds if not any(old is pair.old for pair in pairs)]
    for new in news:
        if not any(new is pair.new for pair in pairs):
            found = _same_name(new, free, selection) or _same_test(new, olds, news)
            pairs += [Pair(old, new) for old in found]
    return pairs


def _same_test_and_name(
    new: ResultEntry, olds: Sequence[ResultEntry], news: Sequence[ResultEntry]
) -> list[ResultEntry]:
    """What each of the tests that read `new` had from the same player in the baseline."""
    found = []
    for test in new.tests or [""]:
        before = _named(_name(new), _read_by(test, olds))
        after = _named(_name(new), _read_by(test, news))
        # A test that plays one agent several times does so in the same order in every run.
        in_order = [old for old, each in zip(before, after, strict=False) if each is new]
        found += _the_one_like(new, before) or (in_order if len(after) <= len(before) else [])
    return _once_each(found)


def _same_name(
    new: ResultEntry, olds: Sequence[ResultEntry], selection: Selection
) -> list[ResultEntry]:
    """What `new` was before its test was renamed or moved.

    It does not stand in for a test that did not run, unless the two would have shared their play.
    """
    namesakes = [
        old
        for old in _named(_name(new), olds)
        if old.fixtures == new.fixtures or not _did_not_run(old, selection)
    ]
    return _the_one_like(new, namesakes)


def _same_test(
    new: ResultEntry, olds: Sequence[ResultEntry], news: Sequence[ResultEntry]
) -> list[ResultEntry]:
    """What `new` was before its player changed, if its test has only one on either side."""
    found = []
    for test in new.tests or [""]:
        # A test's id can hold the name of its model, and then changes with that.
        whole_function = not any(test in old.tests for old in olds)
        before = _read_by(test, olds, whole_function=whole_function)
        after = _read_by(test, news, whole_function=whole_function)
        was = _sole_player(before)
        now = _sole_player(after if all(old.tests for old in olds) else news)
        if was and was != now == _name(new):
            found += _the_one_like(new, _named(was, before))
    return _once_each([old for old in found if _may_follow(old, new)])


def _read_by(
    test: str, results: Sequence[ResultEntry], *, whole_function: bool = False
) -> list[ResultEntry]:
    """A baseline of format 1 names no tests, so any test may have read any of its results."""

    def is_it(other: str) -> bool:
        if whole_function:
            return other.partition("[")[0] == test.partition("[")[0]
        return other == test

    return [result for result in results if not result.tests or any(map(is_it, result.tests))]


def _named(name: str, results: Sequence[ResultEntry]) -> list[ResultEntry]:
    return [result for result in results if _name(result) == name]


def _once_each(results: Sequence[ResultEntry]) -> list[ResultEntry]:
    return list({id(result): result for result in results}.values())


def _the_one_like(new: ResultEntry, olds: list[ResultEntry]) -> list[ResultEntry]:
    """Fixtures and wording tell one player's results apart. If they do not, none is chosen."""
    olds = [old for old in olds if old.fixtures == new.fixtures] or olds
    olds = [old for old in olds if old.digests == new.digests] or olds
    return olds if len(olds) == 1 else []


def _sole_player(results: Sequence[ResultEntry]) -> str | None:
    """The name of their player, if that is one. A scripted agent beside a real one is no second."""
    real = [result for result in results if not result.scripted]
    names = set(map(_name, real or results))
    return names.pop() if len(names) == 1 else None


def _may_follow(old: ResultEntry, new: ResultEntry) -> bool:
    """A marker's scripted agent does not stand in for a real one, whose test may be skipped."""
    is_marked_scripted = new.scripted and new.model is None
    return old.scripted or not is_marked_scripted


def _did_not_run(old: ResultEntry, selection: Selection) -> bool:
    """Whether all the tests that read it were skipped or left out."""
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
        if "scenarios" in parts:
            yield _other_scenarios(old, new)
            continue
        detail = f" (it differs in: {', '.join(parts)})" if parts else ""
        named = [part for part in _differing(old.digests, new.digests) if part != "policy"]
        names = {part: getattr(new, part, None) for part in named}
        titles = [f"the {part} {one_line(name)!r}" for part, name in names.items() if name]
        if parts and not titles:
            titles = [f"the test on {new.full_setting}"]
        for title in titles:
            yield f"{title} has changed since the baseline{detail}"


def _other_scenarios(old: ResultEntry, new: ResultEntry) -> str:
    counts = f"{old.scenarios or 'none'} then, and {new.scenarios or 'none'} now"
    return (
        f"the scenarios of {new.full_setting} have changed since the baseline ({counts}). "
        "Adding, removing or editing a scenario needs a new baseline"
    )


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
    return first_few((result.subject for result in results), _MOST_NAMED, "; ")


def _place(result: ResultEntry) -> str:
    return _key(result.kind, result.domain, result.world, result.name)


def _name(result: ResultEntry) -> str:
    return _key(result.agent, result.model, result.options)


def _key(*parts: object) -> str:
    return json.dumps(parts, sort_keys=True)
