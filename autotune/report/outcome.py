"""Everything that follows from a run folder's measurements, put together from the workflows."""

from dataclasses import dataclass, replace

from autotune.analysis.answer import Answer
from autotune.analysis.finding import Finding
from autotune.analysis.measuring_findings import busy_machine, slowed_by_jobs
from autotune.analysis.run_findings import (
    baseline_mismatch,
    file_findings,
    gpus_overridden,
    overrides_not_applied,
)
from autotune.analysis.trials import Trial, build_trials
from autotune.diagnose.against import Change, compare
from autotune.diagnose.analysis import diagnose, ranked
from autotune.diagnose.wording import diagnosis_answer
from autotune.records.measurements import ProfileMeasurement
from autotune.records.text import times
from autotune.store.run import Run
from autotune.tuning.search.analysis import SearchResult, search_result
from autotune.tuning.search_findings import progress_findings
from autotune.tuning.search_findings import search_findings
from autotune.tuning.picks import TO_TARGET
from autotune.tuning.search.wording import same_training_words, search_answer
from autotune.tuning.target.analysis import TargetResult, target_result
from autotune.tuning.target.findings import target_findings
from autotune.tuning.target.wording import past_target_note, target_answer
from autotune.tuning.verify.analysis import with_verification
from autotune.tuning.verify.findings import verify_findings
from autotune.tuning.verify.verdicts import Verdict, Verification
from autotune.tuning.verify.wording import NOT_CHECKED, learning_note, verify_answer


@dataclass(frozen=True)
class Outcome(SearchResult):
    """A diagnosis has one trial, the baseline, and no picks."""

    findings: list[Finding]
    verification: Verification | None = None
    follow_ups: list[ProfileMeasurement] | None = None  # None unless it is a diagnosis
    target: TargetResult | None = None  # None unless it is a search for the time to a target
    change: Change | None = None  # since the diagnosis that --against named

    @property
    def is_diagnosis(self) -> bool:
        return self.follow_ups is not None

    @property
    def doubts(self) -> list[str]:
        """The codes of the findings for which nothing is recommended."""
        return [finding.code for finding in self.findings if finding.withholds]

    @property
    def started_verification(self) -> Verification | None:
        """The verification, once it has runs to show."""
        return self.verification if self.verification and self.verification.has_begun else None

    def verdict(self, trial: Trial) -> Verdict:
        """How the trial learns. The baseline is as good as itself once it is seen to learn."""
        checked = self.verification
        if checked and trial.is_baseline and self.picks.get(TO_TARGET):
            return Verdict.INCONCLUSIVE if checked.baseline_fails else Verdict.AS_GOOD
        arm = checked.arm(trial) if checked else None
        return arm.verdict if arm else Verdict.NOT_CHECKED

    def learning_note(self, trial: Trial | None) -> str:
        """What is known of how the trial learns, beyond what the answer says."""
        if self.target is None:
            return learning_note(self.verification, trial)
        return past_target_note(self.target) if trial and not trial.is_baseline else ""

    @property
    def training_note(self) -> str:
        return same_training_words(self)

    @property
    def awaits_verify(self) -> bool:
        """True if a config is recommended for its speed alone."""
        is_new = self.best is not None and not self.best.is_baseline
        return is_new and self.learning_note(self.best) == NOT_CHECKED

    @property
    def answer(self) -> Answer:
        nothing = "Nothing to diagnose" if self.is_diagnosis else "Nothing to recommend"
        if self.baseline is None:
            return Answer(f"{nothing} yet", "The baseline has not been measured.")
        if self.baseline.failure:
            return Answer(nothing, f"The baseline failed: {self.baseline.reason}")
        codes = {finding.code for finding in self.findings}
        if self.is_diagnosis:
            answer = diagnosis_answer(self.experiment.machine, self.baseline, self.findings)
            since = f" ({times(self.change.ratio)} the earlier speed)" if self.change else ""
            return Answer(answer.headline + since, answer.detail)
        if self.doubts:
            return Answer(nothing, f"Every figure is in doubt: see {' and '.join(self.doubts)}.")
        if self.target:
            return target_answer(self.target)
        verified = self.verification and verify_answer(self, self.verification)
        return verified or search_answer(self, self.baseline, "unfinished" in codes)


def assess(run: Run) -> Outcome:
    outcome = _assess(run)
    return replace(outcome, best_pick=None) if outcome.doubts else outcome


def _assess(run: Run) -> Outcome:
    experiment = run.experiment
    of_files, load = list(file_findings(run)), list(busy_machine(experiment, run.measurements))
    of_files += [*overrides_not_applied(run), *baseline_mismatch(run), *gpus_overridden(run)]
    load += slowed_by_jobs(run)
    if run.header.is_diagnosis:
        runs = [m for m in run.measurements if isinstance(m, ProfileMeasurement)]
        trials = build_trials(experiment, [m for m in runs if not m.variant][-1:])
        follow_ups = [m for m in runs if m.variant]
        found = [f for t in trials if t.runs for f in diagnose(experiment, t, follow_ups)]
        found, change = found + of_files + load, None
        for main in (trial.runs[0] for trial in trials if trial.runs):
            found = ranked(main, found)
            if run.earlier:
                change = compare(run.earlier.folder, run.earlier.measurement, main)
                found.insert(sum(own.is_problem for own in found), change.finding)
        diagnosed = Outcome(experiment, trials, set(), {}, None, found, follow_ups=follow_ups)
        return replace(diagnosed, change=change)
    if experiment.request.seeks_target:
        target = target_result(run)
        found = [*target_findings(target), *of_files, *load]
        return Outcome(
            **vars(target.search), findings=found, verification=target.test, target=target
        )
    result, checked = with_verification(search_result(run), run.learning_runs)
    found = [*progress_findings(experiment, result.trials), *of_files]
    if checked and checked.runs:
        found += verify_findings(experiment, checked)
    found += search_findings(result)
    return Outcome(**vars(result), findings=found + load, verification=checked)
