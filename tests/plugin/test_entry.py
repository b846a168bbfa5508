"""What the plugin does to a run that has not asked for it."""

import pytest
from plugin.support import ONE


def test_a_scripted_run_imports_no_client_and_leaves_the_collector_on(project):
    project.tests("""
        import gc, sys
        @pytest.mark.shift(endpoints="ABB", replicates=1)
        def test_it(shift_result):
            assert gc.isenabled()
            assert not {"httpx", "jinja2", "genai_prices"} & set(sys.modules)
    """)
    project.run_apart("model=sim:adaptive").assert_outcomes(passed=1)


def test_a_scripted_run_on_a_built_in_domain_imports_nothing_for_real_tools(project):
    project.write("test_built_in.py", """
        import sys, pytest
        @pytest.mark.shift(endpoints="ABB", replicates=1)
        def test_it(shift_result):
            assert not {"jsonschema", "filelock", "pytest_setshift.domain.real"} & set(sys.modules)
    """)  # fmt: skip
    project.run_apart("model=sim:adaptive").assert_outcomes(passed=1)


def test_an_unused_plugin_is_silent_and_imports_little(project):
    project.write("test_plain.py", """
        import sys
        def test_it():
            assert not {"pydantic", "httpx", "yaml", "pytest_setshift.core"} & set(sys.modules)
    """)  # fmt: skip
    project.write("conftest.py", """
        import sys
        def pytest_sessionfinish(): assert "pydantic" not in sys.modules
    """)  # fmt: skip
    for arguments in ([], ["-n1"]):
        result = project.run_apart("-q", *arguments)
        result.assert_outcomes(passed=1)
        assert "setshift" not in result.text


@pytest.mark.parametrize(
    "ini", ["setshift_agent = bots:agent", "addopts = --setshift-agent=bots:agent"]
)
def test_a_bare_pytest_spends_nothing(project, ini):
    project.write("pytest.ini", f"[pytest]\n{ini}\nsetshift_report = out.json")
    project.tests("""
        def test_marker(shift_tree): ...
        def test_fixture(setshift): setshift.shift()
        @pytest.mark.shift(agent=agent)
        def test_object(shift_tree): ...
        @pytest.mark.shift(agent="sim:adaptive", replicates=1)
        def test_scripted(shift_tree): assert shift_tree.completion == 1
    """)
    result = project.run("-rs")
    result.assert_outcomes(skipped=3, passed=1)
    assert "it would play an agent" in result.text
    assert (project.turns(), (project.path / "out.json").exists()) == (0, False)
    project.run("--setshift", ONE).assert_outcomes(passed=4)


def test_options_in_the_environment_count_as_typed(project, monkeypatch):
    project.tests()
    monkeypatch.setenv("PYTEST_ADDOPTS", "--setshift-model=sim:adaptive --setshift-replicates=1")
    result = project.pytester.runpytest("-p", "setshift")
    result.assert_outcomes(passed=9)


def test_fixtures_that_play_nothing_run_in_a_bare_pytest(project):
    project.tests("""
        @pytest.mark.shift(endpoints="ABA")
        def test_shift(shift_domain, shift_schedule, shift_endpoint):
            assert (shift_domain.name, shift_schedule.name) == ("tiny", "short")
            assert shift_endpoint == Endpoint("ABA", ("a",), "reversal", "reversal", "ABB")

        def test_map(scramble_map):
            assert scramble_map[scramble_map.identifier("read_file")] == "read_file"
            assert len(scramble_map.items() - scramble_map.drift().items()) == 7

        def test_other(): ...
    """)
    project.run().assert_outcomes(passed=3)
    project.run("-m", "not setshift").assert_outcomes(passed=1, deselected=2)
    assert not (project.path / ".setshift").exists()
