"""The engine's entry: plays what is missing of a study, and says what came of it."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace

from pytest_setshift.agents.specs import scripted_agent
from pytest_setshift.core.agent import Agent
from pytest_setshift.core.errors import SetshiftError
from pytest_setshift.core.secrets import protect_environment
from pytest_setshift.engine.budget import Account
from pytest_setshift.engine.conversation import ConversationConfig
from pytest_setshift.engine.run import Run
from pytest_setshift.engine.scheduler import Scheduler
from pytest_setshift.engine.spec import Player, Spec
from pytest_setshift.engine.tree import Loss, Reason, StudyOutcome, Tree
from pytest_setshift.experiments.design import no_calls
from pytest_setshift.formats.report import Spent

REFERENCE = "sim:adaptive"

Progress = Callable[[Account, int], None]
"""Is told now and then what has been spent, and how many turns are planned."""


def play(
    spec: Spec,
    agent: Agent,
    replicates: range,
    run: Run,
    progress: Progress = lambda account, planned: None,
) -> StudyOutcome:
    """What the run has finished before is not paid for again, nor is what it has lost."""
    tree = run.tree(spec, replicates, agent)
    config = ConversationConfig(
        setting=spec.design.setting,
        agent=agent,
        model=spec.player.model,
        options=spec.player.options,
        seed=spec.seed,
        timeout=run.timeout,
        score_errors=run.score_errors,
        account=Account(run.budget, scripted=spec.player.scripted, model=spec.player.model),
    )
    stops: list[Loss] = []
    interruption = None
    try:
        with run.exclusive(spec.key):
            _play_missing(spec, tree, config, run, progress)
    except SetshiftError as error:
        stops.append(Loss(Reason.of(error), str(error)))
    except BaseException as error:
        stops.append(Loss(Reason.INTERRUPTED, "the run was interrupted."))
        interruption = error
    lost = _lost_paths(spec, tree, [*run.losses(spec.key), *stops])
    finished = {p: tree.records(spec.design.paths[p]) for p in spec.paths if p not in lost}
    account = config.account
    spent = Spent(
        turns=account.turns, usage=account.usage, unpriced_requests=account.unpriced_requests
    )
    return StudyOutcome(spec, tree, finished, lost, spent, interruption)


def play_reference(spec: Spec, replicates: range) -> StudyOutcome:
    """The same study for the scripted reference agent, in memory and outside the budget."""
    agent = scripted_agent(REFERENCE, spec.design.dialogue)
    outcome = play(replace(spec, player=Player(REFERENCE)), agent, replicates, Run())
    if outcome.interruption:
        raise outcome.interruption
    return outcome


def _play_missing(
    spec: Spec, tree: Tree, config: ConversationConfig, run: Run, progress: Progress
) -> None:
    missing = tree.missing()
    if not missing:
        return
    planned = spec.turns(missing, forks=config.agent.forks)
    earlier_losses = run.losses(spec.key)
    protect_environment()
    run.check()
    config.agent.check()
    spec.design.check(scripted=spec.player.scripted)
    config = replace(config, judge=run.judge_for(spec))
    # After a loss, some of the missing turns will not be played.
    run.budget.check_turns(0 if earlier_losses else spec.least_turns(missing))
    scheduler = Scheduler(tree, config, run.source, earlier_losses, run.concurrency)
    with nullcontext() if spec.player.scripted else spec.design.surroundings():
        losses = scheduler.play(lambda: progress(config.account, planned))
        run.add_losses(spec.key, losses)
        run.note_judge(config.judge, losses)


def _lost_paths(spec: Spec, tree: Tree, losses: Sequence[Loss]) -> dict[str, Loss]:
    """A path is lost if it lacks a job, or if the whole study never called a tool."""
    missing = tree.missing()
    turns = [turn for job in tree.finished() for turn in job.records]
    lost = {}
    for path in spec.paths:
        jobs = {job for job, paths in missing.items() if spec.design.paths[path] in paths}
        if jobs and losses:
            lost[path] = next((loss for loss in losses if loss.job in jobs), losses[0])
        elif jobs or not (spec.design.scenarios or any(turn.calls for turn in turns)):
            lost[path] = Loss(Reason.NO_CALLS, no_calls(spec.design.title(path), turns))
    return lost
