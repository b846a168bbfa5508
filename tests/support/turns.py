"""Plays single turns without the runner, so that a test can look at everything in between."""

import inspect
import os
import time
from contextlib import suppress
from pathlib import Path

from pytest_setshift.core.errors import TurnOver
from pytest_setshift.core.memory import Memory, dump_json
from pytest_setshift.core.turn import Turn, TurnControl, running
from pytest_setshift.domain.model import Domain
from pytest_setshift.engine.budget import Account, Budget, Limits
from pytest_setshift.experiments.shift.setting import ShiftSetting

CALL_LIMIT = 20
"""That of a shift turn in a domain as small as `fake_model.DOMAIN`."""


class Talk:
    """A conversation in which only the first group, north, works."""

    def __init__(self, domain_file, loop):
        self.environment = ShiftSetting(Domain.load(domain_file), None, None).environment(0, 0)
        self.environment.enter("A-50")
        self.memory = Memory({})
        self.limits = Limits()
        self._loop = loop

    def begin(self):
        self.control = TurnControl(
            prompt=self.environment.begin_turn(),
            environment=self.environment,
            memory=self.memory,
            model="some:model",
            options={},
            seed=0,
            meter=Account(Budget(self.limits, None), scripted=False),
        )
        return Turn(self.control)

    def play(self, agent):
        turn, reply = self.begin(), None
        try:
            with running(turn), suppress(TurnOver):
                reply = agent(turn)
                if inspect.isawaitable(reply):
                    pending, reply = reply, None
                    reply = self._loop.run_until_complete(pending)
        finally:
            self.control.revoke()
        dump_json(turn.state, "turn.state")
        return self.end(reply)

    def end(self, reply=None):
        self.control.revoke()
        return self.environment.end_turn(
            {
                "number": 1,
                "prompt": self.control.prompt,
                "reply": reply or "",
                "cut_off": self.control.cut_off,
                "error": None,
                "usage": self.control.usage,
            }
        )


def steps(*answers):
    """A script that gives these answers in order, in every turn, and then says "Done."."""

    def script(conversation):
        made = len(conversation.turns[-1].calls)
        for answer in answers:
            if made <= 0:
                return answer
            made -= len(answer) if isinstance(answer, list) else 1
        return "Done."

    return script


def outcomes(record):
    return [(call.tool, call.outcome) for call in record.calls]


def wait_until(condition):
    for _ in range(12_000):
        if condition():
            return
        time.sleep(0.01)
    raise AssertionError("the condition never came true")


def is_gone(pid):
    try:
        os.kill(pid, 0)
        # In a container, there may be nobody to collect an orphan that was killed.
        return Path("/proc").exists() and ") Z " in Path(f"/proc/{pid}/stat").read_text()
    except (ProcessLookupError, FileNotFoundError):
        return True
