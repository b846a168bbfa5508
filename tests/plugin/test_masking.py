"""pytest's own report of a test shows no secret."""

from plugin.support import ONE


def test_secrets_reach_no_file_and_no_output(project, monkeypatch):
    monkeypatch.setenv("ACME_API_KEY", "hunter2-from-env")
    project.tests("""
        def leaky(turn):
            keys = [os.environ["ACME_API_KEY"], turn.options["headers"]["Authorization"]]
            assert turn.state.setdefault("keys", keys) == keys  # forks get them back
            if not turn.call("a", {"query": repr(keys)})["ok"] and turn.call("c")["ok"]:
                raise RuntimeError(keys)
            return repr(keys)
        def test_it(shift_result): assert shift_result.turns[0].reply == ""
    """)
    result = project.run(
        *("agent=test_user:leaky", ONE, "--showlocals", "--junitxml=junit.xml", "report=out.json"),
        'option=headers={"Authorization": "Bearer hunter2-from-option"}',
        "base-url=http://me:hunter2-from-url@127.0.0.1/?key=hunter2-from-query",
    )
    result.assert_outcomes(failed=4, errors=5)
    written = [file for file in project.path.rglob("*") if file.is_file()]
    assert len(written) > 10
    assert "hunter2" not in result.text + "".join(f.read_text(errors="replace") for f in written)
