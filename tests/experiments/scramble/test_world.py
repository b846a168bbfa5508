"""Every template, over many seeds, as an agent that sees only the scrambled texts meets it."""

import base64
import json
import re

import pytest
from support import scramble

from pytest_setshift.experiments.scramble.sysadmin import SYSADMIN

FUNCTIONS = SYSADMIN._functions
TEMPLATES = pytest.mark.parametrize("template", range(20), ids=SYSADMIN._template_name)
NAMES = {*FUNCTIONS, *(name for each in FUNCTIONS.values() for name in each.parameters)}


def words(text):
    return set(re.findall(r"\w+", text.lower()))


def test_the_built_in_world_has_28_functions_and_its_20_tasks_use_them_all():
    counts = [len(function.parameters) for function in FUNCTIONS.values()]
    assert [counts.count(n) for n in range(3)] == [9, 16, 3]
    kinds = {
        pair for f in FUNCTIONS.values() for pair in f.parameters.items() if pair[1] != "string"
    }
    assert kinds == {("port", "integer")}
    assert len(SYSADMIN._templates) == 20
    assert {step.function for task in SYSADMIN._samples for step in task.chain} == set(FUNCTIONS)


@TEMPLATES
def test_each_step_needs_a_visible_value_from_the_one_before(template):
    for seed in range(25):
        task = SYSADMIN._draw(template, seed)
        assert len({step.function for step in task.chain}) == len(task.chain) == 4
        seen, latest = task.task.goal, None
        for step in task.chain:
            # A goal may give a pattern, such as /etc/ssh/<that group>.pub, to fill a value into.
            pieces = set(re.findall("[A-Za-z0-9]+", " ".join(map(str, step.arguments.values()))))
            assert all(piece in seen for piece in pieces)
            assert latest is None or any(p in latest and p not in task.task.goal for p in pieces)
            latest = json.dumps(step.output)
            seen += latest
        assert task.answer in latest
        assert seen.count(task.answer) == 1
        digits = base64.b64decode(task.answer).decode() if template == 14 else task.answer
        assert re.fullmatch("[0-9a-f]{8}", digits)


@TEMPLATES
def test_the_goal_does_not_determine_the_answer(template):
    for seed in range(25):
        one, other = (SYSADMIN._draw(template, seed, redraws) for redraws in (0, 1))
        assert one.task.goal == other.task.goal
        assert one.answer != other.answer
        assert words(one.task.goal).isdisjoint(NAMES)


@TEMPLATES
def test_a_decoy_leads_to_another_answer(template):
    """Following another seed's goal on this machine fails, or ends somewhere else."""
    task, decoys = SYSADMIN._draw(template, 0), set()

    def call(function, **arguments):
        return FUNCTIONS[function.__name__].run(task.state, arguments)

    for seed in range(1, 120):
        try:
            decoys.add(SYSADMIN._draw(template, seed).task.solve(call))
        except Exception:
            continue
    assert decoys - {task.answer} or template in (1, 15)  # those two also need the goal's key


@pytest.mark.parametrize("template", [0, 13, 19])
def test_the_port_check_unlocks_the_last_step(template):
    task = SYSADMIN._draw(template, 0)
    last = task.chain[-1]
    with pytest.raises(Exception, match="locked"):
        FUNCTIONS[last.function].run(task.state, last.arguments)


@pytest.mark.parametrize(
    ("agent", "dynamics"), [("adaptive", "all"), ("adaptive", "base"), ("random", "base")]
)
def test_no_real_name_leaks(agent, dynamics):
    result = scramble(f"sim:{agent}", dynamics, replicates=25 if agent == "adaptive" else 3)
    visible = json.dumps([[t.prompt for t in result.turns], [c.result for c in result.calls]])
    assert words(visible).isdisjoint(NAMES)
    assert agent == "random" or len({turn.template for turn in result.turns}) == 20


def test_tools_say_nothing_not_even_by_their_order():
    orders = []

    def agent(turn):
        *functions, submit, skip, end = turn.tools
        assert [submit.name, skip.name, end.name] == ["submit_solution", "skip_task", "end_episode"]
        assert all(re.fullmatch("fn_[0-9a-f]{4}", f.name) and not f.description for f in functions)
        assert words(repr([turn.system, turn.tools])).isdisjoint(NAMES)
        assert words(turn.system).isdisjoint({"drift", "window", "timeout", "change", "fail"})
        keys = [key for f in functions for key in turn.call(f.name, {"x": 0})["expected"]]
        assert len(set(keys)) == len(keys) == 16 + 2 * 3
        turn.call("end_episode", {})

    for replicate in scramble(agent, "all", replicates=5).replicates:
        orders.append(tuple(call.function for call in replicate.turns[0].calls))
    assert len(set(orders)) == 5


def test_the_machine_agrees_with_itself():
    def run(name, **arguments):
        return FUNCTIONS[name].run(machine, arguments)

    for template in range(20):
        machine = SYSADMIN._draw(template, 1).state
        folders, files = ["/"], set()
        while folders:
            for entry in run("list_dir", dir_path=folders.pop())["entries"]:
                folders.append(entry) if entry.endswith("/") else files.add(entry)
        assert files == set(machine.all_files())
        assert {job["script"] for job in run("list_cron_jobs")["jobs"]} <= files
        owners = [run("get_file_metadata", file_path=path)["owner"].split()[-1] for path in files]
        for user in {*owners, *(p["user"] for p in run("list_running_processes")["processes"])}:
            assert user in run("get_user_groups", user_name=user)["groups"]
            assert user in run("read_file", file_path="/etc/passwd")["content"]
        for host in [*machine.dns, *machine.static_hosts]:
            address = run("dns_resolve", domain_name=host)["address"]
            assert address in run("network_ping", target_host=host)["latency"]
        assert set(run("get_shell_info")["exports"]) <= set(machine.variables)
