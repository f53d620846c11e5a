"""The executor and the search on a simulated cluster. tests/cluster has a real one."""

from itertools import count

import pytest
from simulation import Recorder, SimulatedCluster, Simulator, simulate
from support import toy_experiment

from autotune import AutotuneError, TrainerError
from autotune.runner.backend import NodeLost
from autotune.stats.intervals import CHECK_ROUNDS
from autotune.store.run import read_run

pytestmark = pytest.mark.usefixtures("no_fsync")


def line(most=12, **keys):
    return toy_experiment(space={"x": {"min": 1, "max": most}}, baseline={"x": 1}, **keys)


def cluster(model=lambda task: 100 * task.config["x"], nodes="abcd", noise=0.0, seed=0, **options):
    return SimulatedCluster(Simulator(model, noise, seed), nodes, **options)


@pytest.mark.parametrize("nodes", ["ab", "abcd", [f"n{n}" for n in range(40)]])
def test_each_node_starts_with_the_baseline_and_the_budget_holds(tmp_path, nodes):
    backend = cluster(nodes=nodes)
    outcome = simulate(tmp_path, line(50, budget={"trials": 15}), backend)
    assert [task.config["x"] for task in backend.tasks[: len(nodes)]] == [1] * len(nodes)
    firsts = [task.config["x"] for task in backend.tasks if not task.round + task.repeat]
    assert len(firsts) == len(set(firsts)) == len(outcome.trials) == 15
    assert len(set(backend.logs)) == len(backend.tasks)
    assert outcome.best.config["x"] == max(firsts)
    assert outcome.best.speedup.rounds == 3


@pytest.mark.parametrize("seed", range(4))
def test_rounds_keep_to_one_node_and_end_at_a_check(tmp_path, seed):
    backend = cluster(lambda task: 100, noise=0.1, seed=seed)
    outcome = simulate(tmp_path, line(3), backend, seed)
    rounds = {(task.round, task.node) for task in backend.tasks if task.round}
    assert len(rounds) == len(dict(rounds)) >= len({node for _, node in rounds}) > 1
    assert max(t.speedup.rounds for t in outcome.trials if t.speedup) in CHECK_ROUNDS


def test_a_slow_node_neither_hides_the_best_config_nor_changes_its_speed_up(tmp_path):
    def model(task):
        return (100 + 10 * task.config["x"]) * (0.5 if task.node in "ab" else 1)

    for seed in range(4):
        best = simulate(tmp_path / str(seed), line(), cluster(model, noise=0.005), seed).best
        assert (best.config["x"], best.speedup.ratio) == (12, pytest.approx(2, rel=0.02))


@pytest.mark.parametrize("at", [0, 5, 9, 16, 19, 22])
def test_a_node_that_dies_at_any_moment_costs_only_its_run(tmp_path, at):
    backend, listener = cluster(), Recorder()
    backend.dies = lambda task: len(backend.tasks) > at and task is backend.tasks[at]
    outcome = simulate(tmp_path, line(), backend, listener=listener)
    assert [(trial.status, trial.feasible) for trial in outcome.trials] == [("ok", True)] * 12
    assert (outcome.best.speedup.ratio, outcome.best.speedup.rounds) == (pytest.approx(12), 3)
    assert [own for own in listener.notices if own.startswith("Node")] == [
        f"Node {backend.tasks[at].node} is left out from here on, and others do its work: it died."
    ]


def test_one_config_does_not_take_down_the_whole_cluster(tmp_path):
    backend = cluster(dies=lambda task: task.config["x"] == 12)
    outcome = simulate(tmp_path, line(), backend)
    (fatal,) = [trial for trial in outcome.trials if trial.failure]
    assert (fatal.config, len(backend.names), outcome.best.config) == ({"x": 12}, 2, {"x": 11})


def test_when_the_last_node_dies_the_search_resumes_on_others(tmp_path):
    backend = cluster(nodes="ab")
    backend.dies = lambda task: len(backend.tasks) > 6
    with pytest.raises(AutotuneError, match="The last node"):
        simulate(tmp_path, line(), backend)
    kept, others = read_run(tmp_path).measurements, cluster(nodes="xy")
    assert simulate(tmp_path, line(), others).best.config == {"x": 12}
    assert [task.config["x"] for task in others.tasks[:2]] == [1, 1]
    assert read_run(tmp_path).measurements[: len(kept)] == kept

    done = cluster(nodes="pq")
    simulate(tmp_path, line(), done)
    assert done.tasks == []


def test_a_node_on_which_the_baseline_fails_gets_no_trial(tmp_path):
    backend = cluster(lambda task: "no such module" if task.node == "c" else 100 * task.config["x"])
    outcome = simulate(tmp_path / "one", line(), backend)
    assert {task.config["x"] for task in backend.tasks if task.node == "c"} == {1}
    assert all(trial.feasible for trial in outcome.trials)
    with pytest.raises(TrainerError, match="no such module"):
        simulate(tmp_path / "all", line(), cluster(lambda task: "no such module"))


def test_a_time_budget_holds_on_a_cluster(tmp_path):
    backend = cluster()
    outcome = simulate(tmp_path, line(900, budget={"trials": None, "time": 50}), backend)
    assert backend.now <= 50
    assert (outcome.best_pick, len(outcome.trials) > 12) == ("fastest", True)


@pytest.mark.parametrize("cut", [6, 19, 21])
def test_after_a_resume_a_broken_node_still_gets_no_config_blamed(tmp_path, cut):
    def model(task):
        if next(calls) == cut:
            raise KeyboardInterrupt
        return "no such module" if task.node in "cx" else 100 * task.config["x"]

    calls = count()
    with pytest.raises(KeyboardInterrupt):
        simulate(tmp_path, line(), cluster(model, "abc"))
    outcome = simulate(tmp_path, line(), cluster(model, "xcab"))
    assert all(trial.feasible for trial in outcome.trials)
    assert (outcome.best.config, outcome.best.confirmed) == ({"x": 12}, True)


def test_nodes_that_are_lost_together_are_not_put_down_to_the_config(tmp_path):
    backend = cluster(dies=lambda task: task.round and task.config["x"] == 12 and task.node in "ab")
    finish = backend.finish

    def found_dead():
        node, end = finish()
        return node, NodeLost("it died", had_begun=False) if isinstance(end, NodeLost) else end

    backend.finish = found_dead
    assert simulate(tmp_path, line(), backend).best.config == {"x": 12}
    assert backend.names == ["c", "d"]
