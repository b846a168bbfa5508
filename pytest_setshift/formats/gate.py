"""The gate's verdict as the report stores it, and the selection of tests that it rests on."""

from collections.abc import Sequence
from typing import Literal

from pytest_setshift.formats.score import Example, Part, Score
from pytest_setshift.stats.estimate import Direction


class Comparison(Part):
    """How one score differs between two results."""

    study: str
    subject: str
    """The setting and the endpoint, condition or `pooled`."""
    metric: str
    old: float | None
    new: float | None
    difference: Score
    """New minus old. Beside a verdict, its interval is the one that agrees with that verdict."""
    replicates: int = 0
    """How many it rests on."""
    path: str | None = None
    """Null for a score of the whole study."""
    better: Direction | None = None
    drop_means: str = ""
    example: Example | None = None
    verdict: Literal["regressed", "warned", "undecided", "held", "not gated"] | None = None
    p: float | None = None
    detectable: float | None = None
    """The worsening that the plain gate would catch at least three times in four."""
    could_miss_all: bool = False
    """Whether it could miss even the worst. `detectable` is then all that the score can lose."""
    more_replicates: int | None = None
    """About how many more would decide it. Null if it is decided, or if no number would do."""
    obstacle: Literal["small baseline", "few values"] | None = None
    """What keeps it undecided, if that is known to be more than noise."""

    def describe(self, score: Score, path: str | None) -> None:
        """Take over what the new run's score says about itself."""
        self.path = path
        self.better = score.gate
        self.drop_means = score.drop_means
        self.example = score.example

    @property
    def severity(self) -> tuple[bool, float]:
        """Sorts the mildest first: counts by their relative change, then shares by their drop."""
        least, most = self.difference.bounds
        size = abs(self.difference.mean or 0)
        if least is None or most is None:
            return False, size / (max(abs(self.old or 0), abs(self.new or 0)) or 1)
        return True, round(size / (most or 1), 9)


class Rewording(Part):
    """A text of the agent's that differs from the baseline's. Null where a side lacks it."""

    name: str
    old: str | None
    new: str | None


class Gate(Part):
    """The verdict of the baseline gate."""

    baseline: str
    exact: bool
    detect: float | None = None
    """The drop that `--setshift-detect` asked to know of."""
    passed: bool
    problems: list[str]
    """Why it failed, other than by a regression."""
    changes: list[Comparison]
    unmatched: list[str]
    """Results that the baseline does not have, and that are not gated."""
    not_run: list[str]
    """The baseline's results that this run does not have."""
    refresh: str | None = None
    """The command that makes a new baseline."""
    narrowed_by: list[str] = []
    """The -k, -m and paths that left out some of the baseline's results."""
    reused_segments: int = 0
    """Those of real agents that an earlier run played."""
    unverified_segments: int = 0
    """Those of them whose code may or may not have been this run's."""
    rewordings: list[Rewording] = []
    git_diff: str | None = None
    """The command that shows how the code has changed since the baseline."""

    @property
    def regressions(self) -> list[Comparison]:
        """The worst first. Harm is worse than any other drop."""
        regressed = [change for change in self.changes if change.verdict == "regressed"]
        # Of two equal drops, that in completion is the one that a user would feel.
        return sorted(
            regressed,
            key=lambda c: (c.metric == "harmed", c.severity, c.metric == "completion"),
            reverse=True,
        )

    @property
    def undecided(self) -> list[Comparison]:
        """The scores that leave a study undecided. A study with a regression is decided."""
        decided = {change.study for change in self.regressions}
        return [c for c in self.changes if c.verdict == "undecided" and c.study not in decided]

    @property
    def new_harms(self) -> list[Comparison]:
        """Harm under a change that had none in the baseline, if it is too rare to be a regression.

        One broken scenario among many never stands out from the noise, and must still be seen.
        """
        harms = [c for c in self.changes if c.metric == "harmed" and c.path]
        return [c for c in harms if c.old == 0 and c.new and c.verdict != "regressed"]


class Selection(Part):
    """Which of the tests that play were run, and why the others were not. All are node ids."""

    narrowed_by: list[str] = []
    """The -k, -m and paths on the command line."""
    paths: list[str] = []
    selected: list[str] = []
    deselected: list[str] = []
    """By -k or -m."""
    dropped: list[str] = []
    """Skipped, or deselected in any other way. A file or folder stands for all its tests."""
    last_failed: bool = False
    """Whether --lf was given, which can keep tests from being collected at all."""

    def leaves_out(self, test: str) -> bool:
        """Whether -k, -m or the paths account for a test's absence."""
        is_outside = bool(self.paths) and not _is_within(test, self.paths)
        return is_outside or test in self.deselected

    def drops(self, test: str) -> bool:
        """Whether a test was skipped or ignored, alone or with its whole file."""
        return _is_within(test, self.dropped)


def _is_within(test: str, places: Sequence[str]) -> bool:
    starts = tuple(place + separator for place in places for separator in ("/", "::", "["))
    return test in places or test.startswith(starts)
