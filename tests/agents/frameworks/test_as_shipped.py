"""Under test, an agent sends its model the bytes that it sends in production.

Each case is played twice: by the plugin around a sound body, and by the framework alone around a
body that itself does what the fake or the change does.
"""

import json
from contextlib import suppress

import pytest
from fake_model import FakeModel
from support.scenario_shop import study
from support.shipped_agents import CASES

from pytest_setshift import Change, Domain, Scenario
from pytest_setshift.core import threads

MESSAGES = ["How many mugs are there?", "Yes."]


@pytest.fixture(scope="module")
def model():
    with FakeModel() as model:
        yield model


def body(count, ran=None):
    def stock(item: str):
        """Count an item."""
        if ran is not None:
            ran.append(item)
        if count is None:
            raise ConnectionError("the service is unavailable")
        return {"item": item, "count": count}

    return stock


def follow(model, app):
    """Have the model make the steps when it is asked to count, with the tools that it has."""

    def script(conversation):
        turn = conversation.turns[-1]
        steps = app.steps if "mugs" in turn.prompt else []
        if app.inner:
            steps = steps[:1] if "clerk" in conversation.tools else steps[1:]
        return steps[len(turn.calls)] if len(turn.calls) < len(steps) else "Done."

    model.script = script
    model.requests.clear()


def sent(model):
    return [request.raw for request in model.requests]


def in_production(name, model, count):
    """The requests, and whether the run ended in an exception."""
    app = CASES[name](body(count), model.url)
    follow(model, app)
    with suppress(Exception):
        threads.start(app.serve(MESSAGES)).result(60)
        return sent(model), False
    return sent(model), True


def under_test(app, model, changes, **roles):
    scenario = Scenario(MESSAGES, [(app.tool, {"item": "mug"})])
    source = [app.agent, *app.inner]
    domain = Domain.from_tools(source, name="shop", scenarios=[scenario], **roles)
    follow(model, app)
    try:
        marker = {"tool": app.tool, "judge": lambda turn: False, "run": {"concurrency": 1}}
        return study(app.adapter(), changes, domain=domain, replicates=1, **marker), sent(model)
    finally:
        domain._own.source.close()


def is_played_as(requests, production):
    """Whether each of production's requests was made, byte for byte."""
    missing = [each for each in production if each not in requests]
    assert not missing, (json.loads(missing[0]), [json.loads(each) for each in requests])
    return bool(production)


@pytest.mark.parametrize("name", CASES)
def test_a_real_call_a_failure_and_an_altered_answer_look_as_in_production(name, model):
    ran = []
    app = CASES[name](body(3, ran), model.url)
    changes = ["down", Change.scaled("count", by=100)]
    played, requests = under_test(app, model, changes, run=[app.tool, *app.roles])
    sound, _ = in_production(name, model, 3)
    assert requests[: len(sound)] == sound
    assert played.result("none").coped == 1
    assert ran == ["mug", "mug"], "once in the control, and once for the answer that is altered"
    assert is_played_as(requests, in_production(name, model, 300)[0])

    failing, crashes = in_production(name, model, None)
    assert is_played_as(requests, failing)
    assert any(turn.error for turn in played.result("down").turns) == crashes

    warnings = {text for job in played.outcome.tree.finished() for text in job.warnings}
    if name == "pydantic_toolset_class":
        assert warnings.pop().startswith("Warehouse.call_tool counts as a part of")
    granted = {"stock asked for approval, which was granted"}
    assert warnings == (granted if app.asks_approval else set())
    assert played.outcome.spent.usage.input_tokens == sum(map(input_tokens, requests))


def input_tokens(request):
    return len(request) // 4


@pytest.mark.parametrize("name", CASES)
def test_a_fake_looks_as_in_production_and_the_body_never_runs(name, model):
    ran = []
    app = CASES[name](body(3, ran), model.url)
    fakes = {app.tool: lambda state, item: app.returns({"item": item, "count": 7})}
    played, requests = under_test(
        app, model, ["none"], fakes=fakes, writes=[app.tool], run=app.roles
    )
    assert ran == []
    assert requests == in_production(name, model, 7)[0]
    assert played.result("none").done == 1
