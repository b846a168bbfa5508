"""Finds out how the command line has narrowed the tests, for the gate."""

import os
from collections.abc import Sequence
from pathlib import Path

import pytest

# pytest does not say why it deselected a test, so -k and -m are evaluated once more, its way.
from _pytest.mark import KeywordMatcher, MarkMatcher
from _pytest.mark.expression import Expression

from pytest_setshift.experiments import EXPERIMENTS
from pytest_setshift.formats.gate import Selection
from pytest_setshift.plugin.names import node_id


def read_selection(
    config: pytest.Config,
    collected: Sequence[pytest.Item],
    running: Sequence[pytest.Item],
    skipped_files: Sequence[str],
) -> Selection:
    """Both lists hold only tests that play: all that were collected, and those that will run."""
    keywords, marks = config.getoption("keyword").strip(), config.getoption("markexpr")
    narrowed_by = [f"{flag} {text}" for flag, text in (("-k", keywords), ("-m", marks)) if text]
    paths = _paths(config)
    selected = [node_id(item) for item in running]
    deselected = [node_id(item) for item in collected if not _matches(item, keywords, marks)]
    accounted = {*selected, *deselected}
    dropped = [test for test in map(node_id, collected) if test not in accounted]
    dropped += [file for file in skipped_files if _may_play(config.rootpath / file)]
    return Selection(
        narrowed_by=[*narrowed_by, *paths],
        paths=paths,
        selected=selected,
        deselected=deselected,
        dropped=[*dropped, *_ignored(config)],
        last_failed=config.getoption("lf", False),
    )


def _matches(item: pytest.Item, keywords: str, marks: str) -> bool:
    if keywords and not Expression.compile(keywords).evaluate(KeywordMatcher.from_item(item)):
        return False
    matcher = MarkMatcher.from_markers(item.iter_markers())
    return not marks or Expression.compile(marks).evaluate(matcher)


def _may_play(file: Path) -> bool:
    """Whether a file that skipped itself as it was imported names one of our fixtures."""
    fixtures = ["setshift", *(each.name for kind in EXPERIMENTS for each in kind.fixtures)]
    try:
        source = file.read_bytes()
    except OSError:
        return True
    return any(name.encode() in source for name in fixtures)


def _ignored(config: pytest.Config) -> list[str]:
    """What this command leaves uncollected. What `addopts` ignores is no part of the suite."""
    always = " ".join(config.getini("addopts"))
    ignored = [*(config.getoption("ignore") or ()), *(config.getoption("ignore_glob") or ())]
    return [_from_root(path, config).as_posix() for path in ignored if path not in always]


def _from_root(path: str, config: pytest.Config) -> Path:
    return Path(os.path.relpath(config.invocation_params.dir / path, config.rootpath))


def _paths(config: pytest.Config) -> list[str]:
    """As the beginnings of node ids. There are none if the whole project was collected."""
    if config.args_source is pytest.Config.ArgsSource.TESTPATHS or config.getoption("pyargs"):
        return []
    paths = []
    for argument in config.args:
        file, separator, rest = argument.partition("::")
        path = _from_root(file, config)
        if path == Path() or ".." in path.parts:
            return []
        paths.append(f"{path.as_posix()}{separator}{rest}")
    return paths
