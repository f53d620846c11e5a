"""The probe against RLlib's own counts, in an interpreter that has no autotune."""

import probed
import pytest
from support import ROOT

# Ray kills its actors, so they are asked for their last totals first. A search needs no such thing.
COUNT = """
    import runpy, sys
    from ray.rllib.algorithms.algorithm import Algorithm

    def flush(_):
        sys.modules["_autotune_agent.probe.state"].counters.flush()

    def count_and_stop(algorithm, stop=Algorithm.stop):
        result = sys._getframe(1).f_globals["result"]
        algorithm.env_runner_group.foreach_env_runner(flush)
        algorithm.learner_group.foreach_learner(flush)
        tell([
            int(result["env_runners"]["num_env_steps_sampled_lifetime"]),
            int(result["learners"]["default_policy"]["num_module_steps_trained_lifetime"]),
        ])
        stop(algorithm)

    Algorithm.stop = count_and_stop
    sys.argv.pop(0)
    runpy.run_path(sys.argv[0], run_name="__main__")
"""


def count(with_rllib, name, arguments):
    shipped = ROOT / "search_spaces" / "rllib" / name
    command = [*with_rllib, "python", probed.script(COUNT), shipped, *arguments.split()]
    return probed.run(*command, environ={"PYTHONPATH": ""})


@pytest.mark.parametrize(
    "layout",
    [
        "--env-runners 0",
        "--env-runners 2 --envs-per-runner 2 --learners 1",
        "--env-runners 0 --learners 2",
    ],
)
def test_dqn_is_counted_as_rllib_counts_it(with_rllib, layout):
    totals = count(with_rllib, "dqn.py", f"{layout} --steps 1300")
    steps, samples = totals.told
    assert samples > 0
    batch = 64 if "--learners 2" in layout else 32  # the learners update together
    assert totals.work == (steps, samples // batch, samples)


def test_impala_is_counted_as_rllib_counts_it(with_rllib):
    totals = count(with_rllib, "impala.py", "--envs-per-runner 4 --steps 6000")
    steps, samples = totals.told
    # Its runner and learner go on after the result, with a few fragments and batches under way.
    assert 0 < steps <= totals.steps <= steps + 4 * (4 * 50)
    assert 0 < samples <= totals.samples <= samples + 4 * 700
