"""A whole experiment in one file: the agent must knock on a door until it opens."""

from pytest_setshift import Tool
from pytest_setshift.core.agent import Dialogue
from pytest_setshift.core.records import Call, TurnRecord
from pytest_setshift.experiments.design import Design, Variant
from pytest_setshift.experiments.protocol import Experiment, Fixture
from pytest_setshift.experiments.view import View
from pytest_setshift.stats.result import Result, metric


class Door:
    """The environment. Each segment is one turn, at a door that opens on a certain knock."""

    system = policy = ""
    skills = ()
    tools = (Tool("knock", "Knock on the door.", {"type": "object", "properties": {}}),)
    done = False

    def enter(self, step):
        self.knocks_needed = int(step)
        self.prompts = ["Come in."]

    def begin_turn(self):
        self.calls = []
        return self.prompts.pop() if self.prompts else None

    def call(self, name, arguments, requests=0):
        opens = len(self.calls) + 1 >= self.knocks_needed
        outcome = "ok" if opens else "failed"
        self.calls.append(Call(tool=name, arguments={}, result={"ok": opens}, outcome=outcome))
        return self.calls[-1]

    def end_turn(self, ending):
        completed = len(self.calls) >= self.knocks_needed
        return TurnRecord(**ending, calls=tuple(self.calls), completed=completed)

    def snapshot(self):
        return None

    def restore(self, data):
        pass


class DoorSetting:
    record_type = TurnRecord[Call]
    identity = "door"

    def environment(self, seed, replicate):
        return Door()

    def turns(self, step):
        return 1

    def runs_users_code(self, scripted):
        return False


class DoorResult(Result):
    @metric(better="higher", gated=True)
    def completion(self, replicate):
        return sum(turn.completed for turn in replicate.turns) / len(replicate.turns)

    @property
    def diagnosis(self):
        return "keeps knocking" if self.completion == 1 else "walks away"


def patient(turn):
    while not turn.call("knock")["ok"]:
        pass


def hasty(turn):
    turn.call("knock")


class DoorDesign(Design):
    kind = name = "door"
    dialogue = Dialogue(scripted_agents={"adaptive": patient, "stubborn": hasty})
    setting = DoorSetting()
    policy = None

    def __init__(self, knocks):
        self.paths = {"easy": ("1", "1"), "stiff": ("1", str(knocks))}

    def labels(self):
        return {"domain": "a house", "digests": {"knocks": self.paths["stiff"][1]}}

    def result(self, path, replicates, origin):
        return DoorResult(replicates, origin)


class DoorView(View):
    title = "Doors"


class Doors(Experiment):
    name = "door"
    arguments = ("knocks",)
    fixtures = (Fixture("door_result", "The result at each door.", per_path=True),)

    def variants(self, arguments):
        design = DoorDesign(arguments.count("knocks") or 2)
        yield Variant(design, tuple(design.paths), ids=())

    def view(self):
        return DoorView()
