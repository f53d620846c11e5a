"""GAE, V-trace, n-step returns, the losses and the optimiser, against values worked by hand."""

import copy
import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from training import noise, played, weights

from autotune.trainers import apex, impala, ppo
from autotune.trainers.device import inference
from autotune.trainers.knobs import PPO
from autotune.trainers.networks import ActorCritic, Categorical, Gaussian, q_network
from autotune.trainers.optimiser import Optimiser
from autotune.trainers.q_learner import QLearner
from autotune.trainers.ranks import Rank
from autotune.trainers.replay import AHEAD, DISCOUNT, REWARD
from autotune.trainers.rollout import discounted_sums, on_device
from autotune.trainers.task import task_for

CPU = torch.device("cpu")
ALONE = Rank(0, 1, CPU)
S = SimpleNamespace(**PPO.defaults)


def column(*values):
    return torch.tensor(values, dtype=torch.float32)[:, None]


@pytest.mark.parametrize("length", [1, 2, 3, 8, 37])
def test_discounted_sums_are_those_of_a_plain_loop(length):
    terms, decay = torch.rand(2, length, 3, generator=torch.manual_seed(length))
    expected = terms.clone()
    for t in reversed(range(length - 1)):
        expected[t] += decay[t] * expected[t + 1]
    assert torch.allclose(discounted_sums(terms, decay), expected)


@pytest.mark.parametrize(
    ("endings", "expected"),
    [
        # With gamma 0.5, the errors are 1 + 4/2 - 2, 2 + 8/2 - 4, 3 + 6/2 - 8 and 4 + 10/2 - 6.
        ("....", [1 + (2 + (-2 + 3 / 4) / 4) / 4, 2 + (-2 + 3 / 4) / 4, -2 + 3 / 4, 3]),
        (".CR.", [1 + 2 / 4, 2, 3]),  # a time limit keeps the value of the last observation, 8
        (".TR.", [1 - 2 / 4, 2 - 4, 3]),
    ],
)
def test_gae(endings, expected):
    rollout = on_device(played([1, 2, 3, 4], endings), CPU)
    advantage = ppo.gae(rollout, column(2, 4, 8, 6, 10), gamma=0.5, lambda_=0.5)
    assert advantage[rollout.real].tolist() == expected


@pytest.mark.parametrize(
    ("endings", "targets", "advantages"),
    [
        # The errors are 1, 2 and -2, and the clipped ratios 1, 0.5 and 0.25. From the end:
        # v2 = 8 + 0.25 * -2, v1 = 4 + 0.5 * 2 + 0.5 * 0.5 * (7.5 - 8), v0 = 2 + 1 + 0.5 * 0.875.
        ("...", [3.4375, 4.875, 7.5], [1 + 4.875 / 2 - 2, 0.5 * (2 + 7.5 / 2 - 4), -0.5]),
        (".CR", [3.5, 5], [1 + 5 / 2 - 2, 0.5 * (2 + 8 / 2 - 4)]),
        (".TR", [2.5, 3], [1 + 3 / 2 - 2, 0.5 * (2 - 4)]),
    ],
)
def test_vtrace(endings, targets, advantages):
    batch = on_device(played([1, 2, 3], endings), CPU)
    results = impala.vtrace(batch, column(2, 4, 8, 6), column(3, 0.5, 0.25), gamma=0.5)
    assert [result[batch.real].tolist() for result in results] == [targets, advantages]


@pytest.mark.parametrize(
    ("endings", "expected"),
    [
        # The reward, the discount, the steps ahead, and the error by the actor's values.
        ("....", [(3, 1 / 8, 3, 7), (6, 1 / 8, 3, 10.25), (8, 1 / 4, 2, 17.5), (8, 1 / 2, 1, 29)]),
        (".CR.", [(2, 1 / 4, 2, 8.5), (2, 1 / 2, 1, 15), (8, 1 / 2, 1, 29)]),
        (".TR.", [(2, 0, 2, 1), (2, 0, 1, 0), (8, 1 / 2, 1, 29)]),
    ],
)
def test_n_step_returns(endings, expected):
    values = [[1, 10], [2, 20], [3, 30], [4, 40], [5, 50]]
    one = played([1, 2, 4, 8], endings, values)
    rollout = one._make(array.repeat(2, axis=1) for array in one)  # so a step ahead is two rows
    transitions, errors = apex.n_step(rollout, n=3, gamma=0.5)
    rows = np.column_stack([transitions[:, [REWARD, DISCOUNT, AHEAD]] / [1, 1, 2], errors])
    assert [tuple(row) for row in rows[1::2] if row[2]] == expected


def test_the_ladder_of_epsilons_is_the_papers():
    assert apex.epsilons(8, 0.5).tolist() == [2.0**-power for power in range(1, 9)]
    rng, values = np.random.default_rng(0), np.float32([[1, 0], [1, 0]])
    ladder = np.array([0.5, 0.5, 1, 0])
    actions = [apex.choose(ladder, range(2, 4), rng, values) for _ in range(1000)]
    assert np.mean(actions, 0) == pytest.approx([0.5, 0], abs=0.05)


def test_the_policies_agree_with_torchs_distributions():
    parameters, rng = torch.tensor([[0.5, -1, 0.2, -0.7]]), np.random.default_rng(0)
    normal = torch.distributions.Normal(parameters[:, :2], parameters[:, 2:].exp())
    for policy, reference in (
        (Categorical, torch.distributions.Categorical(logits=parameters)),
        (Gaussian, torch.distributions.Independent(normal, 1)),
    ):
        many = parameters.repeat(20_000, 1)
        action = torch.from_numpy(policy.sample(many.numpy(), rng))
        log_prob, entropy = policy.judge(many, action)
        assert torch.allclose(log_prob, reference.log_prob(action), atol=1e-5)
        assert torch.allclose(entropy, reference.entropy())
        assert abs(log_prob.mean() + entropy[0]) < 0.02  # so it samples from it


def test_ppos_loss_clips_only_what_would_gain():
    # Uniform over two actions, which had 1/4 each: both ratios are 2. The values miss by 1 and 3.
    zeros = torch.zeros(2)
    batch = ppo.Batch(zeros, zeros.long(), zeros + math.log(0.25), torch.tensor([1, -1]), zeros)
    s = SimpleNamespace(clip_range=0.2, value_cost=0.5, entropy_cost=0.1, batch_size=2)
    task, output = task_for(PPO, "CartPole-v1", "sync"), torch.tensor([[0, 0, 1.0], [0, 0, 3]])
    (loss,) = ppo.loss(lambda _: output, task, s, batch)
    assert loss.item() == pytest.approx(0.5 * 10 / 2 - (1.2 - 2) / 2 - 0.1 * math.log(2))


def test_a_reset_row_is_in_neither_ppos_batches_nor_impalas_loss():
    task, rng = task_for(PPO, "Corridor-v0", "sync"), np.random.default_rng(0)
    network, losses = ActorCritic(task, S), set()
    for junk in (0, 1):
        rollout = played([1, 2, 99 * junk, 4], ".TR.", [[0, 0, 0]] * 5, [0, 1, junk, 0])
        rollout.obs[:, 0, 0] = range(5)
        losses.add(impala.loss(network, task, S, on_device(rollout, CPU))[0].item())
    assert len(losses) == 1
    batches = ppo.minibatches(rollout, task, S, 2, CPU, rng, count=3)
    assert sorted(torch.cat([batch.obs for batch in batches])) == [0, 0, 1, 1, 3, 3]


@pytest.mark.parametrize(("double", "error"), [(False, 2 - (1 + 8 / 2)), (True, 2 - (1 + 5 / 2))])
def test_the_q_loss(double, error):
    q = torch.nn.Linear(1, 2, bias=False)
    s = SimpleNamespace(learning_rate=0, compile=False, batch_size=1, learning_starts=0)
    s.update_every = s.target_update_every = 1
    learner = QLearner(q, s, ALONE, None, double)
    q.weight.data[:], learner._target.weight.data[:] = column(1, 2), column(8, 5)
    loss, errors = learner._loss(column(1, 1), torch.tensor([[1, 1, 0.5, 0.25, 1]]))
    assert (loss.item(), errors.item()) == (0.25 * error**2, error)


@pytest.mark.parametrize(("env", "most"), [("CartPole-v1", 0), ("CartPole-v1", 0.1), ("", 0.1)])
def test_the_optimiser_is_torchs_adam_after_its_clipping(env, most):
    task = task_for(PPO, env or noise(2, 36, 36), "sync")
    torch.manual_seed(0)
    ours = q_network(task, S)
    theirs, before = copy.deepcopy(ours), weights(ours)
    optimiser = Optimiser(ours, lambda x, k: (k * ours(x).square().sum(),), ALONE, 1e-3, most)
    adam = torch.optim.Adam(theirs.parameters(), 1e-3)
    for scale in (100, 1e-3, 1):
        x = torch.from_numpy(np.arange(math.prod(task.obs_shape)).astype(task.obs_dtype))
        optimiser.update(x := x.view(1, *task.obs_shape), scale)
        adam.zero_grad()
        (scale * theirs(x).square().sum()).backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), most or math.inf)
        adam.step()
    assert (weights(ours) - weights(theirs)).norm() < 1e-3 * (weights(ours) - before).norm()


@pytest.mark.parametrize(
    ("make", "env"),
    [(q_network, "Acrobot-v1"), (ActorCritic, "Acrobot-v1"), (ActorCritic, "Aim-v0")],
)
@pytest.mark.parametrize("count", [3, 300])  # in numpy, and in torch
def test_inference_gives_the_networks_output_and_follows_its_updates(make, env, count):
    task = task_for(PPO, env, "sync")
    network, obs = make(task, S), torch.randn(count, *task.obs_shape)
    optimiser = Optimiser(network, lambda: (network(obs).sum(),), ALONE, 0.1)
    infer = inference(network, obs.numpy())
    optimiser.update()
    assert infer(obs.numpy()) == pytest.approx(network(obs).detach().numpy(), abs=1e-4)
