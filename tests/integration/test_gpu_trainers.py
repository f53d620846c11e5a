"""The probe against the own counts of trainers that are written for simulators on a GPU.

They run on the CPU, with a small env on tensors in the simulator's place.
"""

import probed
import pytest
from elsewhere import interpreter

# As in Genesis or Isaac Gym, the env has no base class. An episode has 5 rewards of 2.
SIMULATOR = """
    import gymnasium, torch
    BOX = gymnasium.spaces.Box(-1, 1, (3,))

    class Simulator:
        num_envs, num_actions, max_episode_length, device, cfg = 16, 3, 5, "cpu", {}

        def __init__(self):
            self.age = torch.zeros(self.num_envs)

        def get_observations(self):
            return torch.randn(self.num_envs, 3)

        def step(self, actions):
            ended = self.age + 1 >= 5
            self.age = (self.age + 1) * ~ended
            return self.get_observations(), torch.full((self.num_envs,), 2.0), ended.long(), {}
"""
# Each trains on 3 rollouts of 10 steps, in 2 epochs of 4 batches. It tells its steps and updates.
TRAINERS = {
    "rsl_rl": """
        from rsl_rl.runners import OnPolicyRunner
        from tensordict import TensorDict

        class Env(Simulator):
            def get_observations(self):
                return TensorDict({"policy": super().get_observations()}, [self.num_envs])

        network = {"class_name": "MLPModel", "hidden_dims": [8]}
        config = {
            "num_steps_per_env": 10,
            "save_interval": 100,
            "obs_groups": {"actor": ["policy"], "critic": ["policy"]},
            "algorithm": {"class_name": "PPO", "num_learning_epochs": 2, "num_mini_batches": 4},
            "actor": {**network, "distribution_cfg": {"class_name": "GaussianDistribution"}},
            "critic": dict(network),
        }
        runner = OnPolicyRunner(Env(), config, log_dir="logs")
        runner.learn(3)
        adam = next(iter(runner.alg.optimizer.state.values()))
        tell([runner.logger.tot_timesteps, int(adam["step"])])
    """,
    "rl_games": """
        from rl_games.common import env_configurations, ivecenv, vecenv
        from rl_games.torch_runner import Runner

        class Env(ivecenv.IVecEnv):
            task = Simulator()
            def step(self, actions): return self.task.step(actions)
            def reset(self): return self.task.get_observations()
            def get_env_info(self): return {"observation_space": BOX, "action_space": BOX}

        vecenv.register("OWN", lambda *_, **__: Env())
        env_configurations.register("own", {"vecenv_type": "OWN"})
        plain = {"name": "default"}
        space = dict(mu_activation="None", sigma_activation="None", mu_init=plain, fixed_sigma=True,
                     sigma_init={"name": "const_initializer", "val": 0})
        network = dict(name="actor_critic", space={"continuous": space},
                       mlp={"units": [8], "activation": "elu", "initializer": plain})
        config = dict(
            name="own", env_name="own", device="cpu", num_actors=16, horizon_length=10,
            minibatch_size=40, mini_epochs=2, max_epochs=3, learning_rate=1e-3, lr_schedule=None,
            gamma=0.99, tau=0.95, e_clip=0.2, clip_value=True, critic_coef=1, entropy_coef=0,
            grad_norm=1, normalize_advantage=True, normalize_input=False, reward_shaper={},
            bounds_loss_coef=0, mixed_precision=False, torch_compile=False,
        )
        runner = Runner()
        runner.load({"params": {"algo": {"name": "a2c_continuous"}, "network": network,
                                "model": {"name": "continuous_a2c_logstd"}, "config": config}})
        agent = runner.algo_factory.create(runner.algo_name, base_name="run", params=runner.params)
        agent.train()
        tell([agent.frame, int(next(iter(agent.optimizer.state.values()))["step"])])
    """,
    "skrl": """
        from skrl.agents.torch.ppo import PPO
        from skrl.envs.wrappers.torch import wrap_env
        from skrl.memories.torch import RandomMemory
        from skrl.trainers.torch import SequentialTrainer
        from skrl.utils.model_instantiators.torch import deterministic_model, gaussian_model

        class IsaacLabEnv(gymnasium.Env):
            task, num_envs, device = Simulator(), 16, "cpu"
            single_observation_space, single_action_space = {"policy": BOX}, BOX

            def reset(self, **_):
                return {"policy": self.task.get_observations()}, {}

            def step(self, actions):
                seen, reward, ended, info = self.task.step(actions)
                return {"policy": seen}, reward, ended.bool(), ended < 0, info

        env = wrap_env(IsaacLabEnv(), "isaaclab-single-agent")
        spaces = {"observation_space": BOX, "action_space": BOX, "device": "cpu"}
        layers = [{"name": "net", "input": "OBSERVATIONS", "layers": [8], "activations": "elu"}]
        models = {
            "policy": gaussian_model(**spaces, network=layers, output="ACTIONS"),
            "value": deterministic_model(**spaces, network=layers, output="ONE"),
        }
        config = {"rollouts": 10, "learning_epochs": 2, "mini_batches": 4}
        memory = RandomMemory(memory_size=10, num_envs=16, device="cpu")
        agent = PPO(models=models, memory=memory, cfg=config, **spaces)
        trainer = SequentialTrainer(env=env, agents=agent, cfg={"timesteps": 30, "headless": True})
        trainer.train()
        adam = next(iter(agent.optimizer.state.values()))
        tell([trainer.cfg.timesteps * env.num_envs, int(adam["step"])])
    """,
}


@pytest.mark.parametrize("name", TRAINERS)
def test_it_is_counted_as_it_counts_itself(name):
    python = interpreter("TRAINERS_PYTHON", name)
    totals = probed.run_python(SIMULATOR, TRAINERS[name], python=python)
    steps, updates = totals.told
    assert totals.work == (steps, updates, 2 * steps) == (480, 24, 960)
    assert (totals.episodes, totals.return_sum) == (96, 960)
