"""An experiment needs nothing but its own code and a place in the list."""

import runpy
from pathlib import Path

import pytest

from pytest_setshift.cli import main
from pytest_setshift.experiments import EXPERIMENTS

TOY = runpy.run_path(Path(__file__).with_name("toy.py"))


@pytest.fixture
def house(project):
    project.write(
        "test_house.py",
        """
        import pytest

        @pytest.mark.door(knocks=3)
        def test_gets_in(door_result):
            assert door_result.completion == door_result.reference.completion
        """,
    )
    EXPERIMENTS.append(TOY["Doors"]())
    yield project
    EXPERIMENTS.pop()


def test_a_new_experiment_gets_a_marker_results_and_a_summary(house):
    result = house.run("model=sim:stubborn", "--strict-markers", "-v")
    assert "test_gets_in[easy] PASSED" in result.text
    assert "test_gets_in[stiff] FAILED" in result.text
    # The two paths share their first segment, which makes three turns in each of 8 replicates.
    assert "24 turns to play" in result.text
    # One knock opens the first door and not the second.
    result.stdout.fnmatch_lines(["door: sim:stubborn*", "*", "easy*1.00*", "stiff*0.50*walks away"])


def test_a_new_experiment_is_gated(house):
    house.run("model=sim:adaptive", "report=baseline.json")
    assert house.run("model=sim:adaptive", "baseline=baseline.json").ret == 0
    assert house.run("model=sim:stubborn", "baseline=baseline.json").ret == 1
    changes = house.report()["gate"]["changes"]
    regressed = {c["subject"].split()[-1]: c["new"] for c in changes if c["verdict"] == "regressed"}
    assert regressed == {"stiff": 0.5, "pooled": 0.75}


def test_a_new_experiment_is_resumed_rendered_and_shown(house, capsys):
    house.run("model=sim:adaptive")
    reports = [f"report=out.{suffix}" for suffix in ("md", "html", "csv")]
    assert "0 turns to play" in house.run("model=sim:adaptive", "resume=last", *reports).text
    for name in ("out.md", "out.html", "out.csv"):
        assert "stiff" in (house.path / name).read_text(encoding="utf-8")
    capsys.readouterr()
    assert main(["show", "last", "--endpoint=stiff"]) == 0
    assert "turn 2: completed" in capsys.readouterr().out
