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
from autotune.diagnose.against import Change, Move
from autotune.diagnose.ranking import RankedLine, attribution_of, ranked_lines
from autotune.diagnose.wording import phase_rows
from autotune.records.invocation import as_written
from autotune.records.portable_yaml import represent_float, represent_text
from autotune.records.text import printable, significant
from autotune.report.labels import counts
from autotune.report.outcome import Outcome
from autotune.report.run_commands import RunCommand
from autotune.report.tables import rounded
from autotune.tuning.picks import BASELINE
from autotune.tuning.target.analysis import TargetResult
from autotune.tuning.verify.verdicts import Arm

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
        "time_to_target": _time_to_target(outcome.target) if outcome.target else None,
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
    note = outcome.learning_note(best)
    comment = printable(f"{answer.headline}. {answer.detail} {note}")
    output = io.StringIO()
    output.writelines(f"# {line}\n" for line in textwrap.wrap(" ".join(comment.split()), 98))
    yaml = YAML(typ="safe", pure=True)
    yaml.Representer = _Representer
    yaml.default_flow_style, yaml.width = False, 2**20  # a command stays on one line
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.dump(document, output)
    return output.getvalue()


def _finding(finding: Finding) -> dict[str, Any]:
    evidence = finding.evidence.items()
    return {
        "code": finding.code,
        "message": finding.message,
        "severity": finding.severity.value,
        "evidence": {k: significant(v) if isinstance(v, float) else v for k, v in evidence},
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
        asdict(own.line)
        | {"beneath": own.beneath or None, "per_sec": own.per_sec, "per_step": own.per_step}
        for own in found.profile.gpu_syncs
    ]


def _change(change: Change) -> dict[str, Any]:
    def moved(moves: list[Move]) -> list[dict[str, Any]]:
        costs = ((own.name, significant(own.before_sec), significant(own.now_sec)) for own in moves)
        return [dict(zip(("name", "before_sec", "now_sec"), own, strict=True)) for own in costs]

    return {
        "folder": change.folder,
        "speedup": round(change.ratio, 4),
        "speedup_interval": change.interval and list(map(_finite, change.interval)),
        "phases": moved(change.phases),
        "lines": moved(change.lines),
    }


def _pick(outcome: Outcome, trial: Trial, command: RunCommand) -> dict[str, Any]:
    speedup = trial.speedup
    return {
        "trial": trial.number,
        "learning_rate_factor": trial.rate_factor,
        "config": outcome.experiment.space.shared_values(trial.config),
        **_how_to_run(command),
        "metrics": rounded(trial.metrics),
        "speedup": round(speedup.ratio, 4) if speedup else None,
        "speedup_interval": [_finite(speedup.low), _finite(speedup.high)] if speedup else None,
        "learning": outcome.verdict(trial).value,
    }


def _verify(outcome: Outcome) -> dict[str, Any] | None:
    checked = outcome.started_verification
    if checked is None:
        return None
    baseline, finalists = _arm(checked.baseline), list(map(_finalist, checked.arms))
    target = {"target_return": checked.target, "returns": outcome.experiment.request.verify.returns}
    return {**target, "baseline": baseline, "finalists": finalists}


def _arm(arm: Arm) -> dict[str, Any]:
    return {
        "trial": arm.trial.number,
        "seeds": len(arm.runs),
        "reached": len(arm.reached),
        "time_to_target_sec": arm.median_of("seconds"),
        "steps_to_target": arm.median_of("steps"),
        "reason": arm.failure.reason if arm.failure else None,
    }


def _finalist(arm: Arm) -> dict[str, Any]:
    ratio, *interval = map(_finite, (arm.ratio.estimate[1], *arm.ratio.interval))
    ratios = {"time_ratio": ratio, "time_ratio_interval": interval}
    scaling = {"learning_rate_factor": arm.trial.rate_factor}
    return {"learning": arm.verdict.value, **_arm(arm), **scaling, **ratios}


def _time_to_target(result: TargetResult) -> dict[str, Any]:
    past = result.past_target
    return {
        "budget_sec": result.history.budget_sec,
        "spent_sec": round(result.history.spent_sec, 3),
        "saved_sec": result.saved_sec and round(result.saved_sec, 3),
        "payback_runs": result.payback_runs,
        "past_target": past
        and {
            "seconds": round(past.seconds, 3),
            "return": significant(past.own_return),
            "baseline_return": significant(past.baseline_return),
        },
    }


def _finite(value: float) -> float | None:
    """JSON has no infinity, so what is unbounded is null."""
    return round(value, 4) if value < math.inf else None


def _how_to_run(command: RunCommand | None) -> dict[str, Any]:
    if command is None:
        return {"environ": {}, "command": None}
    how = {"environ": as_written(command.invocation.environ), "command": command.line}
    if command.unedited_line:
        overrides = {k: own for k, own in command.invocation.overrides.items() if own is not None}
        how |= {"overrides": as_written(overrides), "edits": list(map(asdict, command.changes))}
    return how


class _Representer(SafeRepresenter):
    def ignore_aliases(self, data: Any) -> bool:
        return True


_Representer.add_representer(float, represent_float)
_Representer.add_representer(str, represent_text)
