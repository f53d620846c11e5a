"""Logs every episode of a training, and evaluates Stable-Baselines3's final policy.

It shares no code with autotune. Python runs it at start-up, because its folder is on PYTHONPATH.
Each line of the file `$WHOLE_RUN_LOG` is `episode TIME LENGTH RETURN` or `final SECONDS RETURN`.
With `$WHOLE_RUN_SPAN`, it logs the CPU time between two env steps as `span SECONDS`, and exits.
With `$WHOLE_RUN_COMPILE`, it applies `torch.compile` to the script's networks, as a peer.
"""

import itertools
import json
import os
import sys
import time

EVALUATION_EPISODES = 20
_is_evaluating = False


def _log(*words):
    with open(os.environ["WHOLE_RUN_LOG"], "a") as file:
        print(*words, file=file)


def _watch_episodes(wrapper):
    """`gymnasium.make` puts this wrapper around every env, inside any that rescale rewards."""
    step, reset = wrapper.step, wrapper.reset

    def watched_step(self, action):
        result = step(self, action)
        self.clock_length += 1
        self.clock_return += float(result[1])
        return result

    def watched_reset(self, **options):
        if self.__dict__.get("clock_length") and not _is_evaluating:
            _log("episode", time.time(), self.clock_length, self.clock_return)
        self.clock_length, self.clock_return = 0, 0.0
        return reset(self, **options)

    wrapper.step, wrapper.reset = watched_step, watched_reset


def _time_span(wrapper, first, last, runs):
    """The runs whose logs are in one folder wait for each other, since some must compile first."""
    step, counter, times = wrapper.step, itertools.count(1), []

    def timed_step(self, action):
        if (count := next(counter)) == first:
            _log("ready")
            while len(os.listdir(os.path.dirname(os.environ["WHOLE_RUN_LOG"]))) < runs:
                time.sleep(0.05)
        if count in (first, last):
            times.append(time.process_time())
        if count == last:
            _log("span", times[1] - times[0])
            os._exit(0)
        return step(self, action)

    wrapper.step = timed_step


def _evaluate_after_learning(algorithm):
    learn = algorithm.learn

    def learn_and_evaluate(self, *args, **options):
        global _is_evaluating
        from stable_baselines3.common.evaluation import evaluate_policy

        result = learn(self, *args, **options)
        began, _is_evaluating = time.time(), True
        if normalised := self.get_vec_normalize_env():
            normalised.training = False
        mean, _ = evaluate_policy(self, self.get_env(), EVALUATION_EPISODES, warn=False)
        _log("final", time.time() - began, mean)
        return result

    algorithm.learn = learn_and_evaluate


def _compile_networks(torch):
    """A network is a module with layers that is called from outside any compiled one."""
    call, compiled = torch.nn.Module.__call__, {}
    torch._dynamo.config.recompile_limit = 64  # several networks may share one class

    def call_compiled(self, *args, **options):
        if torch.compiler.is_compiling() or not self._modules:
            return call(self, *args, **options)
        if self not in compiled:
            compiled[self] = torch.compile(self.forward, dynamic=False)
        return compiled[self](*args, **options)

    torch.nn.Module.__call__ = call_compiled


if sys.executable == os.environ["WHOLE_RUN_PYTHON"]:
    import gymnasium

    if span := os.environ.get("WHOLE_RUN_SPAN"):
        _time_span(gymnasium.wrappers.OrderEnforcing, *json.loads(span))
    else:
        _watch_episodes(gymnasium.wrappers.OrderEnforcing)
    if os.environ.get("WHOLE_RUN_COMPILE"):
        import torch._dynamo

        _compile_networks(torch)
    if os.environ.get("WHOLE_RUN_SB3"):
        from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
        from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

        _evaluate_after_learning(OnPolicyAlgorithm)
        _evaluate_after_learning(OffPolicyAlgorithm)
