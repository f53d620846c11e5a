"""A small on-policy trainer whose settings have names of its own, for finding knobs.

A test puts a parser before it, which leaves the settings in the dict ``given``.
"""

DEFAULTS = {
    "games": 2,
    "chunk": 32,
    "bite": 16,
    "passes": 3,
    "alpha": 0.003,
    "luck": 7,
    "w": 16,
    "far": 0.9,
    "quota": 5_000_000,
}

LOOP = """
import gymnasium, numpy, torch

torch.manual_seed(given["luck"])
games, chunk, bite = given["games"], given["chunk"], given["bite"]
{checks}
envs = [gymnasium.make("CartPole-v1") for _ in range(games)]
seen = [env.reset()[0] for env in envs]
net = torch.nn.Sequential(torch.nn.Linear(4, given["w"]), torch.nn.Linear(given["w"], 2))
optimiser = torch.optim.SGD(net.parameters(), lr=given["alpha"])
for _ in range(given["quota"] // games // chunk):
    rows = []
    for _ in range(chunk):
        rows += seen
        actions = net(torch.tensor(numpy.array(seen))).argmax(1).tolist()
        for index, env in enumerate(envs):
            seen[index], _, ended, cut, _ = env.step(actions[index])
            if ended or cut:
                seen[index] = env.reset()[0]
    data = torch.tensor(numpy.array(rows))
    for _ in range(given["passes"]):
        for batch in data.split(bite):
            optimiser.zero_grad()
            (given["far"] * net(batch)).square().mean().backward()
            optimiser.step()
"""

ARGPARSE = f"""
import argparse
parser = argparse.ArgumentParser()
for name, value in {DEFAULTS}.items():
    parser.add_argument("--" + name, type=type(value), default=value)
{{more}}
args = parser.parse_args()
given = vars(args)
"""


def script(more="", checks=""):
    return ARGPARSE.replace("{more}", more) + LOOP.replace("{checks}", checks)
