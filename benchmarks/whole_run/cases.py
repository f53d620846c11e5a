"""The trainers. All but the two in scripts/ are other people's files, run unmodified."""

from dataclasses import dataclass

_ZOO = "-m rl_zoo3.train --verbose 0"


@dataclass(frozen=True)
class Case:
    folder: str  # under the folder of checkouts
    arguments: str  # for Python, less the seed
    is_sb3: bool = False  # the clock can then evaluate the final policy
    is_held_out: bool = False
    needs_old_gymnasium: bool = False


CASES = {
    "sb3-ppo-hopper": Case("scripts", "hopper.py", is_sb3=True),
    "sb3-ppo-pixels": Case("scripts", "minigrid_pixels.py", is_sb3=True),
    "zoo-ppo-lander": Case("zoo", f"{_ZOO} --algo ppo --env LunarLander-v3", is_sb3=True),
    "zoo-dqn-lander": Case("zoo", f"{_ZOO} --algo dqn --env LunarLander-v3", is_sb3=True),
    "cleanrl-sac": Case(
        "cleanrl",
        "cleanrl/sac_continuous_action.py --env-id InvertedDoublePendulum-v4 "
        "--total-timesteps 22000",
        needs_old_gymnasium=True,
    ),
    "drl-ppo-cheetah": Case(
        "DRL-Pytorch/3.2 PPO-Continuous",
        "main.py --dvc cpu --EnvIdex 3 --Max_train_steps 200000",
        is_held_out=True,
    ),
    "skrl-sac-pendulum": Case(
        "skrl", "examples/gymnasium/torch_gymnasium_pendulum_sac.py --headless", is_held_out=True
    ),
    "tianshou-ppo-walker": Case(
        "tianshou/examples/mujoco", "mujoco_ppo.py --task Walker2d-v4 --epoch 5", is_held_out=True
    ),
}
