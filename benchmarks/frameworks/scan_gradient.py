"""A policy gradient whose envs and updates are one scan, with the sizes of PureJaxRL's PPO."""

import sys
import time

import gymnax
import jax
import jax.numpy as jnp
import optax

ENVS, ROLLOUT, UPDATES = 4, 128, 16
env, parameters = gymnax.make("CartPole-v1")
adam = optax.adam(2.5e-4)


def policy(weights, seen):
    return jax.nn.log_softmax(jnp.tanh(jnp.tanh(seen @ weights[0]) @ weights[1]) @ weights[2])


def iteration(carry, key):
    envs, weights, moments = carry

    def act(envs, key):
        seen, state = envs
        actions, keys = (
            jax.random.categorical(key, policy(weights, seen)),
            jax.random.split(key, ENVS),
        )
        *envs, _, fell, _, _ = jax.vmap(env.step, (0, 0, 0, None))(keys, state, actions, parameters)
        return tuple(envs), (seen, actions, fell)

    def learn(learner, batch):
        def loss(weights):
            chosen = jnp.take_along_axis(policy(weights, batch[0]), batch[1][:, None], 1)
            return (chosen[:, 0] * batch[2]).mean()

        changes, moments = adam.update(jax.grad(loss)(learner[0]), learner[1])
        return (optax.apply_updates(learner[0], changes), moments), None

    envs, rollout = jax.lax.scan(act, envs, jax.random.split(key, ROLLOUT))
    quarters = (own.reshape(4, -1, *own.shape[2:]) for own in rollout)
    batches = [jnp.concatenate([own] * (UPDATES // 4)) for own in quarters]
    return (envs, *jax.lax.scan(learn, (weights, moments), batches)[0]), None


@jax.jit
def train(key):
    envs = jax.vmap(env.reset, (0, None))(jax.random.split(key, ENVS), parameters)
    weights = [0.1 * jax.random.normal(key, shape) for shape in ((4, 64), (64, 64), (64, 2))]
    return jax.lax.scan(iteration, (envs, weights, adam.init(weights)), jax.random.split(key, 400))


jax.block_until_ready(train(jax.random.PRNGKey(0)))
start = time.process_time()
for seed in range(3):
    jax.block_until_ready(train(jax.random.PRNGKey(seed)))
sys.stdout.write(f"\nCPU seconds: {time.process_time() - start}\n")
