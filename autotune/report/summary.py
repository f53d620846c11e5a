"""summary.json for programs, and recommended.yaml for people."""

import io
import json
import math
import textwrap
from dataclasses import asdict
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.representer import SafeRepresenter

from autotune.analysis.finding import Finding
from autotune.analysis.trials import Trial
from autotune.analysis.whole_run import TARGET_BUDGET_SEC
from autotune.diagnose.against import Change, Move
from autotune.diagnose.ranking import RankedLine, attribution_of, ranked_lines
from autotune.diagnose.wording import phase_rows
from autotune.records.invocation import as_written
from autotune.records.measurements import LearningMeasurement
from autotune.records.portable_yaml import represent_float, represent_text
from autotune.records.text import printable, significant
from autotune.report.labels import counts
from autotune.report.outcome import Outcome
from autotune.report.run_commands import RunCommand
from autotune.report.tables import rounded
from autotune.store.run import written_folder
from autotune.tuning.answer import median_to_target, reached_count, saved_sec, trained_run
from autotune.tuning.comparison import Arm
from autotune.tuning.curves import Returns, trained_sec
from autotune.tuning.picks import BASELINE

SUMMARY_FORMAT = 1


def summary(outcome: Outcome, commands: dict[str, RunCommand]) -> dict[str, Any]:
    space, baseline = outcome.experiment.space, outcome.baseline
    phases = phase_rows(baseline) if baseline else []
    picks = {name: _pick(outcome, trial, commands[name]) for name, trial in outcome.picks.items()}
    return {
        "format": SUMMARY_FORMAT,
        "baseline": {
            "config": space.shared_values(space.baseline),
            **_how_to_run(commands[BASELINE]),
            "metrics": rounded(baseline.metrics) if baseline else {},
        },
        "best_pick": outcome.best_pick,
        "picks": picks,
        "findings": [_finding(finding) for finding in outcome.findings],
        "phases": {row.name: round(row.share, 4) for row in phases},
        "lines": [_line(row) for row in ranked_lines(baseline.runs[0])]
        if baseline and baseline.runs
        else [],
        "gpu_syncs": _gpu_syncs(baseline),
        "against": _change(outcome.change) if outcome.change else None,
        "counts": counts(outcome),
        "verify": _verify(outcome),
        "time_to_target": _time_to_target(outcome) if outcome.seeks_target else None,
        "whole_run": None if outcome.is_diagnosis else _figures(asdict(outcome.whole_run)),
        "trained": _trained(outcome),
    }


def summary_json(outcome: Outcome, commands: dict[str, RunCommand]) -> str:
    return json.dumps(summary(outcome, commands), indent=2) + "\n"


def recommended_yaml(outcome: Outcome, commands: dict[str, RunCommand]) -> str:
    facts, best, answer = summary(outcome, commands), outcome.best, outcome.answer
    document = {
        "best_pick": outcome.best_pick,
        "config": outcome.experiment.space.shared_values(best.config) if best else None,
        **_how_to_run(commands.get(outcome.best_pick or "")),
        "picks": facts["picks"],
        "baseline": facts["baseline"],
    }
    comment = printable(f"{answer.headline}. {answer.detail}")
    output = io.StringIO()
    output.writelines(f"# {line}\n" for line in textwrap.wrap(" ".join(comment.split()), 98))
    yaml = YAML(typ="safe", pure=True)
    yaml.Representer = _Representer
    yaml.default_flow_style, yaml.width = False, 2**20  # a command stays on one line
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.dump(document, output)
    return output.getvalue()


def _finding(finding: Finding) -> dict[str, Any]:
    return {
        "code": finding.code,
        "message": finding.message,
        "severity": finding.severity.value,
        "evidence": _figures(dict(finding.evidence)),
        "location": finding.location and asdict(finding.location),
    }


def _line(row: RankedLine) -> dict[str, Any]:
    place = {"file": row.line.file, "line": row.line.line, "function": row.line.function}
    about = {"code": row.line.code, "beneath": row.beneath or None, "phase": row.phase}
    return {**place, **about, "share": round(row.share, 4)}


def _gpu_syncs(baseline: Trial | None) -> list[dict[str, Any]] | None:
    found = attribution_of(baseline.runs[0]) if baseline and baseline.runs else None
    if found is None or found.profile.gpu_syncs is None:
        return None
    return [
        asdict(sync.line)
        | {"beneath": sync.beneath or None, "per_sec": sync.per_sec, "per_step": sync.per_step}
        for sync in found.profile.gpu_syncs
    ]


def _change(change: Change) -> dict[str, Any]:
    def moved(moves: list[Move]) -> list[dict[str, Any]]:
        costs = (
            (move.name, significant(move.before_sec), significant(move.now_sec)) for move in moves
        )
        return [dict(zip(("name", "before_sec", "now_sec"), cost, strict=True)) for cost in costs]

    return {
        "folder": change.folder,
        "speedup": round(change.ratio, 4),
        "speedup_interval": change.interval and list(map(_finite, change.interval)),
        "phases": moved(change.phases),
        "lines": moved(change.lines),
    }


def _pick(outcome: Outcome, trial: Trial, command: RunCommand) -> dict[str, Any]:
    speedup = trial.speedup
    interval = [_finite(speedup.low), _finite(speedup.high)] if speedup and speedup.rounds else None
    return {
        "trial": trial.number,
        "learning_rate_factor": trial.rate_factor,
        "config": outcome.experiment.space.shared_values(trial.config),
        **_how_to_run(command),
        "metrics": rounded(trial.metrics),
        "speedup": round(speedup.ratio, 4) if speedup else None,
        "speedup_interval": interval,
        "learning": outcome.verdict(trial).value,
    }


def _verify(outcome: Outcome) -> dict[str, Any] | None:
    comparison, baseline = outcome.comparison, outcome.baseline
    if baseline is None or not (comparison.arms or comparison.baseline_runs):
        return None
    shown = comparison.winner or next(reversed(comparison.arms), None)
    by_evaluation = bool(shown and shown.levels and shown.levels.by_evaluation)
    asked = outcome.experiment.request.verify.returns
    references = (shown and shown.baseline_runs) or comparison.baseline_runs
    return {
        "target_return": comparison.target,
        "returns": asked or ("evaluation" if by_evaluation else "training"),
        "baseline": _runs(baseline, references),
        "finalists": list(map(_finalist, comparison.arms)),
    }


def _runs(trial: Trial, runs: list[LearningMeasurement]) -> dict[str, Any]:
    return {
        "trial": trial.number,
        "seeds": len(runs),
        "reached": reached_count(runs),
        "time_to_target_sec": median_to_target(runs, "seconds"),
        "steps_to_target": median_to_target(runs, "steps"),
        "reason": next((run.reason for run in runs if not run.ok), None),
    }


def _finalist(arm: Arm) -> dict[str, Any]:
    ratio, *interval = map(_finite, (arm.ratio.estimate[1], *arm.ratio.interval))
    levels = arm.levels
    compared = (levels.finalist, levels.baseline, levels.steps) if levels else (None, None, None)
    return {
        "learning": arm.verdict.value,
        **_runs(arm.trial, arm.runs),
        "reason": arm.failure and arm.failure.reason,
        "learning_rate_factor": arm.trial.rate_factor,
        "time_ratio": ratio,
        "time_ratio_interval": interval,
        **_figures(dict(zip(("return", "baseline_return", "env_steps"), compared, strict=True))),
    }


def _time_to_target(outcome: Outcome) -> dict[str, Any]:
    comparison, spent_sec = outcome.comparison, outcome.whole_run.search_sec
    saved = saved_sec(comparison.winner) if comparison.winner else None
    shown = comparison.winner or next(reversed(comparison.arms), None)
    past = None
    if shown and shown.long_run and (learning := shown.long_run.learning).curve:
        space = outcome.experiment.space
        curves = (m.learning.curve for m in comparison.runs if space.is_baseline(m.config))
        later = (mean for curve in curves for sec, _, mean in curve if sec >= trained_sec(learning))
        past = {"seconds": trained_sec(learning), "return": Returns.of(learning).final.mean}
        past = _figures(past | {"baseline_return": next(later, None)})
    return {
        "budget_sec": outcome.experiment.request.budget.time or TARGET_BUDGET_SEC,
        **_figures({"spent_sec": spent_sec, "saved_sec": saved}),
        "payback_runs": math.ceil(spent_sec / saved) if spent_sec and saved else None,
        "past_target": past,
    }


def _trained(outcome: Outcome) -> dict[str, Any] | None:
    if not outcome.trained_note or (run := trained_run(outcome.comparison)) is None:
        return None
    return {"seed": run.seed, "files": written_folder(run.log), "log": run.log}


def _figures(values: dict[str, Any]) -> dict[str, Any]:
    return {name: significant(v) if isinstance(v, float) else v for name, v in values.items()}


def _finite(value: float) -> float | None:
    """JSON has no infinity, so what is unbounded is null."""
    return round(value, 4) if value < math.inf else None


def _how_to_run(command: RunCommand | None) -> dict[str, Any]:
    if command is None:
        return {"environ": {}, "command": None}
    how = {"environ": as_written(command.invocation.environ), "command": command.line}
    if command.unedited_line:
        overrides = {
            k: value for k, value in command.invocation.overrides.items() if value is not None
        }
        how |= {"overrides": as_written(overrides), "edits": list(map(asdict, command.changes))}
    return how


class _Representer(SafeRepresenter):
    def ignore_aliases(self, data: Any) -> bool:
        return True


_Representer.add_representer(float, represent_float)
_Representer.add_representer(str, represent_text)
