import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_a_wheel_built_from_the_sdist_works_outside_the_checkout(project, monkeypatch, tmp_path):
    build = [sys.executable, "-m", "build", "--no-isolation", f"--outdir={tmp_path}", ROOT]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    shipped = {
        file.relative_to(tmp_path / "site").as_posix() for file in tmp_path.glob("site/**/*")
    }
    for name in ("py.typed", "schemas/report.schema.json", "schemas/domain.schema.json"):
        assert f"pytest_setshift/{name}" in shipped

    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    project.write("test_installed.py", f"""
        import pytest, pytest_setshift
        @pytest.mark.shift(domain=["scheduling", "devops", "multicloud"], endpoints="ABB")
        def test_it(shift_result):
            assert pytest_setshift.__file__.startswith({str(tmp_path)!r})
            assert shift_result.completion == 1
    """)  # fmt: skip
    result = project.run_apart("model=sim:adaptive", "replicates=1", "report=out.html")
    assert (result.ret, result.parseoutcomes()) == (0, {"passed": 3})
    subprocess.run([sys.executable, "-m", "pytest_setshift", "init", "starter"], check=True)
    assert project.run_apart("--setshift", "replicates=1", "starter").ret == 0
