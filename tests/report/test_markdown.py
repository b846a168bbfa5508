import random

import pytest
from markdown_it import MarkdownIt

from pytest_setshift.formats.report import Tests as Outcomes
from pytest_setshift.report import header, markdown

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def spans(text):
    """The kind and content of everything in a Markdown text that has content."""
    blocks = PARSER.parse(text)
    tokens = [token for block in blocks for token in block.children or [block]]
    return [(token.type, token.content) for token in tokens if token.content]


def test_scripted_agents_are_labelled_and_scored(scripted):
    text = scripted.text("md")
    assert text.count("(scripted, not a language model)") == 8
    # One call to each of three groups, over two boundaries.
    row = next(
        r for r in text.split("### Set shifting: `sim:exhaustive`")[1].splitlines() if "`ABA`" in r
    )
    assert [cell.split()[0] for cell in row.split("|")[2:4]] == ["0.11", "1.00"]


def test_regressions_come_first(regressed):
    text = regressed.text("md")
    assert text.startswith("## setshift: regressed in ")
    assert text.index("| Regressed") < text.index("### Failed tests") < text.index("| Endpoint")


def test_changed_wording_is_a_diff_that_no_text_can_end(reworded):
    assert ("fence", "- Try again later.\n+ Ban <b>dead</b> tools.\n+ ```\n") in spans(
        reworded.text("md")
    )


def test_a_pass_without_a_baseline_says_that_nothing_was_compared(good):
    assert "Nothing was compared" in good.text("md")


def test_a_tool_change_is_quoted_with_the_truth_and_the_judge(careless):
    stale = (
        careless.text("md").split("`stock under stale`, replicate 0, turn 3:")[1].split("\n\n")[1]
    )
    lines = dict(line[2:].split(": ", 1) for line in stale.splitlines())
    assert list(lines) == ["request", "called", "got", "truth", "reply", "judge"]
    # A scripted agent's tool answers with the request that it was called for.
    request = lines["request"].strip("`")
    assert (request in lines["got"], request in lines["truth"]) == (False, True)
    assert {kind for kind, text in spans(careless.text("md")) if "<img" in text} == {"code_inline"}


def test_a_partial_run_never_reads_as_a_pass(partial):
    text = partial.text("md")
    assert text.startswith("## setshift: partial run")
    assert "the fifth turn is too much" in text
    report = partial.report.model_copy(update={"tests": Outcomes(passed=3)})
    assert header.headline(report) == "partial run"


def test_a_failed_gate_never_reads_as_a_pass(regressed):
    report = regressed.report.model_copy(update={"tests": Outcomes(passed=3)})
    report.gate.changes = []
    assert header.headline(report) == "the baseline gate failed"


def test_hostile_text_stays_in_code_spans(hostile):
    found = spans(hostile.text("md"))
    for piece in ("<img", "@team", "#1", "www.a.example", "[l](x)", "``b"):
        assert {kind for kind, content in found if piece in content} == {"code_inline"}
    assert "\x1b" not in hostile.text("md")


@pytest.mark.parametrize("seed", range(3))
def test_any_text_comes_back_as_it_was_from_a_list_and_a_table(regressed, seed):
    rng, report, folder = random.Random(seed), regressed.report, regressed.folder
    for _ in range(15):
        text = "".join(rng.choices([*"`|\\*_<>[]&x", "``", "```"], k=rng.randint(1, 20)))
        report.tests = Outcomes(failed={"test": text})
        report.gate.changes[0].subject, report.gate.changes[0].metric = "a: pooled", text
        assert spans(markdown.render(report, folder)).count(("code_inline", text)) == 2


def test_a_huge_run_fits_a_comment(scripted):
    report = scripted.report
    report.tests = Outcomes(failed={f"test_{n}" * 100: f"{n} why " * 1_000 for n in range(500)})
    report.studies += [
        report.studies[0].model_copy(update={"id": str(n), "warnings": ["w" * 300]})
        for n in range(500)
    ]
    text = markdown.render(report, scripted.folder)
    assert len(text) < 65_536 / 2
    assert "And 488 more." in text
    assert "left out for length" in text
    assert text.count("<details>") == text.count("</details>")
