"""Configs that cannot fit on the GPU, or barely do, on simulated measurements."""

import pytest
from simulation import simulate
from support import GPU_MACHINE, toy_experiment

from autotune.records.measurements import RATE, GpuUse

pytestmark = pytest.mark.usefixtures("no_fsync")


def search(folder, gib_of, space, **keys):
    def model(task):
        if (gib := gib_of(**task.config)) > 16:
            return "out of memory"
        metrics = {RATE: 100 * task.config["envs"] ** 0.5, "gpu_memory_gib": gib}
        return metrics | {"gpu_util_pct": 50, "gpus": (GpuUse("GPU-a", 50, 50, gib),)}

    baseline = {name: values[0] for name, values in space.items()}
    experiment = toy_experiment(GPU_MACHINE, space=space, baseline=baseline, **keys)
    return simulate(folder, experiment, model)


def test_configs_that_cannot_fit_are_left_out_and_all_that_can_are_not(tmp_path):
    space = {"envs": [1, 2, 4, 8, 16, 32], "rollout": [1, 2, 4, 8, 16]}
    outcome = search(
        tmp_path, lambda envs, rollout: 1 + envs * rollout / 3, space, budget={"trials": 30}
    )
    tried = {(trial.config["envs"], trial.config["rollout"]) for trial in outcome.trials}
    assert tried >= {(n, m) for n in space["envs"] for m in space["rollout"] if n * m <= 32}
    (left_out,) = [own for own in outcome.findings if own.code == "gpu_memory_limit"]
    assert left_out.evidence["configs"] == 30 - len(tried) >= 7  # of 10 that cannot fit


def test_memory_that_a_framework_reserves_rules_nothing_out(tmp_path):
    space = {"envs": [1, 2, 4, 8, 16, 4096]}
    outcome = search(
        tmp_path, lambda envs: 15.2 + 0.001 * min(envs, 16), space, budget={"trials": 6}
    )
    assert outcome.best.config == {"envs": 4096}


@pytest.mark.parametrize(("limits", "envs"), [({}, 8), ({"gpu_memory_gib": {"max": 16}}, 15)])
def test_the_recommendation_keeps_headroom_unless_the_user_sets_a_limit(tmp_path, limits, envs):
    outcome = search(tmp_path, lambda envs: envs + 0.5, {"envs": [1, 8, 15]}, limits=limits)
    assert outcome.best.config == {"envs": envs}
