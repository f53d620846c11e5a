"""The commented space file that ``autotune init`` writes, sized to the machine."""

import json

from autotune.records import Machine
from autotune.trainers.knobs import BUILT_INS

_DQN = """\
trainer: dqn                # built in; or your own, as train.py:train
fixed: {{env: CartPole-v1}}   # given to every trial: any gymnasium env with discrete actions

space:                      # each knob takes a list, or an inclusive range
  batch_size: [32, 64, 128, 256]
  num_envs: {{min: 1, max: {envs}, factor: 2}}
  update_every: [4, 8, 16]  # env steps, over all envs, per gradient update
  replay_threads: {replay_threads}
  # vectorization: [sync, async, native]
{tuner_knobs}
# What you run today. Speed-ups and the guard are relative to it.
baseline: {{batch_size: 32, num_envs: 1, update_every: 4}}
"""

_OWN = """\
trainer: {trainer}
fixed: {{}}                   # given to every trial

space:                      # any names that your trainer reads from its config
  batch_size: [32, 64, 128, 256]
  num_envs: {{min: 1, max: {envs}, factor: 2}}
{tuner_knobs}
# What you run today. Speed-ups and the guard are relative to it.
baseline: {{batch_size: 32, num_envs: 1}}
"""

_COMMON = """
budget: {{trials: 20}}        # add time: 10m to bound one invocation

# rules: [batch_size >= num_envs]           # a config that breaks one is never run
# derived: {{rollout: 2048 // num_envs}}      # computed knobs, for a trainer of your own
# limits: {{cpu_cores: {{max: {cores}}}, ram_gib: {{max: {ram_gib}}}}}
# verify: {{target_return: 150, time: 2m}}    # for `autotune verify`; time is for each run

# A config may not win by training less. These are the defaults, as multiples of the baseline's:
# guard:
#   samples_per_step: {{min: 0.9, max: 2}}
#   updates_per_step: {{min: 0.25}}
"""


def starter_file(trainer: str, machine: Machine) -> str:
    cores, cards = machine.cores, len(machine.gpus)
    threads = sorted({1, *(n for n in (2, 4, 8) if n < cores), cores})
    gpus = sorted({0, *(n for n in (1, 2, 4, 8) if n < cards), cards})
    header = (
        f"# Sized for {cores} cores, {machine.ram_gib:g} GiB of RAM and {cards} GPU(s).\n"
        "# `autotune check space.yaml` validates this file; `autotune search space.yaml` runs it.\n"
    )
    return header + ((_DQN if trainer in BUILT_INS else _OWN) + _COMMON).format(
        trainer=json.dumps(trainer, ensure_ascii=False),
        envs=256 if cards or cores > 8 else 64,
        replay_threads=list(range(min(cores, 3))),
        tuner_knobs=(
            f"  {f'num_gpus: {gpus}':<25} # sets CUDA_VISIBLE_DEVICES; 0 is the CPU\n"
            f"  {f'num_threads: {threads}':<25} # of torch, OpenMP, MKL and OpenBLAS\n"
        ),
        cores=cores,
        ram_gib=max(int(machine.ram_gib / 2), 1),
    )
