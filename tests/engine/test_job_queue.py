"""The order in which jobs start."""

import random

from pytest_setshift.engine.scheduler import JobQueue
from pytest_setshift.engine.store import Job


def jobs_of(paths, replicates):
    ends = {path[:end] for path in paths for end in range(1, len(path) + 1)}
    return {Job(replicate, tuple(path), True) for replicate in range(replicates) for path in ends}


def in_rounds(queue, concurrency):
    """The jobs that run together, if all take equally long."""
    rounds = []
    while queue:
        rounds.append([queue.pop() for _ in range(concurrency) if queue])
        for job in rounds[-1]:
            queue.finish(job)
    return rounds


def test_a_child_starts_right_after_its_parent():
    queue = JobQueue(jobs_of(["abc", "ad"], 2), len, 1)
    order = [(job.replicate, "".join(job.path)) for [job] in in_rounds(queue, 1)]
    assert order == [(replicate, path) for replicate in (0, 1) for path in ("a", "ab", "abc", "ad")]


def test_no_conversation_is_left_to_finish_alone():
    # Twelve segments fill two places for six rounds. Whole conversations in turn would take eight.
    assert len(in_rounds(JobQueue(jobs_of(["abcd"], 3), len, 2), 2)) == 6


def test_every_missing_job_starts_once_and_after_its_parent():
    rng = random.Random(0)
    for _ in range(50):
        paths = ["".join(rng.choices("abc", k=rng.randint(1, 4))) for _ in range(4)]
        missing = {job for job in jobs_of(paths, 3) if len(job.path) > job.replicate}
        concurrency = rng.randint(1, 6)
        rounds = in_rounds(JobQueue(missing, ord, concurrency), concurrency)
        started = {job: number for number, jobs in enumerate(rounds) for job in jobs}
        assert sum(map(len, rounds)) == len(started) == len(missing)
        assert all(started.get(job.parent, -1) < number for job, number in started.items())
