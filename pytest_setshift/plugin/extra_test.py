"""Reports a verdict on the whole run as one more test. An exit status would leave JUnit green."""

from typing import Literal

import pytest

_PHASES: tuple[Literal["setup", "call", "teardown"], ...] = ("setup", "call", "teardown")


def run_extra_test(session: pytest.Session, name: str, failure: str | None) -> None:
    hook, nodeid, location = session.config.hook, f"setshift::{name}", ("setshift", None, name)
    session.testscollected += 1
    hook.pytest_runtest_logstart(nodeid=nodeid, location=location)
    for when in _PHASES:
        message = failure if when == "call" else None
        outcome: Literal["failed", "passed"] = "failed" if message else "passed"
        report = pytest.TestReport(nodeid, location, {}, outcome, message, when)
        hook.pytest_runtest_logreport(report=report)
    hook.pytest_runtest_logfinish(nodeid=nodeid, location=location)
