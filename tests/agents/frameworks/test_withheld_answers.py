"""What a provider does to a framework's agent is never scored as that agent's adaptation."""

from functools import partial

import fake_model
import pytest
from fake_model import Call, FakeModel
from support import frameworks, shift_study

from pytest_setshift.engine.tree import Reason


def chat(text, finish_reason="stop", **fields):
    def spoil(body):
        message = {"role": "assistant", "content": text, **fields}
        body["choices"][0] |= {"message": message, "finish_reason": finish_reason}

    return spoil


def refuse_in_responses(body):
    body["output"][0]["content"] = [{"type": "refusal", "refusal": "not allowed"}]


def filter_in_responses(body):
    body |= {"status": "incomplete", "incomplete_details": {"reason": "content_filter"}}


def langchain_over_responses(url):
    from langchain_openai import ChatOpenAI

    from pytest_setshift import from_langchain

    return from_langchain(ChatOpenAI(model="m", base_url=url, api_key="k", use_responses_api=True))


PYDANTIC_AI, LANGCHAIN = frameworks.pydantic_ai_agent, frameworks.langchain_agent
REFUSAL = chat(None, refusal="not allowed")
WITHHELD = [
    (PYDANTIC_AI, REFUSAL, "declined to answer (not allowed)"),
    (PYDANTIC_AI, chat("Sorry, I", "content_filter"), "declined to answer (content_filter)"),
    (PYDANTIC_AI, chat(None, "content_filter"), "declined to answer (content_filter)"),
    (frameworks.openai_agent, REFUSAL, "declined to answer (not allowed)"),
    (frameworks.openai_agent, chat(None, "content_filter"), "content filter"),
    (partial(frameworks.openai_agent, responses=True), refuse_in_responses, "(not allowed)"),
    (LANGCHAIN, REFUSAL, "declined to answer (not allowed)"),
    (LANGCHAIN, chat("Sorry, I", "content_filter"), "declined to answer (content_filter)"),
    (LANGCHAIN, chat("The", "model_length"), "in its context window (model_length)"),
    (LANGCHAIN, chat("The", "network_error"), "broke off its answer (network_error)"),
    (langchain_over_responses, refuse_in_responses, "declined to answer (not allowed)"),
    (langchain_over_responses, filter_in_responses, "(incomplete: content_filter)"),
]


def call_and_reply(conversation):
    return "Done." if conversation.turns[-1].calls else Call("a", {})


def spoil_replies(monkeypatch, spoil, when=lambda conversation: True):
    answer = fake_model._answer

    def spoilt(conversation, said):
        body = answer(conversation, said)
        if isinstance(said, str) and when(conversation):
            spoil(body)
        return body

    monkeypatch.setattr(fake_model, "_answer", spoilt)


@pytest.mark.parametrize(("adapter", "spoil", "message"), WITHHELD)
def test_a_withheld_answer_is_an_error_even_where_crashes_are_scored(
    adapter, spoil, message, monkeypatch
):
    spoil_replies(monkeypatch, spoil)
    with FakeModel(call_and_reply) as model:
        study = shift_study(adapter(model.url), score_errors=True)
    assert not study.results
    assert {loss.reason for loss in study.lost.values()} == {Reason.PLAY}
    assert all(message in loss.message for loss in study.lost.values())
    assert len(model.requests) == 2


def test_an_agent_that_asks_again_and_is_answered_is_scored_with_a_warning(monkeypatch):
    from langchain.agents.middleware import wrap_model_call

    from pytest_setshift import from_langchain

    @wrap_model_call
    def try_a_spare_model(request, handler):
        response = handler(request)
        if response.result[0].additional_kwargs.get("refusal"):
            spare = request.model.model_copy(update={"model_name": "spare"})
            return handler(request.override(model=spare))
        return response

    spoil_replies(monkeypatch, REFUSAL, lambda conversation: conversation.body["model"] != "spare")
    with FakeModel(call_and_reply) as model:
        agent = from_langchain(
            frameworks.langchain_model(model.url), middleware=[try_a_spare_model]
        )
        study = shift_study(agent)
    assert {turn.reply for turn in study.result("AB").turns} == {"Done."}
    warnings = {text for job in study.outcome.tree.finished() for text in job.warnings}
    assert warnings == {
        "the agent's provider declined to answer (not allowed), and the agent asked again"
    }
