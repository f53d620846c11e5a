"""summary.json for programs, and recommended.yaml for people."""

import io
import json
import math
import textwrap
from dataclasses import asdict
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.representer import SafeRepresenter

from autotune.analysis.learning import Arm
from autotune.analysis.outcome import Outcome
from autotune.analysis.picks import BASELINE
from autotune.analysis.trials import Trial
from autotune.report.learning_words import learning_note, shown_check
from autotune.report.recipes import Recipe
from autotune.report.tables import rounded
from autotune.report.time_words import phase_rows
from autotune.report.words import answer
from autotune.space.portable_yaml import represent_float, represent_text
from autotune.text import printable

SUMMARY_FORMAT = 1


def summary(outcome: Outcome, recipes: dict[str, Recipe]) -> dict[str, Any]:
    space, baseline = outcome.space, outcome.baseline
    return {
        "format": SUMMARY_FORMAT,
        "baseline": {
            "config": {**space.fixed, **space.baseline},
            **_how_to_run(recipes[BASELINE]),
            "metrics": rounded(baseline.metrics) if baseline else {},
        },
        "best_pick": outcome.best_pick,
        "picks": {
            name: _pick(outcome, trial, recipes[name]) for name, trial in outcome.picks.items()
        },
        "findings": [asdict(finding) for finding in outcome.findings],
        "phases": {row.name: round(row.share, 4) for row in phase_rows(baseline)}
        if baseline
        else {},
        "verify": _verify(outcome),
    }


def summary_json(outcome: Outcome, recipes: dict[str, Recipe]) -> str:
    return json.dumps(summary(outcome, recipes), indent=2) + "\n"


def recommended_yaml(outcome: Outcome, recipes: dict[str, Recipe]) -> str:
    facts, best, said = summary(outcome, recipes), outcome.best, answer(outcome)
    document = {
        "best_pick": outcome.best_pick,
        "config": outcome.full_config(best) if best else None,
        **_how_to_run(recipes.get(outcome.best_pick or "")),
        "picks": facts["picks"],
        "baseline": facts["baseline"],
    }
    comment = printable(f"{said.headline}. {said.detail} {learning_note(outcome, best)}")
    output = io.StringIO()
    output.writelines(f"# {line}\n" for line in textwrap.wrap(" ".join(comment.split()), 98))
    yaml = YAML(typ="safe", pure=True)
    yaml.Representer = _Representer
    yaml.default_flow_style, yaml.width = False, 2**20  # a command stays on one line
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.dump(document, output)
    return output.getvalue()


def _pick(outcome: Outcome, trial: Trial, recipe: Recipe) -> dict[str, Any]:
    speedup = trial.speedup
    return {
        "trial": trial.number,
        "config": outcome.full_config(trial),
        **_how_to_run(recipe),
        "metrics": rounded(trial.metrics),
        "speedup": round(speedup.ratio, 4) if speedup else None,
        "speedup_interval": [round(speedup.low, 4), round(speedup.high, 4)] if speedup else None,
        "learning": outcome.learning(trial).value,
    }


def _verify(outcome: Outcome) -> dict[str, Any] | None:
    checked = shown_check(outcome)
    if checked is None:
        return None
    return {
        "target_return": checked.target,
        "baseline": _arm(checked.baseline),
        "finalists": [
            {"learning": arm.verdict.value, **_arm(arm), **_time_ratio(arm)} for arm in checked.arms
        ],
    }


def _arm(arm: Arm) -> dict[str, Any]:
    return {
        "trial": arm.trial.number,
        "seeds": len(arm.runs),
        "reached": len(arm.reached),
        "time_to_target_sec": arm.median_of("seconds"),
        "steps_to_target": arm.median_of("steps"),
        "reason": arm.failure.reason if arm.failure else None,
    }


def _time_ratio(arm: Arm) -> dict[str, Any]:
    """JSON has no infinity, so what is unbounded is null."""
    values = (arm.ratio.estimate[1], *arm.ratio.interval) if arm.ratio else (math.inf, 0, math.inf)
    ratio, *interval = (round(value, 4) if value < math.inf else None for value in values)
    return {"time_ratio": ratio, "time_ratio_interval": interval}


def _how_to_run(recipe: Recipe | None) -> dict[str, Any]:
    if recipe is None:
        return {"environ": {}, "command": None}
    return {"environ": recipe.invocation.environ, "command": recipe.command}


class _Representer(SafeRepresenter):
    def ignore_aliases(self, data: Any) -> bool:
        return True


_Representer.add_representer(float, represent_float)
_Representer.add_representer(str, represent_text)
