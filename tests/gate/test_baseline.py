"""The file that users commit: its size, its diffs, and what it says when it cannot serve."""

import json

import pytest

from pytest_setshift.formats.report import read_report

TOOLS = """
    import os, pytest
    from pytest_setshift import Domain

    def tool(name):
        def read(): ...
        read.__name__, read.__doc__ = name, os.environ.get("DOC", "Reads") + f" the {name}."
        return read

    NAMES = ["stock", "price", "order"]
    SHOP = Domain.from_tools(
        [tool(name) for name in NAMES],
        name="shop",
        requests={name: [f"{name} {n}" for n in (1, 2)] for name in NAMES},
        fakes=dict.fromkeys(NAMES, 1),
    )

    def agent(turn):
        name = turn.prompt.split()[0]
        turn.call("stock" if name == os.environ.get("SHUNS") else name, {})
        return "[\\n  1.0,\\n  2.0\\n]"

    @pytest.mark.change(
        SHOP, agent=agent, judge=lambda turn: False, changes="down", turns=(1, 1), replicates=2
    )
    def test_it(change_result): ...
"""
GATE = ("baseline=base.json", "=exact")


@pytest.fixture
def shop(project):
    project.write("test_user.py", TOOLS)
    return project


def test_a_baseline_holds_a_tools_description_once_and_still_shows_its_edit(shop, monkeypatch):
    shop.run("report=base.json")
    assert (shop.path / "base.json").read_text().count("Reads the order.") == 1
    monkeypatch.setenv("DOC", "Gets")
    result = shop.run(*GATE, "-k", "price")
    assert (result.ret, "the description of order changed" in result.text) == (0, True)


def test_a_scores_values_take_one_line_and_texts_stay_as_they_are(shop):
    shop.run("report=base.json")
    report = read_report(shop.path / "base.json")
    report.errors = ["[\n  1.0,\n  2.0\n]"]
    score = report.results[0].metrics["coped"]
    score.values, score.weights = [1.0, None, 0.05, 1e-07, 0.0], [10.0, 0.0, 1.0, 1.0, 1.0]
    text = report.to_json()
    assert '"values": [1,null,0.05,1e-7,0],\n' in text
    assert '"weights": [10,0,1,1,1],\n' in text
    assert json.loads(text) == report.model_dump(mode="json")


def test_a_baseline_with_a_cell_that_could_not_be_tested_names_it(shop, monkeypatch):
    monkeypatch.setenv("SHUNS", "price")
    shop.run("report=base.json")
    result = shop.run(*GATE)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert "is from an incomplete run: price under " in result.text
    assert "have its marker leave it out" in result.text
