"""summary.json for programs, and recommended.yaml for people."""

import io
import json
import re
import textwrap
from dataclasses import asdict
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.representer import SafeRepresenter

from autotune.analysis.outcome import Outcome
from autotune.analysis.trials import Trial
from autotune.report.tables import rounded
from autotune.report.text import printable
from autotune.report.words import LEARNING, LEARNING_NOTE, answer

SUMMARY_FORMAT = 1


def summary(outcome: Outcome) -> dict[str, Any]:
    space, baseline = outcome.space, outcome.baseline
    return {
        "format": SUMMARY_FORMAT,
        "baseline": {
            "config": {**space.fixed, **space.baseline},
            "environ": space.environ(space.baseline),
            "metrics": rounded(baseline.metrics) if baseline else {},
        },
        "best_pick": outcome.best_pick,
        "picks": {name: _pick(outcome, trial) for name, trial in outcome.picks.items()},
        "findings": [asdict(finding) for finding in outcome.findings],
    }


def summary_json(outcome: Outcome) -> str:
    return json.dumps(summary(outcome), indent=2) + "\n"


def recommended_yaml(outcome: Outcome) -> str:
    facts, best, said = summary(outcome), outcome.best, answer(outcome)
    document = {
        "best_pick": outcome.best_pick,
        "config": outcome.full_config(best) if best else None,
        "environ": outcome.space.environ(best.config) if best else {},
        "picks": facts["picks"],
        "baseline": facts["baseline"],
    }
    comment = printable(f"{said.headline}. {said.detail} {LEARNING_NOTE}")
    output = io.StringIO()
    output.writelines(f"# {line}\n" for line in textwrap.wrap(" ".join(comment.split()), 98))
    yaml = YAML(typ="safe", pure=True)
    yaml.Representer = _Representer
    yaml.default_flow_style = False
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.dump(document, output)
    return output.getvalue()


def _pick(outcome: Outcome, trial: Trial) -> dict[str, Any]:
    speedup = trial.speedup
    return {
        "trial": trial.number,
        "config": outcome.full_config(trial),
        "environ": outcome.space.environ(trial.config),
        "metrics": rounded(trial.metrics),
        "speedup": round(speedup.ratio, 4) if speedup else None,
        "speedup_interval": [round(speedup.low, 4), round(speedup.high, 4)] if speedup else None,
        "learning": LEARNING,
    }


class _Representer(SafeRepresenter):
    """Writes what YAML 1.1 (PyYAML) and YAML 1.2 read alike."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def number(self, value: float) -> Any:
        # YAML 1.1 takes 1e-05 for text: it wants a point in the mantissa.
        spelled = re.sub(r"^(-?\d+)e", r"\1.0e", repr(value))
        return self.represent_scalar("tag:yaml.org,2002:float", spelled)

    def words(self, value: str) -> Any:
        is_keyword = value.lower() in ("y", "n", "yes", "no", "on", "off", "true", "false", "null")
        is_plain = re.fullmatch(r"[A-Za-z][\w./-]*", value) and not is_keyword
        return self.represent_scalar("tag:yaml.org,2002:str", value, None if is_plain else '"')


_Representer.add_representer(float, _Representer.number)
_Representer.add_representer(str, _Representer.words)
