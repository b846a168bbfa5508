"""The HTML report in a browser. `visit` fails a test on any console message or request."""

import re
import shlex

import pytest

from pytest_setshift.cli import main

expect = pytest.importorskip("playwright.sync_api").expect


def section(page, agent, setting):
    studies = page.locator(".study", has=page.locator("h2", has_text=agent))
    return studies.filter(has=page.locator(".lede", has_text=setting))


def test_a_click_opens_that_turn_beside_the_truth(visit, scripted, monkeypatch, capsys):
    page = visit(scripted)
    stubborn = section(page, "sim:stubborn", "scheduling")
    stubborn.get_by_role("link", name="ABA", exact=True).click()
    cursor = stubborn.locator(".strip:visible .cursor")
    cursor.evaluate("cell => cell.scrollIntoView({block: 'center'})")
    cell = cursor.evaluate("cell => cell.getBoundingClientRect().toJSON()")
    page.mouse.click(cell["x"] + 3.5 * cell["width"], cell["y"] + 2.5 * cell["height"])

    # Turn 4 is the first of B, and the agent stays on A.
    viewer = page.get_by_role("dialog")
    expect(viewer.locator("h2")).to_have_text("turn 4: phase 2, R*, not completed")
    expect(viewer.locator("#viewer-place")).to_contain_text("ABA · replicate 2")
    expect(viewer.locator(".truth").first).to_contain_text("working: B (brook)")
    expect(viewer.locator(".entry", has_text="A (alder), not working")).to_contain_text(
        '{"ok": false}'
    )

    monkeypatch.chdir(scripted.path)
    assert main(shlex.split(viewer.locator(".command").inner_text())[1:]) == 0
    request = viewer.locator(".seen p").nth(1).inner_text()
    assert f"request {request}" in " ".join(capsys.readouterr().out.split())


def test_the_keyboard_reaches_a_turn_and_comes_back(visit, scripted):
    page = visit(scripted)
    adaptive = section(page, "sim:adaptive", "scheduling")
    adaptive.get_by_role("tab", selected=True).focus()
    for key in ("Home", "Tab", "ArrowDown", "End", "ArrowLeft"):
        page.keyboard.press(key)
    expect(adaptive.locator(".readout")).to_contain_text("Replicate 1 · turn 12:")  # ABC has 13
    page.keyboard.press("Enter")
    title = page.locator("#viewer-title")
    expect(title).to_contain_text("turn 12:")
    page.keyboard.press("ArrowRight")
    page.keyboard.press("ArrowRight")
    expect(title).to_contain_text("turn 13:")
    page.keyboard.press("Escape")
    expect(page.get_by_role("dialog")).to_be_hidden()
    expect(adaptive.locator(".strip:visible")).to_be_focused()


def test_a_cell_of_a_timeline_opens_its_call(visit, scripted):
    page = visit(scripted)
    stubborn = section(page, "sim:stubborn", "sysadmin")
    stubborn.get_by_role("tab", name="drift").click()
    stubborn.locator(".strip:visible").focus()
    for key in ("End", "ArrowLeft", "Enter"):
        page.keyboard.press(key)
    # It repeats a stale call until its 100 actions end. The last result has a notice.
    chosen = page.locator(".entry[aria-current]")
    expect(chosen).to_contain_text(re.compile(r"Calls \d+ to 99, all alike"))
    expect(chosen.locator(".truth")).to_contain_text("stale")


def test_the_overview_tells_the_scripted_agents_apart(visit, scripted):
    page = visit(scripted)
    shift, scramble = (each.locator("tbody tr") for each in page.locator(".overview").all())
    expect(shift).to_contain_text(["commits", "stays on the old group", "every group", "mixes"])
    expect(scramble).to_contain_text(["traces cycles", "stale names", "blindly", "random"])
    expect(page.locator(".overview .tag")).to_have_text(["scripted"] * 8)
    shapes = [
        row.locator(".glyph").evaluate_all("all => all.map(glyph => glyph.classList[1])")
        for row in shift.all()
    ]
    assert "alone" in shapes[0]
    assert "astray" not in shapes[0]
    assert shapes[1:3] == [["astray"], ["many"]]
    expect(page.locator("#contrasts summary").first).to_contain_text(
        "sim:stubborn against sim:adaptive"
    )


@pytest.mark.parametrize("run", ["scripted", "hostile", "regressed"])
def test_a_phone_needs_no_sideways_scrolling_of_the_page(visit, request, run):
    page = visit(request.getfixturevalue(run), width=400, color_scheme="dark")
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") == 400
    background = page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert max(map(int, re.findall(r"\d+", background))) < 64


def test_hostile_text_stays_text(visit, hostile):
    page = visit(hostile)
    markup = "</script><img src=x onerror=alert(1)>"
    for place in (".failures", ".study h2", ".lede", ".plain", "#contrasts", "#settings"):
        expect(page.locator(place).first).to_contain_text(markup)
    for kind in (0, 1):
        page.locator(".overview").nth(kind).locator(".sample").first.click()
        expect(page.locator(".tool").first).to_contain_text(markup + " ")
        expect(page.locator(".seen").last).to_contain_text(markup)
        assert page.locator("img").count() == 0
        assert not re.search("[\x1b\u202e]", page.content())
        page.get_by_role("button", name="Close").click()


def test_a_partial_run_says_so_and_opens_what_it_has(visit, partial):
    page = visit(partial)
    expect(page.locator("h1")).to_contain_text("Partial run")
    expect(page.locator("header .notes")).to_contain_text("the fifth turn is too much")
    expect(page.locator(".tree tbody tr")).to_contain_text(["AB", "no result"])
    page.get_by_role("tab", name="ABC").click()
    for key in ("Tab", "End", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#viewer-title")).to_contain_text("turn 4:")


def test_a_regression_leads_the_page(visit, regressed):
    page = visit(regressed)
    expect(page.locator("h1")).to_contain_text("regressions against the baseline")
    # The agent that stays on A completes 3 of ABC's 13 turns.
    row = page.locator("#baseline tr", has=page.get_by_role("rowheader", name="ABC", exact=True))
    expect(row.locator(".regressed").last).to_contain_text("1.00 → 0.23")
