"""PPO on CartPole, from TorchRL's parts."""

import argparse

import torch
from tensordict.nn import TensorDictModule
from torchrl.collectors import Collector
from torchrl.envs import GymEnv, SerialEnv
from torchrl.modules import MLP, ProbabilisticActor, ValueOperator
from torchrl.objectives import ClipPPOLoss
from torchrl.objectives.value import GAE

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--num-envs", type=int, default=1)
parser.add_argument("--rollout", type=int, default=512, help="steps over all envs")
parser.add_argument("--batch-size", type=int, default=64)
parser.add_argument("--epochs", type=int, default=4)
parser.add_argument("--steps", type=int, default=512_000)
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()


def make_env():
    return GymEnv("CartPole-v1", categorical_action_encoding=True)


torch.manual_seed(args.seed)
actor = ProbabilisticActor(
    TensorDictModule(MLP(4, 2, num_cells=[64, 64]), ["observation"], ["logits"]),
    in_keys=["logits"],
    distribution_class=torch.distributions.Categorical,
    return_log_prob=True,
)
critic = ValueOperator(MLP(4, 1, num_cells=[64, 64]))
advantage = GAE(gamma=0.99, lmbda=0.95, value_network=critic, average_gae=True)
objective = ClipPPOLoss(actor, critic)
optimiser = torch.optim.Adam(objective.parameters(), lr=3e-4)
collector = Collector(
    SerialEnv(args.num_envs, make_env),
    actor,
    frames_per_batch=args.rollout,
    total_frames=args.steps,
)
collector.set_seed(args.seed)

for rollout in collector:
    with torch.no_grad():
        samples = advantage(rollout).reshape(-1)
    for _ in range(args.epochs):
        for rows in torch.randperm(len(samples)).split(args.batch_size):
            losses = objective(samples[rows])
            optimiser.zero_grad()
            (losses["loss_objective"] + losses["loss_critic"] + losses["loss_entropy"]).backward()
            optimiser.step()
collector.shutdown()
