import json
from dataclasses import dataclass
from pathlib import Path

import pytest

from pytest_setshift.cli import main
from pytest_setshift.core import secrets
from pytest_setshift.domain.scenarios import read_scenario_file


@dataclass
class Outcome:
    status: int
    printed: str

    @property
    def file(self):
        assert self.status == 0, self.printed
        return read_scenario_file(Path("scenarios.yaml"))

    @property
    def scenarios(self):
        """Each as its messages and its calls. A failed call's answer is ("failed", message)."""
        return [
            (list(each.messages), list(map(_plain, each.calls))) for each in self.file.scenarios
        ]

    @property
    def refusal(self):
        assert self.status == 2
        assert not Path("scenarios.yaml").exists()
        return self.printed


def _plain(call):
    return tuple(("failed", str(part)) if isinstance(part, Exception) else part for part in call)


@pytest.fixture
def convert(tmp_path, monkeypatch, capsys):
    """Runs `setshift scenarios` on a log: its bytes, its text, or a list of its lines' values."""
    monkeypatch.chdir(tmp_path)
    # What a log teaches about secrets must not reach the other tests.
    for name in ("_known", "_known_in_json", "_by_stand_in", "_public", "_variables_seen"):
        monkeypatch.setattr(secrets, name, type(getattr(secrets, name))())

    def convert(log, *options, name="log.jsonl"):
        if isinstance(log, list):
            log = "".join(json.dumps(record) + "\n" for record in log)
        Path(name).write_bytes(log if isinstance(log, bytes) else log.encode())
        Path("scenarios.yaml").unlink(missing_ok=True)
        status = main(["scenarios", name, *options])
        return Outcome(status, "".join(capsys.readouterr()))

    return convert
