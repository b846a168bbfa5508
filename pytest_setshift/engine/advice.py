"""Finds the model that a design asks about each turn, such as a judge."""

from pytest_setshift.agents.model.adviser import Adviser
from pytest_setshift.core.errors import InputError
from pytest_setshift.engine.run import Run
from pytest_setshift.engine.spec import Spec


def adviser_for(spec: Spec, run: Run) -> Adviser | None:
    """Raises `InputError` if it could not be asked. A scripted agent has none, and stays free."""
    advice = spec.design.advice
    if advice is None or spec.player.scripted:
        return None
    base_url = advice.server(spec.player.model, run.base_url)
    key = advice.model, base_url
    try:
        if key not in run.advisers:
            run.advisers[key] = Adviser(advice.model, base_url, run.timeout)
        run.advisers[key].check()
    except InputError as error:
        raise InputError(f"{advice.role}: {error}") from None
    return run.advisers[key]
