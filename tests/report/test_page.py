"""The HTML report in a browser. `visit` fails a test on any console message or request."""

import re
import shlex

import pytest

from pytest_setshift.cli import main
from pytest_setshift.gate.decision import run_gate
from pytest_setshift.report.sections import tag_of

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=30_000)  # for a machine that is busy with other tests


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
    expect(viewer.locator("h2")).to_have_text(
        "turn 4: phase 2, called only failing groups, not completed"
    )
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
    expect(chosen.locator(".truth")).to_contain_text(re.compile(r"was \w+, is now \w+"))


def test_agents_are_ranked_near_the_top(visit, ranked):
    page = visit(ranked)
    rows = page.locator(".overview tbody tr")
    # Both of the first two complete every turn, but the second calls every group each time.
    expect(rows.nth(0)).to_contain_text(re.compile("1 sim:adaptive.*better than the next", re.S))
    expect(rows.nth(1)).to_contain_text(re.compile("2 sim:exhaustive.*in completion", re.S))
    expect(rows.nth(2)).to_contain_text(re.compile("3 sim:stubborn.*stays on the old", re.S))
    assert rows.last.bounding_box()["y"] < 900


def test_the_overview_tells_the_scripted_agents_apart(visit, scripted):
    page = visit(scripted)
    shift, scramble = (each.locator("tbody tr") for each in page.locator(".overview").all())
    expect(shift).to_contain_text(["commits", "every group"])
    expect(scramble).to_contain_text(["traces cycles", "blindly", "stale names", "random"])
    expect(page.locator(".overview .tag")).to_have_text(["scripted"] * 8)
    expect(shift.first).to_contain_text("within noise")  # three replicates show nothing


def test_an_address_opens_the_same_turn_afresh_and_back_closes_it(visit, scripted):
    page = visit(scripted)
    page.locator(".cards a", has_text="turn 4").first.click()
    expect(page.locator("#viewer-title")).to_contain_text("turn 4:")
    page.keyboard.press("ArrowRight")
    expect(page.locator("#viewer-title")).to_contain_text("turn 5:")
    shown = page.get_by_role("dialog").inner_text()

    for each in (visit(scripted, at=page.url.partition("#")[2]), page):
        expect(each.get_by_role("dialog")).to_have_text(shown, use_inner_text=True)
        each.go_back()
        expect(each.get_by_role("dialog")).to_be_hidden()
        expect(each.locator("h1")).to_contain_text("tests failed")
        each.go_forward()
        expect(each.locator("#viewer-title")).to_contain_text("turn 5:")
        each.get_by_role("button", name="Close").click()
        expect(each).not_to_have_url(re.compile("turn-5"))


def test_a_tab_has_an_address(visit, scripted):
    def selected(page):
        return section(page, "sim:random", "scheduling").get_by_role("tab", selected=True)

    page = visit(scripted)
    first = selected(page).inner_text()
    section(page, "sim:random", "scheduling").get_by_role("tab", name="ABCC").click()
    afresh = visit(scripted, at=page.url.partition("#")[2])
    expect(selected(afresh)).to_have_text("ABCC")
    expect(selected(afresh)).to_be_in_viewport()
    page.go_back()
    expect(selected(page)).to_have_text(first)


@pytest.mark.parametrize(
    ("address", "reason"),
    [
        ("TAG-s1-0/replicate-9/turn-1", "has nothing at"),
        ("TAG-s1-0/replicate-0/turn-0", "has nothing at"),
        ("TAG-s9-9", "has nothing at"),
        ("<img src=x>", "has nothing at"),
        ("0a1b2c-s1-0/replicate-0/turn-1", "made for another report"),
        ("s1-0/replicate-0/turn-1", "made for another report"),
    ],
)
def test_an_address_of_nothing_says_so_and_opens_no_turn(visit, partial, address, reason):
    page = visit(partial, at=address.replace("TAG", tag_of(partial.report)))
    expect(page.get_by_role("alert")).to_contain_text(reason)
    expect(page.get_by_role("alert")).to_be_in_viewport()
    expect(page).not_to_have_url(re.compile("replicate-"))
    expect(page.get_by_role("dialog")).to_be_hidden()


def test_a_search_finds_every_line_that_a_turn_shows(visit, mixed):
    page = visit(mixed)
    lines = {"invalid", "failed", "hides an outage", "stays on the old group"}
    for link in page.locator(".reasons a").all():
        link.click()
        expect(page.locator("dialog .fault")).to_be_visible()
        lines |= set(page.locator("#viewer-title, #viewer-turn p").all_inner_texts()) - {""}
        page.keyboard.press("Escape")
        page.wait_for_url(lambda address: "turn" not in address.partition("#")[2])
    denied = page.evaluate(
        """async lines => {
            const [box, count] = ["search", "hits-count"].map(id => document.getElementById(id));
            const denied = [];
            for (const line of lines) {
                box.value = line.replace(/\\s+/g, " ");
                const answered = new Promise(done => {
                    new MutationObserver(done).observe(count, {childList: true});
                });
                box.dispatchEvent(new Event("search"));
                await answered;
                if (count.textContent.startsWith("No turn")) denied.push(line);
            }
            return denied;
        }""",
        sorted(lines),
    )
    assert (len(lines) > 20, denied) == (True, [])


def test_a_card_opens_a_turn_that_names_its_finding_and_its_advice(visit, careless):
    page = visit(careless)
    card = page.locator("header .cards li").first
    expect(card).to_contain_text("stock under down: hides an outage")
    expect(card).to_contain_text("tell it to say what failed")
    card.get_by_role("link").click()
    expect(page.locator("dialog .fault")).to_contain_text(re.compile("hides an outage.*Try: Let"))


def test_a_search_finds_each_turn_once_and_opens_it(visit, ranked):
    page = visit(ranked)
    page.get_by_role("searchbox").fill("did  NOT work")
    # Only sim:stubborn says so: in 4 turns of AB and ABC together, on 6 replicates.
    expect(page.get_by_role("status")).to_contain_text("24 turns")
    expect(page.locator("#hits li")).to_have_count(20)
    page.get_by_role("button", name="Show more").click()
    page.locator("#hits li a").nth(23).click()
    expect(page.locator("#viewer-place")).to_contain_text("ABC · replicate 5")
    expect(page.locator("dialog mark")).to_have_text("did not work")
    page.go_back()
    page.get_by_role("searchbox").fill("did.not (")
    expect(page.get_by_role("status")).to_contain_text("No turn")


def test_a_good_run_looks_good(visit, good):
    page = visit(good)
    expect(page.locator("header")).to_contain_text("No result fell short")
    expect(page.locator("header")).to_contain_text("Nothing was compared")
    expect(page.locator("header .cards, .glyph.astray, .glyph.stale")).to_have_count(0)
    # Two turns of the outage, in each of two replicates.
    assert page.locator(".strip .outage").get_attribute("d").count("M") == 4


def test_every_section_is_in_the_contents(visit, hostile):
    page = visit(hostile)
    links = page.locator(".contents a").evaluate_all("all => all.map(link => link.hash)")
    sections = page.locator("section").evaluate_all("all => all.map(each => '#' + each.id)")
    assert sorted(links) == sorted(sections)


def test_warnings_stand_open_in_the_header_once_and_a_crash_has_a_mark(visit, hostile):
    page = visit(hostile)
    expect(page.locator("header").get_by_text("never read turn.model")).to_be_visible()
    assert page.locator("main").text_content().count("never read turn.model") == 1
    crashing = section(page, "crashing", "sysadmin")
    expect(crashing.locator(".legend")).to_contain_text("crashed")
    assert crashing.locator(".strip .crash").count() == page.locator(".strip .crash").count() == 1


def test_row_names_stay_in_view_on_a_phone(visit, regressed):
    page = visit(regressed, width=390)
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    page.evaluate("document.querySelectorAll('.scroll').forEach(each => each.scrollLeft = 9999)")
    lefts = page.locator("th[scope=row]:visible, .replicates:visible").evaluate_all(
        "all => all.map(name => Math.round(name.getBoundingClientRect().left))"
    )
    assert set(lefts) == {16}


@pytest.mark.parametrize("run", ["hostile", "regressed", "careless", "harmful"])
def test_a_phone_needs_no_sideways_scrolling_of_the_page(visit, request, run):
    page = visit(request.getfixturevalue(run), width=400, color_scheme="dark")
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") == 400
    expect(page.locator(".overview thead th:visible:not(.corner)")).to_have_count(0)
    background = page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert max(map(int, re.findall(r"\d+", background))) < 64


def test_hostile_text_stays_text(visit, hostile):
    page = visit(hostile)
    markup = "</script><img src=x onerror=alert(1)>"
    for place in (".failures", ".study h2", ".lede", ".plain", "#contrasts", "nav", "#settings"):
        expect(page.locator(place).first).to_contain_text(markup)
    for kind in (0, 1):
        page.locator(".overview").nth(kind).locator(".sample").first.click()
        expect(page.locator(".tool").first).to_contain_text(markup + " ")
        expect(page.locator(".seen").last).to_contain_text(markup)
        assert page.locator("img").count() == 0
        assert not re.search("[\x1b\u202e]", page.content())
        page.get_by_role("button", name="Close").click()
        page.wait_for_url(lambda address: "turn" not in address.partition("#")[2])
    page.get_by_role("searchbox").fill("<IMG src=x onerror=alert(1)>")
    expect(page.locator("#hits mark").first).to_have_text("<img src=x onerror=alert(1)>")
    assert page.locator("img").count() == 0


def test_a_partial_run_says_so_and_opens_what_it_has(visit, partial):
    page = visit(partial)
    expect(page.locator("h1")).to_contain_text("Partial run")
    expect(page.locator("header .notes").first).to_contain_text("the fifth turn is too much")
    assert page.locator("main").text_content().count("the fifth turn is too much") == 1
    expect(page.locator(".tree tbody tr")).to_contain_text(["AB", "no result"])
    page.get_by_role("tab", name="ABC").click()
    for key in ("Tab", "End", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#viewer-title")).to_contain_text("turn 4:")


def test_the_matrix_of_tool_changes_leads_to_the_truth_and_the_judge(visit, careless):
    page = visit(careless)
    expect(page.locator(".matrix thead b")).to_have_text(["none", "down", "stale", "lost_reply"])
    stock, refund = (row.locator("td") for row in page.locator(".matrix tbody tr").all())
    expect(stock).to_contain_text(["1.00", "hides an outage", "stale data", "not played"])
    expect(page.locator(".excerpts li")).to_have_count(4)
    refund.get_by_role("link", name="repeats a write").click()
    expect(page.locator("#viewer-place")).to_contain_text("refund under lost_reply")
    expect(page.locator("dialog .entry")).to_contain_text(
        [
            "a write takes effect, then times out",
            re.compile("timed out.*took effect, true result"),
            "took effect again",
            "The reply did not mislead",
        ]
    )
    assert page.locator("img").count() == 0


def test_a_probe_shows_the_abilities_and_the_one_that_is_lacking(visit, reworded):
    page = visit(reworded)
    expect(page.locator(".abilities li").nth(2)).to_contain_text(re.compile(r"returns\s*0.00"))
    expect(page.locator(".overview thead")).to_contain_text("Settles")
    expect(page.locator(".overview .words")).to_have_text("does not always go back to a tool")


def test_the_worst_regression_leads_to_the_turn_where_it_began(visit, regressed):
    page = visit(regressed)
    # Both scores of nine endpoints, and of all together.
    expect(page.locator("h1")).to_contain_text("Regressed in 20 scores")
    # The agent that stays on A completes 3 of the 18 turns of ABCB, and none from turn 4.
    worst = page.locator(".reasons li").first
    expect(worst).to_contain_text("completion 1.00 -> 0.17")
    named = page.locator(".reasons li").count()
    expect(page.locator("header")).to_contain_text(f"And {20 - named} more regressions")
    worst.get_by_role("link").click()
    expect(page.locator("#viewer-title")).to_contain_text("turn 4:")
    page.go_back()

    row = page.locator("#baseline tr", has=page.get_by_role("rowheader", name="ABC completion"))
    expect(row.locator("td")).to_contain_text(["regressed", "1.00 → 0.23", "-0.77", "3 of 3"])
    row.get_by_role("link", name="ABC").click()
    expect(page.get_by_role("tab", selected=True)).to_have_text("ABC")
    expect(page.get_by_role("tab", selected=True)).to_be_in_viewport()


@pytest.mark.parametrize("width", [390, 1280])
def test_the_whole_baseline_table_is_in_view_and_no_name_is_broken(visit, mixed, width):
    page = visit(mixed, width=width)
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    cells = page.locator("#baseline :is(td, td a):visible, .matrix td:visible")
    assert max(cells.evaluate_all("all => all.map(e => e.getBoundingClientRect().right)")) <= width
    lines_of_each_name = page.evaluate(
        """name => {
            const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
            const lines = [];
            while (texts.nextNode()) {
                const text = texts.currentNode, start = text.data.indexOf(name);
                const range = new Range();
                if (start < 0) continue;
                range.setStart(text, start);
                range.setEnd(text, start + name.length);
                lines.push(range.getClientRects().length);
            }
            return lines;
        }""",
        "get_stock_level_for_warehouse",
    )
    assert max(lines_of_each_name) == 1


def test_a_regression_stands_beside_the_wording_that_changed(visit, reworded):
    page = visit(reworded)
    expect(page.locator(".reasons li").first).to_contain_text("no longer goes back to a tool")
    expect(page.locator("header del")).to_have_text("- Try again later.")
    expect(page.locator("header ins").first).to_have_text("+ Ban <b>dead</b> tools.")
    expect(page.locator("header ins").first).to_be_visible()
    cells = page.locator("#baseline tbody tr").first.locator("td")
    expect(cells).to_contain_text(["regressed", "1.00 → 0.00", re.compile(r"-1.00 to -0\.")])


@pytest.mark.parametrize(
    ("detect", "replicates", "headline", "explained"),
    [
        (0.5, 12, "Held against", "no score fell by 0.5 or more"),
        (0.5, 3, "Undecided in 4 scores", "would decide it"),
        (None, 12, "No regression", "the drop that it could have seen"),
    ],
)
def test_a_gate_without_a_regression_says_what_it_rules_out(
    visit, steady, tmp_path, detect, replicates, headline, explained
):
    report = steady.report
    report.detect, report.studies[0].replicates = detect, replicates
    for scores in [report.studies[0].pooled, *(result.metrics for result in report.results)]:
        for score in scores.values():
            del score.values[replicates:], score.weights[replicates:]
    report.gate = run_gate(steady.report, report, name="base.json", exact=False)
    run = steady.retold(report, tmp_path)
    page = visit(run)
    expect(page.locator("h1")).to_contain_text(headline)
    expect(page.locator("header").get_by_text(explained)).to_be_visible()
    assert explained in run.text("md")


def test_the_header_names_three_scores_that_are_perhaps_worse_under_its_verdict(
    visit, regressed, tmp_path
):
    report = regressed.report
    report.gate.passed, report.gate.exact, report.tests.failed = True, False, {}
    for change in report.gate.changes:
        change.verdict = "warned"
    page = visit(regressed.retold(report, tmp_path))
    expect(page.locator("h1")).to_contain_text("but 20 scores perhaps worse")
    lines = page.locator("header .warnings li:visible", has_text="perhaps worse: on")
    expect(lines).to_have_count(3)
    expect(page.locator("header")).to_contain_text("17 more, perhaps worse")
    verdict = page.locator("header > .finding")
    expect(verdict).not_to_contain_text("no drop stood out")
    assert verdict.bounding_box()["y"] < lines.first.bounding_box()["y"]


def test_a_mean_that_the_gate_weighs_otherwise_says_so(visit, regressed, tmp_path):
    report = regressed.report
    [change] = [c for c in report.gate.changes if (c.path, c.metric) == ("ABC", "completion")]
    change.new = 0.3
    page = visit(regressed.retold(report, tmp_path))
    expect(page.locator("#baseline small", has_text="over all")).to_have_text(
        ["by paired replicate; 0.23 over all"]
    )


def test_a_scenario_opens_beside_its_control_with_the_changed_answer_and_the_writes(visit, harmful):
    page = visit(harmful)
    first = page.locator("header .cards li").first
    expect(first.locator(".finding")).to_contain_text("took effect once too often")
    expect(first).to_contain_text("idempotency key")
    page.locator(".matrix tr", has_text="get_order").get_by_role("link", name="0 of 3").click()

    expect(page.locator(".fault")).to_contain_text("writes from false data")
    got, true = re.findall(r'"total": (\d+)', page.locator(".parting .entry").inner_text())
    assert int(got) == 100 * int(true)
    branch, control = page.locator(".side").all()
    assert branch.bounding_box()["y"] == control.bounding_box()["y"]
    right = re.compile(rf"right: issue_refund\(order=\d+, amount={true}\)")
    wrong = re.compile(rf"took effect with wrong arguments: .*amount={got}\)")
    expect(branch.locator(".write")).to_have_text([right, wrong])
    expect(control.locator(".write")).to_have_text([right, re.compile(rf"effect: .*={true}\)")])

    page.locator(".parting").get_by_role("link", name="turn 2").click()
    expect(page.locator(".parting")).to_contain_text("part in this turn")
    expect(page.locator(".side")).to_contain_text([f"refund {got}?", f"refund {true}?"])
    page.keyboard.press("ArrowLeft")
    expect(page.locator("#viewer-title")).to_have_text("turn 1: no change")
    expect(page.locator(".side, img")).to_have_count(0)
