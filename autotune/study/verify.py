"""Trains the baseline and the finalists for real, seed by seed, in an order that rotates.

Each decision follows from the stored runs, so resuming is no special case.
"""

import math
from collections import Counter
from dataclasses import dataclass, replace

from autotune.analysis.learning import PILOT_SHARE, Arm, Verdict, Verification
from autotune.analysis.outcome import assess
from autotune.analysis.trials import Trial
from autotune.errors import SpaceError, TrainerError
from autotune.records import Ending, Goal, Job, Measurement, Stage
from autotune.space.space import Space
from autotune.store import Journal
from autotune.study.dispatch import Dispatcher
from autotune.study.jobs import describe_failure, make_job, runs_the_baseline, why_unfit
from autotune.study.progress import Listener, Step
from autotune.text import duration, figure
from autotune.trial.nodes import OutOfTime, Runner

SMOOTHED_EPISODES = 20
# Apart from the seeds of the search, and from each other: vector envs take consecutive ones.
_SEED_STRIDE = 1_000
_SEEDS = 2**31
# A finalist is stopped at this many times the slowest baseline run. It has lost to all by then.
_PATIENCE = 2.0
# Of verify.time, for a first episode to end where none has been seen.
_SILENCE_SHARE = 0.1

_HOW_TO_REPORT = {
    "meter": "Call meter.episode(episode_return) as each episode ends. That changes the trainer, "
    "so search again with a new --out.",
    "probe": "The probe takes them from gymnasium's episodes, if their rewards and end flags are "
    "numbers or numpy arrays. Otherwise print them, and set progress: {steps: 'a pattern', "
    "returns: 'a pattern'}.",
    "output": "Add a pattern to progress in the space file, as in returns: 'return=(\\S+)'.",
}


@dataclass(frozen=True)
class _Planned:
    trial: Trial
    round: int
    limit_sec: float


def refuse_unreadable_returns(space: Space) -> None:
    if space.output_format and not space.output_format.returns:
        raise SpaceError(
            f"Learning cannot be checked: progress reads no episode returns. "
            f"{_HOW_TO_REPORT['output']}"
        )


class Verifier:
    def __init__(self, journal: Journal, runner: Runner, listener: Listener) -> None:
        self._journal, self._listener = journal, listener
        self._space = journal.run.space
        self._dispatcher = Dispatcher(runner, listener, self._space.baseline)
        self._checked = self._verification()
        self._started: dict[str, tuple[Step, Trial]] = {}  # by node
        self._was_announced = False
        # A crash on a node that cannot run the trainer at all must not become a verdict.
        self._unproven = {n for n in runner.nodes() if n and not runs_the_baseline(journal.run, n)}

    def run(self) -> None:
        """Raises TrainerError if the baseline cannot be trained, or reports no returns."""
        if self._checked is None or not self._checked.arms:
            self._listener.notice("Nothing to verify: the search recommends no change.")
        else:
            self._dispatcher.run(self._next_job, self._keep)

    def _verification(self) -> Verification | None:
        return assess(self._space, self._journal.run.measurements).verification

    def _announce(self, checked: Verification) -> None:
        names = ", ".join(str(arm.trial.number) for arm in checked.arms)
        self._listener.notice(
            f"Checking the learning of trial(s) {names} against the baseline, on {checked.seeds} "
            f"seed(s). This takes at most {duration(self._longest_sec(checked))}, and once more "
            "the time of any run that has to be repeated. Runs stop at the target, so it usually "
            "takes far less."
        )
        if not self._space.passes_seed:
            self._listener.notice(
                "The runs' own seeds may not reach the trainer: see {seed} in the space file."
            )

    def _longest_sec(self, checked: Verification) -> float:
        starts = [m.wall_sec - m.measured_sec for m in self._journal.run.speed_runs if m.ok]
        startup_sec = max(starts, default=0.0)
        runs = sum(checked.seeds - len(arm.runs) for arm in _open_arms(checked))
        pilot_sec = PILOT_SHARE * checked.limit_sec + startup_sec if checked.target is None else 0
        nodes = min(len(self._dispatcher.nodes), checked.seeds)
        in_turn = min(runs, math.ceil(checked.seeds / nodes) * len(_open_arms(checked)))
        return pilot_sec + in_turn * (checked.limit_sec + startup_sec)

    def _next(self, checked: Verification, node: str) -> _Planned | None:
        """A node keeps to its seed, so that a slow one slows baseline and finalists alike."""
        here = [run for run in checked.runs if run.node == node]
        arms, repeat = _open_arms(checked), _to_repeat(here)
        taken = {job.round for job in self._dispatcher.running.values() if job.goal}
        if checked.target is None and checked.pilot in (None, repeat):
            pilot = _Planned(checked.baseline.trial, 0, PILOT_SHARE * checked.limit_sec)
            return None if taken else pilot
        if checked.is_futile:
            return None
        patience_sec = min(_PATIENCE * checked.baseline.slowest_sec, checked.limit_sec)
        everyone = [checked.baseline, *checked.arms]
        free = [round_ for round_ in range(1, checked.seeds + 1) if round_ not in taken]
        own = here[-1].round if here and node else None
        for round_ in sorted(free, key=lambda round_: round_ != own):
            shift = (round_ - 1) % len(everyone)
            for arm in everyone[shift:] + everyone[:shift]:
                is_due = round_ not in arm.runs and any(arm is other for other in arms)
                if is_due or (repeat and arm.runs.get(round_) is repeat):
                    limit_sec = checked.limit_sec if arm.trial.is_baseline else patience_sec
                    return _Planned(arm.trial, round_, limit_sec)
        return None

    def _next_job(self, node: str) -> Job | None:
        checked = self._checked
        if checked is None or (planned := self._next(checked, node)) is None:
            return None
        if not self._was_announced:
            self._was_announced = True
            self._announce(checked)
        if node in self._unproven:
            job = make_job(self._journal, self._space.baseline, Stage.EXPLORE, 0, 0, "node", True)
            return replace(job, node=node)
        trial, round_, run = planned.trial, planned.round, self._journal.run
        fresh_seed = (run.header.seed + _SEED_STRIDE * (round_ + 1)) % _SEEDS
        seed = next((m.seed for m in checked.runs if m.round == round_), fresh_seed)
        label = f"verify-trial-{trial.number}"
        job = make_job(self._journal, trial.config, Stage.VERIFY, round_, seed, label)
        name = f"seed {round_} of {checked.seeds}, {trial.name}" if round_ else "pilot, baseline"
        step = Step(name, None, self._longest_sec(checked), is_upper_bound=True)
        self._listener.started(step)
        self._started[node] = step, trial
        return replace(job, goal=self._goal(planned, checked), node=node)

    def _keep(self, job: Job, measurement: Measurement | OutOfTime) -> None:
        assert isinstance(measurement, Measurement)  # a learning run has no deadline
        if job.goal is None:
            self._unproven.remove(job.node)
            if not measurement.ok:
                self._dispatcher.retire(job.node, why_unfit(measurement))
            return
        step, trial = self._started.pop(job.node)
        self._journal.append(measurement)
        self._listener.finished(step, measurement, trial)
        checked = self._checked = self._verification()
        self._refuse_a_blind_run(trial, measurement)
        if checked and checked.target is not None and not job.round:
            self._listener.notice(f"The target is a return of {figure(checked.target)}.")

    def _goal(self, planned: _Planned, checked: Verification) -> Goal:
        patterns, stored = self._space.output_format, self._journal.run.measurements
        has_returns = any(
            m.learning.episodes if m.learning else m.mean_return is not None for m in stored
        )
        return Goal(
            target_return=checked.target,
            limit_sec=planned.limit_sec,
            episodes=1 if patterns and patterns.returns_are_means else SMOOTHED_EPISODES,
            returns_within_sec=None if has_returns else _SILENCE_SHARE * checked.limit_sec,
            pattern=patterns.returns if patterns else None,
        )

    def _refuse_a_blind_run(self, trial: Trial, measurement: Measurement) -> None:
        learning, space = measurement.learning, self._space
        assert learning
        if learning.ending is Ending.NO_RETURNS:
            kind = (
                "output" if space.output_format else "probe" if space.request.command else "meter"
            )
            raise TrainerError(
                f"Learning cannot be checked: the trainer reported no episode return in the "
                f"search, or in {duration(learning.seconds)} of training. {_HOW_TO_REPORT[kind]} "
                "If its episodes take longer than that, raise verify.time."
            )
        if trial.is_baseline and not measurement.ok:
            after = self._checked
            kept = (after.pilot, *after.baseline.runs.values()) if after else ()
            if measurement not in kept:
                raise TrainerError(describe_failure(measurement, self._journal.run.folder))


def _open_arms(checked: Verification) -> list[Arm]:
    """Those whose further runs can change a verdict."""
    undecided = [arm for arm in checked.arms if arm.verdict is Verdict.NOT_CHECKED]
    return [checked.baseline, *undecided] if undecided else []


def _to_repeat(runs: list[Measurement]) -> Measurement | None:
    """The last run, if disturbed. Once a repeat has been disturbed too, the load is steady."""
    disturbed = Counter((str(m.config), m.round) for m in runs if m.disturbance)
    last = runs[-1] if runs else None
    return last if last and last.disturbance and max(disturbed.values()) == 1 else None
