"""Actor processes, which play on the CPU and hand rollouts to a learner through shared memory.

Each actor has a few slots. It fills one that the learner has granted, and says when it is done.
So an actor that is ahead of the learner waits, and only numbers ever cross a pipe.
"""

from collections import deque
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import numpy as np
import torch
from torch import nn

from autotune.agent.meter import Meter
from autotune.trainers.children import Children, Parent, Shared
from autotune.trainers.device import inference
from autotune.trainers.envs import Envs
from autotune.trainers.optimiser import flatten
from autotune.trainers.ranks import Rank, part_of
from autotune.trainers.rollout import Array, Rollout, collect, new_rollout
from autotune.trainers.task import Task

# Of an actor. With many more, their grants and its answers could fill the pipe in both directions.
MOST_SLOTS = 64


@dataclass(frozen=True)
class Behaviour:
    """How a trainer's actors play."""

    make_network: Callable[[], nn.Module]
    output_size: int
    # From the envs' numbers among all of the run's, a generator, and the network's output.
    choose: Callable[[range, np.random.Generator, Array], Array]
    looks_ahead: bool  # as in ``collect``


class Actors:
    """This rank's share of the actors. Make them before any thread, since they fork."""

    def __init__(
        self,
        rank: Rank,
        task: Task,
        s: SimpleNamespace,
        behaviour: Behaviour,
        network: nn.Module,
        slots_each: int,
        meter: Meter,
    ) -> None:
        weights, version = Shared(flatten(network).shape, np.float32), Shared((1,), np.int64)
        self._weights, self._version = torch.from_numpy(weights.view()), version.view()
        self._slots: list[list[Rollout[Array]]] = []
        each = []
        for actor in part_of(s.num_actors, rank.index, rank.count):
            envs = part_of(s.num_envs, actor, s.num_actors)
            sizes = (s.rollout_length, len(envs), behaviour.output_size)
            slots = [new_rollout(task, *sizes, make=Shared) for _ in range(slots_each)]
            self._slots.append([_viewed(slot) for slot in slots])
            each.append((task, s, behaviour, envs, slots, weights, version, meter))
        self._children = Children("actor", _act, each)
        self._next_slot = [0] * len(each)
        self._filled: deque[tuple[int, int]] = deque()  # the actor, and its weights' version

    def begin(self, weights: torch.Tensor) -> None:
        self.publish(weights, 0)
        for actor, slots in enumerate(self._slots):
            for slot in range(len(slots)):
                self._children.send(actor, slot)

    def publish(self, weights: torch.Tensor, version: int) -> None:
        """With no lock. An actor that reads a mix of two versions records what that mix did."""
        self._weights.copy_(weights)
        self._version[0] = version

    def check(self) -> None:
        """Raises RuntimeError if an actor has ended."""
        while arrived := self._children.receive(wait=False):
            self._filled += arrived

    def oldest(self) -> tuple[Rollout[Array], int]:
        """The first rollout not yet given back, and the version of the weights that played it."""
        self.check()
        if not self._filled:
            self._filled += self._children.receive()
        actor, version = self._filled[0]
        return self._slots[actor][self._next_slot[actor]], version

    def give_back(self) -> None:
        actor, _ = self._filled.popleft()
        self._children.send(actor, self._next_slot[actor])
        self._next_slot[actor] = (self._next_slot[actor] + 1) % len(self._slots[actor])

    def close(self) -> None:
        self._children.close()


def _act(
    learner: Parent,
    task: Task,
    s: SimpleNamespace,
    behaviour: Behaviour,
    numbers: range,
    shared_slots: list[Rollout[Shared]],
    shared_weights: Shared,
    shared_version: Shared,
    meter: Meter,
) -> None:
    torch.set_num_threads(1)  # first of all: a forked process would hang on its parent's threads
    # An env's seed follows from its number, so it is the same for any count of actors or ranks.
    env_seed = int(np.random.SeedSequence(meter.seed).generate_state(1)[0]) + numbers.start
    rng = np.random.default_rng([meter.seed, numbers.start, 1])
    with closing(Envs(task, len(numbers), s, env_seed)) as envs:
        network = behaviour.make_network()
        weights, infer = flatten(network), inference(network, envs.obs)
        latest, latest_version = torch.from_numpy(shared_weights.view()), shared_version.view()
        slots, version = [_viewed(slot) for slot in shared_slots], -1
        choose = partial(behaviour.choose, numbers, rng)
        while True:
            slot = slots[learner.receive()]
            if version != latest_version[0]:
                with meter.phase("inference"):
                    version = int(latest_version[0])
                    weights.copy_(latest)
            collect(slot, envs, infer, choose, meter, behaviour.looks_ahead)
            learner.send(version)


def _viewed(slot: Rollout[Shared]) -> Rollout[Array]:
    return Rollout(*(array.view() for array in slot))
