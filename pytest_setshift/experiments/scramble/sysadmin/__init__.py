"""The built-in world: an in-memory machine, 28 functions and 20 task templates."""

from pytest_setshift.experiments.scramble.sysadmin.functions import FUNCTIONS
from pytest_setshift.experiments.scramble.sysadmin.machine import ordinary_machine
from pytest_setshift.experiments.scramble.sysadmin.tasks import TEMPLATES
from pytest_setshift.experiments.scramble.world import World

SYSADMIN = World("sysadmin", functions=FUNCTIONS, tasks=TEMPLATES, state=ordinary_machine)
