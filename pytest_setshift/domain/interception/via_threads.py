"""Hands the guard on to threads and to a pool's jobs, which do not inherit a context."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from pytest_setshift.core.turn import context_turn
from pytest_setshift.domain.interception.interceptor import LateRefusal, guarding_play
from pytest_setshift.domain.interception.standing import Standing, current_standing, standing_as
from pytest_setshift.domain.interception.wrapping import wrap_once

_log = logging.getLogger("setshift")


def install() -> None:
    wrap_once(threading.Thread, "start", _wrap_start)
    wrap_once(ThreadPoolExecutor, "submit", _wrap_submit)


def _inherited(*, single_job: bool) -> Standing:
    standing = current_standing()
    return replace(
        standing,
        play=guarding_play(),
        from_agent=standing.from_agent or context_turn() is not None,
        single_job=single_job,
    )


def _wrap_start(start: Callable[..., None]) -> Callable[..., None]:
    def start_guarded(thread: threading.Thread) -> None:
        standing = _inherited(single_job=isinstance(thread, threading.Timer))
        if standing.play or standing.allowed:
            _run_as(thread, standing)
        start(thread)

    return start_guarded


def _run_as(thread: threading.Thread, standing: Standing) -> None:
    run = thread.run

    def run_guarded() -> None:
        vars(thread).pop("run", None)  # Otherwise the thread would refer to itself for good.
        try:
            with standing_as(standing):
                run()
        except LateRefusal as refusal:
            # pytest would hold an unhandled exception against whichever test is running now.
            _log.warning("%s", refusal)

    vars(thread)["run"] = run_guarded


def _wrap_submit(submit: Callable[..., Any]) -> Callable[..., Any]:
    """A job is its submitter's, whoever happened to start the worker. Later tests reuse pools."""

    def submit_guarded(pool: Any, job: Callable[..., Any], /, *args: Any, **keys: Any) -> Any:
        # A subclass may send the job to another interpreter, which takes no closure.
        if type(pool).__name__ == "InterpreterPoolExecutor":
            return submit(pool, job, *args, **keys)
        standing = _inherited(single_job=True)

        def run_guarded() -> Any:
            with standing_as(standing):
                return job(*args, **keys)

        return submit(pool, run_guarded)

    return submit_guarded
