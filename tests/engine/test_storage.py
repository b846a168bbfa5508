"""What a run keeps on disk grows with what is new, and gives back exactly what was saved."""

import json
import os
import random
import stat

import pytest
from support import Project

from pytest_setshift import Schedule
from pytest_setshift.core.errors import InputError, PlayError
from pytest_setshift.core.memory import SavedFile, dump_json, holding, read_folder, write_folder
from pytest_setshift.engine.checkpoints import difference, patched
from pytest_setshift.engine.folder import find_run
from pytest_setshift.formats.report import read_report
from pytest_setshift.plugin.xdist import UpdateChannel
from pytest_setshift.report.assembly import Update

HOARDER = """
import random

def hoarder(turn):
    history = turn.state.setdefault("history", [])
    log = turn.workdir / "log"
    assert "".join(history) == (log.read_text() if history else "")
    if not history:
        (turn.workdir / "index").write_bytes(random.Random(0).randbytes(int(os.environ["INDEX"])))
    assert (turn.workdir / "index").stat().st_size == int(os.environ["INDEX"])
    history.append(random.Random(turn.seed).randbytes(500).hex())
    turn.state["turns"] = len(history)
    log.write_text("".join(history))
    return follow(turn, turn.state)

def test_it(shift_result): pass
"""


def hoard(project: Project, phases, *arguments):
    path = ("AB" * phases)[:phases]
    project.tests(HOARDER, mark=f"schedule=Schedule([{path!r}], turns=1)")
    result = project.run("agent=test_user:hoarder", *arguments)
    result.assert_outcomes(passed=1)
    return result


def size_of(folder):
    """A file with several names counts once."""
    files = [file.stat() for file in folder.rglob("*.json*") if "segments" in file.parts]
    return sum({each.st_ino: each.st_size for each in files}.values())


def test_ten_times_the_phases_take_at_most_eleven_times_the_disk(project, monkeypatch):
    monkeypatch.setenv("INDEX", "0")
    sizes = []
    for phases in (6, 60):
        hoard(project, phases, "replicates=1")
        sizes.append(size_of(project.last_run()))
    assert sizes[1] <= 11 * sizes[0]

    # The agent checks what it gets back, which is now put together from the files alone.
    project.turns()
    hoard(project, 62, "replicates=1", "resume=last")
    assert project.turns() == 2


def test_an_unchanged_file_is_stored_once_for_all_replicates_and_resumes(project, monkeypatch):
    monkeypatch.setenv("INDEX", "300000")
    hoard(project, 3, "replicates=3")
    hoard(project, 4, "replicates=3", "resume=last")
    assert 300_000 < size_of(project.path / ".setshift") < 2 * 300_000


@pytest.mark.parametrize("damage", [os.unlink, lambda file: file.write_text("{}")])
def test_segments_whose_file_is_damaged_are_played_again(project, monkeypatch, damage):
    monkeypatch.setenv("INDEX", "50000")
    hoard(project, 3, "replicates=1")
    damage(max(project.last_run().glob("segments/files/*"), key=os.path.getsize))
    project.turns()
    result = hoard(project, 3, "replicates=1", "resume=last")
    assert project.turns() == 3
    assert "1 damaged segment file" in result.text


def test_the_longest_path_is_played_and_a_longer_one_is_refused(project):
    with pytest.raises(InputError, match="at most 1,000 phases, not 1,001"):
        Schedule(["AB" * 500 + "A"])
    project.tests(mark="schedule=Schedule(['AB' * 500], turns=1)")
    project.run("model=sim:adaptive", "replicates=1").assert_outcomes(passed=1)


def test_a_worker_with_a_disk_of_its_own_sends_the_agents_files(project, monkeypatch):
    monkeypatch.setenv("INDEX", "100")
    hoard(project, 2, "replicates=1")
    folder = find_run("last", project.path / ".setshift", project.path)
    channel = UpdateChannel(folder, remote=True)
    channel.send(Update(studies=read_report(folder.report).studies))
    [update] = channel.collect(channel.take_unsent())
    # Two segments, the index, and the log after each turn.
    assert len(update.files) == 5
    for name, text in update.files.items():
        assert (folder.path / "segments" / name).read_text(encoding="utf-8") == text


@pytest.mark.parametrize("key", [1, -2.5, 1e30, True, False, None])
def test_a_key_that_would_come_back_as_text_is_refused(key):
    with pytest.raises(PlayError, match="which is not a string"):
        dump_json({"history": [{key: "x"}]}, "turn.state")
    assert dump_json({json.dumps(key): "x"}, "turn.state") == json.dumps({key: "x"})


def test_a_difference_gives_back_the_new_version():
    rng = random.Random(0)
    for _ in range(300):
        parts = [
            rng.choice([b"a", b"ab", rng.randbytes(40)]) * rng.randint(0, 60) for _ in range(6)
        ]
        old, new = (b"".join(rng.choices(parts, k=rng.randint(0, 6))) for _ in "12")
        assert patched(old, difference(old, new)) == new


def test_a_difference_holds_little_more_than_the_edits():
    rng = random.Random(0)
    for _ in range(50):
        old = rng.randbytes(20_000)
        new = bytearray(old)
        for _ in range(3):
            at = rng.randrange(len(new))
            new[at : at + rng.randint(0, 50)] = rng.randbytes(100)
        pieces = difference(old, bytes(new))
        assert sum(len(piece) for piece in pieces if isinstance(piece, bytes)) < 3 * 250


def test_a_folder_comes_back_with_its_links_modes_and_times(tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    (old / "empty" / "deeper").mkdir(parents=True)
    (old / "run é.sh").write_bytes(b"\xff\x00")
    (old / "run é.sh").chmod(0o750)
    os.utime(old / "run é.sh", (1, 2))
    (old / "link").symlink_to("nowhere")
    new.mkdir()
    write_folder(new, read_folder(old))
    status = (new / "run é.sh").stat()
    assert (stat.S_IMODE(status.st_mode), status.st_mtime) == (0o750, 2)
    assert (new / "run é.sh").read_bytes() == b"\xff\x00"
    assert (new / "empty/deeper").is_dir()
    assert str((new / "link").readlink()) == "nowhere"


@pytest.mark.parametrize("path", ["../outside", "link/outside", "link", ".."])
def test_a_saved_name_cannot_lead_out_of_the_folder(tmp_path, path):
    (root := tmp_path / "root").mkdir()
    link = SavedFile("link", stat.S_IFLNK, 0, holding(os.fsencode(tmp_path)))
    with pytest.raises(PlayError, match="cannot be used"):
        write_folder(root, [link, SavedFile(path, stat.S_IFREG, 0, holding(b""))])
    assert list(tmp_path.iterdir()) == [root]
