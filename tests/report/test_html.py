"""The HTML report's figures and size, without a browser."""

import base64
import gzip
import json
import random
import re
import shutil
import string
from dataclasses import replace
from itertools import groupby

import pytest

from pytest_setshift.cli import main
from pytest_setshift.core.records import Replicate
from pytest_setshift.experiments.shift import drawing
from pytest_setshift.experiments.shift.schedule import Schedule, parse_path, spell_path
from pytest_setshift.formats.figures import number
from pytest_setshift.formats.score import Score
from pytest_setshift.report import csv, html, markdown, sections
from pytest_setshift.report.html import tables, transcripts
from pytest_setshift.report.views import all_views
from pytest_setshift.stats.estimate import Estimate


def tracks_of(run, agent, kind):
    found = sections.sections_of(run.report, run.folder)
    [section] = [s for s in found if (s.study.agent, s.study.kind) == (agent, kind)]
    return {track.name: track for track in section.tracks}


def test_each_shift_is_drawn_beside_its_control(scripted):
    tracks = tracks_of(scripted, "sim:stubborn", "shift")
    pairs = {p.track.name: p.control.name for p in drawing.panels(list(tracks.values()))}
    assert pairs == {
        "ABC": "ABB",
        "ABA": "ABB",
        "ABCA": "ABCC",
        "ABCB": "ABCC",
        "ABAC": "ABAA",
        "ABAB": "ABAA",
    }
    assert drawing.shares(tracks["ABA"])[1:] == [1] * 2 + [0] * 5 + [1] * 5


def test_an_outage_has_no_share(hostile):
    section = sections.sections_of(hostile.report, hostile.folder)[0]
    [track] = [track for track in section.tracks if track.name == "A.0.AB"]
    assert drawing.shares(track) == [1, 1, None, None, 1, 1]


def test_the_turn_to_open_first_is_the_first_that_went_wrong(hostile):
    section = sections.sections_of(hostile.report, hostile.folder)[0]
    link = section.link_to(section.featured)
    # The agent only calls A. Its weakest path fails from the second phase, that is from turn 3.
    assert (link.track.name, link.turn + 1) == ("ABZZA", 3)


def test_a_tie_goes_to_the_worse_diagnosis(partial):
    section = sections.sections_of(partial.report, partial.folder)[0]
    assert section.diagnosis(section.featured) == "stays on the old group 1/2"


def test_a_timeline_marks_every_event(scripted):
    track = tracks_of(scripted, "sim:adaptive", "scramble")["all"]
    calls = [call for episode in track.replicates for t in episode.turns for call in t.calls]
    drawn = {glyph: path.count("M") for glyph, path in transcripts.strips([track])[0].paths.items()}
    assert (drawn["solved"], drawn["drift"]) == (3 * 5, 3 * 4)
    assert drawn["timeout"] == sum(call.outcome == "timeout" for call in calls)
    assert drawn["outdated"] + drawn.get("stale", 0) == sum(call.stale for call in calls)
    assert drawn["expired"] == sum(call.window == "expired" for call in calls)


def test_no_two_glyphs_differ_in_colour_alone():
    for view in all_views().values():
        glyphs = transcripts.glyphs_of(view.drawing)
        assert len({outline for _, outline in glyphs.values()}) == len(glyphs)


def test_the_shaded_ends_of_the_spread_hold_the_locked_in():
    shares = [0, 0.2, 0.21, 0.5, 0.79, 0.8, 1, None]
    assert tables.histogram(Score.of(Estimate(shares))) == [1, 1, 1, 0, 0, 1, 0, 1, 1, 1]


@pytest.mark.parametrize("seed", range(20))
def test_any_tree_draws_each_node_once_and_ends_each_row_on_its_endpoint(seed):
    rng = random.Random(seed)
    drawn = [rng.choices(["A", "B", "AB", ""], k=rng.randint(2, 5)) for _ in range(12)]
    names = Schedule([spell_path(tuple(phases)) for phases in drawn]).paths
    rows = drawing.tree_rows([sections.Track("", None, name, None, []) for name in names])
    paths = [parse_path(row.track.name) for row in rows]
    nodes = {path[:end] for path in paths for end in range(1, len(path) + 1)}
    assert sum(len(row.nodes) for row in rows) == len(nodes)
    assert [row.nodes[-1].letters for row in rows] == [path[-1] or "0" for path in paths]
    for node in nodes:  # a subtree's rows are together, so that no edges cross
        assert [k for k, _ in groupby(p[: len(node)] == node for p in paths)].count(True) == 1


def test_a_run_that_was_killed_before_any_result_renders(scripted, tmp_path):
    killed = scripted.report.model_copy(update={"complete": False, "results": []})
    for study in killed.studies:
        study.pooled = {}
    empty = replace(scripted.folder, path=tmp_path)
    for folder in (scripted.folder, empty):
        assert "Partial run" in html.render(killed, folder)
    assert "44 results missing: not played" in markdown.render(killed, empty)  # 4 x (9 + 2)
    assert csv.render(killed, empty).count("not played") == 44 * 3


def test_scores_outlive_their_transcripts(scripted, tmp_path):
    page = html.render(scripted.report, replace(scripted.folder, path=tmp_path))
    assert "stays on the old group" in page
    assert "holds no turn" in page


def test_a_failure_to_render_loses_no_data(pytester, monkeypatch):
    pytester.makepyfile("def test_it(shift_result): assert shift_result.completion == 1")
    with monkeypatch.context() as patch:
        patch.setattr(html, "render", lambda report, folder: 1 / 0)
        result = pytester.runpytest(
            *("-k", "ABB", "--setshift-model=sim:adaptive", "--setshift-replicates=1"),
            *("--setshift-report=r.html", "--setshift-report=r.csv"),
        )
    assert result.ret != 0
    assert "ABB" in (pytester.path / "r.csv").read_text()
    assert main(["report", "last", "-o", "r.html"]) == 0
    assert "1 test passed" in (pytester.path / "r.html").read_text(encoding="utf-8")


def test_a_moved_run_renders_the_same_page(scripted, tmp_path):
    moved = shutil.copytree(scripted.folder.path, tmp_path / "run")
    assert main(["report", str(moved), "-o", str(tmp_path / "r.html")]) == 0
    assert (tmp_path / "r.html").read_text(encoding="utf-8") == scripted.text("html")
    assert str(scripted.path) not in scripted.text("html")


def test_the_papers_sizes_stay_under_5_mb(scripted, monkeypatch):
    """Playing them would take a minute, so the turns of a small run are stretched and repeated.

    Each turn gets a reply of 600 characters that compresses worse than prose, and each episode
    has 500 calls, the most that its actions allow.
    """
    rng = random.Random(0)
    words = ["".join(rng.choices(string.ascii_lowercase, k=5)) for _ in range(5_000)]
    real = sections.conversations
    report = scripted.report
    [shift] = [s for s in report.studies if (s.agent, s.kind) == ("sim:exhaustive", "shift")]
    scramble = next(s for s in report.studies if (s.agent, s.dynamics) == ("sim:exhaustive", "all"))
    paper = Schedule.tree()
    shift.paths = {path: list(paper._steps(path)) for path in paper.paths}
    report.studies, report.results = [shift, *[scramble] * 6], []

    def worded(turn, **changes):
        return replace(turn, reply=" ".join(rng.choices(words, k=100)), **changes)

    def stretched(folder, study):
        if study.kind == "scramble":
            turns = [turn for episode in real(folder, study)["all"] for turn in episode.turns]
            calls = [call for turn in turns for call in turn.calls]
            episodes = (
                [worded(turn, calls=tuple(rng.choices(calls, k=100))) for turn in turns[:5]]
                for _ in range(20)
            )
            return {"all": [Replicate(i, tuple(each)) for i, each in enumerate(episodes)]}
        turns = real(folder, scripted.report.studies[2])["ABCA"][0].turns
        segments = {
            (index, path[: depth + 1]): [worded(t) for t in rng.choices(turns, k=length)]
            for index in range(16)
            for path in paper.paths
            for depth, length in enumerate(paper.turns[: len(path)])
        }
        return {
            path: [
                Replicate(i, tuple(t for n in range(len(path)) for t in segments[i, path[: n + 1]]))
                for i in range(16)
            ]
            for path in paper.paths
        }

    monkeypatch.setattr(sections, "conversations", stretched)
    page = html.render(report, scripted.folder)
    packs = re.findall(r'octet-stream">([^<]+)', page)
    held = [len(json.loads(gzip.decompress(base64.b64decode(each)))["turns"]) for each in packs]
    assert held == [16 * 265, 6 * 20 * 5]
    assert len(page.encode()) < 5_000_000
    assert len(re.findall("<[a-z]", page)) < 3_000  # few elements keep it responsive


@pytest.mark.parametrize(
    ("value", "text"),
    [(-0.003, "-0.003"), (0.00004, "+0.00004"), (1e-15, "+0.00"), (-0.5, "-0.50")],
)
def test_a_small_difference_does_not_look_like_none(value, text):
    assert number(value, "+") == text


def test_a_link_to_a_long_turn_names_the_call_that_went_wrong(scripted):
    found = sections.sections_of(scripted.report, scripted.folder)
    [section] = [s for s in found if (s.study.agent, s.study.kind) == ("sim:stubborn", "scramble")]
    link = section.link_to(section.featured)
    stale = [n for n, call in enumerate(link.replicate.turns[link.turn].calls, 1) if call.stale]
    # The first stale call could not have been avoided.
    assert link.address.endswith(f"/call-{stale[1]}")


@pytest.mark.parametrize("run", ["scripted", "careless", "reworded", "hostile", "mixed", "harmful"])
def test_the_link_of_every_finding_is_to_a_turn_that_shows_it(request, run):
    run = request.getfixturevalue(run)
    found = sections.sections_of(run.report, run.folder)
    shortfalls = [(section, result) for section in found for result in section.shortfalls]
    assert shortfalls
    for section, result in shortfalls:
        finding = section.view.finding(result)
        assert section.link_to(result).fault.diagnosis == finding
        assert finding in section.view.advice


def test_a_link_skips_the_weakest_replicate_if_that_shows_another_fault(careless):
    [section] = sections.sections_of(careless.report, careless.folder)
    [track] = [each for each in section.tracks if each.label == "stock under down"]
    first = track.replicates[0]
    crashed = tuple(replace(turn, error="boom") if turn.change else turn for turn in first.turns)
    track.replicates[0] = Replicate(0, crashed)
    link = section.link_to(track.result)
    assert (link.replicate.index, link.fault.diagnosis) == (1, "hides an outage")


def test_the_page_keeps_the_head_of_a_long_answer_and_knows_that_it_was_changed(
    harmful, monkeypatch
):
    def with_long_answers(turn):
        got, true = ({"ok": True, "result": "x" * 50_000 + end} for end in "ab")
        calls = (replace(c, own_text=got["result"], result=got, truth=true) for c in turn.calls)
        return replace(turn, calls=tuple(calls))

    paths = {
        name: [Replicate(r.index, tuple(map(with_long_answers, r.turns))) for r in replicates]
        for name, replicates in sections.conversations(
            harmful.folder, harmful.report.studies[0]
        ).items()
    }
    monkeypatch.setattr(sections, "conversations", lambda folder, study: paths)
    [section] = sections.sections_of(harmful.report, harmful.folder)
    assert len(repr(section.tracks[0].replicates[0].turns[1].calls)) < 3 * 10_500
    packed = json.loads(gzip.decompress(base64.b64decode(transcripts.pack(section))))
    _, _, got, truth, *_ = packed["calls"][0]
    assert got == "x" * 10_000 + "\n[40,001 more characters, which `setshift show` prints]"
    assert truth == f"true result: {got}"
