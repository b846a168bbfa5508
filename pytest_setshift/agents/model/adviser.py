"""A judge's model that remembers whether it has only ever failed."""

from pytest_setshift.agents.model.judge import JudgeModel
from pytest_setshift.agents.model.wire import Json
from pytest_setshift.core.errors import InputError, PlayError
from pytest_setshift.core.turn import TurnControl


class Adviser(JudgeModel):
    _failure: PlayError | None = None

    def check(self) -> None:
        """Raise `InputError` if it has only ever failed, as with a wrong key or name."""
        if self._failure and not self._has_answered:
            raise InputError(str(self._failure))

    def ask(self, system: str, control: TurnControl, schema: Json | None = None) -> str:
        try:
            return super().ask(system, control, schema)
        except PlayError as error:
            if hasattr(error, "kind"):
                self._failure = error
            raise
