"""The trainers. All but the two in scripts/ are other people's files, run unmodified."""

from dataclasses import dataclass, field

_ZOO = "-m rl_zoo3.train --verbose 0"


@dataclass(frozen=True)
class Case:
    """The fixed rule is the peer that measures nothing.

    It takes 4 times the batch at twice the learning rate, on as many samples per env step, and
    divides the rollout among more envs where the script has a setting for that.
    """

    folder: str  # under the folder of checkouts
    arguments: str  # for Python, less the seed
    rule_arguments: str = ""
    rule_edits: dict[str, str] = field(default_factory=dict)  # of a copy of the script
    is_sb3: bool = False  # the clock can then evaluate the final policy
    is_held_out: bool = False
    needs_old_gymnasium: bool = False
    timed_steps: tuple[int, int] | None = (3000, 3000 + 3 * 2048)  # whole cycles, from the second


CASES = {
    "sb3-ppo-hopper": Case(
        "scripts",
        "hopper.py",
        rule_edits={
            "seed=100": "n_envs=16, seed=100",
            "env, seed": "env, n_steps=128, batch_size=256, learning_rate=6e-4, seed",
        },
        is_sb3=True,
    ),
    "sb3-ppo-pixels": Case(
        "scripts",
        "minigrid_pixels.py",
        rule_edits={"env, seed": "env, batch_size=256, learning_rate=6e-4, seed"},
        is_sb3=True,
        timed_steps=(3000, 3000 + 2048),
    ),
    "zoo-ppo-lander": Case(
        "zoo",
        f"{_ZOO} --algo ppo --env LunarLander-v3",
        "--hyperparams n_envs:32 n_steps:512 batch_size:256 learning_rate:0.0006",
        timed_steps=(20_000, 20_000 + 16_384),
        is_sb3=True,
    ),
    "zoo-dqn-lander": Case(
        "zoo",
        f"{_ZOO} --algo dqn --env LunarLander-v3",
        "--hyperparams gradient_steps:1 batch_size:512 learning_rate:0.00126",
        timed_steps=(500, 2500),
        is_sb3=True,
    ),
    "cleanrl-sac": Case(
        "cleanrl",
        "cleanrl/sac_continuous_action.py --env-id InvertedDoublePendulum-v4 "
        "--total-timesteps 22000",
        "--num-envs 4 --total-timesteps 5500 --learning-starts 1250 --batch-size 1024 "
        "--policy-lr 6e-4 --q-lr 2e-3",
        timed_steps=(5100, 5500),
        needs_old_gymnasium=True,
    ),
    "drl-ppo-cheetah": Case(
        "DRL-Pytorch/3.2 PPO-Continuous",
        "main.py --dvc cpu --EnvIdex 3 --Max_train_steps 200000",
        "--a_optim_batch_size 256 --c_optim_batch_size 256 --a_lr 4e-4 --c_lr 4e-4",
        is_held_out=True,
    ),
    "skrl-sac-pendulum": Case(
        "skrl",
        "examples/gymnasium/torch_gymnasium_pendulum_sac.py --headless",
        "--num_envs 4",
        {"batch_size = 100": "batch_size = 400\ncfg.learning_rate = 2e-3", ": 15000": ": 3750"},
        timed_steps=(1100, 1600),
        is_held_out=True,
    ),
    "tianshou-ppo-walker": Case(
        "tianshou/examples/mujoco",
        "mujoco_ppo.py --task Walker2d-v4 --epoch 5",
        "--num_training_envs 16 --batch_size 256 --lr 6e-4",
        timed_steps=None,  # its envs are in other processes than its learner
        is_held_out=True,
    ),
}

# These are only timed, by same_computation.py.
SPEED_CASES = {
    "cleanrl-ppo": Case(
        "cleanrl", "cleanrl/ppo.py", needs_old_gymnasium=True, timed_steps=(1100, 1100 + 40 * 512)
    ),
    "cleanrl-dqn": Case(
        "cleanrl", "cleanrl/dqn.py", needs_old_gymnasium=True, timed_steps=(11_000, 41_000)
    ),
    "zoo-a2c": Case("zoo", f"{_ZOO} --algo a2c --env Acrobot-v1", timed_steps=(1000, 21_000)),
    "zoo-ppo-pong": Case(
        "zoo",
        f"{_ZOO} --algo ppo --env PongNoFrameskip-v4 --eval-freq -1",
        timed_steps=(6000, 6000 + 2 * 4096),  # frames, of which an env step has four
    ),
    "zoo-td3": Case("zoo", f"{_ZOO} --algo td3 --env Pendulum-v1", timed_steps=(10_100, 10_700)),
}
