"""Plays an agent through the real environments, in memory."""

from pytest_setshift import Domain
from pytest_setshift.core.agent import Agent
from pytest_setshift.engine import play as engine
from pytest_setshift.engine.run import Run
from pytest_setshift.engine.scoring import ScoredStudy
from pytest_setshift.engine.spec import Player, Spec
from pytest_setshift.experiments import experiment_named
from pytest_setshift.experiments.marker import MarkerArguments
from pytest_setshift.experiments.scramble.design import ScrambleDesign
from pytest_setshift.experiments.scramble.dynamics import CONDITIONS
from pytest_setshift.experiments.scramble.environment import ScrambleSetting
from pytest_setshift.experiments.scramble.sysadmin import SYSADMIN
from pytest_setshift.experiments.shift.design import ShiftDesign
from pytest_setshift.experiments.shift.schedule import resolve_schedule
from pytest_setshift.experiments.shift.setting import ShiftSetting


def design(marker, **given):
    arguments = MarkerArguments(given, per_path=True, load_domain=None)
    [variant] = experiment_named(marker).variants(arguments)
    return variant.design


def shift(schedule):
    setting = ShiftSetting(Domain.load("scheduling"), None, None)
    return ShiftDesign(setting, resolve_schedule(schedule, 3))


def scramble(condition):
    return ScrambleDesign(ScrambleSetting(SYSADMIN, CONDITIONS[condition], None), condition)


def play(design, agent, replicates):
    paths = tuple(design.paths)
    spec = Spec(
        design=design, player=Player("scripted"), seed=0, paths=paths, replicates=replicates
    )
    # A scripted agent's calls reach no fake, and scenarios need theirs.
    player = Agent(target=agent, scripted=not design.scenarios)
    outcome = engine.play(spec, player, range(replicates), Run())
    return ScoredStudy(outcome)
