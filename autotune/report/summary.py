"""summary.json for programs, and recommended.yaml for people."""

import io
import json
import textwrap
from dataclasses import asdict
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.representer import SafeRepresenter

from autotune.analysis.outcome import Outcome
from autotune.analysis.picks import BASELINE
from autotune.analysis.trials import Trial
from autotune.report.recipes import Recipe
from autotune.report.tables import rounded
from autotune.report.text import printable
from autotune.report.words import LEARNING, LEARNING_NOTE, answer
from autotune.space.portable_yaml import represent_float, represent_text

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
    comment = printable(f"{said.headline}. {said.detail} {LEARNING_NOTE}")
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
        "learning": LEARNING,
    }


def _how_to_run(recipe: Recipe | None) -> dict[str, Any]:
    if recipe is None:
        return {"environ": {}, "command": None}
    return {"environ": recipe.invocation.environ, "command": recipe.command}


class _Representer(SafeRepresenter):
    def ignore_aliases(self, data: Any) -> bool:
        return True


_Representer.add_representer(float, represent_float)
_Representer.add_representer(str, represent_text)
