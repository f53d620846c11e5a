"""The findings of a search, on simulated trainers whose knobs have known effects."""

from dataclasses import replace
from pathlib import Path

import pytest
from simulation import Simulator, simulate
from support import CPU_MACHINE, GPU_MACHINE, toy_experiment

from autotune.records.measurements import RATE, Gpu

EIGHT_GPUS = replace(GPU_MACHINE, gpus=tuple(Gpu(f"GPU-{n}", "Card", 16, 0) for n in range(8)))


def searched(model, noise=0.0, seed=0, machine=CPU_MACHINE, **keys):
    folder = Path(f"run-{len(list(Path().iterdir()))}")
    backend = Simulator(lambda task: model(**task.config), noise, seed)
    return {
        f.code: f.message
        for f in simulate(folder, toy_experiment(machine, **keys), backend).findings
    }


TWO_KNOBS = {"space": {"x": [1, 2, 4], "y": [1, 2]}, "baseline": {"x": 1, "y": 1}}


@pytest.mark.slow
def test_no_effect_names_the_idle_knob_and_needs_evidence():
    def count(effect, noise):
        runs = (searched(lambda x, y: x * effect**y, noise, s, **TWO_KNOBS) for s in range(10))
        return sum(findings.get("no_effect", "").startswith("y (1 to 2)") for findings in runs)

    assert (count(1, 0.02), count(1.15, 0.02), count(1, 0.3)) == (10, 0, 0)


def test_a_knob_that_changes_only_the_hardware_has_an_effect():
    assert "no_effect" not in searched(lambda x, y: {RATE: x, "cpu_cores": y}, **TWO_KNOBS)


def test_a_batch_size_that_never_arrives_is_named_however_noisy_the_runs():
    keys = {"space": {"batch_size": [32, 64]}, "baseline": {"batch_size": 32}}
    assert "still had 32.0 samples" in searched(lambda batch_size: 1, 0.3, **keys)["no_effect"]


@pytest.mark.parametrize(
    ("rates", "rules", "fires"),
    [
        ((1, 2, 3), [], True),
        ((1, 2, 2.1), [], False),
        ((1, 3, 2), [], False),
        ((1, 2, 3), ["x < 8"], False),
    ],
)
def test_a_range_is_too_narrow_only_where_more_is_likely_and_allowed(rates, rules, fires):
    findings = searched(lambda x, y: rates[x // 2], rules=rules, **TWO_KNOBS)
    assert ("Add 8 to the space" in findings.get("at_edge_of_space", "")) == fires


def test_a_range_that_ends_at_the_guard_is_not_too_narrow():
    findings = searched(lambda x, y: {RATE: x, "updates_per_step": 1 / x}, **TWO_KNOBS)
    assert "at_edge_of_space" not in findings


def test_noisy_runs_are_named():
    assert "noisy" in searched(lambda x, y: x, 0.3, **TWO_KNOBS)
    assert "noisy" not in searched(lambda x, y: x, 0.03, **TWO_KNOBS)


@pytest.mark.parametrize(
    ("rates", "codes"),
    [
        ({0: 50, 1: 100, 2: 105, 8: 90}, ["extra_gpus_wasted"]),
        ({0: 200, 1: 100, 2: 190, 8: 150}, ["extra_gpus_wasted", "cpu_faster"]),
        ({0: 50, 1: 100, 2: 190, 8: 700}, []),
    ],
)
def test_a_search_gives_the_scaling_over_gpus(rates, codes):
    def model(num_gpus):
        return {RATE: rates[num_gpus], "samples_per_step": 6}

    keys = {"space": {"num_gpus": list(rates)}, "baseline": {"num_gpus": 8}}
    findings = searched(model, machine=EIGHT_GPUS, **keys)
    findings.pop("gpu_unused")  # the simulator shows no GPU at work
    assert list(findings) == codes
    if codes:
        assert "A batch of 24 is 3 samples per GPU" in findings["extra_gpus_wasted"]
        assert "Use 1," in findings["extra_gpus_wasted"]


@pytest.mark.parametrize(("helped", "fires"), [((), True), ((4,), True), ((2, 3), False)])
def test_threads_are_called_wasted_only_if_most_twins_show_it(tmp_path, helped, fires):
    def model(task):
        x, threads = task.config["x"], task.config["num_threads"]
        return {RATE: 100 * (1.5 if x in helped and threads == 2 else 1), "cpu_cores": threads}

    space = toy_experiment(
        space={"x": [2, 3, 4], "num_threads": [1, 2]}, baseline={"x": 1, "num_threads": 2}
    )
    told = [f for f in simulate(tmp_path, space, model).findings if f.code == "too_many_threads"]
    assert [finding.message[:6] for finding in told] == ["Trial "] * fires
