"""Plays an agent through the real environments, in memory."""

from pytest_setshift import Domain
from pytest_setshift.core.agent import Agent
from pytest_setshift.experiments.scramble.dynamics import CONDITIONS
from pytest_setshift.experiments.scramble.environment import ScrambleSetting
from pytest_setshift.experiments.scramble.sysadmin import SYSADMIN
from pytest_setshift.experiments.shift.schedule import resolve_schedule
from pytest_setshift.experiments.shift.setting import ShiftSetting
from pytest_setshift.study.base import Player
from pytest_setshift.study.run import Run
from pytest_setshift.study.scramble import ScrambleDesign
from pytest_setshift.study.shift import ShiftDesign


def shift(schedule):
    setting = ShiftSetting(Domain.load("scheduling"), None, None)
    return ShiftDesign(setting, resolve_schedule(schedule, 3))


def scramble(condition):
    return ScrambleDesign(ScrambleSetting(SYSADMIN, CONDITIONS[condition], None), condition)


def play(design, agent, replicates):
    study = design.study(Run(), Player("scripted"), replicates)
    study.agent = Agent(target=agent, scripted=True)
    study.want(study.paths)
    study.play()
    return study
