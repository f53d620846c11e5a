"""A diagnosis: one watched run of the baseline, then short runs that each test one suspicion."""

from dataclasses import replace

from autotune.analysis.follow_ups import COPIES, LATE, UNRESERVED, describe, suspicions
from autotune.errors import TrainerError
from autotune.records import Config, Job, Measurement, Stage
from autotune.store import Journal
from autotune.study.jobs import describe_failure, make_job
from autotune.study.progress import Listener, Step
from autotune.text import duration
from autotune.trainers.knobs import TUNER_KNOBS
from autotune.trial.nodes import Runner

# Of the main run's time, for each of the others.
_FOLLOW_UP_SHARE = 1 / 6
# The least that must be measured. A script that ends after that is diagnosed on what it did.
_LEAST_SHARE = 1 / 4
_NO_PREALLOCATION = {"TF_FORCE_GPU_ALLOW_GROWTH": "true", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


class Diagnoser:
    def __init__(
        self, journal: Journal, runner: Runner, listener: Listener, seconds: float
    ) -> None:
        self._journal, self._runner, self._listener = journal, runner, listener
        self._space, self._seconds = journal.run.space, seconds

    def run(self, copies: int) -> None:
        """Raises TrainerError if the baseline cannot be measured."""
        # Updates are not awaited: that none came within the time is a finding, not a failure.
        self._listener.notice(
            f"Watching {duration(self._seconds)} of training. Short runs may follow, each of which "
            "starts the trainer again."
        )
        usual_sec = self._space.timing.duration_sec
        job = self._job({}, min(_LEAST_SHARE * self._seconds, usual_sec))
        job = replace(job, least_sec=self._seconds, expects_updates=False)
        main = self._measure(job, self._seconds)
        if not main.ok:
            raise TrainerError(describe_failure(main, self._journal.run.folder))
        variants = suspicions(self._space, main)
        variants += [{COPIES: count} for count in range(1, copies + 1) if copies > 1]
        each_sec = max(_FOLLOW_UP_SHARE * self._seconds, usual_sec)
        for index, variant in enumerate(variants):
            job = self._job(variant, each_sec)
            count = variant.get(COPIES, 1)
            beside = tuple(self._job(variant, each_sec, copy=copy) for copy in range(1, count))
            run_sec = main.wall_sec - main.measured_sec + each_sec
            done = self._measure(replace(job, companions=beside), (len(variants) - index) * run_sec)
            if COPIES in variant and not done.ok:
                return

    def _job(self, variant: Config, duration_sec: float, copy: int = 0) -> Job:
        space, seed = self._space, self._journal.run.header.seed + copy
        tuned = {name: value for name, value in variant.items() if name in TUNER_KNOBS}
        config = space.config({**space.baseline, **tuned})
        label = "-".join(f"{name}-{value}" for name, value in variant.items()) or "baseline"
        label += f"-copy-{copy + 1}" * bool(copy)
        job = make_job(
            *(self._journal, {**config, **tuned}, Stage.DIAGNOSE, 0, seed, label.lower()),
            speed_trial=LATE in variant,
        )
        environ = job.invocation.environ | (_NO_PREALLOCATION if UNRESERVED in variant else {})
        return replace(
            job,
            # A trainer is told of a changed knob only if it knows that knob.
            config={name: tuned.get(name, value) for name, value in config.items()},
            fixed={name: tuned.get(name, value) for name, value in space.fixed.items()},
            invocation=replace(job.invocation, environ=environ),
            timing=replace(job.timing, duration_sec=duration_sec),
            variant=variant,
        )

    def _measure(self, job: Job, seconds_left: float) -> Measurement:
        step = Step(describe(job.variant), None, seconds_left)
        self._listener.started(step)
        self._runner.start(job)
        _, measurement = self._runner.finish()
        assert isinstance(measurement, Measurement)  # it has no deadline, and runs on this machine
        self._journal.append(measurement)
        self._listener.finished(step, measurement, None)
        return measurement
